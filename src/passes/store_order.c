#include "passes/rules.h"
#include "passes/tools/draft.h"

// These kernels load their first operand in tiles, which must be rows of memory.
static bool wants_rows(bz_use use) {
    const bz_op *op = use.node->op;
    return use.operand == 0 && (op == &bz_op_linear || op == &bz_op_conv || op == &bz_op_resize ||
                                op == &bz_op_pool || op == &bz_op_norm || op == &bz_op_softmax);
}

static bool others_agree(const bz_graph *graph, bz_view view) {
    for (bz_use use = bz_first_use(graph, view.value); use.node; bz_next_use(&use))
        if (wants_rows(use) && !bz_same_view(use.node->in[0], view)) return false;
    return !bz_is_output(graph, view.value);
}

// A value that is read in another order, as after a pixel shuffle, is stored in that order.
bool bz_store_in_reading_order(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    if (node->main_count == 0 || !wants_rows((bz_use){.node = node})) return false;
    const bz_view x = node->in[0];
    bz_origin origin;
    bz_layout to_reader, store;
    if (bz_is_dense(x) || bz_elements(x.shape) != x.value->elements ||
        !bz_find_origin(x, &origin) || origin.node->op == &bz_op_attention ||
        !bz_layout_invert(&x.layout, &to_reader) || !bz_layout_invert(&origin.at, &store) ||
        !others_agree(graph, x) || !bz_can_redirect(graph, x.value, &to_reader))
        return false;
    bz_node *producer = origin.node;
    bz_value *reordered = bz_new_value(graph, x.value->dtype, x.value->elements);
    if (!reordered) return false;
    bz_replace_value(graph, x.value, (bz_view){reordered, BZ_SHAPE(x.value->elements), to_reader});
    bz_set_output(graph, producer, origin.output, (bz_view){reordered, producer->shape, store},
                  producer->epilogue.outputs[origin.output]);
    return true;
}

static brazen_shape shape_of_digits(const bz_layout *layout) {
    if (layout->digits > BRAZEN_MAX_RANK) return BZ_SHAPE(bz_layout_elements(layout));
    brazen_shape shape = {.rank = layout->digits};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = layout->sizes[axis];
    return shape;
}

// A Map that stays a node of its own walks in the order of its first output.
bool bz_walk_in_store_order(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_layout to_map;
    if (bz_is_identity(&map->out[0].layout) || bz_uses_function(&map->epilogue, BZ_INDEX) ||
        !bz_layout_invert(&map->out[0].layout, &to_map))
        return false;
    const bz_node model = {.op = &bz_op_map, .shape = shape_of_digits(&to_map)};
    bz_draft draft = {
        .expr = map->epilogue, .operand_count = map->in_count, .out_count = map->out_count};
    for (int i = 0; i < map->in_count; i++)
        if (!bz_reindex(map->in[i], &to_map, model.shape, &draft.operands[i])) return false;
    for (int i = 0; i < map->out_count; i++)
        if (!bz_reindex(map->out[i], &to_map, model.shape, &draft.out[i])) return false;
    return bz_commit_draft(graph, &model, &draft);
}
