#include "graph/arithmetic_operands.h"

#include "graph/ops/table.h"

#include <string.h>

#define REARRANGING_OPS                                                                            \
    "Assert Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose "     \
    "Unsqueeze"

static bool casts_to_16_bits(const bz_source_node *node) {
    const brazen_attr *to = strcmp(node->op, "Cast") == 0 ? bz_find_attr(node, "to") : NULL;
    return to && to->string && bz_word_index("f16 bf16", to->string) >= 0;
}

static bool inputs_are_operands(const bz_source_node *node, const bool *is_operand) {
    if (bz_word_index(REARRANGING_OPS, node->op) < 0 && !casts_to_16_bits(node))
        return bz_word_index("Cast CastLike Shape Size", node->op) < 0;
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] && is_operand[node->out[i]->id]) return true;
    return false;
}

static void mark_operands(const brazen_graph *graph, int depth, bool *is_operand) {
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const bz_source_node *node = graph->nodes.items[n];
        const bool are_operands = inputs_are_operands(node, is_operand);
        for (int i = 0; are_operands && i < node->in_count; i++)
            if (node->in[i]) is_operand[node->in[i]->id] = true;
        for (int i = 0; i < node->attr_count && depth < BZ_MAX_BRANCH_DEPTH; i++) {
            if (node->attrs[i].kind != BRAZEN_ATTR_GRAPH) continue;
            const brazen_graph *body = node->attrs[i].graph;
            for (int k = 0; k < body->outputs.count; k++)
                is_operand[body->outputs.items[k].value->id] = true;
            mark_operands(body, depth + 1, is_operand);
        }
    }
}

bool *bz_find_arithmetic_operands(const brazen_graph *source, bz_arena *arena) {
    bool *is_operand = BZ_NEW(arena, bool, source->values.count + 1);
    if (is_operand) mark_operands(source, 0, is_operand);
    return is_operand;
}
