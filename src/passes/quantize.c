// Makes the products that the policy names multiply 8-bit levels.
#include "passes/rules.h"
#include "passes/tools/levels.h"
#include "passes/tools/weights.h"

#include <string.h>

static const bz_level_rule *rule_for(const bz_node *node, const bz_pass_options *options) {
    if (!bz_has_weights(node) || bz_multiplies_levels(node) || node->params.in_double ||
        !bz_is_constant(node->in[1]) || !bz_is_constant(node->in[2]))
        return NULL;
    for (int i = 0; i < options->level_rule_count; i++) {
        const bz_level_rule *rule = &options->level_rules[i];
        if (!rule->name || (node->products.count && !strcmp(rule->name, node->products.items[0])))
            return rule;
    }
    return NULL;
}

void bz_quantize_products(bz_graph *graph, const bz_pass_options *options) {
    for (bz_node *node = graph->first, *next; node && graph->status == BRAZEN_OK; node = next) {
        next = node->next;
        const bz_level_rule *rule = rule_for(node, options);
        if (!rule) continue;
        graph->cursor = node;
        const bz_view x = node->in[0];
        const int64_t count = x.value->elements;
        const bz_view whole = {x.value, BZ_SHAPE(count), bz_layout_dense(count)};
        const bz_view levels = {bz_quantize(graph, whole, (bz_view){0}, rule->input).value, x.shape,
                                x.layout};
        const bz_level_weights weights =
            bz_quantize_weights(graph, node->in[1], NULL, rule->input.dtype);
        bz_replace_result(
            graph, node,
            bz_multiply_levels(graph, node, levels, rule->input, weights, bz_target_of(options)));
        graph->cursor = NULL;
        bz_remove_dead_near(graph, node);
    }
}
