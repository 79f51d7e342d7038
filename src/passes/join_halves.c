// Concat(f(a, b), g(a, b)) -> one Map, where a and b are the two halves of one view. That is how
// rotary positions are written as a complex product. The Map reads the whole, and the whole with
// its halves swapped, which is their other spelling.
#include "passes/rules.h"
#include "passes/tools/draft.h"

// A view of [A,N,C] as [A,2,N*C], whose second half lies `step` after it.
static bz_view doubled(bz_view view, int64_t step) {
    const int64_t *dims = view.shape.dims;
    bz_layout outer, inner;
    if (!bz_layout_split(&view.layout, dims[1] * dims[2], &outer, &inner) ||
        outer.digits + 1 + inner.digits > BZ_MAX_DIGITS)
        return (bz_view){0};
    int digits = outer.digits;
    outer.sizes[digits] = 2;
    outer.strides[digits++] = step;
    for (int i = 0; i < inner.digits; i++, digits++) {
        outer.sizes[digits] = inner.sizes[i];
        outer.strides[digits] = inner.strides[i];
    }
    return (bz_view){view.value, BZ_SHAPE(dims[0], 2, dims[1] * dims[2]),
                     bz_layout_strided(digits, outer.sizes, outer.strides, outer.offset)};
}

// The term for one part, or -1. `halves` are what the Map computes from, in the order of memory.
static int draft_part(bz_draft *draft, bz_view part, int side, bz_view *halves) {
    bz_origin origin;
    if (part.value->uses != 1 || !bz_find_origin(part, &origin)) return -1;
    const bz_node *map = origin.node;
    if (map->op != &bz_op_map || map->out_count != 1 || !bz_stores_unchanged(map, 0) ||
        map->params.in_double || !bz_is_plain_arithmetic(&map->epilogue))
        return -1;
    bz_view in[BZ_MAX_TERMS];
    int terms[BZ_MAX_TERMS], computed[2], count = 0;
    for (int i = 0; i < map->in_count; i++) {
        if (!bz_reindex(map->in[i], &origin.at, part.shape, &in[i])) return -1;
        if (bz_is_constant(in[i])) {
            terms[i] = bz_draft_operand(draft, doubled(in[i], 0));
            if (terms[i] < 0) return -1;
        } else {
            if (count == 2) return -1;
            computed[count++] = i;
        }
    }
    if (count < 2) return -1;
    const int later = in[computed[0]].layout.offset < in[computed[1]].layout.offset;
    const int first = computed[!later], second = computed[later];
    const int64_t step = in[second].layout.offset - in[first].layout.offset;
    halves[0] = doubled(in[first], step);
    halves[1] = doubled(in[second], -step);
    in[second].layout.offset -= step;
    if (!bz_same_view(in[first], in[second]) || !halves[0].value || !halves[1].value) return -1;
    terms[first] = bz_draft_operand(draft, halves[side]);
    terms[second] = bz_draft_operand(draft, halves[!side]);
    return bz_draft_copy(draft, map, map->epilogue.outputs[0], terms);
}

bool bz_join_halves(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    if (!bz_is_gpu(bz_target_of(options)) || concat->in_count != 2 || !bz_is_plain(concat) ||
        !bz_holds_floats(concat->out[0]) ||
        !bz_same_shape(concat->in[0].shape, concat->in[1].shape))
        return false;
    bz_draft draft = {0};
    bz_view halves[2][2];
    const int first = draft_part(&draft, concat->in[0], 0, halves[0]);
    const int second = draft_part(&draft, concat->in[1], 1, halves[1]);
    if (first < 0 || second < 0 || !bz_same_view(halves[0][0], halves[1][0])) return false;
    void *data;
    const bz_view sides = bz_new_constant(graph, BRAZEN_BOOL, BZ_SHAPE(2, 1), &data);
    if (!data) return false;
    ((bool *)data)[1] = true;
    const int is_second = bz_draft_operand(&draft, bz_broadcast(graph, sides, halves[0][0].shape));
    bz_draft_output(&draft, concat->out[0],
                    bz_expr_call(&draft.expr, BZ_SELECT, second, first, is_second));
    if (!bz_finish_draft(&draft)) return false;
    const bz_node *absorbed = concat->in[0].value->producer;
    bz_node *whole =
        bz_commit_draft(graph, &(bz_node){.op = &bz_op_map, .shape = concat->shape}, &draft);
    if (whole) bz_cover_modules(graph, whole, absorbed);
    return whole;
}
