// The ops that ONNX Runtime's quantiser and optimiser write. Most are a float op between a
// DequantizeLinear for each input and a QuantizeLinear, and are taken apart into those.
#include "graph/ops/quantize.h"
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

#include <string.h>

#define PREFIX "com.microsoft.QLinear"

// These take an input that is followed by its scale and its zero point.
static bz_view dequantized(bz_lowering *op, int input) {
    BZ_REQUIRE(op, op->in[input].value && op->in[input + 1].value,
               "its input number %d, or the scale of that, is missing", input + 1);
    const bz_view scale = bz_one_number(op, input + 1);
    return bz_from_levels(op->graph, op->in[input], scale, bz_one_number(op, input + 2));
}

static bz_view quantized(bz_lowering *op, bz_view y, int scale_input, brazen_dtype dtype) {
    BZ_REQUIRE(op, op->in[scale_input].value, "the scale of its result is missing");
    const bz_view scale = bz_one_number(op, scale_input);
    return bz_to_levels(op, y, scale, bz_one_number(op, scale_input + 1), dtype);
}

// The ONNX op of that name, with this node's attributes. `in` has BZ_MAX_NAMED_OPERANDS at least.
static bz_view lower_as(const bz_lowering *op, const char *name, bz_view *in, int count) {
    const bz_source_op *row = bz_find_source_op(name);
    BZ_STOP_IF_FAILED(op);
    bz_lowering inner = *op;
    inner.in = in;
    inner.in_count = count;
    inner.variant = row->variant;
    return row->lower(&inner);
}

static const char *float_op(const bz_lowering *op) { return op->node->op + strlen(PREFIX); }

static bool has_channels_last(bz_lowering *op, bz_view x) {
    return bz_flag_attr(op, "channels_last", false) && x.shape.rank > 2;
}

static bz_view from_file_order(bz_lowering *op, bz_view x) {
    return has_channels_last(op, x) ? bz_move_axis(op->graph, x, x.shape.rank - 1, 1) : x;
}

static bz_view to_file_order(bz_lowering *op, bz_view y) {
    return has_channels_last(op, y) ? bz_move_axis(op->graph, y, 1, y.shape.rank - 1) : y;
}

// The variant is the number of quantised inputs, which come last but for the result's scale.
static bz_view between_levels(bz_lowering *op) {
    const int plain = strcmp(float_op(op), "Where") == 0;
    bz_view in[BZ_MAX_NAMED_OPERANDS] = {op->in[0]};
    for (int i = 0; i < op->variant; i++)
        in[plain + i] = from_file_order(op, dequantized(op, plain + 3 * i));
    const bz_view y = to_file_order(op, lower_as(op, float_op(op), in, plain + op->variant));
    return quantized(op, y, plain + 3 * op->variant, op->in_types[plain]);
}

static bz_view concat(bz_lowering *op) {
    const int count = (op->in_count - 2) / 3;
    BZ_REQUIRE(op, 2 + 3 * count == op->in_count, "each input needs a scale and a zero point");
    bz_view *in = bz_scratch(op, count + BZ_MAX_NAMED_OPERANDS, sizeof *in);
    for (int i = 0; in && i < count; i++) in[i] = dequantized(op, 2 + 3 * i);
    return quantized(op, lower_as(op, "Concat", in, count), 0, op->in_types[1]);
}

// Before opset 13, Softmax worked on all the axes from `axis` on, as one.
static bz_view softmax(bz_lowering *op) {
    const bz_view x = dequantized(op, 0);
    const int axis = bz_axis_attr(op, "axis", -1, x.shape.rank);
    const bool is_flat = bz_int_attr(op, "opset", 13) < 13;
    const unsigned axes = is_flat ? bz_axes_from(axis, x.shape.rank) : 1U << axis;
    return quantized(op, bz_softmax(op->graph, x, axes), 3, op->in_types[0]);
}

static bz_view conv(bz_lowering *op) {
    return to_file_order(op, bz_quantized_conv(op, from_file_order(op, op->in[0])));
}

static bz_view max_pool(bz_lowering *op) {
    const int last = op->in[0].shape.rank - 1;
    BZ_REQUIRE(op, last > 1, "its input needs a batch, pixels and channels");
    bz_view in[BZ_MAX_NAMED_OPERANDS] = {bz_move_axis(op->graph, op->in[0], last, 1)};
    return bz_move_axis(op->graph, lower_as(op, "MaxPool", in, 1), 1, last);
}

static bz_view gemm(bz_lowering *op) {
    enum { A, A_SCALE, B = 3, B_SCALE, B_ZERO, C, Y_SCALE, Y_ZERO };
    bz_graph *g = op->graph;
    const bz_view *given = op->in;
    const int columns = bz_flag_attr(op, "transB", false) ? 0 : 1;
    const bz_view b_scale = bz_broadcast_along(op, given[B_SCALE], given[B].shape, columns);
    const bz_view b_zero = bz_broadcast_along(op, given[B_ZERO], given[B].shape, columns);
    const bz_view a_scale =
        bz_with_number(g, BZ_MUL, bz_one_number(op, A_SCALE), bz_float_attr(op, "alpha", 1));
    const bz_view c_scale = bz_binary(g, BZ_MUL, a_scale, bz_along_axis(g, b_scale, 0, 1));
    bz_view in[BZ_MAX_NAMED_OPERANDS] = {dequantized(op, A)};
    in[1] = bz_from_levels(g, given[B], b_scale, b_zero);
    in[2] = bz_from_levels(g, given[C], c_scale, (bz_view){0});
    const bz_view y = lower_as(op, "Gemm", in, 3);
    if (!given[Y_SCALE].value) return y;
    return quantized(op, y, Y_SCALE, op->in_types[given[Y_ZERO].value ? Y_ZERO : A]);
}

// Factors are each a tensor, its scale and its zero point.
static bz_view multiply_to_floats(bz_lowering *op, const bz_view a[3], const bz_view b[3],
                                  bz_view bias) {
    bz_graph *g = op->graph;
    const bz_view left = bz_from_levels(g, a[0], a[1], a[2]);
    const bz_view y = bz_matmul(op, left, bz_from_levels(g, b[0], b[1], b[2]));
    return bz_scale_and_shift(g, y, (bz_view){0}, bias);
}

static bz_view integers_to_floats(bz_lowering *op) {
    const bz_view *in = op->in;
    return multiply_to_floats(op, (bz_view[]){in[0], in[2], in[4]},
                              (bz_view[]){in[1], in[3], in[5]}, in[6]);
}

static bz_view dynamic_matmul(bz_lowering *op) {
    bz_view a[3];
    a[0] = bz_quantize_dynamically(op, op->in[0], &a[1], &a[2]);
    return multiply_to_floats(op, a, op->in + 1, op->in[4]);
}

#define POOL_ATTRS "auto_pad ceil_mode kernel_shape pads strides"

static const bz_source_op ops[] = {
    {"com.microsoft.DynamicQuantizeMatMul", 3, 5, BZ_TAKES_FLOATS, "", dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 4, 7, BZ_TAKES_INTEGERS, "", integers_to_floats},
    {"com.microsoft.NhwcMaxPool", 1, 1, BZ_TAKES_INTEGERS, POOL_ATTRS " dilations", max_pool},
    {"com.microsoft.QGemm", 6, 9, BZ_TAKES_INTEGERS, "alpha transA transB", gemm},
    {PREFIX "Add", 2, 8, BZ_TAKES_INTEGERS, "", between_levels, 2},
    {PREFIX "AveragePool", 2, 5, BZ_TAKES_INTEGERS, POOL_ATTRS " channels_last count_include_pad",
     between_levels, 1},
    {PREFIX "Concat", 5, BZ_MANY, BZ_TAKES_FLOATS, "axis", concat},
    {PREFIX "Conv", 8, 9, BZ_TAKES_INTEGERS, BZ_CONV_ATTRS " channels_last", conv},
    {PREFIX "GlobalAveragePool", 5, 5, BZ_TAKES_INTEGERS, "channels_last", between_levels, 1},
    {PREFIX "LeakyRelu", 2, 5, BZ_TAKES_INTEGERS, "alpha", between_levels, 1},
    {PREFIX "Mul", 2, 8, BZ_TAKES_INTEGERS, "", between_levels, 2},
    {PREFIX "Sigmoid", 2, 5, BZ_TAKES_INTEGERS, "", between_levels, 1},
    {PREFIX "Softmax", 2, 5, BZ_TAKES_INTEGERS, "axis opset", softmax},
    {PREFIX "Where", 9, 9, BZ_TAKES_INTEGERS, "", between_levels, 2},
};
const bz_op_group bz_onnxruntime_quantized_ops = {"ONNX Runtime's quantised ops", ops,
                                                  BZ_COUNT(ops)};
