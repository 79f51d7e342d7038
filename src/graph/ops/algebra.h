// Shorthands for writing one op in terms of others. All accept the null view.
#pragma once

#include "graph/ops/lowering.h"

// ---- Elementwise ----

// A scalar of the same type as `like`.
bz_view bz_number_like(bz_graph *graph, bz_view like, double number);
bz_view bz_with_number(bz_graph *graph, bz_scalar function, bz_view x, double number);
bz_view bz_clamp(bz_graph *graph, bz_view x, double lowest, double highest);
// `x` where the condition holds, and a number elsewhere.
bz_view bz_keep_where(bz_graph *graph, bz_view condition, bz_view x, double otherwise);
// bz_guard for any type. The condition broadcasts.
bz_view bz_guarded(bz_graph *graph, bz_view x, bz_view condition, bz_fault_kind fault);
// x * scale + shift. Either may be absent.
bz_view bz_scale_and_shift(bz_graph *graph, bz_view x, bz_view scale, bz_view shift);
// ONNX's Cast, except that a float stays as it is for every float type.
bz_view bz_cast(bz_graph *graph, bz_view x, brazen_dtype to);
// Core integers are signed. This flips the top bit of a U64, so that it compares as it should, and
// doing so again restores it. Other types pass unchanged.
bz_view bz_flip_unsigned(bz_graph *graph, bz_view x);
// Adds `size` to the negative indices, and gives I64.
bz_view bz_wrap_indices(bz_graph *graph, bz_view indices, int64_t size);

// ---- Constants ----

bz_view bz_filled(bz_graph *graph, brazen_dtype dtype, brazen_shape shape, double number);
bz_view bz_int_list(bz_graph *graph, const int64_t *numbers, int count);
// 0, 1, ... count - 1 along `axis` of a shape of `rank` whose other sizes are 1.
bz_view bz_positions(bz_graph *graph, int64_t count, int axis, int rank);

// ---- Views ----

bz_view bz_move_axis(bz_graph *graph, bz_view x, int from, int to);
// All of `x` laid along `axis` of a shape of `rank` whose other sizes are 1.
bz_view bz_along_axis(bz_graph *graph, bz_view x, int axis, int rank);
// [the axes before `axis`, that axis, those after], as core ops take their operands.
bz_view bz_around_axis(bz_graph *graph, bz_view x, int axis);
bz_view bz_flip(bz_graph *graph, bz_view x, int axis);
// One position of an axis, without that axis.
bz_view bz_pick(bz_graph *graph, bz_view x, int axis, int64_t position);
// Each element `times` over along an axis: a a b b.
bz_view bz_repeat_each(bz_graph *graph, bz_view x, int axis, int64_t times);
// `x` padded with a number, or cropped where an amount is negative.
bz_view bz_pad_axis(bz_graph *graph, bz_view x, int axis, int64_t before, int64_t after,
                    double fill);
bool bz_is_channels_last(bz_view x); // of x[B,C,...], in memory

// A walk over the row-major elements of a view: nested loops, the slowest first. It can say what
// would take a reshape and a transpose of more axes than a shape has.
typedef struct {
    int loops;
    int64_t start, counts[2 * BRAZEN_MAX_RANK], steps[2 * BRAZEN_MAX_RANK];
} bz_walk;
void bz_loop(bz_walk *walk, int64_t count, int64_t step);
bz_view bz_walk_view(bz_graph *graph, bz_view x, const bz_walk *walk, brazen_shape shape);
static inline int64_t bz_axis_step(brazen_shape shape, int axis) {
    return bz_elements_between(shape, axis + 1, shape.rank);
}

// ---- Ops that other ops are made of ----

// NumPy's matmul.
bz_view bz_matmul(bz_lowering *op, bz_view a, bz_view b);
// Indices that a model gives for an axis of `size`, once they are known to lie in [-size, size).
// Constants are checked now, and others fail the run.
bz_view bz_checked_indices(bz_lowering *op, bz_view indices, int64_t size);
// NumPy's take: the axes of `indices`, which it checks, replace `axis`.
bz_view bz_take(bz_lowering *op, bz_view x, bz_view indices, int axis);
// NumPy's take_along_axis, for indices that have the other sizes of `x` and are in range.
bz_view bz_take_along(bz_lowering *op, bz_view x, bz_view indices, int axis);
// bz_reduce, also for no axes, no elements and every integer type.
bz_view bz_reduce_any(bz_lowering *op, bz_view x, unsigned axes, bz_combine combine);
bz_view bz_log_softmax(bz_lowering *op, bz_view x, int axis);
bz_view bz_swish(bz_graph *graph, bz_view x, double alpha);
bz_view bz_hard_sigmoid(bz_graph *graph, bz_view x, double slope, double offset);
bz_view bz_leaky_relu(bz_graph *graph, bz_view x, bz_view slope);
