// Quantised ops. They give the quantised model's numbers, not the speed of 8-bit arithmetic.
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

#include <math.h>

// A scale or a zero point, made to broadcast to `shape`: one number, or one for each position or
// block of `axis`.
static bz_view broadcast_along(bz_lowering *op, bz_view numbers, brazen_shape shape, int64_t axis,
                               int64_t block) {
    bz_graph *g = op->graph;
    if (!numbers.value) return numbers;
    if (bz_elements(numbers.shape) == 1) return bz_reshape(g, numbers, (brazen_shape){0});
    const int along = bz_axis(op, axis, shape.rank);
    const int64_t size = shape.dims[along];
    if (block == 0) {
        BZ_REQUIRE(op, bz_same_shape(numbers.shape, BZ_SHAPE(size)),
                   "a scale or zero point needs 1 or %" PRId64 " numbers", size);
        return bz_along_axis(g, numbers, along, shape.rank);
    }
    BZ_REQUIRE(op, block > 0 && block <= BZ_MAX_ELEMENTS, "'block_size' is out of range");
    shape.dims[along] = bz_ceil_div(size, block);
    BZ_REQUIRE(op, bz_same_shape(numbers.shape, shape), "its blocks need numbers of the shape %s",
               bz_shape_text(shape).text);
    return bz_slice(g, bz_repeat_each(g, numbers, along, block), along, 0, size, 1);
}

static bz_view broadcast_by_attrs(bz_lowering *op, int input) {
    const int64_t axis = bz_int_attr(op, "axis", 1), block = bz_int_attr(op, "block_size", 0);
    return broadcast_along(op, op->in[input], op->in[0].shape, axis, block);
}

static bz_view less_zero_point(bz_graph *g, bz_view x, bz_view zero_point) {
    x = bz_cast(g, x, BRAZEN_I32);
    return zero_point.value ? bz_binary(g, BZ_SUB, x, zero_point) : x;
}

// Differences of 8-bit numbers are exact in every float type. Taken there, they fuse with the
// scaling, which integer results do not, since storing one may wrap it.
static bz_view float_levels(bz_graph *g, bz_view x, bz_view zero_point) {
    if (bz_type_of(x) != BRAZEN_I8 && bz_type_of(x) != BRAZEN_U8)
        return bz_cast(g, less_zero_point(g, x, zero_point), BRAZEN_F32);
    x = bz_cast(g, x, BRAZEN_F32);
    return zero_point.value ? bz_binary(g, BZ_SUB, x, bz_cast(g, zero_point, BRAZEN_F32)) : x;
}

// Rounds, adds the zero point and saturates.
static bz_view to_levels(bz_lowering *op, bz_view x, bz_view zero_point, brazen_dtype dtype) {
    bz_graph *g = op->graph;
    if (bz_is_float(dtype) || dtype == BRAZEN_BOOL || brazen_dtype_size(dtype) > 2)
        return bz_unsupported(op, "it cannot quantise to %s", brazen_dtype_name(dtype));
    const double levels = brazen_dtype_size(dtype) == 1 ? 256 : 65536;
    const double lowest = dtype == BRAZEN_I8 || dtype == BRAZEN_I16 ? -levels / 2 : 0;
    x = bz_scale_and_shift(g, bz_unary(g, BZ_ROUND, x), (bz_view){0},
                           bz_cast(g, zero_point, BRAZEN_F32));
    return bz_cast(g, bz_clamp(g, x, lowest, lowest + levels - 1), dtype);
}

// `saturate` concerns only 8-bit floats, and `precision` asks for no more than FP32.
static bz_view quantize(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_dtype dtype =
        op->in[2].value ? op->in_types[2] : bz_type_attr(op, "output_dtype", BRAZEN_U8);
    const bz_view scale = bz_cast(g, broadcast_by_attrs(op, 1), BRAZEN_F32);
    const bz_view x = bz_binary(g, BZ_DIV, bz_cast(g, op->in[0], BRAZEN_F32), scale);
    return to_levels(op, x, broadcast_by_attrs(op, 2), dtype);
}

static bz_view dequantize(bz_lowering *op) {
    bz_graph *g = op->graph;
    op->out_types[0] = bz_type_attr(op, "output_dtype", op->in_types[1]);
    BZ_REQUIRE(op, bz_is_float(op->out_types[0]), "its result must be a float");
    const bz_view levels = float_levels(g, op->in[0], broadcast_by_attrs(op, 2));
    return bz_binary(g, BZ_MUL, levels, broadcast_by_attrs(op, 1));
}

static bz_view quantize_dynamically(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], all = bz_along_axis(g, x, 0, 1);
    const bz_view least =
        bz_with_number(g, BZ_MIN, bz_pick(g, bz_reduce_any(op, all, 1, BZ_COMBINE_MIN), 0, 0), 0);
    const bz_view most =
        bz_with_number(g, BZ_MAX, bz_pick(g, bz_reduce_any(op, all, 1, BZ_COMBINE_MAX), 0, 0), 0);
    const bz_view span = bz_binary(g, BZ_SUB, most, least);
    const bz_view scale =
        bz_with_number(g, BZ_DIV, bz_keep_where(g, bz_cast(g, span, BRAZEN_BOOL), span, 1), 255);
    op->out[1] = scale;
    op->out[2] = to_levels(op, bz_binary(g, BZ_DIV, bz_unary(g, BZ_NEG, least), scale),
                           (bz_view){0}, BRAZEN_U8);
    return to_levels(op, bz_binary(g, BZ_DIV, x, scale), op->out[2], BRAZEN_U8);
}

// A list belongs to the rows of a matrix product's first factor. Anything else broadcasts.
static bz_view by_rows(bz_graph *g, bz_view numbers) {
    if (numbers.shape.rank != 1) return numbers;
    return bz_reshape(g, numbers,
                      numbers.shape.dims[0] == 1 ? (brazen_shape){0}
                                                 : BZ_SHAPE(numbers.shape.dims[0], 1));
}

static bz_view multiply_levels(bz_lowering *op, bz_view a, bz_view a_zero, bz_view b,
                               bz_view b_zero) {
    a = less_zero_point(op->graph, a, by_rows(op->graph, a_zero));
    return bz_matmul(op, a, less_zero_point(op->graph, b, b_zero));
}

static bz_view convolve_levels(bz_lowering *op, bz_view x, bz_view x_zero, bz_view w,
                               bz_view w_zero, bz_view bias) {
    x = less_zero_point(op->graph, x, broadcast_along(op, x_zero, x.shape, 1, 0));
    w = less_zero_point(op->graph, w, broadcast_along(op, w_zero, w.shape, 0, 0));
    return bz_convolve_by_attrs(op, x, w, bias);
}

static bz_view integer_matmul(bz_lowering *op) {
    return multiply_levels(op, op->in[0], op->in[2], op->in[1], op->in[3]);
}

static bz_view integer_conv(bz_lowering *op) {
    return convolve_levels(op, op->in[0], op->in[2], op->in[1], op->in[3], (bz_view){0});
}

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static bz_view requantize(bz_lowering *op, bz_view sums, bz_view x_scale, bz_view w_scale) {
    bz_graph *g = op->graph;
    const bz_view factor =
        bz_binary(g, BZ_DIV, bz_binary(g, BZ_MUL, x_scale, w_scale), by_rows(g, op->in[Y_SCALE]));
    const bz_view y = bz_binary(g, BZ_MUL, bz_cast(g, sums, BRAZEN_F32), factor);
    return to_levels(op, y, by_rows(g, op->in[Y_ZERO]), op->in_types[Y_ZERO]);
}

static bz_view quantized_matmul(bz_lowering *op) {
    const bz_view *in = op->in, sums = multiply_levels(op, in[X], in[X_ZERO], in[W], in[W_ZERO]);
    return requantize(op, sums, by_rows(op->graph, in[X_SCALE]), in[W_SCALE]);
}

static bz_view quantized_conv(bz_lowering *op) {
    const bz_view *in = op->in;
    BZ_REQUIRE(op, bz_elements(in[X_SCALE].shape) == 1 && bz_elements(in[Y_SCALE].shape) == 1,
               "its input and its output must have one scale each");
    const bz_view sums = convolve_levels(op, in[X], in[X_ZERO], in[W], in[W_ZERO], in[BIAS]);
    return requantize(op, sums, in[X_SCALE], broadcast_along(op, in[W_SCALE], sums.shape, 1, 0));
}

#define EXACT "Exact, but without tensor cores"

static const bz_source_op ops[] = {
    {"ConvInteger", 2, 4, BZ_TAKES_INTEGERS, BZ_CONV_ATTRS, integer_conv, 0, EXACT},
    {"DequantizeLinear", 2, 3, BZ_TAKES_INTEGERS, "axis block_size output_dtype", dequantize, 0,
     "From integers of 8 bits or more"},
    {"DynamicQuantizeLinear", 1, 1, BZ_TAKES_FLOATS, "", quantize_dynamically},
    {"MatMulInteger", 2, 4, BZ_TAKES_INTEGERS, "", integer_matmul, 0, EXACT},
    {"QLinearConv", 8, 9, BZ_TAKES_INTEGERS, BZ_CONV_ATTRS, quantized_conv, 0, EXACT},
    {"QLinearMatMul", 8, 8, BZ_TAKES_INTEGERS, "", quantized_matmul, 0, EXACT},
    {"QuantizeLinear", 2, 3, BZ_TAKES_ANY, "axis block_size output_dtype precision saturate",
     quantize, 0, "To integers of 8 or 16 bits"},
};
const bz_op_group bz_quantize_ops = {"Quantisation", ops, BZ_COUNT(ops)};
