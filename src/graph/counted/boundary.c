// Where selections meet the rest of Brazen: the outputs that callers see, and the precision check.
#include "graph/counted/counted.h"
#include "graph/specializer.h"

static void add_true_shapes(bz_specializer *s) {
    bz_graph *graph = s->graph;
    for (int i = 0; i < s->ports.outputs.count; i++) {
        const bz_source_output *output = &s->ports.outputs.items[i];
        const bz_lowered_value *value = &s->values[output->value->id];
        if (!bz_has_counts(&value->counts)) continue;
        const char *name = bz_format(&graph->arena, "%s" BZ_SHAPE_SUFFIX, output->name);
        if (!name) bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        bz_add_output(graph, name, BRAZEN_I64, bz_true_shape(graph, value->view, &value->counts));
    }
}

static void list_float(bz_graph *graph, const char *name, const bz_value *value) {
    if (value->last_mark) graph->marks.items[value->last_mark - 1].feeds_selection = true;
    const char **slot = BZ_PUSH(&graph->arena, &graph->before_selection);
    if (slot) *slot = name;
    else bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

// Lists the node's floats that feed a selection. Returns whether it has other such results, which
// cannot be measured, as integers, or cannot be named, being inside a subgraph.
static bool list_results(bz_specializer *s, const bz_source_node *node) {
    bool has_others = false;
    for (int i = 0; i < node->out_count; i++) {
        const brazen_value *value = node->out[i];
        const bz_lowered_value *lowered = &s->values[value->id];
        if (!s->feeds_selection[value->id] || lowered->follows_selection || !lowered->view.value ||
            bz_is_constant(lowered->view) || lowered->view.value->is_input)
            continue;
        if (value->scope->parent || lowered->sequence || !bz_holds_floats(lowered->view))
            has_others = true;
        else list_float(s->graph, value->name, lowered->view.value);
    }
    return has_others;
}

static void list_last_floats(bz_specializer *s, const brazen_graph *graph) {
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const bz_source_node *node = graph->nodes.items[n];
        const bool looks_back = list_results(s, node);
        for (int i = 0; looks_back && i < node->in_count; i++)
            if (node->in[i]) s->feeds_selection[node->in[i]->id] = true;
        for (int i = 0; i < node->attr_count; i++) {
            if (node->attrs[i].kind != BRAZEN_ATTR_GRAPH) continue;
            const brazen_graph *body = node->attrs[i].graph;
            for (int k = 0; k < body->outputs.count; k++)
                s->feeds_selection[body->outputs.items[k].value->id] |= looks_back;
            list_last_floats(s, body);
        }
    }
}

void bz_finish_selections(bz_specializer *s) {
    for (int i = 0; i < s->ports.outputs.count; i++) {
        bz_port *port = &s->graph->outputs.items[i];
        port->follows_selection = s->values[s->ports.outputs.items[i].value->id].follows_selection;
        s->graph->has_selection |= port->follows_selection;
    }
    if (!s->graph->has_selection) return;
    add_true_shapes(s);
    for (int i = 0; i < s->ports.outputs.count; i++)
        s->feeds_selection[s->ports.outputs.items[i].value->id] = true;
    list_last_floats(s, s->source);
}
