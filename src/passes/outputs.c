#include "passes/rules.h"
#include "passes/tools/draft.h"

static bool has_own_value(const bz_graph *graph, int index) {
    const bz_port *port = &graph->outputs.items[index];
    for (int i = 0; i < index; i++)
        if (graph->outputs.items[i].view.value == port->view.value) return false;
    return port->view.value->producer && port->view.value->dtype == port->dtype &&
           bz_is_dense(port->view);
}

// Kernels write outputs straight to the caller's memory, so each needs a dense value of the
// caller's type. Fusion then moves most of these copies into the producer's store.
void bz_separate_outputs(bz_graph *graph) {
    for (int i = 0; i < graph->outputs.count; i++) {
        bz_port *port = &graph->outputs.items[i];
        if (bz_elements(port->view.shape) == 0 || has_own_value(graph, i)) continue;
        const bz_view copy = bz_add_copy(graph, port->view, port->dtype);
        if (!copy.value) return;
        port->view.value->uses--;
        copy.value->uses++;
        port->view = copy;
    }
}
