// Gather(f(x)) -> f(Gather(x)), where f works on each row alone and few rows are picked. A detector
// with two stages computes a box for every pixel, and keeps those of its best 300.
#include "passes/rules.h"
#include "passes/tools/draft.h"

enum { LEAST_GAIN = 4, LONGEST_CHAIN = 8 };

// Its only computed operand, or -1.
static int find_computed_operand(const bz_node *node) {
    int found = -1;
    for (int i = 0; i < node->in_count; i++) {
        if (bz_is_constant(node->in[i])) continue;
        if (found >= 0) return -1;
        found = i;
    }
    return found;
}

// The node that makes those rows for one reader alone, if it is a Linear, or a Map that follows
// one.
static const bz_node *find_maker(bz_view x, int64_t channels, int depth) {
    const bz_node *node = bz_is_dense(x) && x.value->uses == 1 ? x.value->producer : NULL;
    if (!node || node->out_count != 1 || !bz_is_dense(node->out[0]) || node->params.in_double ||
        depth == LONGEST_CHAIN || !bz_is_plain_arithmetic(&node->epilogue))
        return NULL;
    const int operand = find_computed_operand(node);
    if (node->op == &bz_op_linear)
        return operand == 0 && bz_is_plain(node) && node->shape.dims[1] == channels ? node : NULL;
    return node->op == &bz_op_map && operand >= 0 &&
                   find_maker(node->in[operand], channels, depth + 1)
               ? node
               : NULL;
}

// The picked rows of an operand, in its own type.
static bz_view pick_rows(bz_graph *graph, const bz_node *gather, bz_view x) {
    const int64_t *dims = gather->in[0].shape.dims, picks = gather->shape.dims[1];
    const int64_t channels = bz_elements(x.shape) / dims[0] / dims[1];
    x.shape = BZ_SHAPE(dims[0], dims[1], channels);
    if (bz_is_constant(x) && bz_repeats_along(x, 1)) return bz_slice(graph, x, 1, 0, picks, 1);
    const bz_view rows = bz_slice(graph, gather->in[1], 2, 0, 1, 1);
    const bz_view in[] = {x, bz_broadcast(graph, rows, BZ_SHAPE(dims[0], picks, channels))};
    const bz_view picked = bz_emit(graph, &bz_op_gather, NULL, in, 2);
    if (picked.value && picked.value->producer) picked.value->dtype = x.value->dtype;
    return picked;
}

bool bz_gather_early(bz_graph *graph, bz_node *gather, const bz_pass_options *options) {
    (void)options;
    const bz_view x = gather->in[0];
    const int64_t *dims = gather->shape.dims;
    if (!bz_is_plain(gather) || LEAST_GAIN * dims[1] > x.shape.dims[1] ||
        bz_is_constant(gather->in[1]) || !bz_repeats_along(gather->in[1], 2) ||
        bz_feeds_selection(graph, x.value))
        return false;
    const bz_node *maker = find_maker(x, dims[2], 0);
    if (!maker) return false;
    bz_node model = *maker;
    bz_view main_operands[4];
    bz_draft draft = {.expr = maker->epilogue,
                      .operand_count = maker->in_count - maker->main_count};
    model.shape = maker->main_count ? BZ_SHAPE(dims[0] * dims[1], dims[2]) : gather->shape;
    model.in = main_operands;
    for (int i = 0; i < maker->main_count; i++) main_operands[i] = maker->in[i];
    if (maker->main_count)
        main_operands[0] = bz_reshape(graph, pick_rows(graph, gather, maker->in[0]),
                                      BZ_SHAPE(dims[0] * dims[1], maker->in[0].shape.dims[1]));
    for (int i = 0; i < draft.operand_count; i++)
        draft.operands[i] = pick_rows(graph, gather, maker->in[maker->main_count + i]);
    bz_draft_output(&draft, gather->out[0], maker->epilogue.outputs[0]);
    bz_node *made = graph->status == BRAZEN_OK ? bz_commit_draft(graph, &model, &draft) : NULL;
    bz_cover_modules(graph, made, maker);
    return true;
}
