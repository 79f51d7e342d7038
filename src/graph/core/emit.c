// Adding a node, or computing it at once when its operands are constant.
#include "graph/core/internal.h"

#define LARGE_TABLE_ELEMENTS (1 << 18)
#define MOST_FOLDED_FLOPS 1e8

static bool all_constant(const bz_view *in, int count) {
    for (int i = 0; i < count; i++)
        if (!bz_is_constant(in[i])) return false;
    return true;
}

brazen_dtype bz_folded_dtype(brazen_dtype dtype, const bz_view *in, int count) {
    if (dtype != BRAZEN_F32 || !all_constant(in, count)) return dtype;
    for (int i = 0; i < count; i++)
        if (in[i].value->dtype == BRAZEN_F64) return BRAZEN_F64;
    return dtype;
}

static bz_view fold(bz_graph *graph, bz_node node, brazen_dtype dtype) {
    const double taps = (double)node.params.window.size[0] * node.params.window.size[1];
    double work = node.op->flops ? node.op->flops(&node) : taps * (double)bz_elements(node.shape);
    for (int i = 0; i < node.main_count; i++) // Top compares each element with all that it keeps
        work += (double)bz_elements(node.in[i].shape) * (double)bz_max(node.params.count, 1);
    if (!bz_afford_work(graph, work)) return (bz_view){0};
    void *data;
    node.out[0] = bz_new_constant(graph, dtype, node.shape, &data);
    node.out_count = 1;
    if (data) graph->status = bz_compute_node(&node, NULL, &data, &graph->error);
    return graph->status == BRAZEN_OK ? node.out[0] : (bz_view){0};
}

static bool touches_floats(const bz_node *node) {
    for (int i = 0; i < node->epilogue.count; i++)
        if (node->epilogue.terms[i].is_float) return true;
    return node->main_count && bz_holds_floats(node->in[0]);
}

static bz_view add_node(bz_graph *graph, const bz_node *prototype, brazen_dtype dtype) {
    bz_node *node = bz_new_node(graph, prototype->op);
    if (!node) return (bz_view){0};
    node->params = prototype->params;
    node->params.in_double = graph->in_double && touches_floats(prototype);
    node->shape = prototype->shape;
    node->main_count = prototype->main_count;
    node->epilogue = prototype->epilogue;
    for (int i = 0; i < prototype->in_count; i++) bz_set_operand(graph, node, i, prototype->in[i]);
    const bz_view result =
        bz_dense_view(bz_new_value(graph, dtype, bz_elements(node->shape)), node->shape);
    bz_set_output(graph, node, 0, result, prototype->epilogue.outputs[0]);
    return graph->status == BRAZEN_OK ? result : (bz_view){0};
}

// A network's layer that happens to start from constants, as where optical flow starts from zero,
// is quicker to run than to interpret. Kernels expect its input to be computed.
static bz_view add_layer_of_constants(bz_graph *graph, const bz_node *layer, brazen_dtype dtype) {
    bz_view x = layer->in[0];
    bz_node copy = {.op = &bz_op_map, .shape = x.shape, .in = &x, .in_count = 1};
    copy.epilogue.outputs[0] = bz_expr_leaf(&copy.epilogue, BZ_OPERAND, true, 0);
    bz_view in[] = {add_node(graph, &copy, BRAZEN_F32), layer->in[1], layer->in[2]};
    bz_node computed = *layer;
    computed.in = in;
    return in[0].value ? add_node(graph, &computed, dtype) : in[0];
}

bz_view bz_add_or_fold(bz_graph *graph, const bz_node *prototype, brazen_dtype dtype) {
    if (dtype == BRAZEN_F32) dtype = bz_float_type(graph);
    if (!bz_graph_check_shape(graph, prototype->shape)) return (bz_view){0};
    const int64_t elements = bz_elements(prototype->shape);
    if (elements == 0) return bz_empty_constant(graph, dtype, prototype->shape);
    const bool is_kept = graph->keeps_resized_tables && prototype->op == &bz_op_resize &&
                         elements > LARGE_TABLE_ELEMENTS && dtype == BRAZEN_F32;
    if (!all_constant(prototype->in, prototype->in_count) || is_kept)
        return add_node(graph, prototype, dtype);
    const bool is_layer = prototype->op->factors == 1 && prototype->in_count == 3;
    if (is_layer && dtype == BRAZEN_F32 && bz_node_flops(prototype) > MOST_FOLDED_FLOPS)
        return add_layer_of_constants(graph, prototype, dtype);
    return fold(graph, *prototype, dtype);
}

bz_view bz_emit(bz_graph *graph, const bz_op *op, const bz_op_params *params, const bz_view *in,
                int count) {
    if (bz_cannot_use(graph, in, count)) return (bz_view){0};
    bz_node prototype = {.op = op, .in = (bz_view *)in, .in_count = count, .main_count = count};
    if (params) prototype.params = *params;
    brazen_dtype dtype = 0;
    graph->status = op->infer(&prototype, &prototype.shape, &dtype, &graph->error);
    if (graph->status != BRAZEN_OK) return (bz_view){0};
    bz_decomposition *const decompose = graph->in_double ? bz_decomposition_of(op) : NULL;
    if (decompose && bz_is_float(dtype) && bz_elements(prototype.shape))
        return bz_reshape(graph, decompose(graph, &prototype), prototype.shape);
    prototype.epilogue.outputs[0] =
        bz_expr_leaf(&prototype.epilogue, BZ_RESULT, bz_is_float(dtype), 0);
    return bz_add_or_fold(graph, &prototype, bz_folded_dtype(dtype, in, count));
}

bz_view bz_along_rows(bz_graph *graph, const bz_op *op, const bz_op_params *params, bz_view x,
                      unsigned axes) {
    const bz_arrangement order = bz_arrange(x, axes, true);
    const brazen_shape shape = BZ_SHAPE(bz_elements_between(order.shape, 0, order.first),
                                        bz_elements_between(order.shape, order.first, order.end));
    const bz_view rows = bz_reshape(graph, bz_transpose(graph, x, order.axes), shape);
    return bz_restore_axes(graph, bz_emit(graph, op, params, &rows, 1), &order);
}
