#include "passes/rules.h"
#include "passes/tools/draft.h"

// Of one value. Comparing each of thousands with all the others would take longer than the build.
#define MAX_COMPARED_READERS 64

static bool same_computation(const bz_node *a, const bz_node *b) {
    if (a->op != b->op || a->in_count != b->in_count || a->out_count != 1 ||
        a->out[0].value->dtype != b->out[0].value->dtype || !bz_same_shape(a->shape, b->shape) ||
        !bz_same_layout(&a->out[0].layout, &b->out[0].layout))
        return false;
    for (int i = 0; i < a->in_count; i++)
        if (!bz_same_operand(a->in[i], b->in[i])) return false;
    return bz_same_params(&a->params, &b->params) && bz_same_epilogue(&a->epilogue, &b->epilogue);
}

// A node that repeats an earlier one's work takes that one's result.
bool bz_share_equal_nodes(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    int first = 0;
    while (first < node->in_count && bz_is_constant(node->in[first])) first++;
    if (first == node->in_count || node->out_count != 1) return false;
    bz_use use = bz_first_use(graph, node->in[first].value);
    for (int i = 0; use.node && use.node != node && i < MAX_COMPARED_READERS;
         i++, bz_next_use(&use)) {
        if (!same_computation(use.node, node)) continue;
        bz_value *earlier = use.node->out[0].value;
        // Each output is written to its own memory.
        if (bz_is_output(graph, earlier) && bz_is_output(graph, node->out[0].value)) continue;
        bz_cover_modules(graph, use.node, node);
        bz_replace_value(
            graph, node->out[0].value,
            (bz_view){earlier, BZ_SHAPE(earlier->elements), bz_layout_dense(earlier->elements)});
        return true;
    }
    return false;
}
