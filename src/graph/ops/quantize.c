// ONNX's quantised ops.
#include "graph/ops/quantize.h"

#include "graph/ops/signs.h"
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

#include <math.h>
#include <string.h>

bz_view bz_one_number(bz_lowering *op, int input) {
    const bz_view number = op->in[input];
    if (!number.value) return number;
    BZ_REQUIRE(op, bz_elements(number.shape) == 1, "its input number %d must be one number",
               input + 1);
    return bz_reshape(op->graph, number, (brazen_shape){0});
}

bz_view bz_broadcast_along(bz_lowering *op, bz_view numbers, brazen_shape shape, int64_t axis) {
    if (!numbers.value) return numbers;
    if (bz_elements(numbers.shape) == 1) return bz_reshape(op->graph, numbers, (brazen_shape){0});
    const int along = bz_axis(op, axis, shape.rank);
    BZ_REQUIRE(op, bz_same_shape(numbers.shape, BZ_SHAPE(shape.dims[along])),
               "a scale or zero point needs 1 or %" PRId64 " numbers", shape.dims[along]);
    return bz_along_axis(op->graph, numbers, along, shape.rank);
}

bz_view bz_broadcast_blocks(bz_lowering *op, bz_view numbers, brazen_shape shape, int64_t axis,
                            int64_t block) {
    bz_graph *g = op->graph;
    if (block == 0 || !numbers.value || bz_elements(numbers.shape) == 1)
        return bz_broadcast_along(op, numbers, shape, axis);
    const int along = bz_axis(op, axis, shape.rank);
    const int64_t size = shape.dims[along];
    BZ_REQUIRE(op, block > 0 && block <= BZ_MAX_ELEMENTS, "'block_size' is out of range");
    shape.dims[along] = bz_ceil_div(size, block);
    BZ_REQUIRE(op, bz_same_shape(numbers.shape, shape), "its blocks need numbers of the shape %s",
               bz_shape_text(shape).text);
    return bz_slice(g, bz_repeat_each(g, numbers, along, block), along, 0, size, 1);
}

static bz_view broadcast_by_attrs(bz_lowering *op, int input) {
    const int64_t axis = bz_int_attr(op, "axis", 1), block = bz_int_attr(op, "block_size", 0);
    return bz_broadcast_blocks(op, op->in[input], op->in[0].shape, axis, block);
}

// ---- Quantising and dequantising, each in one Map ----

typedef struct {
    bz_expr expr;
    bz_view operands[3];
    int count;
} formula;

static int read_floats(formula *f, bz_view view) {
    const bool as_floats = bz_can_read_as(view, true);
    f->operands[f->count] = view;
    const int term = bz_expr_leaf(&f->expr, BZ_OPERAND, as_floats, f->count++);
    return as_floats ? term : bz_expr_call(&f->expr, BZ_TO_FLOAT, term, 0, 0);
}

static int with_number(formula *f, bz_scalar function, int term, double number) {
    return bz_expr_call(&f->expr, function, term, bz_expr_float(&f->expr, number), 0);
}

static bool is_absent_or(bz_view view, double number) {
    double found;
    return !view.value || (bz_is_uniform(view, &found) && found == number);
}

static int with_view(formula *f, bz_scalar function, int term, bz_view view) {
    double number;
    if (is_absent_or(view, function == BZ_MUL || function == BZ_DIV)) return term;
    if (bz_is_uniform(view, &number)) return with_number(f, function, term, number);
    return bz_expr_call(&f->expr, function, term, read_floats(f, view), 0);
}

static bz_view compute(bz_graph *g, formula *f, int term, brazen_dtype dtype) {
    f->expr.outputs[0] = term;
    return bz_map(g, &f->expr, f->operands, f->count, dtype);
}

static bz_view less_zero_point(bz_graph *g, bz_view x, bz_view zero_point) {
    x = bz_cast(g, x, BRAZEN_I32);
    return zero_point.value ? bz_binary(g, BZ_SUB, x, zero_point) : x;
}

// Exports read a Map as one function, and know no levels.
static bz_view spell_out_levels(bz_graph *g, bz_view x, bz_view scale, bz_view zero_point,
                                double lowest, double highest) {
    x = bz_cast(g, x, BRAZEN_F32);
    if (scale.value) x = bz_binary(g, BZ_DIV, x, scale);
    x = bz_scale_and_shift(g, bz_unary(g, BZ_ROUND, x), (bz_view){0},
                           bz_cast(g, zero_point, BRAZEN_F32));
    return bz_clamp(g, x, lowest, highest);
}

// The levels keep to the lowest `bits` of their type.
static bz_view to_levels_of(bz_lowering *op, bz_view x, bz_view scale, bz_view zero_point,
                            brazen_dtype dtype, int bits) {
    bz_graph *g = op->graph;
    BZ_STOP_IF_FAILED(op);
    const bool is_f8 = dtype == BRAZEN_F8 && !g->is_for_export;
    if ((bz_is_float(dtype) && !is_f8) || dtype == BRAZEN_BOOL || brazen_dtype_size(dtype) > 2)
        return bz_unsupported(op, "it cannot quantise to %s", brazen_dtype_name(dtype));
    const bz_number_type *type = bz_type_row(dtype);
    const double lowest = type->kind == BZ_KIND_SIGNED ? -ldexp(1, bits - 1) : 0;
    const double highest = lowest + ldexp(1, bits) - 1;
    if (g->is_for_export)
        return bz_cast(g, spell_out_levels(g, x, scale, zero_point, lowest, highest), dtype);

    formula f = {0};
    int term = with_view(&f, BZ_DIV, read_floats(&f, x), scale);
    // Ties go to even before the zero point is added.
    if (!is_f8 && (type->size > 1 || !is_absent_or(zero_point, 0)))
        term = bz_expr_call(&f.expr, BZ_ROUND, term, 0, 0);
    term = with_view(&f, BZ_ADD, term, zero_point);
    if (bits != 8) term = with_number(&f, BZ_MIN, with_number(&f, BZ_MAX, term, lowest), highest);
    term = type->size == 1 ? with_number(&f, bz_quantizer_of(dtype), term, INFINITY)
                           : bz_expr_call(&f.expr, BZ_TO_INTEGER, term, 0, 0);
    return compute(g, &f, term, dtype);
}

bz_view bz_to_levels(bz_lowering *op, bz_view x, bz_view scale, bz_view zero_point,
                     brazen_dtype dtype) {
    return to_levels_of(op, x, scale, zero_point, dtype, 8 * (int)brazen_dtype_size(dtype));
}

bz_view bz_from_levels(bz_graph *graph, bz_view x, bz_view scale, bz_view zero_point) {
    if (!x.value) return x;
    // FP32 holds the differences of narrower integers exactly.
    const bool is_wide = brazen_dtype_size(bz_type_of(x)) > 2;
    if (!bz_holds_floats(x) && (is_wide || (graph->is_for_export && !bz_is_constant(x))))
        return bz_scale_and_shift(graph,
                                  bz_cast(graph, less_zero_point(graph, x, zero_point), BRAZEN_F32),
                                  scale, (bz_view){0});
    formula f = {0};
    const int difference = with_view(&f, BZ_SUB, read_floats(&f, x), zero_point);
    return compute(graph, &f, with_view(&f, BZ_MUL, difference, scale), BRAZEN_F32);
}

// `precision` asks for no more than FP32.
static bz_view quantize(bz_lowering *op) {
    const brazen_dtype dtype =
        op->in[2].value ? op->in_types[2] : bz_type_attr(op, "output_dtype", BRAZEN_U8);
    if (dtype == BRAZEN_F8 && !bz_flag_attr(op, "saturate", true))
        return bz_unsupported(op, "8-bit floats need saturate=1");
    const int64_t whole = 8 * (int64_t)brazen_dtype_size(dtype),
                  bits = bz_int_attr(op, "bits", whole);
    BZ_REQUIRE(op, bits == whole || (!bz_is_float(dtype) && whole == 8 && bits > 0 && bits < 8),
               "'bits' is out of range");
    op->out_types[0] = dtype;
    const bz_view scale = broadcast_by_attrs(op, 1);
    return to_levels_of(op, op->in[0], scale, broadcast_by_attrs(op, 2), dtype, (int)bits);
}

static bz_view dequantize(bz_lowering *op) {
    op->out_types[0] = bz_type_attr(op, "output_dtype", op->in_types[1]);
    BZ_REQUIRE(op, bz_is_float(op->out_types[0]), "its result must be a float");
    if (bz_is_float(op->in_types[0]) && op->in_types[0] != BRAZEN_F8)
        return bz_unsupported(op, "it takes integers or f8, not %s",
                              brazen_dtype_name(op->in_types[0]));
    const bz_view scale = broadcast_by_attrs(op, 1), zero_point = broadcast_by_attrs(op, 2);
    return bz_from_levels(op->graph, op->in[0], scale, zero_point);
}

static bz_view extreme(bz_lowering *op, bz_view x, bz_combine combine) {
    const bz_view found = bz_reduce_any(op, x, bz_axes_from(0, x.shape.rank), combine);
    return bz_with_number(op->graph, combine == BZ_COMBINE_MIN ? BZ_MIN : BZ_MAX,
                          bz_reshape(op->graph, found, (brazen_shape){0}), 0);
}

// After a ReLU the zero point is known, which spares a pass, and the product its corrections.
bz_view bz_quantize_dynamically(bz_lowering *op, bz_view x, bz_view *scale, bz_view *zero_point) {
    bz_graph *g = op->graph;
    const bool has_signs = !bz_is_never_negative(x);
    const bz_view least = has_signs ? extreme(op, x, BZ_COMBINE_MIN) : (bz_view){0};
    const bz_view most = extreme(op, x, BZ_COMBINE_MAX);
    const bz_view span = has_signs ? bz_binary(g, BZ_SUB, most, least) : most;
    *scale =
        bz_with_number(g, BZ_DIV, bz_keep_where(g, bz_cast(g, span, BRAZEN_BOOL), span, 1), 255);
    *zero_point =
        has_signs ? bz_to_levels(op, bz_unary(g, BZ_NEG, least), *scale, (bz_view){0}, BRAZEN_U8)
                  : bz_filled(g, BRAZEN_U8, (brazen_shape){0}, 0);
    const bz_view levels = bz_to_levels(op, x, *scale, *zero_point, BRAZEN_U8);
    if (levels.value && levels.value->producer && !g->is_for_export)
        levels.value->producer->params.fits_range = true;
    return levels;
}

static bz_view quantize_dynamically(bz_lowering *op) {
    return bz_quantize_dynamically(op, op->in[0], &op->out[1], &op->out[2]);
}

// ---- Products ----

// A list belongs to the rows of a matrix product's first factor. Anything else broadcasts.
static bz_view by_rows(bz_graph *g, bz_view numbers) {
    if (numbers.shape.rank != 1) return numbers;
    return bz_reshape(g, numbers,
                      numbers.shape.dims[0] == 1 ? (brazen_shape){0}
                                                 : BZ_SHAPE(numbers.shape.dims[0], 1));
}

static bool is_only_cast_to_f32(const brazen_graph *graph, const brazen_value *value, int depth) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].value == value) return false;
    for (int n = 0; n < graph->nodes.count; n++) {
        const bz_source_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->in_count; i++) {
            const brazen_attr *to = node->in[i] == value ? bz_find_attr(node, "to") : NULL;
            if (node->in[i] == value && !(to && to->string && strcmp(to->string, "f32") == 0))
                return false;
        }
        for (int i = 0; i < node->attr_count; i++)
            if (node->attrs[i].kind == BRAZEN_ATTR_GRAPH &&
                (depth == BZ_MAX_BRANCH_DEPTH ||
                 !is_only_cast_to_f32(node->attrs[i].graph, value, depth + 1)))
                return false;
    }
    return true;
}

// Sums that are only ever cast to floats are made as floats, as 8-bit products give them.
static bz_view centred_factor(bz_lowering *op, int input, bz_view zero_point) {
    const brazen_value *sums = op->node->out[0];
    if (!op->graph->is_for_export && bz_is_constant(op->in[1]) && sums &&
        is_only_cast_to_f32(sums->scope, sums, 0))
        return bz_from_levels(op->graph, op->in[input], (bz_view){0}, zero_point);
    return less_zero_point(op->graph, op->in[input], zero_point);
}

static bz_view integer_matmul(bz_lowering *op) {
    const bz_view a = centred_factor(op, 0, by_rows(op->graph, op->in[2]));
    return bz_matmul(op, a, centred_factor(op, 1, op->in[3]));
}

static bz_view integer_conv(bz_lowering *op) {
    const bz_view *in = op->in;
    const bz_view x = centred_factor(op, 0, bz_broadcast_along(op, in[2], in[0].shape, 1));
    const bz_view w = centred_factor(op, 1, bz_broadcast_along(op, in[3], in[1].shape, 0));
    return bz_convolve_by_attrs(op, x, w, (bz_view){0});
}

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static bz_view quantized_matmul(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view *in = op->in;
    const bz_view x_scale = by_rows(g, in[X_SCALE]), y_scale = by_rows(g, in[Y_SCALE]);
    const bz_view a = bz_from_levels(g, in[X], x_scale, by_rows(g, in[X_ZERO]));
    const bz_view y = bz_matmul(op, a, bz_from_levels(g, in[W], in[W_SCALE], in[W_ZERO]));
    return bz_to_levels(op, y, y_scale, by_rows(g, in[Y_ZERO]), op->in_types[Y_ZERO]);
}

bz_view bz_quantized_conv(bz_lowering *op, bz_view x) {
    bz_graph *g = op->graph;
    const bz_view *in = op->in;
    BZ_REQUIRE(op, bz_elements(in[X_SCALE].shape) == 1 && bz_elements(in[Y_SCALE].shape) == 1,
               "its input and its output must have one scale each");
    const bz_view x_scale = bz_reshape(g, in[X_SCALE], (brazen_shape){0});
    const bz_view w_scale = bz_broadcast_along(op, in[W_SCALE], in[W].shape, 0);
    const bz_view w_zero = bz_broadcast_along(op, in[W_ZERO], in[W].shape, 0);
    const bz_view w = bz_from_levels(g, in[W], w_scale, w_zero);
    const bz_view bias_scale = bz_binary(g, BZ_MUL, x_scale, bz_along_axis(g, w_scale, 0, 1));
    const bz_view bias = bz_from_levels(g, in[BIAS], bias_scale, (bz_view){0});
    x = bz_from_levels(g, x, x_scale, bz_broadcast_along(op, in[X_ZERO], x.shape, 1));
    const bz_view y = bz_convolve_by_attrs(op, x, w, bias);
    const bz_view y_scale = bz_reshape(g, in[Y_SCALE], (brazen_shape){0});
    return bz_to_levels(op, y, y_scale, bz_broadcast_along(op, in[Y_ZERO], y.shape, 1),
                        op->in_types[Y_ZERO]);
}

static bz_view quantized_conv(bz_lowering *op) { return bz_quantized_conv(op, op->in[X]); }

#define EXACT "In 8 bits if its result is only cast to f32; else exact, and slow"

static const bz_source_op ops[] = {
    {"ConvInteger", 2, 4, BZ_TAKES_INTEGERS, BZ_CONV_ATTRS, integer_conv, 0, EXACT},
    {"DequantizeLinear", 2, 3, BZ_TAKES_ANY, "axis block_size output_dtype", dequantize, 0,
     "From integers, or float8e4m3fn"},
    {"DynamicQuantizeLinear", 1, 1, BZ_TAKES_FLOATS, "", quantize_dynamically},
    {"MatMulInteger", 2, 4, BZ_TAKES_INTEGERS, "", integer_matmul, 0, EXACT},
    {"QLinearConv", 8, 9, BZ_TAKES_INTEGERS, BZ_CONV_ATTRS, quantized_conv},
    {"QLinearMatMul", 8, 8, BZ_TAKES_INTEGERS, "", quantized_matmul},
    {"QuantizeLinear", 2, 3, BZ_TAKES_ANY, "axis bits block_size output_dtype precision saturate",
     quantize, 0,
     "To integers of 2 to 16 bits, or float8e4m3fn. `bits` is for those of under 8, which bytes "
     "hold"},
    {"com.microsoft.DequantizeLinear", 2, 3, BZ_TAKES_INTEGERS, "axis", dequantize},
    {"com.microsoft.QuantizeLinear", 2, 3, BZ_TAKES_FLOATS, "axis bits", quantize},
};
const bz_op_group bz_quantize_ops = {"Quantisation", ops, BZ_COUNT(ops)};
