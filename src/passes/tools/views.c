#include "passes/tools/views.h"

#include <stdlib.h>
#include <string.h>

bool bz_is_broadcast(const bz_layout *layout) {
    return layout->digits == 0 || (layout->digits == 1 && layout->strides[0] == 0);
}

int64_t bz_count_positions(const bz_layout *layout) {
    int64_t count = 1;
    for (int digit = 0; digit < layout->digits; digit++)
        if (layout->strides[digit]) count *= layout->sizes[digit];
    return count;
}

void bz_sort_layout(const bz_layout *layout, bz_layout *sorted, bz_layout *order) {
    int digits[BZ_MAX_DIGITS] = {0};
    for (int digit = 0; digit < layout->digits; digit++) {
        int place = digit;
        const int64_t stride = llabs(layout->strides[digit]);
        for (; place > 0 && llabs(layout->strides[digits[place - 1]]) < stride; place--)
            digits[place] = digits[place - 1];
        digits[place] = digit;
    }
    int64_t sizes[BZ_MAX_DIGITS], strides[BZ_MAX_DIGITS], steps[BZ_MAX_DIGITS], step = 1;
    for (int place = layout->digits - 1; place >= 0; place--) {
        sizes[place] = layout->sizes[digits[place]];
        strides[place] = layout->strides[digits[place]];
        steps[digits[place]] = step;
        step *= sizes[place];
    }
    *order = bz_layout_strided(layout->digits, layout->sizes, steps, 0);
    *sorted = bz_layout_strided(layout->digits, sizes, strides, layout->offset);
}

bool bz_relate_layouts(const bz_layout *a, const bz_layout *b, bz_layout *b_to_a) {
    bz_layout sorted_a, sorted_b, order_a, order_b, to_a;
    bz_sort_layout(a, &sorted_a, &order_a);
    bz_sort_layout(b, &sorted_b, &order_b);
    return bz_same_layout(&sorted_a, &sorted_b) && bz_layout_invert(&order_a, &to_a) &&
           bz_layout_compose(&to_a, &order_b, b_to_a);
}

int bz_find_column_part(bz_view view, int64_t columns, int parts, bz_layout *order) {
    const int64_t width = columns / parts, rows = view.value->elements / columns;
    if (columns % parts || view.layout.offset >= columns) return -1;
    const bz_layout first =
        bz_layout_strided(2, (int64_t[]){rows, width}, (int64_t[]){columns, 1}, 0);
    const int part = (int)(view.layout.offset / width);
    view.layout.offset -= part * width;
    return bz_relate_layouts(&first, &view.layout, order) ? part : -1;
}

bool bz_continue_layout(bz_view view, int64_t first, int64_t length, bz_layout *out) {
    const int64_t *dims = view.shape.dims;
    bz_layout lines, outer, along, inner;
    if (!bz_layout_split(&view.layout, dims[2], &lines, &inner) ||
        !bz_layout_split(&lines, dims[1], &outer, &along) || along.digits != 1 ||
        outer.digits + 1 + inner.digits > BZ_MAX_DIGITS)
        return false;
    int digits = outer.digits;
    outer.sizes[digits] = length;
    outer.strides[digits++] = along.strides[0];
    for (int i = 0; i < inner.digits; i++, digits++) {
        outer.sizes[digits] = inner.sizes[i];
        outer.strides[digits] = inner.strides[i];
    }
    *out = bz_layout_strided(digits, outer.sizes, outer.strides,
                             outer.offset - first * along.strides[0]);
    return true;
}

bool bz_join_slices(bz_view kept, bz_view rest, brazen_shape shape, bz_view *whole) {
    const int64_t *dims = shape.dims, first = kept.shape.dims[1];
    rest.shape = BZ_SHAPE(dims[0], dims[1] - first, dims[2]);
    const int64_t strides[] = {dims[1] * dims[2], dims[2], 1};
    const bz_layout front = bz_layout_strided(3, kept.shape.dims, strides, 0);
    const bz_layout back = bz_layout_strided(3, rest.shape.dims, strides, first * dims[2]);
    bz_view part;
    *whole = (bz_view){rest.value, shape};
    return rest.value && rest.value == kept.value &&
           bz_continue_layout(rest, first, dims[1], &whole->layout) &&
           bz_reindex(*whole, &front, kept.shape, &part) && bz_same_view(part, kept) &&
           bz_reindex(*whole, &back, rest.shape, &part) && bz_same_view(part, rest);
}

bool bz_reindex(bz_view view, const bz_layout *index, brazen_shape shape, bz_view *out) {
    bz_layout layout;
    if (!view.value || !bz_layout_compose(&view.layout, index, &layout)) return false;
    *out = (bz_view){view.value, shape, layout};
    return true;
}

bool bz_repeated_row(const bz_layout *layout, int64_t columns, bz_layout *row) {
    bz_layout rows;
    if (!bz_layout_split(layout, columns, &rows, row) || !bz_is_broadcast(&rows)) return false;
    row->offset = rows.offset;
    return true;
}

bool bz_whole_rows(const bz_layout *layout, int64_t columns, bz_layout *rows) {
    bz_layout within;
    if (!bz_layout_split(layout, columns, rows, &within) || !bz_is_identity(&within) ||
        rows->offset % columns || rows->digits == BZ_MAX_DIGITS)
        return false;
    rows->offset /= columns;
    for (int digit = 0; digit < rows->digits; digit++) {
        if (rows->strides[digit] % columns) return false;
        rows->strides[digit] /= columns;
    }
    return true;
}

bz_layout bz_elements_of_rows(const bz_layout *rows, int64_t columns) {
    int64_t sizes[BZ_MAX_DIGITS], strides[BZ_MAX_DIGITS];
    for (int digit = 0; digit < rows->digits; digit++) {
        sizes[digit] = rows->sizes[digit];
        strides[digit] = rows->strides[digit] * columns;
    }
    sizes[rows->digits] = columns; // bz_whole_rows left room for it
    strides[rows->digits] = 1;
    return bz_layout_strided(rows->digits + 1, sizes, strides, rows->offset * columns);
}

void bz_layout_range(const bz_layout *layout, int64_t *lowest, int64_t *highest) {
    *lowest = *highest = layout->offset;
    for (int digit = 0; digit < layout->digits; digit++)
        *(layout->strides[digit] < 0 ? lowest : highest) +=
            (layout->sizes[digit] - 1) * layout->strides[digit];
}

// Rules take FP32's liberties, so they do not see what is computed in FP64.
static bz_node *visible_producer(bz_view view) {
    bz_node *node = view.value ? view.value->producer : NULL;
    return node && !node->params.in_double ? node : NULL;
}

bool bz_find_origin(bz_view view, bz_origin *origin) {
    bz_node *node = visible_producer(view);
    if (!node) return false;
    int output = 0;
    while (node->out[output].value != view.value) output++;
    bz_layout to_node;
    *origin = (bz_origin){.node = node, .output = output};
    return bz_layout_invert(&node->out[output].layout, &to_node) &&
           bz_layout_compose(&to_node, &view.layout, &origin->at);
}

bz_node *bz_plain_producer(bz_view view, const bz_op *op) {
    bz_node *node = visible_producer(view);
    return node && node->op == op && bz_is_plain(node) ? node : NULL;
}

bz_node *bz_dense_producer(bz_view view, const bz_op *op) {
    return view.value && bz_is_dense(view) ? bz_plain_producer(view, op) : NULL;
}

bz_view bz_result_view(const bz_node *node) {
    return (bz_view){node->out[0].value, node->shape, node->out[0].layout};
}

bz_use bz_first_use(const bz_graph *graph, const bz_value *value) {
    bz_use use = {value->producer ? value->producer->next : graph->first, -1, value, value->uses};
    bz_next_use(&use);
    return use;
}

void bz_next_use(bz_use *use) {
    if (use->left-- <= 0) use->node = NULL;
    for (; use->node; use->node = use->node->next, use->operand = -1)
        while (++use->operand < use->node->in_count)
            if (use->node->in[use->operand].value == use->value) return;
}

bool bz_is_output(const bz_graph *graph, const bz_value *value) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].view.value == value) return true;
    return false;
}

int bz_count_reads(const bz_node *node, const bz_value *value) {
    int count = 0;
    for (int i = 0; i < node->in_count; i++) count += node->in[i].value == value;
    return count;
}

static bool only_feeds(const bz_graph *graph, const bz_value *value, const bz_node *last,
                       int *budget) {
    if ((*budget)-- <= 0 || bz_is_output(graph, value)) return false;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        if (use.node == last) continue;
        if (use.node->op != &bz_op_map || use.node->out_count != 1 ||
            !only_feeds(graph, use.node->out[0].value, last, budget))
            return false;
    }
    return true;
}

bool bz_only_feeds(const bz_graph *graph, const bz_value *value, const bz_node *last) {
    int budget = 32; // Maps to look through
    return only_feeds(graph, value, last, &budget);
}

bool bz_can_redirect(const bz_graph *graph, const bz_value *value, const bz_layout *layout) {
    bz_layout composed;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (!bz_layout_compose(layout, &use.node->in[use.operand].layout, &composed)) return false;
    for (int i = 0; i < graph->outputs.count; i++) {
        const bz_view *view = &graph->outputs.items[i].view;
        if (view->value == value && !bz_layout_compose(layout, &view->layout, &composed))
            return false;
    }
    return true;
}

void bz_replace_result(bz_graph *graph, const bz_node *node, bz_view result) {
    bz_value *old = node->out[0].value;
    bz_layout to_node = {0};
    bz_layout_invert(&node->out[0].layout, &to_node); // an output covers its value exactly once
    bz_replace_value(graph, old, bz_restride(graph, result, BZ_SHAPE(old->elements), &to_node));
}

void bz_read_column_parts(bz_graph *graph, const bz_value *value, int64_t columns,
                          const bz_view *results, int parts) {
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        const bz_view old = use.node->in[use.operand];
        bz_layout order;
        const int part = bz_find_column_part(old, columns, parts, &order);
        if (part >= 0)
            bz_set_operand(graph, use.node, use.operand,
                           bz_restride(graph, results[part], old.shape, &order));
    }
}

void bz_inherit_modules(bz_graph *graph, bz_view view, const bz_node *absorbed) {
    if (view.value && view.value->producer) bz_cover_modules(graph, view.value->producer, absorbed);
}

// Equal tables come from equal arithmetic on shapes. Larger constants are weights, which differ.
#define MAX_COMPARED_ELEMENTS 65536

bool bz_same_operand(bz_view a, bz_view b) {
    if (!bz_same_shape(a.shape, b.shape) || !bz_same_layout(&a.layout, &b.layout)) return false;
    const bz_value *x = a.value, *y = b.value;
    return x == y || (x->data && y->data && x->dtype == y->dtype && x->elements == y->elements &&
                      x->elements <= MAX_COMPARED_ELEMENTS &&
                      memcmp(x->data, y->data, x->elements * brazen_dtype_size(x->dtype)) == 0);
}

bool bz_is_one_step(const bz_node *node) {
    if (node->op != &bz_op_map || node->out_count != 1) return false;
    const bz_term *call = bz_stored_term(node);
    const int arity = bz_scalars[call->function].arity;
    for (int i = 0; i < bz_max(arity, 1); i++) {
        const bz_term *leaf = arity ? bz_argument_of(node, call, i) : call;
        const bool is_operand = leaf->function == BZ_OPERAND &&
                                leaf->is_float == bz_holds_floats(node->in[leaf->integer]);
        if (!is_operand && !(arity && leaf->function == BZ_LITERAL)) return false;
    }
    return true;
}

bool bz_same_params(const bz_op_params *a, const bz_op_params *b) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): differing padding only loses a match
    return memcmp(a, b, sizeof *a) == 0;
}

bool bz_repeats_along(bz_view view, int axis) {
    const int64_t inner = bz_elements_between(view.shape, axis + 1, view.shape.rank);
    bz_layout outer, along;
    return view.value && bz_layout_split(&view.layout, inner, &outer, &along) &&
           bz_layout_split(&outer, view.shape.dims[axis], &outer, &along) &&
           bz_is_broadcast(&along);
}

brazen_shape bz_shape_of_digits(const bz_layout *layout) {
    if (layout->digits > BRAZEN_MAX_RANK) return BZ_SHAPE(bz_layout_elements(layout));
    brazen_shape shape = {.rank = layout->digits};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = layout->sizes[axis];
    return shape;
}
