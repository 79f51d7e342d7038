#include "passes/rules.h"
#include "passes/tools/channel_groups.h"
#include "passes/tools/draft.h"

// These kernels load their first operand in tiles, which must be rows of memory.
static bool wants_rows(bz_use use) {
    const bz_op *op = use.node->op;
    return use.operand == 0 && (op == &bz_op_linear || op == &bz_op_conv || op == &bz_op_resize ||
                                op == &bz_op_pool || op == &bz_op_norm || op == &bz_op_softmax);
}

// An order for the whole value in which the view is one run. A view that is one of several equal
// slices, as of merged siblings, is completed by the digit that leads to the others.
static bool find_order(bz_view view, bz_layout *order) {
    const int64_t count = bz_elements(view.shape), slices = view.value->elements / count;
    if (slices * count != view.value->elements || view.layout.digits == BZ_MAX_DIGITS) return false;
    bz_layout sorted, inverse;
    bz_sort_layout(&view.layout, &sorted, &inverse);
    int64_t gap = 1;
    for (int digit = sorted.digits - 1; digit >= 0 && sorted.strides[digit] == gap; digit--)
        gap *= sorted.sizes[digit];
    int64_t sizes[BZ_MAX_DIGITS] = {slices}, strides[BZ_MAX_DIGITS] = {gap};
    for (int digit = 0; digit < view.layout.digits; digit++) {
        sizes[digit + 1] = view.layout.sizes[digit];
        strides[digit + 1] = view.layout.strides[digit];
    }
    *order = bz_layout_strided(view.layout.digits + 1, sizes, strides, 0);
    return true;
}

// The Pad before a 3-D convolution goes only if that can read the planes where they lie.
static bool pads_whole_value(bz_use use) {
    return use.node->op == &bz_op_pad && use.operand == 0 && use.node->shape.rank == 5 &&
           bz_is_dense(use.node->in[0]);
}

static bool suits_every_reader(const bz_graph *graph, const bz_value *value,
                               const bz_layout *to_new, const bz_target *target) {
    bz_layout layout;
    bz_channel_groups groups;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (use.node->op == &bz_op_attention || pads_whole_value(use) ||
            !bz_layout_compose(to_new, &use.node->in[use.operand].layout, &layout) ||
            (wants_rows(use) && !bz_layout_is_contiguous(&layout) &&
             !bz_find_channel_groups(use.node, target, &groups)))
            return false;
    return !bz_is_output(graph, value);
}

// On a GPU, slices that a Concat reads are written straight into its result, side by side.
static bool is_sliced_for_a_join(const bz_graph *graph, bz_view x, const bz_pass_options *options) {
    if (!bz_target_of(options)->has_costly_steps || bz_elements(x.shape) == x.value->elements)
        return false;
    for (bz_use use = bz_first_use(graph, x.value); use.node; bz_next_use(&use))
        if (use.node->op == &bz_op_concat) return x.layout.strides[x.layout.digits - 1] == 1;
    return false;
}

// A value that is read in another order, as after a pixel shuffle, is stored in that order.
bool bz_store_in_reading_order(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    bz_channel_groups groups;
    if (node->main_count == 0 || !wants_rows((bz_use){.node = node}) ||
        bz_find_channel_groups(node, bz_target_of(options), &groups))
        return false;
    const bz_view x = node->in[0];
    bz_view whole = {x.value, BZ_SHAPE(x.value->elements)};
    bz_origin origin;
    bz_layout to_new, store;
    if (bz_layout_is_contiguous(&x.layout) || is_sliced_for_a_join(graph, x, options) ||
        !find_order(x, &whole.layout) || !bz_layout_invert(&whole.layout, &to_new) ||
        !bz_find_origin(whole, &origin) || origin.node->op == &bz_op_attention ||
        !bz_layout_invert(&origin.at, &store) ||
        !suits_every_reader(graph, x.value, &to_new, bz_target_of(options)))
        return false;
    bz_node *producer = origin.node;
    bz_value *reordered = bz_new_value(graph, x.value->dtype, x.value->elements);
    if (!reordered) return false;
    bz_replace_value(graph, x.value, (bz_view){reordered, whole.shape, to_new});
    bz_set_output(graph, producer, origin.output, (bz_view){reordered, producer->shape, store},
                  producer->epilogue.outputs[origin.output]);
    return true;
}

// A Map that stays a node of its own walks in the order of its first output.
bool bz_walk_in_store_order(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_layout to_map;
    if (bz_is_identity(&map->out[0].layout) || bz_uses_function(&map->epilogue, BZ_INDEX) ||
        !bz_layout_invert(&map->out[0].layout, &to_map))
        return false;
    const bz_node model = {.op = &bz_op_map, .shape = bz_shape_of_digits(&to_map)};
    bz_draft draft = {
        .expr = map->epilogue, .operand_count = map->in_count, .out_count = map->out_count};
    for (int i = 0; i < map->in_count; i++)
        if (!bz_reindex(map->in[i], &to_map, model.shape, &draft.operands[i])) return false;
    for (int i = 0; i < map->out_count; i++)
        if (!bz_reindex(map->out[i], &to_map, model.shape, &draft.out[i])) return false;
    return bz_commit_draft(graph, &model, &draft);
}
