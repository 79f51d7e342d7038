// Work that nobody reads, as when a classifier takes one token from its last block. Each rewrite
// narrows what the node reads in turn, so the saving travels up the graph.
#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

#define MAX_READS 8

// The views of a value, which all cover the same positions: `kept`, in rising order.
typedef struct {
    bz_view *views[MAX_READS];
    int count;
    bz_layout kept;
} reads;

// Splits a layout into the positions that it visits and the way from its indices to those.
static bool find_positions(const bz_layout *layout, bz_layout *positions, bz_layout *order) {
    bz_layout sorted;
    bz_sort_layout(layout, &sorted, order);
    // Broadcast digits sort last, and merge into one.
    const int64_t count = bz_count_positions(layout), repeats = bz_layout_elements(layout) / count;
    *positions = bz_layout_strided(sorted.digits - (repeats > 1), sorted.sizes, sorted.strides,
                                   sorted.offset);
    const bz_layout once = bz_layout_strided(2, (int64_t[]){count, repeats}, (int64_t[]){1, 0}, 0);
    return bz_layout_compose(&once, order, order);
}

static bool add_read(reads *found, bz_view *view) {
    bz_layout positions, order;
    if (found->count == MAX_READS || !find_positions(&view->layout, &positions, &order) ||
        (found->count && !bz_same_layout(&positions, &found->kept)))
        return false;
    found->kept = positions;
    found->views[found->count++] = view;
    // Dropping a few rows saves little, and leaves views that kernels cannot load in tiles.
    return 4 * bz_layout_elements(&positions) <= 3 * view->value->elements;
}

static bool find_reads(bz_graph *graph, const bz_value *value, reads *found) {
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (!add_read(found, &use.node->in[use.operand])) return false;
    for (bz_port *port = graph->outputs.items; port < graph->outputs.items + graph->outputs.count;
         port++)
        if (port->view.value == value && !add_read(found, &port->view)) return false;
    return found->count > 0;
}

static bz_view narrow_map(bz_graph *graph, const bz_node *map, const bz_layout *kept) {
    const int64_t count = bz_layout_elements(kept);
    const bz_node model = {.op = &bz_op_map, .shape = bz_shape_of_digits(kept)};
    bz_draft draft = {.expr = map->epilogue, .operand_count = map->in_count, .out_count = 1};
    if (bz_uses_function(&map->epilogue, BZ_INDEX)) return (bz_view){0};
    for (int i = 0; i < map->in_count; i++)
        if (!bz_reindex(map->in[i], kept, model.shape, &draft.operands[i])) return (bz_view){0};
    draft.out[0] = (bz_view){bz_new_value(graph, map->out[0].value->dtype, count), model.shape,
                             bz_layout_dense(count)};
    return bz_commit_draft(graph, &model, &draft) ? draft.out[0] : (bz_view){0};
}

// For the ops whose rows do not meet.
static bz_view narrow_rows(bz_graph *graph, const bz_node *node, const bz_layout *kept) {
    bz_layout rows;
    if (!bz_whole_rows(kept, node->shape.dims[1], &rows)) return (bz_view){0};
    bz_view in[3] = {node->in[0]};
    for (int i = 1; i < node->main_count; i++) in[i] = node->in[i];
    const int64_t k_size = in[0].shape.dims[1];
    const bz_layout elements = bz_elements_of_rows(&rows, k_size);
    if (!bz_reindex(node->in[0], &elements, BZ_SHAPE(bz_layout_elements(&rows), k_size), &in[0]))
        return (bz_view){0};
    return bz_emit(graph, node->op, &node->params, in, node->main_count);
}

// The same evenly spaced queries of each sequence.
static bz_view narrow_queries(bz_graph *graph, const bz_node *attention, const bz_layout *kept) {
    const int64_t *dims = attention->shape.dims;
    bz_layout rows;
    if (!bz_whole_rows(kept, dims[2] * dims[3], &rows)) return (bz_view){0};
    const int64_t count = bz_layout_elements(&rows) / dims[0];
    int64_t strides[2];
    if (count * dims[0] != bz_layout_elements(&rows) ||
        !bz_layout_strides(&rows, BZ_SHAPE(dims[0], count), strides) || strides[1] < 0 ||
        (dims[0] > 1 && strides[0] != dims[1]) || rows.offset + (count - 1) * strides[1] >= dims[1])
        return (bz_view){0};
    bz_view in[BZ_FIRST_BIAS + BZ_MOST_BIAS_TERMS];
    for (int i = 0; i < attention->main_count; i++) {
        in[i] = attention->in[i];
        if (i == 0 || i >= BZ_FIRST_BIAS)
            in[i] = bz_slice(graph, in[i], 2, rows.offset, count, bz_max(strides[1], 1));
    }
    return bz_emit(graph, attention->op, &attention->params, in, attention->main_count);
}

// The first places along the gathered axis, as where a selection's bound is cut.
static bz_view narrow_gather(bz_graph *graph, const bz_node *gather, const bz_layout *kept) {
    const int64_t *dims = gather->shape.dims,
                  count = bz_layout_elements(kept) / (dims[0] * dims[2]);
    const bz_layout first = bz_layout_strided(3, (int64_t[]){dims[0], count, dims[2]},
                                              (int64_t[]){dims[1] * dims[2], dims[2], 1}, 0);
    if (!count || !bz_same_layout(kept, &first)) return (bz_view){0};
    const bz_view in[] = {gather->in[0], bz_slice(graph, gather->in[1], 1, 0, count, 1)};
    return bz_emit(graph, &bz_op_gather, &gather->params, in, BZ_COUNT(in));
}

static bz_view narrow(bz_graph *graph, const bz_node *node, const bz_layout *kept) {
    if (node->op == &bz_op_map) return narrow_map(graph, node, kept);
    if (!bz_is_plain(node)) return (bz_view){0};
    if (node->op == &bz_op_gather) return narrow_gather(graph, node, kept);
    if (node->op == &bz_op_attention) return narrow_queries(graph, node, kept);
    if (node->op == &bz_op_linear || node->op == &bz_op_norm || node->op == &bz_op_softmax)
        return narrow_rows(graph, node, kept);
    return (bz_view){0};
}

bool bz_drop_unread_rows(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    bz_value *value = node->out[0].value;
    reads found = {0};
    if (node->out_count != 1 || !bz_is_dense(node->out[0]) || !find_reads(graph, value, &found) ||
        bz_widened_type(graph, value, options))
        return false;
    const bz_view narrowed = narrow(graph, node, &found.kept);
    if (!narrowed.value) return false;
    narrowed.value->dtype = value->dtype;
    for (int i = 0; i < found.count; i++) {
        bz_view *view = found.views[i];
        bz_layout positions, order;
        find_positions(&view->layout, &positions, &order);
        *view = (bz_view){narrowed.value, view->shape, order};
    }
    narrowed.value->uses = value->uses;
    value->uses = 0;
    return true;
}

// The same elements in the one part of the Concat that holds them all, if there is one.
static bool find_in_part(const bz_node *concat, bz_view view, bz_view *in_part) {
    const int64_t *dims = concat->shape.dims;
    const bz_layout along = bz_layout_strided(3, dims, (int64_t[]){0, 1, 0}, 0);
    bz_layout layout;
    int64_t lowest, highest, first = 0;
    if (dims[0] == 1) layout = view.layout;
    else if (!bz_layout_compose(&along, &view.layout, &layout)) return false;
    bz_layout_range(&layout, &lowest, &highest);
    if (dims[0] == 1) {
        lowest /= dims[2];
        highest /= dims[2];
    }
    const bz_view *part = concat->in;
    while (first + part->shape.dims[1] <= lowest) first += part++->shape.dims[1];
    const int64_t count = part->shape.dims[1];
    const bz_layout to_part =
        bz_layout_strided(3, dims, (int64_t[]){count * dims[2], dims[2], 1}, -first * dims[2]);
    return highest < first + count && bz_layout_compose(&to_part, &view.layout, &layout) &&
           bz_reindex(*part, &layout, view.shape, in_part);
}

// A Concat goes when each reader takes from one part alone.
bool bz_read_concat_parts(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    const bz_value *value = concat->out[0].value;
    bz_view view = {0};
    if (!bz_is_plain(concat) || bz_is_output(graph, value) || bz_feeds_selection(graph, value))
        return false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (!find_in_part(concat, use.node->in[use.operand], &view) || bz_is_constant(view))
            return false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        find_in_part(concat, use.node->in[use.operand], &view);
        bz_set_operand(graph, use.node, use.operand, view);
    }
    return true;
}
