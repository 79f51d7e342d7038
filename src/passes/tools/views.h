// Following views to the nodes that make and read them.
//
// Rules relate nodes by layouts used as maps between indices. A name like `to_map` is a layout
// that takes an index to the index of the same element in that node's result.
#pragma once

#include "base/number.h"
#include "graph/core/ops.h"

static inline bool bz_is_identity(const bz_layout *layout) {
    return layout->offset == 0 && bz_layout_is_contiguous(layout);
}
static inline bool bz_same_view(bz_view a, bz_view b) {
    return a.value == b.value && bz_same_layout(&a.layout, &b.layout);
}
// For building a layout, from its slowest digit on. bz_shortened then gives its proper form.
static inline void bz_add_digit(bz_layout *layout, int64_t size, int64_t stride) {
    layout->sizes[layout->digits] = size;
    layout->strides[layout->digits++] = stride;
}
static inline bz_layout bz_shortened(const bz_layout *layout) {
    return bz_layout_strided(layout->digits, layout->sizes, layout->strides, layout->offset);
}
// Whether every index has the same position.
bool bz_is_broadcast(const bz_layout *layout);
// How many positions it visits, if only its broadcast digits repeat any.
int64_t bz_count_positions(const bz_layout *layout);
// layout(i) = sorted(order(i)), where `sorted` has the same digits by falling stride.
void bz_sort_layout(const bz_layout *layout, bz_layout *sorted, bz_layout *order);
// The permutation with a(b_to_a(i)) = b(i), for layouts that visit the same positions.
bool bz_relate_layouts(const bz_layout *a, const bz_layout *b, bz_layout *b_to_a);
// Whether moving along the axis never changes the element.
bool bz_repeats_along(bz_view view, int axis);
// Element i of `out` is element index(i) of `view`. Unlike bz_restride it never adds a copy.
bool bz_reindex(bz_view view, const bz_layout *index, brazen_shape shape, bz_view *out);
// For a layout that repeats one row of `columns`: the layout of that row.
bool bz_repeated_row(const bz_layout *layout, int64_t columns, bz_layout *row);
// For a layout that takes whole rows of `columns` from a dense matrix: which rows.
bool bz_whole_rows(const bz_layout *layout, int64_t columns, bz_layout *rows);
// The reverse: the elements of those rows, in a matrix of `columns`.
bz_layout bz_elements_of_rows(const bz_layout *rows, int64_t columns);
// Which of so many equal parts of a dense matrix's columns the view reads, each element once; or
// -1. `order` leads from the view's indices to the part's.
int bz_find_column_part(bz_view view, int64_t columns, int parts, bz_layout *order);
// Index i has the position i ^ 1.
static inline bz_layout bz_swapped_pairs(int64_t elements) {
    return bz_layout_strided(2, (int64_t[]){elements / 2, 2}, (int64_t[]){2, -1}, 1);
}
// A view of [A,N,C] that lies from `first` on in an axis of `length`, continued over all that axis.
// It may reach outside its value.
bool bz_continue_layout(bz_view view, int64_t first, int64_t length, bz_layout *out);
// The view of `shape` [A,N,C] that is `kept` and then `rest` along N, if they lie so.
bool bz_join_slices(bz_view kept, bz_view rest, brazen_shape shape, bz_view *whole);
// A shape for a node that walks the layout.
brazen_shape bz_shape_of_digits(const bz_layout *layout);
// The lowest and the highest position.
void bz_layout_range(const bz_layout *layout, int64_t *lowest, int64_t *highest);

// Element i of a view is output `output` of `node` at the index at(i).
typedef struct {
    bz_node *node;
    int output;
    bz_layout at;
} bz_origin;
bool bz_find_origin(bz_view view, bz_origin *origin);
// The view's producer, if that is a plain node of `op`.
bz_node *bz_plain_producer(bz_view view, const bz_op *op);
// The same, if the view is all of its result, in order.
bz_node *bz_dense_producer(bz_view view, const bz_op *op);
// The node's only output, as its result is indexed.
bz_view bz_result_view(const bz_node *node);

// for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
typedef struct {
    bz_node *node;
    int operand;
    const bz_value *value;
    int left;
} bz_use;
bz_use bz_first_use(const bz_graph *graph, const bz_value *value);
void bz_next_use(bz_use *use);
bool bz_is_output(const bz_graph *graph, const bz_value *value);
int bz_count_reads(const bz_node *node, const bz_value *value);
// Whether all that is made from the value reaches `last`, directly or through Maps.
bool bz_only_feeds(const bz_graph *graph, const bz_value *value, const bz_node *last);

// Whether bz_replace_value can do without copies, given the replacement's layout.
bool bz_can_redirect(const bz_graph *graph, const bz_value *value, const bz_layout *layout);
// Replaces the node's only output with `result`, which is indexed as the node's result is.
void bz_replace_result(bz_graph *graph, const bz_node *node, bz_view result);
// Points the readers of a matrix, which each read such a part, at `results`, which are those parts.
void bz_read_column_parts(bz_graph *graph, const bz_value *value, int64_t columns,
                          const bz_view *results, int parts);
// Makes the producer of `view`, if any, cover the modules of `absorbed` too.
void bz_inherit_modules(bz_graph *graph, bz_view view, const bz_node *absorbed);
// Whether they have one shape and layout, and one value or equal small constants.
bool bz_same_operand(bz_view a, bz_view b);

// Whether it is a Map that stores an operand, or one function of operands and literals.
bool bz_is_one_step(const bz_node *node);
static inline const bz_term *bz_stored_term(const bz_node *node) {
    return &node->epilogue.terms[node->epilogue.outputs[0]];
}
static inline const bz_term *bz_argument_of(const bz_node *node, const bz_term *call, int which) {
    return &node->epilogue.terms[call->arguments[which]];
}

bool bz_same_params(const bz_op_params *a, const bz_op_params *b);
