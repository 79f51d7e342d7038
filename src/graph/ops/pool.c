// Pooling.
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

#include <math.h>

#define POOL_ATTRS "auto_pad ceil_mode dilations kernel_shape pads strides"

// Pools the one or two axes of `sliding`, which are those of channels-last `x` from `axis` on.
static bz_view pool_axes(bz_graph *g, bz_view x, int axis, const bz_sliding *sliding,
                         bz_op_params params) {
    const bz_slide *width = &sliding->axes[sliding->rank - 1];
    const bool has_height = sliding->rank == 2;
    params.window = bz_plane_window(sliding);
    params.pad_after[0] = has_height ? sliding->axes[0].overhang : 0;
    params.pad_after[1] = width->overhang;
    const bz_view planes = bz_reshape(g, x,
                                      BZ_SHAPE(bz_elements_between(x.shape, 0, axis),
                                               has_height ? sliding->axes[0].in : 1, width->in,
                                               bz_axis_step(x.shape, axis + has_height)));
    bz_view y = bz_emit(g, &bz_op_pool, &params, &planes, 1);
    brazen_shape shape = x.shape;
    for (int i = 0; i < sliding->rank; i++) {
        shape.dims[axis + i] = sliding->axes[i].out;
        y = bz_slice(g, y, 3 - sliding->rank + i, 0, sliding->axes[i].out, 1);
    }
    return bz_reshape(g, y, shape);
}

// A maximum or a mean over a box is one over its planes and then one over its depth.
static bz_view pool(bz_lowering *op, bz_view x, const bz_sliding *sliding, bz_op_params params) {
    bz_graph *g = op->graph;
    BZ_STOP_IF_FAILED(op);
    const int last = x.shape.rank - 1;
    const bz_slide *axes = sliding->axes;
    x = bz_move_axis(g, x, 1, last);
    if (sliding->rank < 3) return bz_move_axis(g, pool_axes(g, x, 1, sliding, params), last, 1);
    x = pool_axes(g, x, 2, &(bz_sliding){2, {axes[1], axes[2]}}, params);
    if (axes[0].size > 1 || axes[0].stride > 1 || axes[0].out != axes[0].in)
        x = pool_axes(g, x, 1, &(bz_sliding){1, {axes[0]}}, params);
    return bz_move_axis(g, x, last, 1);
}

static bz_sliding read_pool(bz_lowering *op) {
    bz_sliding sliding = bz_read_sliding(op, op->in[0].shape, NULL);
    bz_fit_sliding(op, &sliding);
    return sliding;
}

static bz_view average_pool(bz_lowering *op) {
    const bz_sliding sliding = read_pool(op);
    const bool counts_padding = bz_flag_attr(op, "count_include_pad", false);
    return pool(op, op->in[0], &sliding,
                (bz_op_params){.combine = BZ_COMBINE_MEAN, .counts_padding = counts_padding});
}

// Where each window's maximum is, as an index into all of the input.
static bz_view places_of_maxima(bz_lowering *op, bz_view x, const bz_sliding *sliding) {
    bz_graph *g = op->graph;
    const int rank = x.shape.rank;
    const bool column_major = bz_flag_attr(op, "storage_order", false);
    brazen_shape stored = x.shape;
    int axes[BRAZEN_MAX_RANK] = {0, 1};
    for (int axis = 2; axis < rank; axis++) {
        axes[axis] = column_major ? rank + 1 - axis : axis;
        stored.dims[axis] = x.shape.dims[axes[axis]];
    }
    const bz_view places =
        bz_transpose(g, bz_reshape(g, bz_iota(g, bz_elements(stored)), stored), axes);
    const bz_view windows = bz_windows(op, x, sliding, -INFINITY);
    const bz_view best = bz_reduce_any(op, windows, 1U << 3, BZ_COMBINE_ARGMAX);
    return bz_reshape(g, bz_take_along(op, bz_windows(op, places, sliding, 0), best, 3),
                      bz_sliding_shape(sliding, x.shape.dims[0], x.shape.dims[1]));
}

static bz_view max_pool(bz_lowering *op) {
    const bz_sliding sliding = read_pool(op);
    const brazen_dtype dtype = bz_type_of(op->in[0]);
    BZ_REQUIRE(op, bz_is_float(dtype) || brazen_dtype_size(dtype) <= 2, "it does not take %s",
               brazen_dtype_name(dtype));
    const bz_view x = bz_cast(op->graph, op->in[0], BRAZEN_F32);
    if (op->wanted[1]) op->out[1] = places_of_maxima(op, x, &sliding);
    return bz_cast(op->graph, pool(op, x, &sliding, (bz_op_params){.combine = BZ_COMBINE_MAX}),
                   dtype);
}

static bz_view p_norm(bz_lowering *op, bz_view x, unsigned axes) {
    bz_graph *g = op->graph;
    const double p = bz_float_attr(op, "p", 2);
    BZ_REQUIRE(op, p > 0, "'p' must be positive");
    const bz_view powers = bz_with_number(g, BZ_POW, bz_unary(g, BZ_ABS, x), p);
    return bz_with_number(g, BZ_POW, bz_reduce_any(op, powers, axes, BZ_COMBINE_SUM), 1 / p);
}

static bz_view lp_pool(bz_lowering *op) {
    const bz_sliding sliding = read_pool(op);
    const bz_view x = op->in[0], y = p_norm(op, bz_windows(op, x, &sliding, 0), 1U << 3);
    return bz_reshape(op->graph, y, bz_sliding_shape(&sliding, x.shape.dims[0], x.shape.dims[1]));
}

static bz_view global_pool(bz_lowering *op) {
    const bz_view x = op->in[0];
    BZ_REQUIRE(op, x.shape.rank >= 2, "its input needs a batch and channels");
    const unsigned axes = bz_axes_from(2, x.shape.rank);
    if (op->variant == BZ_COMBINE_SUM) return p_norm(op, x, axes);
    return bz_reduce_any(op, x, axes, op->variant);
}

static bz_view max_unpool(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    bz_sliding sliding = bz_read_sliding(op, x.shape, NULL);
    BZ_REQUIRE(op, bz_same_shape(x.shape, op->in[1].shape), "each element needs one index");
    for (bz_slide *slide = sliding.axes; slide < sliding.axes + sliding.rank; slide++) {
        BZ_REQUIRE(op, slide->in <= BZ_LARGEST_WINDOW_NUMBER, "the input is too large");
        slide->out = (slide->in - 1) * slide->stride + slide->size - slide->before - slide->after;
    }
    const brazen_shape shape = bz_sliding_shape(&sliding, x.shape.dims[0], x.shape.dims[1]);
    if (op->in[2].value && !bz_same_shape(bz_shape_input(op, 2), shape))
        return bz_unsupported(op,
                              "an output_shape other than %s is not supported: ONNX and its "
                              "runtime disagree on which of the two the indices refer to",
                              bz_shape_text(shape).text);
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    bz_view in[3];
    in[0] = bz_filled(g, BRAZEN_F32, BZ_SHAPE(1, bz_elements(shape), 1), 0);
    in[1] = bz_along_axis(g, bz_checked_indices(op, op->in[1], bz_elements(shape)), 1, 3);
    in[2] = bz_along_axis(g, x, 1, 3);
    return bz_reshape(g, bz_emit(g, &bz_op_scatter, &(bz_op_params){0}, in, 3), shape);
}

static const bz_source_op ops[] = {
    {"AveragePool", 1, 1, BZ_TAKES_FLOATS, POOL_ATTRS " count_include_pad", average_pool, 0,
     "1-D to 3-D"},
    {"GlobalAveragePool", 1, 1, BZ_TAKES_FLOATS, "", global_pool, BZ_COMBINE_MEAN},
    {"GlobalLpPool", 1, 1, BZ_TAKES_FLOATS, "p", global_pool, BZ_COMBINE_SUM},
    {"GlobalMaxPool", 1, 1, BZ_TAKES_FLOATS, "", global_pool, BZ_COMBINE_MAX},
    {"LpPool", 1, 1, BZ_TAKES_FLOATS, POOL_ATTRS " p", lp_pool, 0, "1-D to 3-D"},
    {"MaxPool", 1, 1, BZ_TAKES_ANY, POOL_ATTRS " storage_order", max_pool, 0, "1-D to 3-D"},
    {"MaxUnpool", 2, 3, BZ_TAKES_FLOATS, "kernel_shape pads strides", max_unpool, 0,
     "`output_shape` must be the one that the attributes give"},
};
const bz_op_group bz_pool_ops = {"Pooling", ops, BZ_COUNT(ops)};
