// Finds Map(..., Linear(Linear(mean(x)))) where the Map spreads the gates over x's pixels.
#include "compile/cuda/excite/excite.h"

#include "base/number.h"

#include <math.h>

// The node of this op that stores all of `view`'s value, for no other reader.
static bz_node *sole_source(bz_view view, const bz_op *op) {
    bz_node *node = view.value->producer;
    const bool is_sole = node && node->op == op && node->out_count == 1 && view.value->uses == 1;
    return is_sole && bz_is_dense(node->out[0]) ? node : NULL;
}

static bool follows(const bz_expr *expr, const bz_curve *curve) {
    static const double points[] = {-6e4, -90, -7,  -3.1, -2.9, -1, -0.1, 0,  0.1,
                                    0.9,  1.1, 2.9, 3.1,  7,    90, 6e4,  1e9};
    for (int i = 0; i < BZ_COUNT(points); i++) {
        bz_scalar_value terms[BZ_MAX_TERMS];
        bz_expr_evaluate(expr, (bz_scalar_value){.number = points[i]}, NULL, 0, terms);
        const double expected = curve->at(points[i]);
        if (!(fabs(terms[expr->outputs[0]].number - expected) <= 1e-6 * (1 + fabs(expected))))
            return false;
    }
    return true;
}

// The curve that a Linear's epilogue is, or -1. Points settle that only for a program made of
// these functions, none of which jumps.
static int curve_of(const bz_node *linear) {
    if (!linear || linear->in_count > 3 || linear->params.normalize_input ||
        !bz_is_dense(linear->in[0]) || !bz_is_constant(linear->in[1]) ||
        !bz_is_constant(linear->in[2]))
        return -1;
    for (int t = 0; t < linear->epilogue.count; t++) {
        const bz_scalar f = linear->epilogue.terms[t].function;
        if (f != BZ_RESULT && f != BZ_LITERAL && f != BZ_ADD && f != BZ_MUL && f != BZ_RELU &&
            f != BZ_MIN && f != BZ_MAX && f != BZ_SIGMOID)
            return -1;
    }
    for (int i = 0; i < BZ_CURVE_COUNT; i++)
        if (follows(&linear->epilogue, &bz_curves[i])) return i;
    return -1;
}

// A block's share must be quick to read, and its weights fit in registers.
static bool suits_one_cluster(const int64_t *x, int64_t hidden) {
    const int64_t share = 8 * bz_ceil_div(x[2] / 8, BZ_EXCITE_BLOCKS);
    return x[2] % 8 == 0 && x[1] > 0 && share * x[1] <= 32768 && hidden <= bz_min(x[2], 256) &&
           share <= 256 && share * hidden <= 30000;
}

static void rebuild(bz_graph *graph, bz_node *map, int gate, const bz_node *const *chain,
                    int curves) {
    bz_expr epilogue = {0};
    int operands[BZ_MAX_TERMS], outputs[BZ_MAX_OUTPUTS];
    for (int i = 0; i < map->in_count; i++)
        operands[i] =
            bz_expr_leaf(&epilogue, i == gate ? BZ_RESULT : BZ_OPERAND,
                         bz_is_float(map->in[i].value->dtype), i == gate ? 0 : i - (i > gate));
    for (int i = 0; i < map->out_count; i++)
        if ((outputs[i] = bz_expr_inline(&epilogue, &map->epilogue, map->epilogue.outputs[i], -1,
                                         operands)) < 0)
            return;
    bz_node *node = bz_new_node(graph, &bz_op_excite);
    if (!node) return;
    node->params.count = curves, node->shape = chain[0]->in[0].shape, node->main_count = 5;
    node->epilogue = epilogue;
    bz_set_operand(graph, node, 0, chain[0]->in[0]);
    for (int i = 0; i < 4; i++) bz_set_operand(graph, node, 1 + i, chain[1 + i / 2]->in[1 + i % 2]);
    for (int i = 0; i < map->in_count; i++)
        if (i != gate) bz_set_operand(graph, node, node->in_count, map->in[i]);
    for (int i = 0; i < map->out_count; i++)
        bz_set_output(graph, node, i, (bz_view){map->out[i].value, node->shape, map->out[i].layout},
                      outputs[i]);
    for (int i = 0; i < 3; i++) bz_cover_modules(graph, node, chain[i]);
}

void bz_fuse_excitation(bz_graph *graph, bz_node *map, const bz_target *gpu) {
    for (int gate = 0; gpu->has_warpgroups && gate < map->in_count && map->in_count <= BZ_MAX_TERMS;
         gate++) {
        const bz_node *outer = sole_source(map->in[gate], &bz_op_linear);
        const bz_node *inner = outer ? sole_source(outer->in[0], &bz_op_linear) : NULL;
        const bz_node *mean = inner ? sole_source(inner->in[0], &bz_op_reduce) : NULL;
        if (!mean || !bz_is_plain(mean) || mean->params.combine != BZ_COMBINE_MEAN) continue;
        const int first = curve_of(inner), second = curve_of(outer);
        const int64_t *x = mean->in[0].shape.dims;
        const bz_layout spread = bz_layout_strided(3, x, (int64_t[]){x[2], 0, 1}, 0);
        if (first < 0 || second < 0 || !bz_same_layout(&map->in[gate].layout, &spread) ||
            !bz_same_shape(inner->in[0].shape, mean->shape) ||
            !bz_same_shape(outer->in[0].shape, inner->shape) ||
            !bz_same_shape(outer->shape, mean->shape) ||
            !suits_one_cluster(x, inner->shape.dims[1]))
            continue;
        rebuild(graph, map, gate, (const bz_node *[]){mean, inner, outer},
                first * BZ_CURVE_COUNT + second);
        return;
    }
}
