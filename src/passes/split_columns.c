#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/weights.h"

static bool splitting_pays(const bz_node *node, const bz_pass_options *options) {
    const int64_t half = bz_channels(node->shape) / 2, elements = bz_elements(node->shape) / 2;
    const double after =
        2 * bz_cost_with_channels(options, node, half) + bz_traffic_cost(options, elements);
    return bz_is_cheaper(after, bz_node_cost(options, node) + bz_step_cost(options, 3 * elements));
}

// A product whose two halves go to Maps, as in a gated linear unit, becomes one for each half. The
// Maps can then join those.
bool bz_split_columns(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    if (!bz_has_weights(node) || !bz_is_plain(node) || node->params.groups > 1) return false;
    const bz_value *value = node->out[0].value;
    const int64_t columns = bz_channels(node->shape);
    if (columns % 2 || bz_is_output(graph, value) || bz_widened_type(graph, value, options))
        return false;
    bool is_read[2] = {false};
    bz_layout order;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        const int half = bz_find_column_part(use.node->in[use.operand], columns, 2, &order);
        if (half < 0 || use.node->op != &bz_op_map || bz_has_other_host(use.node, node))
            return false;
        is_read[half] = true;
    }
    if (!is_read[0] || !is_read[1] || !splitting_pays(node, options)) return false;

    bz_view halves[2];
    for (int i = 0; i < 2; i++) {
        const bz_view w = bz_slice(graph, node->in[1], 0, i * columns / 2, columns / 2, 1);
        const bz_view bias = bz_slice(graph, node->in[2], 0, i * columns / 2, columns / 2, 1);
        halves[i] = bz_emit_like(graph, node, node->in[0], w, bias);
    }
    bz_read_column_parts(graph, value, columns, halves, 2);
    return true;
}
