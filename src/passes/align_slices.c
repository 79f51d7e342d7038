#include "passes/rules.h"
#include "passes/tools/weights.h"

enum { PIECE = 8, LEAST_COLUMNS = 4 * PIECE };

// The first and the last of the columns that the view reads.
static bool find_columns(bz_view view, int64_t columns, int64_t *first, int64_t *last) {
    const bz_layout column = bz_layout_strided(
        2, (int64_t[]){view.value->elements / columns, columns}, (int64_t[]){0, 1}, 0);
    bz_layout read;
    if (!bz_layout_compose(&column, &view.layout, &read)) return false;
    bz_layout_range(&read, first, last);
    return true;
}

static bz_view move_to_end(bz_graph *graph, bz_view rows, int64_t count) {
    const bz_view parts[] = {bz_slice(graph, rows, 0, count, rows.shape.dims[0] - count, 1),
                             bz_slice(graph, rows, 0, 0, count, 1)};
    return bz_concat(graph, parts, 2, 0);
}

// Where a product's first few columns are read apart from the others, as MobileViT v2's one query
// is, they become its last. A GPU can then read the others in whole pieces.
bool bz_align_slices(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    if (!bz_is_gpu(bz_target_of(options)) || !bz_has_weights(node) || !bz_is_plain(node) ||
        node->params.groups > 1)
        return false;
    const bz_value *value = node->out[0].value;
    const int64_t columns = bz_channels(node->shape), few = columns % PIECE;
    if (few == 0 || columns < LEAST_COLUMNS || bz_is_output(graph, value) ||
        bz_widened_type(graph, value, options) || bz_feeds_selection(graph, value))
        return false;
    int64_t first, last;
    bool gains = false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        if (!find_columns(use.node->in[use.operand], columns, &first, &last) ||
            (last >= few && (first % PIECE != few || (last + 1 - first) % PIECE)))
            return false;
        gains |= last >= few;
    }
    if (!gains) return false;

    const bz_view moved =
        bz_emit_like(graph, node, node->in[0], move_to_end(graph, node->in[1], few),
                     move_to_end(graph, node->in[2], few));
    if (!moved.value) return false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        bz_view view = use.node->in[use.operand];
        find_columns(view, columns, &first, &last);
        view.value = moved.value;
        view.layout.offset += first < few ? columns - few : -few;
        bz_set_operand(graph, use.node, use.operand, view);
    }
    return true;
}
