#include "graph/core/ops/common.h"

#include <stdlib.h>
#include <string.h>

static brazen_status join_shapes(const bz_view *in, int count, int axis, brazen_shape *shape,
                                 brazen_error *err) {
    *shape = in[0].shape;
    for (int i = 1; i < count; i++) {
        brazen_shape other = in[i].shape;
        other.dims[axis] = shape->dims[axis];
        if (!bz_same_shape(*shape, other) || bz_holds_floats(in[i]) != bz_holds_floats(in[0]))
            return bz_fail(err, BRAZEN_BAD_MODEL, "cannot join %s %s and %s %s along axis %d",
                           brazen_dtype_name(in[0].value->dtype), bz_shape_text(in[0].shape).text,
                           brazen_dtype_name(in[i].value->dtype), bz_shape_text(in[i].shape).text,
                           axis);
        shape->dims[axis] += in[i].shape.dims[axis];
        BZ_TRY(bz_check_shape(*shape, err));
    }
    return BRAZEN_OK;
}

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    if (node->main_count < 1 || node->in[0].shape.rank != 3)
        return bz_check_operands(node, "s:ANC", err);
    *dtype = bz_result_dtype(node->in[0]);
    return join_shapes(node->in, node->main_count, 1, shape, err);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params;
    bz_scalar_value *to = result->elements;
    for (int64_t a = 0; a < result->shape.dims[0]; a++) {
        for (int i = 0; i < count; i++) {
            const int64_t run = bz_elements_between(in[i].shape, 1, 3);
            memcpy(to, in[i].elements + a * run, (size_t)run * sizeof *to);
            to += run;
        }
    }
}

const bz_op bz_op_concat = {.name = "Concat", .infer = infer, .reference = reference};

// Copies constants straight to their places, since merged weights are too large to widen.
static bz_view join_constants(bz_graph *graph, const bz_view *parts, int count,
                              brazen_shape shape) {
    const brazen_dtype dtype = bz_folded_dtype(bz_result_dtype(parts[0]), parts, count);
    void *data;
    const bz_view result = bz_new_constant(graph, dtype, shape, &data);
    char *to = data;
    for (int64_t a = 0; to && a < parts[0].shape.dims[0]; a++) {
        for (const bz_view *part = parts; part < parts + count; part++) {
            const int64_t run = bz_elements_between(part->shape, 1, 3);
            bz_layout_read(dtype, to, part->value->dtype, part->value->data, &part->layout, a * run,
                           run);
            to += run * (int64_t)brazen_dtype_size(dtype);
        }
    }
    return result;
}

// The largest operand that is not constant, or else the largest.
static bz_view find_leader(const bz_view *in, int count) {
    bz_view leader = in[0];
    for (int i = 1; i < count; i++) {
        const int lead = bz_is_constant(leader) - bz_is_constant(in[i]);
        if (lead > 0 || (lead == 0 && bz_elements(in[i].shape) > bz_elements(leader.shape)))
            leader = in[i];
    }
    return leader;
}

// No part is empty. This overwrites them.
static bz_view join(bz_graph *graph, bz_view *parts, int count, int axis, brazen_shape shape) {
    const bz_view leader = find_leader(parts, count);
    bz_arrangement order = bz_arrange(leader, 1U << axis, false);
    order.shape.dims[order.first] = shape.dims[axis];
    const int64_t outer = bz_elements_between(order.shape, 0, order.first),
                  inner = bz_elements_between(order.shape, order.end, shape.rank);
    for (int i = 0; i < count; i++)
        parts[i] = bz_reshape(graph, bz_transpose(graph, parts[i], order.axes),
                              BZ_SHAPE(outer, parts[i].shape.dims[axis], inner));
    if (bz_cannot_use(graph, parts, count)) return (bz_view){0};
    const bz_view result = bz_is_constant(leader)
                               ? join_constants(graph, parts, count, order.shape)
                               : bz_emit(graph, &bz_op_concat, NULL, parts, count);
    return bz_restore_axes(graph, result, &order);
}

bz_view bz_concat(bz_graph *graph, const bz_view *in, int count, int axis) {
    if (bz_cannot_use(graph, in, count)) return (bz_view){0};
    if (count < 1 || axis < 0 || axis >= in[0].shape.rank)
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "there is no axis %d to join along", axis);
    bz_view *parts = malloc((size_t)count * sizeof *parts), result = {0};
    if (!parts) return bz_graph_out_of_memory(graph);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (bz_elements(in[i].shape)) parts[kept++] = in[i];
    brazen_shape shape;
    graph->status =
        join_shapes(kept ? parts : in, kept ? kept : count, axis, &shape, &graph->error);
    if (graph->status == BRAZEN_OK) {
        if (kept == 0) result = bz_empty_constant(graph, in[0].value->dtype, shape);
        else result = kept == 1 ? parts[0] : join(graph, parts, kept, axis, shape);
    }
    free(parts);
    return result;
}
