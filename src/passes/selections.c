// Work around a selection that its readers do not need.
#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/views.h"

#define UNCAPPED INT64_MAX

// ---- Suppression that goes on past the boxes that are read ----

static const bz_term *only_call(const bz_node *node, bz_scalar function) {
    const bool is_call = bz_is_one_step(node) && bz_stored_term(node)->function == function;
    return is_call ? bz_stored_term(node) : NULL;
}

// The number from which on the readers of an integer cannot tell one value from another.
static int64_t cap_of(const bz_graph *graph, const bz_value *value) {
    int64_t cap = bz_is_output(graph, value) ? UNCAPPED : 0;
    for (bz_use use = bz_first_use(graph, value); use.node && cap < UNCAPPED; bz_next_use(&use)) {
        const bz_term *least = only_call(use.node, BZ_MIN),
                      *choice = only_call(use.node, BZ_SELECT);
        int64_t own = UNCAPPED;
        for (int i = 0; least && i < 2; i++)
            if (bz_argument_of(use.node, least, i)->function == BZ_LITERAL)
                own = bz_argument_of(use.node, least, i)->integer;
        const bz_term *condition = choice ? bz_argument_of(use.node, choice, 2) : NULL;
        if (condition && condition->integer != use.operand &&
            use.node->out[0].value->dtype == BRAZEN_I64)
            own = cap_of(graph, use.node->out[0].value);
        cap = bz_max(cap, own);
    }
    return cap;
}

// The Reduce that counts the places that are not -1, if that is all that `map` is for.
static const bz_node *counter_after(const bz_graph *graph, const bz_node *map) {
    const bz_term *test = only_call(map, BZ_LESS_EQUAL);
    const bz_value *truths = map->out[0].value;
    if (!test || bz_argument_of(map, test, 0)->function != BZ_LITERAL ||
        bz_argument_of(map, test, 0)->integer != 0 || !bz_is_dense(map->in[0]) || truths->uses != 1)
        return NULL;
    const bz_node *sum = bz_first_use(graph, truths).node;
    const bool counts = sum && sum->op == &bz_op_reduce && sum->params.combine == BZ_COMBINE_SUM &&
                        bz_is_plain(sum) && bz_elements(sum->shape) == 1 && bz_is_dense(sum->in[0]);
    return counts ? sum : NULL;
}

static int64_t places_needed(const bz_graph *graph, bz_use use) {
    const bz_node *counter = counter_after(graph, use.node);
    if (counter) return cap_of(graph, counter->out[0].value);
    int64_t lowest, highest;
    bz_layout_range(&use.node->in[use.operand].layout, &lowest, &highest);
    return highest + 1;
}

// Exporters let NonMaxSuppression keep any number of boxes, and then slice its result.
bool bz_stop_suppressing_early(bz_graph *graph, bz_node *nms, const bz_pass_options *options) {
    (void)options;
    const bz_value *all = nms->out[0].value;
    if (!bz_is_plain(nms) || all->elements != nms->params.count || bz_is_output(graph, all))
        return false;
    int64_t needed = 2; // so that a count is still a Reduce
    for (bz_use use = bz_first_use(graph, all); use.node; bz_next_use(&use))
        needed = bz_max(needed, places_needed(graph, use));
    if (needed >= nms->params.count) return false;

    const bz_view first = bz_emit(graph, &bz_op_nms, &(bz_op_params){.count = needed}, nms->in, 3);
    const bz_view is_kept = bz_binary(graph, BZ_LESS_EQUAL, bz_int_constant(graph, 0), first);
    const bz_view count = bz_reduce(graph, is_kept, 1U << 2, BZ_COMBINE_SUM);
    if (!count.value) return false;
    for (bz_use use = bz_first_use(graph, all); use.node; bz_next_use(&use)) {
        const bz_node *counter = counter_after(graph, use.node);
        const bz_view read = use.node->in[use.operand];
        if (counter) bz_replace_value(graph, counter->out[0].value, count);
        else
            bz_set_operand(graph, use.node, use.operand,
                           (bz_view){first.value, read.shape, read.layout});
    }
    return true;
}

// ---- Boxes that are pooled and then put in another order ----

static bz_view gather_rows(bz_graph *graph, bz_view x, bz_view rows) {
    const int64_t count = bz_elements(rows.shape), width = bz_elements(x.shape) / x.shape.dims[0];
    const bz_view in[] = {bz_reshape(graph, x, BZ_SHAPE(1, x.shape.dims[0], width)),
                          bz_broadcast(graph, rows, BZ_SHAPE(1, count, width))};
    x.shape.dims[0] = count;
    return bz_reshape(graph, bz_emit(graph, &bz_op_gather, NULL, in, 2), x.shape);
}

// A box is far smaller than what is pooled from it, so the boxes are gathered instead.
bool bz_gather_before_pooling(bz_graph *graph, bz_node *gather, const bz_pass_options *options) {
    (void)options;
    const bz_view x = gather->in[0];
    const bz_node *pool = bz_plain_producer(x, &bz_op_roi_align);
    const int64_t *size = gather->shape.dims, boxes = x.shape.dims[1];
    bz_layout rows, within;
    if (!pool || !bz_is_plain(gather) || x.value->uses > 1 || size[0] != 1 || size[1] > boxes ||
        pool->shape.dims[0] != boxes || x.value->elements != boxes * size[2] ||
        !bz_repeats_along(gather->in[1], 2) || !bz_layout_split(&x.layout, size[2], &rows, &within))
        return false;
    const bz_layout each_box = bz_layout_strided(1, &boxes, &size[2], 0);
    if (!bz_same_layout(&rows, &each_box)) return false;
    bz_layout layout = x.layout; // its first digit is the box, unless that merged with the next
    if (layout.sizes[0] % boxes) return false;
    layout.sizes[0] = layout.sizes[0] / boxes * size[1];
    layout = bz_layout_strided(layout.digits, layout.sizes, layout.strides, 0);
    if (!bz_can_redirect(graph, gather->out[0].value, &layout)) return false;

    const bz_view picks = bz_slice(graph, gather->in[1], 2, 0, 1, 1);
    const bz_view in[] = {pool->in[0], gather_rows(graph, pool->in[1], picks),
                          gather_rows(graph, pool->in[2], picks)};
    const bz_view pooled = bz_emit(graph, &bz_op_roi_align, &pool->params, in, BZ_COUNT(in));
    if (!pooled.value) return false;
    bz_replace_result(graph, gather, (bz_view){pooled.value, gather->shape, layout});
    return true;
}

// ---- Padding that is cut off again ----

// As when rows that were selected are padded to a fixed number: the bound grows, and then shrinks.
bool bz_drop_unread_padding(bz_graph *graph, bz_node *pad, const bz_pass_options *options) {
    (void)options;
    const bz_value *value = pad->out[0].value;
    const bz_view x = pad->in[0];
    if (!bz_is_plain(pad) || bz_is_output(graph, value) || bz_feeds_selection(graph, value) ||
        !bz_is_dense(x) || x.value->dtype != value->dtype)
        return false;
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (pad->params.pad_before[axis] || (axis && pad->params.pad_after[axis])) return false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        int64_t lowest, highest;
        bz_layout_range(&use.node->in[use.operand].layout, &lowest, &highest);
        if (highest >= x.value->elements) return false;
    }
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        const bz_view read = use.node->in[use.operand];
        bz_set_operand(graph, use.node, use.operand, (bz_view){x.value, read.shape, read.layout});
    }
    return true;
}

// An Attention that is left with only the class token's row may read nothing of its bias but fill.
bool bz_read_fill_alone(bz_graph *graph, bz_node *pad, const bz_pass_options *options) {
    (void)options;
    const bz_use use = bz_first_use(graph, pad->out[0].value);
    if (!bz_is_plain(pad) || pad->params.pad_mode != BZ_PAD_CONSTANT || !use.node ||
        use.node->op != &bz_op_attention || use.operand < BZ_FIRST_BIAS)
        return false;
    const bz_view bias = use.node->in[use.operand];
    for (int axis = 0; axis < pad->shape.rank; axis++) {
        int64_t strides[BRAZEN_MAX_RANK] = {0}, lowest, highest;
        strides[axis] = 1;
        bz_layout places = bz_layout_strided(pad->shape.rank, pad->shape.dims, strides, 0);
        if (!bz_layout_compose(&places, &bias.layout, &places)) continue;
        bz_layout_range(&places, &lowest, &highest);
        if (highest >= pad->params.pad_before[axis]) continue;
        bz_set_operand(graph, use.node, use.operand,
                       bz_broadcast(graph, bz_float_constant(graph, pad->params.fill), bias.shape));
        return true;
    }
    return false;
}
