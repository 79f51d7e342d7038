#include "passes/rules.h"
#include "passes/tools/channel_groups.h"
#include "passes/tools/draft.h"
#include "passes/tools/reduced_map.h"
#include "passes/tools/weights.h"

enum { MOST_TURNED_PARTS = 16 };

// These kernels load their first operand in tiles, which must be rows of memory.
static bool wants_rows(bz_use use) {
    const bz_op *op = use.node->op;
    return use.operand == 0 && (op == &bz_op_linear || op == &bz_op_conv || op == &bz_op_resize ||
                                op == &bz_op_pool || op == &bz_op_norm || op == &bz_op_softmax);
}

// Attention loads tiles by one stride for each axis.
static bool has_strides(const bz_layout *layout, brazen_shape shape) {
    int64_t strides[BRAZEN_MAX_RANK];
    return bz_layout_strides(layout, shape, strides);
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
        if (pads_whole_value(use) ||
            !bz_layout_compose(to_new, &use.node->in[use.operand].layout, &layout) ||
            (use.node->op == &bz_op_attention &&
             (has_strides(&use.node->in[use.operand].layout, use.node->in[use.operand].shape) ||
              !has_strides(&layout, use.node->in[use.operand].shape))) ||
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

// On a GPU, neighbouring threads of a Norm or a Softmax take rows that lie side by side.
static bool reads_rows_side_by_side(const bz_node *node, const bz_pass_options *options) {
    enum { LEAST_NEIGHBOURS = 32 };
    bz_layout rows, within;
    return bz_is_gpu(bz_target_of(options)) &&
           (node->op == &bz_op_norm || node->op == &bz_op_softmax) &&
           bz_layout_split(&node->in[0].layout, node->shape.dims[1], &rows, &within) &&
           rows.digits > 0 && rows.strides[rows.digits - 1] == 1 &&
           rows.sizes[rows.digits - 1] >= LEAST_NEIGHBOURS && within.digits > 0;
}

static void store_through(bz_graph *graph, bz_node *producer, int output, const bz_layout *store,
                          const bz_layout *to_new) {
    bz_value *old = producer->out[output].value;
    bz_value *reordered = bz_new_value(graph, old->dtype, old->elements);
    if (!reordered) return;
    bz_replace_value(graph, old, (bz_view){reordered, BZ_SHAPE(old->elements), *to_new});
    bz_set_output(graph, producer, output, (bz_view){reordered, producer->shape, *store},
                  producer->epilogue.outputs[output]);
}

// Such a node stores its results side by side too, unless a reader needs them in rows.
bool bz_store_as_read(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    const bz_value *value = node->out[0].value;
    bz_layout sorted, order;
    if (!reads_rows_side_by_side(node, options) || !bz_is_identity(&node->out[0].layout))
        return false;
    bz_sort_layout(&node->in[0].layout, &sorted, &order);
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (use.node->op != &bz_op_matmul && use.node->op != &bz_op_map) return false;
    if (bz_is_identity(&order) || !suits_every_reader(graph, value, &order, bz_target_of(options)))
        return false;
    store_through(graph, node, 0, &order, &order);
    return true;
}

// Its kernel reads any layout, so a small slice is no reason to scatter all the rest.
static bool takes_a_small_slice(const bz_node *node) {
    return (node->op == &bz_op_norm || node->op == &bz_op_softmax) &&
           8 * bz_elements(node->shape) <= node->in[0].value->elements;
}

// A GPU's Attention can store its heads anywhere. That is wanted where they lie apart in a row.
static bool can_store_heads(const bz_node *attention, bz_view x, const bz_layout *store,
                            const bz_pass_options *options) {
    bz_layout rows;
    return bz_is_gpu(bz_target_of(options)) &&
           !bz_whole_rows(&x.layout, bz_channels(x.shape), &rows) &&
           bz_whole_rows(store, bz_channels(attention->shape), &rows);
}

static bool store_for(bz_graph *graph, bz_view x, const bz_pass_options *options) {
    bz_view whole = {x.value, BZ_SHAPE(x.value->elements)};
    bz_origin origin;
    bz_layout to_new, store;
    if (bz_layout_is_contiguous(&x.layout) || is_sliced_for_a_join(graph, x, options) ||
        !find_order(x, &whole.layout) || !bz_layout_invert(&whole.layout, &to_new) ||
        !bz_find_origin(whole, &origin) || !bz_layout_invert(&origin.at, &store) ||
        (origin.node->op == &bz_op_attention &&
         !can_store_heads(origin.node, x, &store, options)) ||
        !suits_every_reader(graph, x.value, &to_new, bz_target_of(options)))
        return false;
    store_through(graph, origin.node, origin.output, &store, &to_new);
    return true;
}

// As where both windows and heads lie between the images of a batch.
static bool store_for_attention(bz_graph *graph, const bz_node *attention,
                                const bz_pass_options *options) {
    bz_layout rows;
    for (const bz_view *x = attention->in; x < attention->in + 3; x++)
        if (bz_is_gpu(bz_target_of(options)) && !has_strides(&x->layout, x->shape) &&
            bz_whole_rows(&x->layout, bz_channels(x->shape), &rows) &&
            store_for(graph, *x, options))
            return true;
    return false;
}

// A value that is read in another order, as after a pixel shuffle, is stored in that order.
bool bz_store_in_reading_order(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    bz_channel_groups groups;
    if (node->op == &bz_op_attention) return store_for_attention(graph, node, options);
    return node->main_count > 0 && wants_rows((bz_use){.node = node}) &&
           !bz_find_channel_groups(node, bz_target_of(options), &groups) &&
           !reads_rows_side_by_side(node, options) && !takes_a_small_slice(node) &&
           store_for(graph, node->in[0], options);
}

// A Concat of planes whose result is stored channels-last joins channels instead, and the Maps that
// make its parts store them so too. Its parts can then be made in place.
bool bz_concat_in_store_order(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    const int64_t *dims = concat->shape.dims;
    const bz_layout turned =
        bz_layout_strided(3, dims, (int64_t[]){dims[1] * dims[2], 1, dims[1]}, 0);
    if (!bz_is_gpu(bz_target_of(options)) || dims[2] == 1 || concat->out_count > 1 ||
        concat->in_count > MOST_TURNED_PARTS || bz_stored_term(concat)->function != BZ_RESULT ||
        !bz_same_layout(&concat->out[0].layout, &turned))
        return false;
    bz_view parts[MOST_TURNED_PARTS];
    for (int i = 0; i < concat->main_count; i++) {
        const int64_t channels = concat->in[i].shape.dims[1];
        const bz_layout order = bz_layout_strided(3, (int64_t[]){dims[0], dims[2], channels},
                                                  (int64_t[]){channels * dims[2], 1, dims[2]}, 0);
        if (!bz_reindex(concat->in[i], &order, BZ_SHAPE(dims[0] * dims[2], channels, 1), &parts[i]))
            return false;
    }
    const bz_node model = {concat->op, concat->params, BZ_SHAPE(dims[0] * dims[2], dims[1], 1),
                           parts, .main_count = concat->main_count};
    bz_draft draft = {.expr = concat->epilogue};
    bz_draft_output(
        &draft,
        (bz_view){concat->out[0].value, model.shape, bz_layout_dense(bz_elements(model.shape))},
        concat->epilogue.outputs[0]);
    const bz_node *joined = bz_finish_draft(&draft) ? bz_commit_draft(graph, &model, &draft) : NULL;
    bz_remove_dead_near(graph, concat);
    for (int i = 0; joined && i < joined->main_count; i++) {
        const bz_value *part = joined->in[i].value;
        if (part->uses == 1 && part->producer && part->producer->op == &bz_op_map)
            store_for(graph, joined->in[i], options);
    }
    return joined;
}

// A node like `model` in the place of `node`, whose result i is the old `to_node(i)`.
static bool walk_in_order(bz_graph *graph, const bz_node *node, const bz_node *model,
                          const bz_layout *to_node) {
    bz_draft draft = {.expr = node->epilogue,
                      .operand_count = node->in_count - node->main_count,
                      .out_count = node->out_count};
    for (int i = 0; i < draft.operand_count; i++)
        if (!bz_reindex(node->in[node->main_count + i], to_node, model->shape, &draft.operands[i]))
            return false;
    for (int i = 0; i < node->out_count; i++)
        if (!bz_reindex(node->out[i], to_node, model->shape, &draft.out[i])) return false;
    return bz_commit_draft(graph, model, &draft);
}

static bool find_store_order(const bz_node *node, bz_layout *to_node) {
    return !bz_is_identity(&node->out[0].layout) && !bz_uses_function(&node->epilogue, BZ_INDEX) &&
           bz_layout_invert(&node->out[0].layout, to_node);
}

// A Map that stays a node of its own walks in the order of its first output.
bool bz_walk_in_store_order(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_layout to_map;
    return find_store_order(map, &to_map) &&
           walk_in_order(graph, map,
                         &(bz_node){.op = &bz_op_map, .shape = bz_shape_of_digits(&to_map)},
                         &to_map);
}

// So does a GPU's Reduce of a few products, as in convex upsampling, which is little more.
bool bz_reduce_in_store_order(bz_graph *graph, bz_node *reduce, const bz_pass_options *options) {
    enum { MOST_ADDENDS = 32 };
    const int64_t *dims = reduce->in[0].shape.dims, results = dims[0] * dims[2];
    bz_view operands[BZ_MOST_REDUCED_OPERANDS], x;
    bz_layout to_result, order;
    if (!bz_is_gpu(bz_target_of(options)) || dims[1] > MOST_ADDENDS ||
        !find_store_order(reduce, &to_result) || to_result.digits == BZ_MAX_DIGITS ||
        !bz_find_reduced_map(reduce, operands))
        return false;
    const bz_layout by_place = bz_layout_strided(3, (int64_t[]){dims[1], dims[0], dims[2]},
                                                 (int64_t[]){dims[2], dims[1] * dims[2], 1}, 0);
    int64_t sizes[BZ_MAX_DIGITS] = {dims[1]}, strides[BZ_MAX_DIGITS] = {results};
    for (int digit = 0; digit < to_result.digits; digit++) {
        sizes[digit + 1] = to_result.sizes[digit];
        strides[digit + 1] = to_result.strides[digit];
    }
    order = bz_layout_strided(to_result.digits + 1, sizes, strides, to_result.offset);
    const bz_node model = {reduce->op, reduce->params, BZ_SHAPE(1, results), &x, .main_count = 1};
    return bz_layout_compose(&by_place, &order, &order) &&
           bz_reindex(reduce->in[0], &order, BZ_SHAPE(1, dims[1], results), &x) &&
           walk_in_order(graph, reduce, &model, &to_result);
}

// The order within a Norm's row does not matter. Where a row lies in one piece, as that of a
// GroupNorm with one group does, a GPU walks it as it lies.
bool bz_norm_in_memory_order(bz_graph *graph, bz_node *norm, const bz_pass_options *options) {
    bz_view x = norm->in[0];
    bz_layout sorted, to_sorted, to_norm, rows, within;
    bz_sort_layout(&x.layout, &sorted, &to_sorted);
    if (!bz_is_gpu(bz_target_of(options)) || bz_uses_function(&norm->epilogue, BZ_INDEX) ||
        bz_is_identity(&to_sorted) || !bz_layout_is_contiguous(&sorted) ||
        !bz_layout_split(&to_sorted, norm->shape.dims[1], &rows, &within) ||
        !bz_layout_invert(&within, &within) || !bz_layout_invert(&to_sorted, &to_norm) ||
        bz_is_identity(&within))
        return false;
    x.layout = sorted;
    const bz_node model = {norm->op, norm->params, norm->shape, &x, .main_count = 1};
    return walk_in_order(graph, norm, &model, &to_norm);
}
