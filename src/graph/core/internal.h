// What the core's own files share.
#pragma once

#include "base/number.h"
#include "graph/core/ops.h"

// Whether there is nothing to build on: an earlier error, or a view that is missing.
bool bz_cannot_use(bz_graph *graph, const bz_view *views, int count);
bz_view bz_graph_out_of_memory(bz_graph *graph);
bool bz_graph_check_shape(bz_graph *graph, brazen_shape shape);
bz_view bz_empty_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape);

static inline bz_view bz_dense_view(bz_value *value, brazen_shape shape) {
    return (bz_view){value, shape, bz_layout_dense(bz_elements(shape))};
}

// The type of a result that is of the same kind as `view`.
static inline brazen_dtype bz_result_dtype(bz_view view) {
    return bz_holds_floats(view) ? BRAZEN_F32 : view.value->dtype;
}

// `dtype`, unless it is F32 and the operands are constants with an F64 among them.
brazen_dtype bz_folded_dtype(brazen_dtype dtype, const bz_view *in, int count);
// The type that a copy of `view` has.
brazen_dtype bz_copy_dtype(bz_view view);
// Elements that the view reads, not counting the repeats of broadcasting.
int64_t bz_distinct_elements(bz_view view);

// Counts work on constants, or fails once there is far more than the graph's weights and inputs
// explain: a file of a few bytes could otherwise ask for years of it (docs/limits.md).
bool bz_afford_work(bz_graph *graph, double operations);

// Adds a copy of `prototype`, a node in no graph whose epilogue has one output, or folds it.
bz_view bz_add_or_fold(bz_graph *graph, const bz_node *prototype, brazen_dtype dtype);
// As bz_interpret_node, with the memory of output i at `outputs[i]`.
brazen_status bz_compute_node(const bz_node *node, void *const *buffers, void *const *outputs,
                              brazen_error *err);

// Gives the elements of a checked node's result, in order, through ops that take FP64.
typedef bz_view bz_decomposition(bz_graph *graph, const bz_node *node);
bz_decomposition *bz_decomposition_of(const bz_op *op); // NULL for an op that takes FP64 itself

// A tensor's axes, put in the order in which an op is to see them.
typedef struct {
    int axes[BRAZEN_MAX_RANK]; // as for bz_transpose
    brazen_shape shape;        // after that
    int first, end;            // where the chosen axes went
} bz_arrangement;

// Memory order, except that the `chosen` axes (bit i is axis i) come together: last of all if
// `last`, and otherwise where the fastest of them is.
bz_arrangement bz_arrange(bz_view view, unsigned chosen, bool last);
// From `result`, whose elements are in the arrangement's order, to the tensor's own axes.
bz_view bz_restore_axes(bz_graph *graph, bz_view result, const bz_arrangement *arrangement);
// Applies an op of x[R,N] -> [R,N] along `axes`.
bz_view bz_along_rows(bz_graph *graph, const bz_op *op, const bz_op_params *params, bz_view x,
                      unsigned axes);
