// Concat(x[:n], Map(x[n:], ...)) -> one Map over all of x, which lets the first rows through: where
// rotary positions spare a class token, or some of a head's channels.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/slice_mask.h"

// What the continued part holds is never used, so a constant may grow to make room for it.
static bz_view continue_view(bz_graph *graph, bz_view view, int64_t first, brazen_shape whole) {
    bz_view out = {view.value, whole};
    if (!bz_continue_layout(view, first, whole.dims[1], &out.layout)) return (bz_view){0};
    const int64_t elements = view.value->elements;
    if (bz_layout_fits(&out.layout, elements)) return out;
    if (!bz_is_constant(view)) return (bz_view){0};
    int64_t lowest, highest;
    bz_layout_range(&out.layout, &lowest, &highest);
    const int64_t before = bz_round_up(bz_max(-lowest, 0), 8); // which keeps its rows aligned
    const int64_t after = bz_max(highest + 1 - elements, 0);
    const bz_view flat = {view.value, BZ_SHAPE(elements), bz_layout_dense(elements)};
    out.value = bz_pad(graph, flat, &before, &after, BZ_PAD_EDGE, 0).value;
    out.layout.offset += before;
    return out;
}

// The term for the Map's operand that, continued, holds `kept` from `first` on; or -1.
static int find_kept(bz_graph *graph, bz_draft *draft, bz_view kept, int64_t first) {
    for (int i = 0; i < draft->operand_count; i++) {
        const bz_view whole = draft->operands[i];
        const int64_t *dims = whole.shape.dims;
        const bz_layout slice = bz_layout_strided(
            3, kept.shape.dims, (int64_t[]){dims[1] * dims[2], dims[2], 1}, first * dims[2]);
        bz_view part;
        if (bz_reindex(whole, &slice, kept.shape, &part) && bz_same_view(part, kept))
            return graph->status == BRAZEN_OK ? bz_draft_operand(draft, whole) : -1;
    }
    return -1;
}

static bool take_in_map(bz_graph *graph, bz_node *concat, int mapped) {
    const bz_view part = concat->in[mapped], kept = concat->in[!mapped];
    const int64_t first = mapped ? kept.shape.dims[1] : 0, count = part.shape.dims[1];
    bz_origin origin;
    if (part.value->uses != 1 || count < kept.shape.dims[1] || !bz_find_origin(part, &origin))
        return false;
    const bz_node *map = origin.node;
    if (map->op != &bz_op_map || map->out_count != 1 || !bz_stores_unchanged(map, 0) ||
        bz_count_reads(map, kept.value) == 0 || !bz_is_plain_arithmetic(&map->epilogue))
        return false;

    bz_draft draft = {0};
    int terms[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++) {
        bz_view operand;
        if (!bz_reindex(map->in[i], &origin.at, part.shape, &operand)) return false;
        terms[i] = bz_draft_operand(&draft, continue_view(graph, operand, first, concat->shape));
        if (terms[i] < 0) return false;
    }
    const int passed = find_kept(graph, &draft, kept, mapped ? 0 : count);
    const int computed = bz_draft_copy(&draft, map, map->epilogue.outputs[0], terms);
    const int mask = bz_draft_operand(&draft, bz_slice_mask(graph, concat->shape, first, count));
    bz_draft_output(&draft, concat->out[0],
                    bz_expr_call(&draft.expr, BZ_SELECT, computed, passed, mask));
    if (!bz_finish_draft(&draft)) return false;
    bz_node *whole =
        bz_commit_draft(graph, &(bz_node){.op = &bz_op_map, .shape = concat->shape}, &draft);
    if (whole) bz_cover_modules(graph, whole, map);
    return whole;
}

bool bz_map_over_concat(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    return concat->in_count == 2 && bz_is_plain(concat) && bz_holds_floats(concat->out[0]) &&
           (take_in_map(graph, concat, 1) || take_in_map(graph, concat, 0));
}
