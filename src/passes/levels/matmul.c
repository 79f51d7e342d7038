#include "passes/levels/matmul.h"

#include "passes/levels/codings.h"
#include "passes/tools/weights.h"

// Finds the integer levels behind an operand, in its shape.
static bool find_levels(bz_view operand, bz_origin *origin, bz_dequantizer *found) {
    return bz_find_origin(operand, origin) && origin->node->in_count == 1 &&
           bz_is_dequantizer(origin->node, found) && found->coding.dtype != BRAZEN_F8;
}

static bz_view multiply_levels(bz_graph *graph, const bz_view levels[2],
                               const bz_dequantizer sides[2]) {
    const brazen_shape columns = BZ_SHAPE(levels[1].shape.dims[1]);
    const bz_matrix bias = bz_new_matrix(graph, columns), scales = bz_new_matrix(graph, columns);
    const bz_matrix zero_points = bz_new_matrix(graph, BZ_SHAPE(2));
    if (graph->status != BRAZEN_OK) return (bz_view){0};
    for (int64_t n = 0; n < columns.dims[0]; n++)
        scales.data[n] = (float)(sides[0].coding.scale * sides[1].coding.scale);
    for (int i = 0; i < 2; i++) zero_points.data[i] = (float)sides[i].coding.zero_point;
    const bz_view in[] = {levels[0], levels[1], bias.view, scales.view, zero_points.view};
    return bz_emit(graph, &bz_op_matmul, NULL, in, BZ_COUNT(in));
}

// FP16 holds a level less its zero point exactly. Over 256, their sums fit it too.
static bz_view centred(bz_graph *graph, const bz_node *dequantizer, const bz_dequantizer *found) {
    bz_coding coding = found->coding;
    coding.scale = 1.0 / 256;
    if (found->coding.scale == coding.scale) {
        dequantizer->out[0].value->fits_fp16 = true;
        return bz_result_view(dequantizer);
    }
    bz_expr expr = {0};
    expr.outputs[0] = bz_dequantized_term(&expr, bz_expr_leaf(&expr, BZ_OPERAND, true, 0), coding);
    const bz_view floats = bz_map(graph, &expr, &found->levels, 1, BRAZEN_F32);
    if (floats.value) floats.value->fits_fp16 = true;
    bz_inherit_modules(graph, floats, dequantizer);
    return floats;
}

// A CPU multiplies the levels. A GPU multiplies them as FP16, in a plan of any precision.
bool bz_find_level_matmul(bz_graph *graph, bz_node *matmul, const bz_target *target) {
    const int64_t k_size = matmul->in[0].shape.dims[2];
    bz_origin origins[2];
    bz_dequantizer sides[2];
    bz_view in[2];
    if (!bz_is_plain(matmul) || matmul->main_count != 2 || k_size == 0 ||
        k_size > BZ_MOST_LEVEL_TERMS / 2)
        return false;
    for (int i = 0; i < 2; i++)
        if (!find_levels(matmul->in[i], &origins[i], &sides[i])) return false;
    if (matmul->in[0].value->fits_fp16 && matmul->in[1].value->fits_fp16) return false;
    for (int i = 0; i < 2; i++) {
        if (!bz_is_gpu(target)) bz_keep_marks(graph, origins[i].node, &sides[i]);
        const bz_view all =
            bz_is_gpu(target) ? centred(graph, origins[i].node, &sides[i]) : sides[i].levels;
        in[i] = bz_restride(graph, all, matmul->in[i].shape, &origins[i].at);
    }
    const double scale = 256 * sides[0].coding.scale * 256 * sides[1].coding.scale;
    bz_replace_result(graph, matmul,
                      bz_is_gpu(target)
                          ? bz_binary(graph, BZ_MUL, bz_emit(graph, &bz_op_matmul, NULL, in, 2),
                                      bz_float_constant(graph, scale))
                          : multiply_levels(graph, in, sides));
    return true;
}
