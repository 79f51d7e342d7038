#include "passes/pass.h"

#include "base/words.h"

#include <stdlib.h>

// Far more than any real graph takes. Rules that undo each other must not hang a build.
#define MAX_SWEEPS 1000

static bool is_alive(const bz_node *node) {
    return node->out_count > 0 && node->out[0].value->producer == node;
}

static bool apply_first_rule(bz_graph *graph, bz_node *node, const bz_pass *pass,
                             const bz_pass_options *options) {
    if (node->params.in_double) return false;
    for (const bz_rule *rule = pass->rules; rule < pass->rules + pass->rule_count; rule++) {
        if (rule->root && rule->root != node->op) continue;
        if (options->skipped && bz_has_word(options->skipped, rule->name)) continue;
        graph->cursor = node;
        const bool changed = rule->apply(graph, node, options);
        graph->cursor = NULL;
        if (graph->status != BRAZEN_OK)
            bz_write_error_prefix(&graph->error, "rule '%s'", rule->name);
        if (changed || graph->status != BRAZEN_OK) return true;
    }
    return false;
}

// Visits the nodes that the graph has now; those that rules add wait for the next sweep.
static brazen_status sweep(bz_graph *graph, const bz_pass *pass, const bz_pass_options *options,
                           bool *changed, brazen_error *err) {
    size_t count = 0;
    for (bz_node *node = graph->first; node; node = node->next) count++;
    bz_node **nodes = calloc(count + 1, sizeof(bz_node *));
    if (!nodes) return bz_out_of_memory(err);
    count = 0;
    for (bz_node *node = graph->first; node; node = node->next) nodes[count++] = node;

    for (size_t i = 0; i < count && graph->status == BRAZEN_OK; i++) {
        if (!is_alive(nodes[i]) || !apply_first_rule(graph, nodes[i], pass, options)) continue;
        *changed = true;
        // At once, so that rules see true use counts and replaced weights do not pile up.
        bz_remove_dead_near(graph, nodes[i]);
    }
    free(nodes);
    return bz_graph_status(graph, err);
}

brazen_status bz_run_pass(bz_graph *graph, const bz_pass *pass, const bz_pass_options *options,
                          brazen_error *err) {
    bz_remove_dead(graph);
    brazen_status status = BRAZEN_OK;
    bool changed = !options->skipped || !bz_has_word(options->skipped, pass->name);
    for (int sweeps = 0; changed && status == BRAZEN_OK && sweeps < MAX_SWEEPS; sweeps++) {
        changed = false;
        status = sweep(graph, pass, options, &changed, err);
    }
    if (status == BRAZEN_OK) status = bz_graph_verify(graph, err);
    if (status == BRAZEN_OK) bz_remove_dead(graph);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "pass '%s'", pass->name);
}
