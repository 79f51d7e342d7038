#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:ANC", err));
    BZ_TRY(bz_check_combine(node, ~(1U << BZ_COMBINE_REPLACE), err));
    *shape = BZ_SHAPE(node->in[0].shape.dims[0], node->in[0].shape.dims[2]);
    const bool counts =
        node->params.combine == BZ_COMBINE_SUM && bz_type_of(node->in[0]) == BRAZEN_BOOL;
    *dtype =
        counts || bz_gives_index(node->params.combine) ? BRAZEN_I64 : bz_result_dtype(node->in[0]);
    return BRAZEN_OK;
}

static int64_t find_best(bz_combine combine, bool is_float, const bz_scalar_value *x,
                         int64_t length, int64_t stride) {
    int64_t best = 0;
    for (int64_t n = 0; n < length; n++) {
        const bz_scalar_value next = x[n * stride], so_far = x[best * stride];
        if (is_float && isnan(next.number)) return n;
        if (combine == BZ_COMBINE_ARGMAX ? bz_is_greater(is_float, next, so_far)
                                         : bz_is_greater(is_float, so_far, next))
            best = n;
    }
    return best;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t length = in->shape.dims[1], width = in->shape.dims[2];
    for (int64_t i = 0; i < bz_elements(result->shape); i++) {
        const bz_scalar_value *x =
            in->elements + (length ? i / width * length * width + i % width : 0);
        bz_scalar_value *to = &result->elements[i];
        if (bz_gives_index(params->combine)) {
            to->integer = find_best(params->combine, in->is_float, x, length, width);
            continue;
        }
        *to = bz_identity(params->combine, in->is_float);
        for (int64_t n = 0; n < length; n++)
            *to = bz_combined(params->combine, in->is_float, *to, x[n * width]);
        if (params->combine == BZ_COMBINE_MEAN) *to = bz_mean(in->is_float, *to, length);
    }
}

const bz_op bz_op_reduce = {.name = "Reduce", .infer = infer, .reference = reference};

bz_view bz_reduce(bz_graph *graph, bz_view x, unsigned axes, bz_combine combine) {
    if (bz_cannot_use(graph, &x, 1)) return (bz_view){0};
    bz_arrangement order = bz_arrange(x, axes, false);
    const brazen_shape shape = BZ_SHAPE(bz_elements_between(order.shape, 0, order.first),
                                        bz_elements_between(order.shape, order.first, order.end),
                                        bz_elements_between(order.shape, order.end, x.shape.rank));
    if (shape.dims[1] == 1 && !bz_gives_index(combine)) return x;
    for (int axis = 0, place = order.first; axis < x.shape.rank; axis++) {
        if (!(axes >> axis & 1)) continue;
        if (bz_gives_index(combine)) order.axes[place] = axis; // an index counts in row-major order
        order.shape.dims[place++] = 1;
    }
    bz_view result = bz_reshape(graph, bz_transpose(graph, x, order.axes), shape);
    result = bz_emit(graph, &bz_op_reduce, &(bz_op_params){.combine = combine}, &result, 1);
    return bz_restore_axes(graph, result, &order);
}
