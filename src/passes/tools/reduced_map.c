#include "passes/tools/reduced_map.h"

#include "passes/tools/draft.h"

const bz_node *bz_find_reduced_map(const bz_node *node, bz_view *operands) {
    bz_origin origin;
    // An index jumps with the rounding of what it is found in, so that must be as stored.
    if (node->op != &bz_op_reduce || node->params.in_double ||
        bz_gives_index(node->params.combine) || node->in[0].value->uses != 1 ||
        !bz_find_origin(node->in[0], &origin))
        return NULL;
    const bz_node *map = origin.node;
    if (map->op != &bz_op_map || map->in_count == 0 || map->in_count > BZ_MOST_REDUCED_OPERANDS ||
        map->out_count != 1 || !bz_holds_floats(map->out[0]) || !bz_stores_unchanged(map, 0) ||
        !bz_is_plain_arithmetic(&map->epilogue))
        return NULL;
    for (int i = 0; i < map->in_count; i++)
        if (!bz_holds_floats(map->in[i]) ||
            !bz_reindex(map->in[i], &origin.at, node->in[0].shape, &operands[i]))
            return NULL;
    return map;
}

bool bz_sums_whole_columns(const bz_node *node) {
    enum { FEWEST_COLUMNS = 16 };
    const bz_combine combine = node->params.combine;
    return node->op == &bz_op_reduce && (combine == BZ_COMBINE_SUM || combine == BZ_COMBINE_MEAN) &&
           bz_is_dense(node->in[0]) && node->shape.dims[1] >= FEWEST_COLUMNS;
}
