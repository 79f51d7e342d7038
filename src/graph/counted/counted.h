// Sizes that depend on data. A counted axis (bz_counts) is laid out at its bound, so a plan has one
// shape and one schedule. Each source op that may meet one has a rule here, which prepares its
// operands, lowers it as usual at the bounds, and says what the results' counts are. An op with no
// rule refuses them.
//
// Sizes that are computed from counts, by Shape and arithmetic, carry a range (bz_range). It gives
// the bound when such a size shapes a new tensor.
#pragma once

#include "graph/ops/algebra.h"

// In bz_lower_node's place. Fills `out_counts` and `out_range` too.
void bz_lower_with_counts(bz_lowering *op);

// ---- Counts (counts.c). All accept the null view. ----

bool bz_has_counts(const bz_counts *counts);
bz_value *bz_as_count(bz_graph *graph, bz_view number); // of one integer
// An axis's length as an I64 scalar: its count, or else its size.
bz_view bz_true_length(bz_graph *graph, bz_view x, const bz_counts *counts, int axis);
// All of them, as a list.
bz_view bz_true_shape(bz_graph *graph, bz_view x, const bz_counts *counts);
// `x`, with the padding of the counted ones among `axes` replaced by the scalar `fill`.
bz_view bz_fill_padding(bz_graph *graph, bz_view x, const bz_counts *counts, unsigned axes,
                        bz_view fill);
bz_view bz_zero_padding(bz_graph *graph, bz_view x, const bz_counts *counts);
// `x` with an axis cut or padded to `size`.
bz_view bz_with_bound(bz_graph *graph, bz_view x, int axis, int64_t size);

// An axis of one of a node's inputs. These functions change the input and its counts in place.
typedef struct {
    int input, axis;
} bz_input_axis;

// Makes a counted axis whole, with a guard that its count is `size`.
void bz_fix_axis(bz_lowering *op, bz_input_axis which, int64_t size);
// Gives axes that must be equally long one bound and one count, which it returns. With
// `broadcasts`, whole ones of size 1 are left as they are.
bz_value *bz_unify_axes(bz_lowering *op, const bz_input_axis *axes, int count, bool broadcasts);

// The same for all axes of the first `count` inputs, as they broadcast. Gives the result's counts.
bz_counts bz_unify_broadcast(bz_lowering *op, int count);

// ---- Sizes (ranges.c) ----

// One element of an input that gives sizes.
typedef struct {
    int64_t least, most;
    bz_view value; // an I64 scalar, which is a constant if those two are equal
} bz_size;

static inline bool bz_size_varies(bz_size size) { return size.least != size.most; }
// The input must be constant or have a range.
bz_size bz_size_input(bz_lowering *op, int input, int index);
// Gives a computed input with no range the widest one.
void bz_allow_any_size(bz_lowering *op, int input);
// The same for sizes that shape a new tensor. It guesses their bound, and a run that passes it
// fails.
void bz_guess_bounds(bz_lowering *op, int input);
// Lowers a node none of whose inputs has counts, and gives its result a range where that follows.
void bz_lower_with_ranges(bz_lowering *op);
const bz_range *bz_new_range(bz_lowering *op, bz_range range);

// ---- Rules ----

typedef void bz_counted_rule(bz_lowering *op);

// Fails the node, saying that `what` is not supported for a size that depends on data.
void bz_refuse_counts(bz_lowering *op, const char *what);
// Refuses counts on the inputs from `first` on. Returns whether the graph is still sound.
bool bz_only_counts_before(bz_lowering *op, int first);

// Puts the bounds in the place of an input that gives sizes, and gives the counts that go with
// them.
brazen_shape bz_take_bounds(bz_lowering *op, int input, bz_counts *counts);
// The real places of an axis, which may lie anywhere, by their `places` in `x`.
bz_view bz_rearranged(bz_lowering *op, bz_view x, int axis, bz_view places);

// rules.c and resize.c
bz_counted_rule bz_counted_batch, bz_counted_resize;
// shapes.c
bz_counted_rule bz_counted_reshape, bz_counted_flatten, bz_counted_squeeze, bz_counted_unsqueeze,
    bz_counted_transpose, bz_counted_shape, bz_counted_size, bz_counted_expand, bz_counted_filling,
    bz_counted_tile, bz_counted_range;
// cuts.c
bz_counted_rule bz_counted_slice, bz_counted_split, bz_counted_concat, bz_counted_pad;
// indexing.c
bz_counted_rule bz_counted_gather, bz_counted_gather_elements, bz_counted_gather_tuples,
    bz_counted_scatter_elements, bz_counted_scatter_tuples;
