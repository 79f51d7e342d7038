#include "export/onnx/nodes.h"

#include "graph/ops/algebra.h"
#include "import/onnx/schema.h"
#include "passes/tools/levels.h"

#include <math.h>
#include <string.h>

static const char *const scalar_ops[BZ_SCALAR_COUNT] = {[BZ_ADD] = "Add",
                                                        [BZ_SUB] = "Sub",
                                                        [BZ_MUL] = "Mul",
                                                        [BZ_DIV] = "Div",
                                                        [BZ_REM] = "Mod",
                                                        [BZ_MIN] = "Min",
                                                        [BZ_MAX] = "Max",
                                                        [BZ_POW] = "Pow",
                                                        [BZ_NEG] = "Neg",
                                                        [BZ_ABS] = "Abs",
                                                        [BZ_RELU] = "Relu",
                                                        [BZ_SQRT] = "Sqrt",
                                                        [BZ_EXP] = "Exp",
                                                        [BZ_LOG] = "Log",
                                                        [BZ_ERF] = "Erf",
                                                        [BZ_SIN] = "Sin",
                                                        [BZ_COS] = "Cos",
                                                        [BZ_TAN] = "Tan",
                                                        [BZ_ASIN] = "Asin",
                                                        [BZ_ACOS] = "Acos",
                                                        [BZ_ATAN] = "Atan",
                                                        [BZ_SINH] = "Sinh",
                                                        [BZ_COSH] = "Cosh",
                                                        [BZ_TANH] = "Tanh",
                                                        [BZ_ASINH] = "Asinh",
                                                        [BZ_ACOSH] = "Acosh",
                                                        [BZ_ATANH] = "Atanh",
                                                        [BZ_FLOOR] = "Floor",
                                                        [BZ_CEIL] = "Ceil",
                                                        [BZ_ROUND] = "Round",
                                                        [BZ_SIGMOID] = "Sigmoid",
                                                        [BZ_GELU] = "Gelu",
                                                        [BZ_GELU_TANH] = "Gelu",
                                                        [BZ_EQUAL] = "Equal",
                                                        [BZ_NOT_EQUAL] = "Equal",
                                                        [BZ_LESS] = "Less",
                                                        [BZ_LESS_EQUAL] = "LessOrEqual",
                                                        [BZ_AND] = "And",
                                                        [BZ_OR] = "Or",
                                                        [BZ_XOR] = "Xor",
                                                        [BZ_SELECT] = "Where",
                                                        [BZ_ROUND_F16] = "Cast",
                                                        [BZ_ROUND_BF16] = "Cast"};

#define LONGEST_TENSORRT_TOP 3839

// What TensorRT's parser does not take is refused too, by onnx-tensorrt's docs/operators.md.
const char *bz_onnx_obstacle(const bz_out_model *m, const bz_out_op *op) {
    const int opset = m->format->version;
    const bz_combine combine = op->params.combine;
    const bool is_logic = op->function >= BZ_AND && op->function <= BZ_XOR;
    if (op->kind == BZ_OUT_MAP &&
        (!scalar_ops[op->function] || (is_logic && op->dtype != BRAZEN_BOOL)))
        return "it works on the bits of integers, which TensorRT does not";
    const bool is_usual_integer = op->dtype == BRAZEN_I32 || op->dtype == BRAZEN_I64 ||
                                  op->dtype == BRAZEN_BOOL ||
                                  (op->dtype == BRAZEN_U8 && op->is_port);
    if (!bz_is_float(op->dtype) && !is_usual_integer)
        return "TensorRT takes only uint8, int32, int64 and bool as integer inputs and outputs";
    if (op->kind == BZ_OUT_MATMUL && !bz_is_float(op->dtype))
        return "it multiplies matrices of integers, which TensorRT does not; export the float "
               "model";
    if (op->kind == BZ_OUT_TOP && op->shape.dims[op->axis] > LONGEST_TENSORRT_TOP)
        return "TensorRT takes a k of at most 3839";
    const bool takes_extreme = combine == BZ_COMBINE_MAX || combine == BZ_COMBINE_MIN;
    if (op->kind == BZ_OUT_SCATTER && combine != BZ_COMBINE_REPLACE &&
        opset < (takes_extreme ? 18 : 16))
        return takes_extreme ? "this reduction needs `opset=18`" : "a reduction needs `opset=16`";
    if ((op->dtype == BRAZEN_BF16 || op->function == BZ_ROUND_BF16) && opset < 13)
        return "BF16 needs `opset=13`";
    return NULL;
}

// ---- One node ----

static int opset(const bz_onnx_writer *w) { return w->m->format->version; }

static const char *name_of(bz_onnx_writer *w, bz_out_op *op) {
    if (op->kind != BZ_OUT_CONSTANT || op->is_written) return op->name;
    if (!op->name) op->name = bz_out_unique_name(w->m, w->op->name, ".constant");
    bz_out_op **slot = bz_out_checked(w->m, BZ_PUSH(&w->m->graph->arena, &w->constants));
    if (slot) *slot = op;
    op->is_written = true;
    return op->name;
}

static void input(bz_onnx_writer *w, const char *name) {
    bz_put_text(w->m, &w->node, NODE_INPUT, name);
}

static void operands(bz_onnx_writer *w, int count) {
    for (int i = 0; i < count; i++) input(w, name_of(w, w->op->in[i]));
}

static void list_input(bz_onnx_writer *w, const int64_t *numbers, int count) {
    input(w, name_of(w, bz_out_constant(w->m, bz_int_list(w->m->graph, numbers, count), NULL)));
}

static const char *filled(bz_onnx_writer *w, brazen_dtype dtype, brazen_shape shape, double fill) {
    return name_of(w, bz_out_convert(w->m, bz_out_filled(w->m, dtype, shape, fill), dtype));
}

static const char *number(bz_onnx_writer *w, double value) {
    return filled(w, w->op->dtype, (brazen_shape){0}, value);
}

static void attribute(bz_onnx_writer *w, const char *name, int kind, bz_message value) {
    bz_put_text(w->m, &value, ATTRIBUTE_NAME, name);
    bz_put_int(w->m, &value, ATTRIBUTE_KIND, kind);
    bz_put_message(w->m, &w->node, NODE_ATTRIBUTE, value);
}

static void int_attr(bz_onnx_writer *w, const char *name, int64_t value) {
    attribute(w, name, KIND_INT, bz_holding_int(w->m, ATTRIBUTE_INT, value));
}

static void text_attr(bz_onnx_writer *w, const char *name, const char *value) {
    attribute(w, name, KIND_STRING, bz_holding_text(w->m, ATTRIBUTE_STRING, value));
}

static void list_attr(bz_onnx_writer *w, const char *name, const int *numbers, int count) {
    bz_message value = {0};
    for (int i = 0; i < count; i++) bz_put_int(w->m, &value, ATTRIBUTE_INTS, numbers[i]);
    attribute(w, name, KIND_INTS, value);
}

// Ends the node. With `name` NULL its result is a step on the way, whose name this returns.
static const char *emit(bz_onnx_writer *w, const char *op, const char *name) {
    if (!name) name = bz_out_unique_name(w->m, w->op->name, ".step");
    bz_put_text(w->m, &w->node, NODE_OUTPUT, name);
    bz_put_text(w->m, &w->node, NODE_NAME, name);
    bz_put_text(w->m, &w->node, NODE_OP, op);
    bz_put_message(w->m, &w->nodes, GRAPH_NODE, w->node);
    w->node.size = 0;
    return name;
}

static const char *call(bz_onnx_writer *w, const char *op, const char *a, const char *b,
                        const char *name) {
    input(w, a);
    if (b) input(w, b);
    return emit(w, op, name);
}

// ---- Each kind ----

static void spell_gelu(bz_onnx_writer *w, const bz_out_op *op) {
    const char *x = name_of(w, op->in[0]), *y;
    if (op->function == BZ_GELU) {
        y = call(w, "Erf", call(w, "Div", x, number(w, M_SQRT2), NULL), NULL, NULL);
    } else {
        y = call(w, "Mul", x, x, NULL);
        y = call(w, "Mul", y, number(w, 0.035677408136300125), NULL);
        y = call(w, "Add", y, number(w, 0.79788456080286536), NULL);
        y = call(w, "Tanh", call(w, "Mul", x, y, NULL), NULL, NULL);
    }
    y = call(w, "Add", y, number(w, 1), NULL);
    y = call(w, "Mul", x, y, NULL);
    call(w, "Mul", y, number(w, 0.5), op->name);
}

static void map(bz_onnx_writer *w, const bz_out_op *op) {
    const bz_scalar function = op->function;
    const bool is_gelu = function == BZ_GELU || function == BZ_GELU_TANH;
    const char *a = name_of(w, op->in[0]), *b = op->in_count > 1 ? name_of(w, op->in[1]) : NULL;
    if (is_gelu && opset(w) < 20) {
        spell_gelu(w, op);
    } else if (function == BZ_ROUND_F16 || function == BZ_ROUND_BF16) {
        int_attr(w, "to", bz_onnx_type_code(function == BZ_ROUND_F16 ? BRAZEN_F16 : BRAZEN_BF16));
        const char *rounded = call(w, "Cast", a, NULL, NULL);
        int_attr(w, "to", bz_onnx_type_code(op->dtype));
        call(w, "Cast", rounded, NULL, op->name);
    } else if (function == BZ_NOT_EQUAL) {
        call(w, "Not", call(w, "Equal", a, b, NULL), NULL, op->name);
    } else if (function == BZ_LESS_EQUAL && opset(w) < 12) {
        const char *is_less = call(w, "Less", a, b, NULL);
        call(w, "Or", is_less, call(w, "Equal", a, b, NULL), op->name);
    } else {
        if (function == BZ_SELECT) input(w, name_of(w, op->in[2]));
        if (function == BZ_REM) int_attr(w, "fmod", 1);
        if (is_gelu) text_attr(w, "approximate", function == BZ_GELU ? "none" : "tanh");
        call(w, scalar_ops[function], a, b, op->name);
    }
}

static void slice(bz_onnx_writer *w, const bz_out_op *op) {
    const int64_t end =
        op->start + (op->shape.dims[op->axis] - 1) * op->step + (op->step < 0 ? -1 : 1);
    const int64_t numbers[] = {op->start, end < 0 ? INT64_MIN : end, op->axis, op->step};
    for (int i = 0; i < BZ_COUNT(numbers); i++) list_input(w, &numbers[i], 1);
}

static void pad(bz_onnx_writer *w, const bz_out_op *op) {
    static const char *const modes[] = {"constant", "edge", "reflect"};
    const int rank = op->shape.rank;
    int64_t pads[2 * BRAZEN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        pads[axis] = op->params.pad_before[axis];
        pads[rank + axis] = op->params.pad_after[axis];
    }
    list_input(w, pads, 2 * rank);
    if (op->params.pad_mode == BZ_PAD_CONSTANT) input(w, number(w, op->params.fill));
    text_attr(w, "mode", modes[op->params.pad_mode]);
}

static void window(bz_onnx_writer *w, const bz_window *window) {
    const int *before = window->pad_before, *after = window->pad_after;
    list_attr(w, "kernel_shape", window->size, 2);
    list_attr(w, "strides", window->stride, 2);
    list_attr(w, "pads", (int[]){before[0], before[1], after[0], after[1]}, 4);
    if (window->dilation[0] * window->dilation[1] > 1)
        list_attr(w, "dilations", window->dilation, 2);
}

static bool has_bias(const bz_out_op *op) {
    double fill;
    return !bz_out_is_uniform(op->in[2], &fill) || fill != 0;
}

// ---- Products. Signed levels are written as unsigned ones around 128, since ONNX Runtime's sums
// of signed weights saturate on processors without VNNI. ----

#define SIGNED_ZERO 128

// In the view's own type.
static const char *stored_as_is(bz_onnx_writer *w, bz_view view) {
    bz_out_op *constant = bz_out_constant(w->m, view, NULL);
    constant->dtype = bz_type_of(view);
    return name_of(w, constant);
}

static const char *zero_points(bz_onnx_writer *w, const bz_coding *coding, brazen_shape shape,
                               int level) {
    const brazen_dtype dtype = coding->dtype == BRAZEN_F8 ? BRAZEN_F8 : BRAZEN_U8;
    void *data;
    const bz_view view = bz_new_constant(w->m->graph, dtype, shape, &data);
    if (data && dtype == BRAZEN_U8) memset(data, level, (size_t)bz_elements(shape));
    return stored_as_is(w, view);
}

static const char *rounded_input(bz_onnx_writer *w, bz_out_op *x, const bz_coding *coding) {
    if (x->rounded_name) return x->rounded_name;
    const char *name = name_of(w, x), *scale = number(w, coding->scale);
    const int level = coding->dtype == BRAZEN_I8 ? SIGNED_ZERO : coding->zero_point;
    const char *zero = zero_points(w, coding, (brazen_shape){0}, level);
    for (int i = 0; i < 2; i++) {
        input(w, name);
        name = call(w, i ? "DequantizeLinear" : "QuantizeLinear", scale, zero, NULL);
    }
    return x->rounded_name = name;
}

static const char *rounded_weights(bz_onnx_writer *w, const bz_out_op *op, bool is_turned) {
    bz_graph *g = w->m->graph;
    const bz_level_weights rounded = bz_quantize_weights(g, op->in[1]->constant, op->levels->dtype);
    bz_view levels = rounded.levels;
    if (bz_type_of(levels) == BRAZEN_I8)
        levels = bz_materialize(g,
                                bz_binary(g, BZ_ADD, bz_materialize(g, levels, BRAZEN_I16),
                                          bz_int_constant(g, SIGNED_ZERO)),
                                BRAZEN_U8);
    if (is_turned) levels = bz_transpose(g, levels, (int[]){1, 0});
    input(w, stored_as_is(w, levels));
    if (bz_type_of(levels) == BRAZEN_F8) {
        // Scaled apart, or ONNX Runtime would fuse them into an integer product and then refuse it.
        const char *floats = call(w, "DequantizeLinear", number(w, 1), NULL, NULL);
        const bz_view scales = bz_along_axis(g, rounded.scales, is_turned, levels.shape.rank);
        return call(w, "Mul", floats, stored_as_is(w, scales), NULL);
    }
    int_attr(w, "axis", is_turned);
    const char *scales = stored_as_is(w, rounded.scales);
    return call(w, "DequantizeLinear", scales,
                zero_points(w, op->levels, rounded.scales.shape, SIGNED_ZERO), NULL);
}

static void product_operands(bz_onnx_writer *w, const bz_out_op *op) {
    const char *x = op->levels ? rounded_input(w, op->in[0], op->levels) : name_of(w, op->in[0]);
    const char *weights = op->levels ? rounded_weights(w, op, false) : name_of(w, op->in[1]);
    input(w, x);
    input(w, weights);
    if (has_bias(op)) input(w, name_of(w, op->in[2]));
}

static void convolution(bz_onnx_writer *w, const bz_out_op *op) {
    product_operands(w, op);
    window(w, &op->params.window);
    int_attr(w, "group", op->params.groups);
    emit(w, op->kind == BZ_OUT_CONV ? "Conv" : "ConvTranspose", op->name);
}

static void linear(bz_onnx_writer *w, const bz_out_op *op) {
    if (op->shape.rank == 2) {
        product_operands(w, op);
        int_attr(w, "transB", 1);
        emit(w, "Gemm", op->name);
        return;
    }
    bz_out_op *weight = op->in[1];
    if (!weight->successor && !op->levels) {
        bz_out_op *turned = bz_out_swap_last_axes(w->m, weight);
        *turned = (bz_out_op){BZ_OUT_CONSTANT,
                              turned->shape,
                              weight->dtype,
                              .constant = turned->constant,
                              .axis = 1,
                              .name = weight->uses > 1 ? NULL : weight->name,
                              .is_quantized = weight->is_quantized};
        weight->successor = turned;
    }
    const char *x = op->levels ? rounded_input(w, op->in[0], op->levels) : name_of(w, op->in[0]);
    const char *weights = op->levels ? rounded_weights(w, op, true) : name_of(w, weight->successor);
    x = call(w, "MatMul", x, weights, has_bias(op) ? NULL : op->name);
    if (has_bias(op)) call(w, "Add", x, name_of(w, op->in[2]), op->name);
}

// ---- The other kinds ----

static void norm(bz_onnx_writer *w, const bz_out_op *op) {
    bz_message epsilon = {0};
    bz_put_float(w->m, &epsilon, ATTRIBUTE_FLOAT, (float)op->params.epsilon);
    attribute(w, "epsilon", KIND_FLOAT, epsilon);
}

static void pool(bz_onnx_writer *w, const bz_out_op *op) {
    const bool is_max = op->params.combine == BZ_COMBINE_MAX;
    operands(w, 1);
    window(w, &op->params.window);
    if (!is_max) int_attr(w, "count_include_pad", op->params.counts_padding);
    emit(w, is_max ? "MaxPool" : "AveragePool", op->name);
}

static void resize(bz_onnx_writer *w, const bz_out_op *op) {
    static const char *const mappings[] = {"asymmetric", "half_pixel", "align_corners"};
    for (int i = 0; i < 2; i++)
        input(w, opset(w) < 13 ? filled(w, BRAZEN_F32, BZ_SHAPE(0), 0) : "");
    list_input(w, op->shape.dims, 4);
    text_attr(w, "mode", op->resizing == BZ_REPEAT_PIXELS ? "nearest" : "linear");
    text_attr(w, "coordinate_transformation_mode", mappings[op->resizing]);
    text_attr(w, "nearest_mode", "floor");
}

static void reduce(bz_onnx_writer *w, const bz_out_op *op) {
    static const char *const ops[] = {
        [BZ_COMBINE_SUM] = "ReduceSum",   [BZ_COMBINE_PRODUCT] = "ReduceProd",
        [BZ_COMBINE_MAX] = "ReduceMax",   [BZ_COMBINE_MIN] = "ReduceMin",
        [BZ_COMBINE_MEAN] = "ReduceMean", [BZ_COMBINE_ARGMAX] = "ArgMax",
        [BZ_COMBINE_ARGMIN] = "ArgMin"};
    const bz_combine combine = op->params.combine;
    const int count = op->end_axis - op->axis;
    int axes[BRAZEN_MAX_RANK];
    int64_t long_axes[BRAZEN_MAX_RANK];
    for (int i = 0; i < count; i++) long_axes[i] = axes[i] = op->axis + i;
    operands(w, 1);
    if (combine >= BZ_COMBINE_ARGMAX) int_attr(w, "axis", op->axis);
    else if (opset(w) >= (combine == BZ_COMBINE_SUM ? 13 : 18)) list_input(w, long_axes, count);
    else list_attr(w, "axes", axes, count);
    int_attr(w, "keepdims", 1);
    emit(w, ops[combine], op->name);
}

static void target_shape(bz_onnx_writer *w, const bz_out_op *op) {
    list_input(w, op->shape.dims, op->shape.rank);
}

static void transpose(bz_onnx_writer *w, const bz_out_op *op) {
    list_attr(w, "perm", op->order, op->shape.rank);
}

static void cast(bz_onnx_writer *w, const bz_out_op *op) {
    int_attr(w, "to", bz_onnx_type_code(op->dtype));
}

static void cumsum(bz_onnx_writer *w, const bz_out_op *op) {
    input(w, filled(w, BRAZEN_I64, (brazen_shape){0}, op->axis));
}

static void top(bz_onnx_writer *w, const bz_out_op *op) {
    list_input(w, &op->shape.dims[op->axis], 1);
    int_attr(w, "largest", op->params.combine == BZ_COMBINE_MAX);
    bz_put_text(w->m, &w->node, NODE_OUTPUT, bz_out_unique_name(w->m, op->name, ".values"));
}

static void scatter(bz_onnx_writer *w, const bz_out_op *op) {
    static const char *const reductions[] = {"none", "add", "mul", "max", "min"};
    if (op->params.combine) text_attr(w, "reduction", reductions[op->params.combine]);
}

// With a name, the node takes all the operands and `write` adds the rest. Without, it writes all.
static const struct {
    const char *name;
    void (*write)(bz_onnx_writer *w, const bz_out_op *op);
    bool has_axis;
} kinds[BZ_OUT_KIND_COUNT] = {
    [BZ_OUT_IDENTITY] = {"Identity"},
    [BZ_OUT_RESHAPE] = {"Reshape", target_shape},
    [BZ_OUT_TRANSPOSE] = {"Transpose", transpose},
    [BZ_OUT_SLICE] = {"Slice", slice},
    [BZ_OUT_EXPAND] = {"Expand", target_shape},
    [BZ_OUT_CAST] = {"Cast", cast},
    [BZ_OUT_MAP] = {NULL, map},
    [BZ_OUT_NOT] = {"Not"},
    [BZ_OUT_CONCAT] = {"Concat", NULL, true},
    [BZ_OUT_PAD] = {"Pad", pad},
    [BZ_OUT_CONV] = {NULL, convolution},
    [BZ_OUT_DECONV] = {NULL, convolution},
    [BZ_OUT_LINEAR] = {NULL, linear},
    [BZ_OUT_MATMUL] = {"MatMul"},
    [BZ_OUT_LAYER_NORM] = {"LayerNormalization", norm, true},
    [BZ_OUT_INSTANCE_NORM] = {"InstanceNormalization", norm},
    [BZ_OUT_SOFTMAX] = {"Softmax", NULL, true},
    [BZ_OUT_POOL] = {NULL, pool},
    [BZ_OUT_RESIZE] = {"Resize", resize},
    [BZ_OUT_REDUCE] = {NULL, reduce},
    [BZ_OUT_CUMSUM] = {"CumSum", cumsum},
    [BZ_OUT_TOP] = {"TopK", top, true},
    [BZ_OUT_GATHER] = {"Gather", NULL, true},
    [BZ_OUT_GATHER_ALONG] = {"GatherElements", NULL, true},
    [BZ_OUT_SCATTER] = {"ScatterElements", scatter, true},
};

void bz_write_onnx_nodes(bz_onnx_writer *w) {
    for (int i = 0; i < w->m->ops.count && !bz_out_failed(w->m); i++) {
        const bz_out_op *op = w->op = w->m->ops.items[i];
        if (kinds[op->kind].name) operands(w, op->in_count);
        if (kinds[op->kind].has_axis) int_attr(w, "axis", op->axis);
        if (kinds[op->kind].write) kinds[op->kind].write(w, op);
        if (kinds[op->kind].name) emit(w, kinds[op->kind].name, op->name);
    }
}
