// Exported ops as MIL operations. Every parameter is written, since Apple's compiler may need it.
#include "export/coreml/program.h"

#include "graph/ops/algebra.h"

#include <math.h>

#define SMALLEST_FP16 0x1p-24

static const char *const scalar_ops[BZ_SCALAR_COUNT] = {
    [BZ_ADD] = "add",         [BZ_SUB] = "sub",
    [BZ_MUL] = "mul",         [BZ_DIV] = "real_div",
    [BZ_MIN] = "minimum",     [BZ_MAX] = "maximum",
    [BZ_POW] = "pow",         [BZ_NEG] = "mul",
    [BZ_ABS] = "abs",         [BZ_RELU] = "relu",
    [BZ_SQRT] = "sqrt",       [BZ_EXP] = "exp",
    [BZ_LOG] = "log",         [BZ_ERF] = "erf",
    [BZ_SIN] = "sin",         [BZ_COS] = "cos",
    [BZ_TAN] = "tan",         [BZ_ASIN] = "asin",
    [BZ_ACOS] = "acos",       [BZ_ATAN] = "atan",
    [BZ_SINH] = "sinh",       [BZ_COSH] = "cosh",
    [BZ_TANH] = "tanh",       [BZ_ATANH] = "atanh",
    [BZ_FLOOR] = "floor",     [BZ_CEIL] = "ceil",
    [BZ_ROUND] = "round",     [BZ_SIGMOID] = "sigmoid",
    [BZ_GELU] = "gelu",       [BZ_GELU_TANH] = "gelu",
    [BZ_EQUAL] = "equal",     [BZ_NOT_EQUAL] = "not_equal",
    [BZ_LESS] = "less",       [BZ_LESS_EQUAL] = "less_equal",
    [BZ_AND] = "logical_and", [BZ_OR] = "logical_or",
    [BZ_XOR] = "logical_xor", [BZ_SELECT] = "select",
    [BZ_ROUND_F16] = "cast"};

static const char *const type_names[BZ_DTYPE_END] = {
    [BRAZEN_F32] = "fp32", [BRAZEN_F16] = "fp16", [BRAZEN_I32] = "int32", [BRAZEN_BOOL] = "bool"};

static bool fits_in_32_bits(const bz_out_op *op) {
    const bz_view view = op->constant;
    for (int64_t i = 0; op->kind == BZ_OUT_CONSTANT && i < bz_elements(view.shape); i++) {
        const int64_t number =
            bz_load_int(view.value->dtype, view.value->data, bz_layout_at(&view.layout, i));
        if (number < INT32_MIN || number > INT32_MAX) return false;
    }
    return true;
}

const char *bz_mil_obstacle(const bz_out_model *m, const bz_out_op *op) {
    const bool is_logic = op->function >= BZ_AND && op->function <= BZ_XOR;
    const bool is_integer = !bz_is_float(op->dtype);
    if (!type_names[op->dtype]) return "its integers are not of 32 bits";
    if (bz_elements(op->shape) == 0) return "its result is empty";
    for (int i = 0; i < op->in_count; i++) {
        if (op->in[i]->dtype == BRAZEN_I32 && !fits_in_32_bits(op->in[i]))
            return "its integers need more than 32 bits";
        if (op->in[i]->kind == BZ_OUT_CONSTANT && op->in[i]->shape.rank > m->format->max_rank)
            return "its rank is too high";
    }
    if (op->kind == BZ_OUT_MAP &&
        (!scalar_ops[op->function] || (is_logic && op->dtype != BRAZEN_BOOL) ||
         (op->function == BZ_DIV && is_integer)))
        return "Core ML lacks its function";
    if (op->kind == BZ_OUT_PAD && is_integer) return "only floats can be padded";
    return NULL;
}

// ---- Each kind. These add the parameters that are not operands, and return the operation. ----

static void integer(bz_mil_writer *w, const char *parameter, int64_t number) {
    bz_mil_number(w, parameter, BRAZEN_I32, (double)number);
}

static void flag(bz_mil_writer *w, const char *parameter, bool is_set) {
    bz_mil_number(w, parameter, BRAZEN_BOOL, is_set);
}

static void integers(bz_mil_writer *w, const char *parameter, const int *numbers, int count) {
    int64_t wide[BRAZEN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) wide[i] = numbers[i];
    bz_mil_list(w, parameter, BRAZEN_I32, wide, count);
}

static void axes(bz_mil_writer *w, int first, int end) {
    static const int counting[] = {0, 1, 2, 3, 4, 5, 6, 7};
    integers(w, "axes", counting + first, end - first);
}

static const char *reshape(bz_mil_writer *w, const bz_out_op *op) {
    bz_mil_list(w, "shape", BRAZEN_I32, op->shape.dims, op->shape.rank);
    return "reshape";
}

static const char *transpose(bz_mil_writer *w, const bz_out_op *op) {
    integers(w, "perm", op->order, op->shape.rank);
    return "transpose";
}

static const char *slice(bz_mil_writer *w, const bz_out_op *op) {
    const int rank = op->shape.rank, axis = op->axis;
    int64_t begin[BRAZEN_MAX_RANK] = {0}, steps[BRAZEN_MAX_RANK], to_end[BRAZEN_MAX_RANK] = {0};
    const int64_t none[BRAZEN_MAX_RANK] = {0};
    brazen_shape end = op->shape;
    for (int i = 0; i < rank; i++) steps[i] = i == axis ? op->step : 1;
    begin[axis] = op->start;
    end.dims[axis] = op->start + (op->shape.dims[axis] - 1) * op->step + (op->step < 0 ? -1 : 1);
    to_end[axis] = end.dims[axis] < 0;
    end.dims[axis] = bz_max(end.dims[axis], 0);
    bz_mil_list(w, "begin", BRAZEN_I32, begin, rank);
    bz_mil_list(w, "end", BRAZEN_I32, end.dims, rank);
    bz_mil_list(w, "stride", BRAZEN_I32, steps, rank);
    bz_mil_list(w, "begin_mask", BRAZEN_BOOL, none, rank);
    bz_mil_list(w, "end_mask", BRAZEN_BOOL, to_end, rank);
    bz_mil_list(w, "squeeze_mask", BRAZEN_BOOL, none, rank);
    return "slice_by_index";
}

static const char *expand(bz_mil_writer *w, const bz_out_op *op) {
    brazen_shape repeats = op->shape;
    for (int axis = 0; axis < repeats.rank; axis++)
        repeats.dims[axis] /= op->in[0]->shape.dims[axis];
    bz_mil_list(w, "reps", BRAZEN_I32, repeats.dims, repeats.rank);
    return "tile";
}

static const char *cast(bz_mil_writer *w, const bz_out_op *op) {
    bz_mil_text(w, "dtype", type_names[op->dtype]);
    return "cast";
}

// Emits the operation in the making as a step on the way, and makes its result the next one's x.
static void pass_on(bz_mil_writer *w, const char *type, brazen_dtype dtype, brazen_shape shape) {
    const char *name = bz_out_unique_name(w->m, w->op->name, "_step");
    bz_mil_result(w, name, dtype, shape);
    bz_mil_emit(w, type, name);
    bz_mil_named(w, "x", name);
}

static const char *map(bz_mil_writer *w, const bz_out_op *op) {
    const bz_scalar function = op->function;
    const bool selects = function == BZ_SELECT;
    bz_mil_operands(w, selects ? "a" : "x", op->in, 1);
    if (op->in_count > 1) bz_mil_operands(w, selects ? "b" : "y", op->in + 1, 1);
    if (selects) bz_mil_operands(w, "cond", op->in + 2, 1);
    if (function == BZ_ROUND_F16) {
        pass_on(w, cast(w, &(bz_out_op){.dtype = BRAZEN_F16}), BRAZEN_F16, op->shape);
        return cast(w, op);
    }
    if (function == BZ_NEG) bz_mil_number(w, "y", op->dtype, -1);
    if (function == BZ_LOG) bz_mil_number(w, "epsilon", op->dtype, 0);
    if (function == BZ_GELU) bz_mil_text(w, "mode", "EXACT");
    if (function == BZ_GELU_TANH) bz_mil_text(w, "mode", "TANH_APPROXIMATION");
    return scalar_ops[function];
}

static const char *concat(bz_mil_writer *w, const bz_out_op *op) {
    bz_mil_operands(w, "values", op->in, op->in_count);
    flag(w, "interleave", false);
    return "concat";
}

static const char *pad(bz_mil_writer *w, const bz_out_op *op) {
    static const char *const modes[] = {"constant", "replicate", "reflect"};
    int64_t pads[2 * BRAZEN_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < op->shape.rank; axis++) {
        pads[count++] = op->params.pad_before[axis];
        pads[count++] = op->params.pad_after[axis];
    }
    bz_mil_list(w, "pad", BRAZEN_I32, pads, count);
    bz_mil_text(w, "mode", modes[op->params.pad_mode]);
    bz_mil_number(w, "constant_val", op->dtype, op->params.fill);
    return "pad";
}

static void window(bz_mil_writer *w, const bz_window *window) {
    const int *before = window->pad_before, *after = window->pad_after;
    const bool is_padded = before[0] || before[1] || after[0] || after[1];
    integers(w, "strides", window->stride, 2);
    bz_mil_text(w, "pad_type", is_padded ? "custom" : "valid");
    integers(w, "pad", (int[]){before[0], after[0], before[1], after[1]}, 4);
}

static const char *convolution(bz_mil_writer *w, const bz_out_op *op) {
    window(w, &op->params.window);
    integers(w, "dilations", op->params.window.dilation, 2);
    integer(w, "groups", op->params.groups);
    if (op->kind == BZ_OUT_CONV) return "conv";
    bz_mil_list(w, "output_shape", BRAZEN_I32, op->shape.dims, 4);
    return "conv_transpose";
}

// It is documented up to rank 3.
static const char *linear(bz_mil_writer *w, const bz_out_op *op) {
    const int last = op->shape.rank - 1;
    const int64_t rows = bz_elements_between(op->shape, 0, last);
    if (last >= 3) {
        const bz_out_op flat = {.shape = BZ_SHAPE(rows, op->in[0]->shape.dims[last])};
        pass_on(w, reshape(w, &flat), op->dtype, flat.shape);
    }
    bz_mil_operands(w, "weight", op->in + 1, 1);
    bz_mil_operands(w, "bias", op->in + 2, 1);
    if (last < 3) return "linear";
    pass_on(w, "linear", op->dtype, BZ_SHAPE(rows, op->shape.dims[last]));
    return reshape(w, op);
}

static const char *matmul(bz_mil_writer *w, const bz_out_op *op) {
    (void)op;
    flag(w, "transpose_x", false);
    flag(w, "transpose_y", false);
    return "matmul";
}

static const char *norm(bz_mil_writer *w, const bz_out_op *op) {
    const double epsilon = op->params.epsilon;
    bz_mil_number(w, "epsilon", op->dtype,
                  op->dtype == BRAZEN_F16 && epsilon > 0 ? fmax(epsilon, SMALLEST_FP16) : epsilon);
    if (op->kind == BZ_OUT_INSTANCE_NORM) return "instance_norm";
    axes(w, op->axis, op->shape.rank);
    return "layer_norm";
}

static const char *pool(bz_mil_writer *w, const bz_out_op *op) {
    window(w, &op->params.window);
    integers(w, "kernel_sizes", op->params.window.size, 2);
    flag(w, "ceil_mode", false);
    if (op->params.combine == BZ_COMBINE_MAX) return "max_pool";
    flag(w, "exclude_padding_from_average", !op->params.counts_padding);
    return "avg_pool";
}

static const char *resize(bz_mil_writer *w, const bz_out_op *op) {
    const int64_t *in = op->in[0]->shape.dims, *out = op->shape.dims;
    if (op->resizing == BZ_REPEAT_PIXELS) {
        integer(w, "scale_factor_height", out[2] / in[2]);
        integer(w, "scale_factor_width", out[3] / in[3]);
        return "upsample_nearest_neighbor";
    }
    integer(w, "target_size_height", out[2]);
    integer(w, "target_size_width", out[3]);
    bz_mil_text(w, "sampling_mode",
                op->resizing == BZ_BILINEAR_CORNERS ? "STRICT_ALIGN_CORNERS" : "UNALIGN_CORNERS");
    return "resize_bilinear";
}

static const char *reduce(bz_mil_writer *w, const bz_out_op *op) {
    static const char *const ops[] = {
        [BZ_COMBINE_SUM] = "reduce_sum",      [BZ_COMBINE_PRODUCT] = "reduce_prod",
        [BZ_COMBINE_MAX] = "reduce_max",      [BZ_COMBINE_MIN] = "reduce_min",
        [BZ_COMBINE_MEAN] = "reduce_mean",    [BZ_COMBINE_ARGMAX] = "reduce_argmax",
        [BZ_COMBINE_ARGMIN] = "reduce_argmin"};
    flag(w, "keep_dims", true);
    if (op->params.combine >= BZ_COMBINE_ARGMAX) {
        integer(w, "axis", op->axis);
        bz_mil_text(w, "output_dtype", "int32");
    } else {
        axes(w, op->axis, op->end_axis);
    }
    return ops[op->params.combine];
}

static const char *cumsum(bz_mil_writer *w, const bz_out_op *op) {
    (void)op;
    flag(w, "exclusive", false);
    flag(w, "reverse", false);
    return "cumsum";
}

static const char *top(bz_mil_writer *w, const bz_out_op *op) {
    integer(w, "k", op->shape.dims[op->axis]);
    flag(w, "ascending", op->params.combine == BZ_COMBINE_MIN);
    flag(w, "sort", true);
    flag(w, "return_indices", true);
    bz_mil_text(w, "output_indices_dtype", "int32");
    bz_mil_result(w, bz_out_unique_name(w->m, op->name, "_values"), op->in[0]->dtype, op->shape);
    return "topk";
}

static const char *by_indices(bz_mil_writer *w, const bz_out_op *op) {
    static const char *const modes[] = {"update", "add", "mul", "max", "min"};
    flag(w, "validate_indices", false);
    if (op->kind == BZ_OUT_GATHER_ALONG) return "gather_along_axis";
    if (op->kind == BZ_OUT_GATHER) {
        integer(w, "batch_dims", 0);
        return "gather";
    }
    bz_mil_text(w, "mode", modes[op->params.combine]);
    return "scatter_along_axis";
}

static const struct {
    const char *parameters[4]; // of the first operands
    const char *(*write)(bz_mil_writer *w, const bz_out_op *op);
    bool has_axis;
    const char *type; // where there is nothing more to write
} kinds[BZ_OUT_KIND_COUNT] = {
    [BZ_OUT_IDENTITY] = {{"x"}, .type = "identity"},
    [BZ_OUT_RESHAPE] = {{"x"}, reshape},
    [BZ_OUT_TRANSPOSE] = {{"x"}, transpose},
    [BZ_OUT_SLICE] = {{"x"}, slice},
    [BZ_OUT_EXPAND] = {{"x"}, expand},
    [BZ_OUT_CAST] = {{"x"}, cast},
    [BZ_OUT_MAP] = {{NULL}, map},
    [BZ_OUT_NOT] = {{"x"}, .type = "logical_not"},
    [BZ_OUT_CONCAT] = {{NULL}, concat, true},
    [BZ_OUT_PAD] = {{"x"}, pad},
    [BZ_OUT_CONV] = {{"x", "weight", "bias"}, convolution},
    [BZ_OUT_DECONV] = {{"x", "weight", "bias"}, convolution},
    [BZ_OUT_LINEAR] = {{"x"}, linear},
    [BZ_OUT_MATMUL] = {{"x", "y"}, matmul},
    [BZ_OUT_ATTENTION] = {{"query", "key", "value", "attn_mask"},
                          .type = "scaled_dot_product_attention"},
    [BZ_OUT_LAYER_NORM] = {{"x", "gamma", "beta"}, norm},
    [BZ_OUT_INSTANCE_NORM] = {{"x", "gamma", "beta"}, norm},
    [BZ_OUT_SOFTMAX] = {{"x"}, NULL, true, "softmax"},
    [BZ_OUT_POOL] = {{"x"}, pool},
    [BZ_OUT_RESIZE] = {{"x"}, resize},
    [BZ_OUT_REDUCE] = {{"x"}, reduce},
    [BZ_OUT_CUMSUM] = {{"x"}, cumsum, true},
    [BZ_OUT_TOP] = {{"x"}, top, true},
    [BZ_OUT_GATHER] = {{"x", "indices"}, by_indices, true},
    [BZ_OUT_GATHER_ALONG] = {{"x", "indices"}, by_indices, true},
    [BZ_OUT_SCATTER] = {{"data", "indices", "updates"}, by_indices, true},
};

void bz_write_mil_operations(bz_mil_writer *w) {
    bz_graph *graph = w->m->graph;
    for (int i = 0; i < w->m->ops.count && !bz_out_failed(w->m); i++) {
        const bz_out_op *op = w->op = w->m->ops.items[i];
        if (op->kind == BZ_OUT_INPUT) continue;
        graph->status =
            bz_progress(w->reporter, "writing the weights", i, w->m->ops.count, &graph->error);
        const char *const *parameters = kinds[op->kind].parameters;
        for (int k = 0; k < op->in_count && k < 4 && parameters[k]; k++)
            bz_mil_operands(w, parameters[k], op->in + k, 1);
        if (kinds[op->kind].has_axis) integer(w, "axis", op->axis);
        const char *type =
            kinds[op->kind].write ? kinds[op->kind].write(w, op) : kinds[op->kind].type;
        bz_mil_result(w, op->name, op->dtype, op->shape);
        bz_mil_emit(w, type, op->name);
    }
}
