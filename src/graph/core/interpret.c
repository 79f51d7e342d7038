// The reference interpreter: runs a graph node by node.
#include "graph/core/internal.h"

#include <stdlib.h>

brazen_status bz_interpret_node(const bz_node *node, void *const *buffers, brazen_error *err) {
    void *outputs[BZ_MAX_OUTPUTS] = {NULL};
    for (int i = 0; i < node->out_count; i++) outputs[i] = buffers[node->out[i].value->id];
    return bz_compute_node(node, buffers, outputs, err);
}

typedef struct {
    void **buffers; // by value id
    int *uses_done;
} memory;

static brazen_status allocate(memory *values, const bz_value *value, brazen_error *err) {
    void **buffer = &values->buffers[value->id];
    if (!*buffer) *buffer = calloc((size_t)value->elements + 1, brazen_dtype_size(value->dtype));
    return *buffer ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status check_tensor(const bz_port *port, const brazen_tensor *tensor,
                                  brazen_error *err) {
    if (tensor->dtype == port->dtype && bz_same_shape(tensor->shape, port->view.shape))
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is %s %s, expected %s %s", port->name,
                   brazen_dtype_name(tensor->dtype), bz_shape_text(tensor->shape).text,
                   brazen_dtype_name(port->dtype), bz_shape_text(port->view.shape).text);
}

static brazen_status load_input(memory *values, const bz_port *port, const brazen_tensor *tensor,
                                brazen_error *err) {
    const bz_value *value = port->view.value;
    if (port->decides_shapes) return BRAZEN_OK;
    BZ_TRY(check_tensor(port, tensor, err));
    BZ_TRY(allocate(values, value, err));
    bz_layout_write(value->dtype, values->buffers[value->id], &port->view.layout, 0, tensor->dtype,
                    tensor->data, bz_elements(tensor->shape));
    return BRAZEN_OK;
}

static brazen_status run_node(memory *values, const bz_node *node, brazen_error *err) {
    for (int i = 0; i < node->out_count; i++) BZ_TRY(allocate(values, node->out[i].value, err));
    BZ_TRY(bz_interpret_node(node, values->buffers, err));
    for (int i = 0; i < node->in_count; i++) {
        const bz_value *value = node->in[i].value;
        if (++values->uses_done[value->id] < value->uses) continue;
        free(values->buffers[value->id]);
        values->buffers[value->id] = NULL;
    }
    return BRAZEN_OK;
}

static brazen_status run_graph(memory *values, const bz_graph *graph, const brazen_tensor *inputs,
                               const brazen_tensor *outputs, brazen_error *err) {
    for (int i = 0; i < graph->inputs.count; i++)
        BZ_TRY(load_input(values, &graph->inputs.items[i], &inputs[i], err));
    for (const bz_node *node = graph->first; node; node = node->next)
        BZ_TRY(run_node(values, node, err));
    for (int i = 0; i < graph->outputs.count; i++) {
        const bz_view view = graph->outputs.items[i].view;
        BZ_TRY(check_tensor(&graph->outputs.items[i], &outputs[i], err));
        bz_layout_read(outputs[i].dtype, outputs[i].data, view.value->dtype,
                       view.value->data ? view.value->data : values->buffers[view.value->id],
                       &view.layout, 0, bz_elements(view.shape));
    }
    return BRAZEN_OK;
}

brazen_status bz_interpret(const bz_graph *graph, const brazen_tensor *inputs,
                           const brazen_tensor *outputs, brazen_error *err) {
    BZ_TRY(bz_graph_status(graph, err));
    const size_t count = (size_t)graph->value_count + 1;
    memory values = {calloc(count, sizeof(void *)), calloc(count, sizeof(int))};
    const brazen_status status = values.buffers && values.uses_done
                                     ? run_graph(&values, graph, inputs, outputs, err)
                                     : bz_out_of_memory(err);
    for (size_t id = 0; values.buffers && id < count; id++) free(values.buffers[id]);
    free(values.buffers);
    free(values.uses_done);
    return status;
}
