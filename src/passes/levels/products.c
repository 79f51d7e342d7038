// A product of dequantised levels and weights on a grid multiplies the levels themselves.
#include "passes/levels/codings.h"
#include "passes/levels/grid.h"
#include "passes/levels/matmul.h"
#include "passes/rules.h"
#include "passes/tools/weights.h"

#include <math.h>
#include <string.h>

static bool has_finite_bias(const bz_node *product) {
    const bz_view bias = product->in[2];
    for (int64_t i = 0; i < bias.value->elements; i++)
        if (!isfinite(bz_load_float(bias.value->dtype, bias.value->data, i))) return false;
    return true;
}

static bool may_take_levels(const bz_node *node) {
    return bz_has_weights(node) && !bz_multiplies_levels(node) && bz_is_plain(node) &&
           bz_is_constant(node->in[1]) && bz_is_constant(node->in[2]) &&
           bz_elements(node->in[1].shape) > 0 &&
           bz_elements_between(node->in[1].shape, 1, node->in[1].shape.rank) <= BZ_MOST_LEVEL_TERMS;
}

// Writes out a Conv's padding, as a level that is known only in a run.
static bz_view pad_with(bz_graph *graph, bz_view x, bz_view level, bz_window *window) {
    for (int axis = 0; axis < 2; axis++) {
        brazen_shape before = x.shape, after = x.shape;
        before.dims[1 + axis] = window->pad_before[axis];
        after.dims[1 + axis] = window->pad_after[axis];
        const bz_view first = bz_broadcast(graph, level, before);
        x = bz_concat(graph, (bz_view[]){first, x, bz_broadcast(graph, level, after)}, 3, 1 + axis);
        window->pad_before[axis] = window->pad_after[axis] = 0;
    }
    return x;
}

// A product with one filter of ones, which gives the sum of each row or window of the input.
static bz_view sum_inputs(bz_graph *graph, const bz_node *product, bz_view x, bz_coding coding,
                          const bz_target *target) {
    brazen_shape shape = product->in[1].shape;
    shape.dims[0] = 1;
    void *ones;
    const bz_view levels = bz_new_constant(graph, BRAZEN_I8, shape, &ones);
    if (ones) memset(ones, 1, (size_t)bz_elements(shape));
    const bz_view scale = bz_reshape(graph, bz_float_constant(graph, 1), BZ_SHAPE(1));
    bz_node narrow = *product;
    narrow.in = (bz_view[]){product->in[0], levels, bz_new_matrix(graph, BZ_SHAPE(1)).view};
    narrow.shape.dims[narrow.shape.rank - 1] = 1;
    return bz_multiply_levels(graph, &narrow, x, coding, (bz_level_weights){levels, scale}, target);
}

static bz_view plus_product(bz_graph *graph, bz_view y, bz_view a, bz_view b) {
    bz_expr expr = {0};
    int terms[3];
    for (int i = 0; i < 3; i++) terms[i] = bz_expr_leaf(&expr, BZ_OPERAND, true, i);
    expr.outputs[0] = bz_expr_call(&expr, BZ_ADD, terms[0],
                                   bz_expr_call(&expr, BZ_MUL, terms[1], terms[2], 0), 0);
    return bz_map(graph, &expr, (bz_view[]){y, a, b}, 3, BRAZEN_F32);
}

// What the zero point adds to each column of the result.
static bz_view zero_point_terms(bz_graph *graph, bz_view weights, const bz_dequantizer *input) {
    const int64_t filters = weights.shape.dims[0], width = bz_elements(weights.shape) / filters;
    const bz_matrix numbers = bz_load_matrix(graph, weights);
    const bz_matrix factors = bz_new_matrix(graph, BZ_SHAPE(filters));
    for (int64_t n = 0; numbers.data && factors.data && n < filters; n++) {
        double sum = 0;
        for (int64_t k = 0; k < width; k++) sum += numbers.data[n * width + k];
        factors.data[n] = (float)(-sum * input->coding.scale);
    }
    bz_expr expr = {0};
    const int factor = bz_expr_leaf(&expr, BZ_OPERAND, true, 0);
    expr.outputs[0] =
        bz_expr_call(&expr, BZ_MUL, factor, bz_expr_leaf(&expr, BZ_OPERAND, true, 1), 0);
    return bz_map(graph, &expr, (bz_view[]){factors.view, input->zero_point}, 2, BRAZEN_F32);
}

// A CPU multiplies 16-bit weights at half the speed of bytes or better. For few, narrow or
// grouped ones that beats a second product for the sums.
static bool takes_wide_weights(const bz_node *product, const bz_target *target) {
    enum { FEW = 1 << 15, NARROW = 160 };
    const brazen_shape shape = product->in[1].shape;
    const bool is_narrow = shape.rank == 2 && bz_min(shape.dims[0], shape.dims[1]) <= NARROW;
    return !bz_is_gpu(target) &&
           (product->params.groups > 1 || is_narrow || bz_elements(shape) <= FEW) &&
           bz_elements_between(shape, 1, shape.rank) <= BZ_MOST_LEVEL_TERMS / 2;
}

static bz_view add_offsets(bz_graph *graph, bz_view levels, bz_view offsets) {
    const bz_view wide = bz_materialize(graph, levels, BRAZEN_I16);
    brazen_shape column = levels.shape;
    for (int axis = 1; axis < column.rank; axis++) column.dims[axis] = 1;
    const bz_view shifts = bz_unary(graph, BZ_TO_INTEGER, bz_reshape(graph, offsets, column));
    return bz_materialize(graph, bz_binary(graph, BZ_ADD, wide, shifts), BRAZEN_I16);
}

// A CPU's depthwise convolution multiplies floats anyway. Where their scale is found in the run, it
// can quantise them as it loads them, and needs no padding written out. A GPU takes a large window
// to its tensor cores, but only in 16-bit floats.
static bool is_better_in_floats(const bz_node *product, const bz_dequantizer *input,
                                const bz_pass_options *options) {
    const bz_node *quantizer = input->levels.value->producer;
    const brazen_shape weights = product->in[1].shape;
    if (product->params.groups <= 1 || bz_channels(weights) != 1) return false;
    if (bz_is_gpu(bz_target_of(options)))
        return bz_is_narrow_float(options->precision) && weights.dims[1] * weights.dims[2] >= 25;
    return input->zero_point.value ||
           (quantizer && quantizer->op == &bz_op_map && quantizer->in_count == 2 &&
            bz_is_broadcast(&quantizer->in[1].layout));
}

static bz_view multiply(bz_graph *graph, const bz_node *node, bz_view x,
                        const bz_dequantizer *input, bz_level_weights weights, bz_view offsets,
                        const bz_target *target) {
    bz_node product = *node;
    bz_view in[] = {x, node->in[1], node->in[2]};
    product.in = in;
    if (input->scale.value) in[2] = bz_new_matrix(graph, in[2].shape).view;
    if (input->zero_point.value && bz_pads_with_constant(node))
        in[0] = x = pad_with(graph, x, input->zero_point, &product.params.window);
    // The sums come first, so that the epilogue that adds them can be the main product's.
    const bz_view sums =
        offsets.value ? sum_inputs(graph, &product, x, input->coding, target) : (bz_view){0};
    bz_view y = bz_multiply_levels(graph, &product, x, input->coding, weights, target);
    if (offsets.value)
        y = plus_product(graph, y, sums, bz_binary(graph, BZ_MUL, offsets, weights.scales));
    if (input->zero_point.value)
        y = bz_binary(graph, BZ_ADD, y, zero_point_terms(graph, node->in[1], input));
    return input->scale.value ? plus_product(graph, node->in[2], y, input->scale) : y;
}

bool bz_find_level_product(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    const bz_target *target = bz_target_of(options);
    if (node->op == &bz_op_matmul) return bz_find_level_matmul(graph, node, target);
    bz_origin origin;
    bz_dequantizer input;
    bz_level_weights weights;
    bz_view offsets;
    if (!may_take_levels(node) || !bz_find_origin(node->in[0], &origin) ||
        !bz_is_dequantizer(origin.node, &input) || !has_finite_bias(node) ||
        (input.coding.dtype == BRAZEN_F8 && !bz_is_gpu(target)) ||
        is_better_in_floats(node, &input, options) ||
        !bz_find_weight_grid(graph, node->in[1], input.coding.dtype, &weights, &offsets))
        return false;
    if (offsets.value && takes_wide_weights(node, target)) {
        weights.levels = add_offsets(graph, weights.levels, offsets);
        offsets = (bz_view){0};
    }
    if (offsets.value && node->params.groups > 1) return false;
    bz_keep_marks(graph, origin.node, &input);
    const bz_view x = bz_restride(graph, input.levels, node->in[0].shape, &origin.at);
    bz_replace_result(graph, node, multiply(graph, node, x, &input, weights, offsets, target));
    return true;
}
