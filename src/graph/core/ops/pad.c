#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    const bz_op_params *params = &node->params;
    if (node->main_count != 1 || params->pad_mode > BZ_PAD_WRAP)
        return bz_fail(err, BRAZEN_BAD_MODEL, "Pad takes one operand and a known mode");
    *shape = node->in[0].shape;
    *dtype = bz_result_dtype(node->in[0]);
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t before = params->pad_before[axis], after = params->pad_after[axis];
        if (bz_min(before, after) < 0 || bz_max(before, after) > BZ_MAX_ELEMENTS)
            return bz_fail(err, BRAZEN_BAD_MODEL, "the padding %lld, %lld is out of range",
                           (long long)before, (long long)after);
        if (shape->dims[axis] == 0 && before + after && params->pad_mode != BZ_PAD_CONSTANT)
            return bz_fail(err, BRAZEN_BAD_MODEL,
                           "an empty axis can be padded only with a constant");
        shape->dims[axis] += before + after;
    }
    return BRAZEN_OK;
}

// The place on an axis of `size` that `position` takes its element from, or -1 for the fill.
static int64_t source_position(bz_pad_mode mode, int64_t position, int64_t size) {
    if (position >= 0 && position < size) return position;
    if (mode == BZ_PAD_CONSTANT) return -1;
    if (mode == BZ_PAD_EDGE || size <= 1) return position < 0 ? 0 : size - 1;
    const int64_t period = mode == BZ_PAD_WRAP ? size : 2 * (size - 1);
    const int64_t phase = (position % period + period) % period;
    return phase < size ? phase : period - phase;
}

static int64_t source_index(const bz_op_params *params, brazen_shape from, brazen_shape to,
                            int64_t index) {
    int64_t source = 0, stride = 1;
    for (int axis = to.rank - 1; axis >= 0; axis--) {
        const int64_t position = source_position(
            params->pad_mode, index % to.dims[axis] - params->pad_before[axis], from.dims[axis]);
        if (position < 0) return -1;
        source += position * stride;
        stride *= from.dims[axis];
        index /= to.dims[axis];
    }
    return source;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    bz_scalar_value fill;
    bz_store_float(in->is_float ? BRAZEN_F64 : BRAZEN_I64, &fill, 0, params->fill);
    for (int64_t i = 0, end = bz_elements(result->shape); i < end; i++) {
        const int64_t index = source_index(params, in->shape, result->shape, i);
        result->elements[i] = index < 0 ? fill : in->elements[index];
    }
}

const bz_op bz_op_pad = {.name = "Pad", .infer = infer, .reference = reference};

bz_view bz_pad(bz_graph *graph, bz_view x, const int64_t *before, const int64_t *after,
               bz_pad_mode mode, double fill) {
    bz_arrangement order = bz_arrange(x, 0, true);
    bz_op_params params = {.pad_mode = mode, .fill = mode == BZ_PAD_CONSTANT ? fill : 0};
    bool adds_any = false;
    for (int i = 0; i < x.shape.rank; i++) {
        params.pad_before[i] = before[order.axes[i]];
        params.pad_after[i] = after[order.axes[i]];
        adds_any |= params.pad_before[i] || params.pad_after[i];
    }
    if (!adds_any) return x;
    x = bz_transpose(graph, x, order.axes);
    const bz_view result = bz_emit(graph, &bz_op_pad, &params, &x, 1);
    if (!result.value) return result;
    order.shape = result.shape;
    return bz_restore_axes(graph, result, &order);
}
