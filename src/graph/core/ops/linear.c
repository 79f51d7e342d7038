#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    const bool in_levels = bz_multiplies_levels(node);
    BZ_TRY(bz_check_operands(node, in_levels ? "s:MK s:NK f:N f:N" : "f:MK f:NK f:N", err));
    if (in_levels) BZ_TRY(bz_check_levels(node, err));
    if (!bz_is_constant(node->in[1]) || !bz_is_constant(node->in[2]))
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "the weights and the bias of Linear must be constants");
    *shape = BZ_SHAPE(node->in[0].shape.dims[0], node->in[1].shape.dims[0]);
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference_row(void *job, int64_t m) {
    const bz_reference_call *call = job;
    const bz_array *in = call->in;
    const int64_t k_size = in[0].shape.dims[1], columns = in[1].shape.dims[0];
    bz_scalar_value *row = in[0].elements + m * k_size;
    if (call->params->normalize_input)
        bz_normalize_row(row, k_size, !call->params->keeps_mean, call->params->epsilon, row);
    for (int64_t n = 0; n < columns; n++) {
        const double sum = bz_dot(row, in[1].elements + n * k_size, k_size);
        call->result->elements[m * columns + n].number = bz_scale_sum(call, sum, n);
    }
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    const double work = (double)bz_elements(in[0].shape) * (double)in[1].shape.dims[0];
    bz_parallel_for(bz_threads_if(work > BZ_WORTH_THREADS), in[0].shape.dims[0], reference_row,
                    &(bz_reference_call){params, in, count, result});
}

static double flops(const bz_node *node) {
    return 2 * (double)bz_elements(node->shape) * (double)node->in[0].shape.dims[1];
}

const bz_op bz_op_linear = {
    .name = "Linear", .infer = infer, .reference = reference, .flops = flops, .factors = 1};

bz_view bz_linear(bz_graph *graph, bz_view x, bz_view w, bz_view bias) {
    if (bz_cannot_use(graph, (bz_view[]){x, w}, 2)) return (bz_view){0};
    if (x.shape.rank < 1 || w.shape.rank != 2)
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "cannot multiply %s by weights of %s",
                             bz_shape_text(x.shape).text, bz_shape_text(w.shape).text);
    const int last = x.shape.rank - 1;
    const brazen_shape columns = BZ_SHAPE(w.shape.dims[0]);
    void *zeros;
    bias = bias.value ? bz_broadcast(graph, bias, columns)
                      : bz_new_constant(graph, BRAZEN_F32, columns, &zeros);
    bz_arrangement order = bz_arrange(x, 1U << last, true);
    const brazen_shape rows = BZ_SHAPE(bz_elements_between(x.shape, 0, last), x.shape.dims[last]);
    const bz_view in[] = {bz_reshape(graph, bz_transpose(graph, x, order.axes), rows), w, bias};
    order.shape.dims[last] = columns.dims[0];
    return bz_restore_axes(graph, bz_emit(graph, &bz_op_linear, NULL, in, 3), &order);
}
