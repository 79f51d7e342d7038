#include "passes/rules.h"
#include "passes/tools/draft.h"

#define MAX_ADDENDS 4

static bool is_own_map(bz_view x) {
    const bz_node *map = x.value->producer;
    return map && map->op == &bz_op_map && map->out_count == 1 && x.value->uses == 1 &&
           bz_stores_unchanged(map, 0) && !bz_uses_function(&map->epilogue, BZ_INDEX);
}

// A sum of a few numbers, as in the length of a 3-vector, is a Map, which can then be fused. It
// takes in the Map that makes those numbers.
bool bz_unroll_sum(bz_graph *graph, bz_node *reduce, const bz_pass_options *options) {
    (void)options;
    const bz_view x = reduce->in[0];
    const int64_t *dims = x.shape.dims;
    const bz_combine combine = reduce->params.combine;
    if (dims[1] > MAX_ADDENDS || !bz_is_plain(reduce) || !bz_is_float(x.value->dtype) ||
        (combine != BZ_COMBINE_SUM && combine != BZ_COMBINE_MEAN))
        return false;
    bz_draft draft = {0};
    int sum = -1;
    for (int64_t i = 0; i < dims[1]; i++) {
        const bz_layout place = bz_layout_strided(2, reduce->shape.dims,
                                                  (int64_t[]){dims[1] * dims[2], 1}, i * dims[2]);
        bz_view addend;
        if (!bz_reindex(x, &place, reduce->shape, &addend)) return false;
        const int term =
            is_own_map(x) ? bz_draft_inlined(&draft, addend) : bz_draft_operand(&draft, addend);
        sum = i ? bz_expr_call(&draft.expr, BZ_ADD, sum, term, 0) : term;
    }
    if (combine == BZ_COMBINE_MEAN)
        sum =
            bz_expr_call(&draft.expr, BZ_DIV, sum, bz_expr_float(&draft.expr, (double)dims[1]), 0);
    bz_draft_output(&draft, reduce->out[0], sum);
    if (!bz_finish_draft(&draft)) return false;
    bz_node *map =
        bz_commit_draft(graph, &(bz_node){.op = &bz_op_map, .shape = reduce->shape}, &draft);
    if (map && is_own_map(x)) bz_cover_modules(graph, map, x.value->producer);
    return map;
}
