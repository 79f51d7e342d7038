// Ops that read images at computed positions.
#include "graph/ops/sampler.h"
#include "graph/ops/table.h"

// x[B,C,...] as [B * parts, pixels, C / parts].
static bz_view as_pixels(bz_graph *g, bz_view x, int64_t parts) {
    const brazen_shape shape =
        BZ_SHAPE(x.shape.dims[0] * parts, x.shape.dims[1] / parts, bz_axis_step(x.shape, 1));
    return bz_move_axis(g, bz_reshape(g, x, shape), 1, 2);
}

static bz_view grid_sample(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], grid = op->in[1];
    const int rank = x.shape.rank - 2;
    if (rank < 1 || rank > BZ_MAX_SPATIAL_RANK)
        return bz_unsupported(op, "it takes 1 to 3 spatial axes");
    BZ_REQUIRE(op,
               grid.shape.rank == rank + 2 && grid.shape.dims[0] == x.shape.dims[0] &&
                   grid.shape.dims[rank + 1] == rank && bz_holds_floats(grid),
               "the grid does not fit the input");
    bz_sampler sampler = {.rank = rank};
    sampler.interpolation = bz_choice_attr(op, "mode", BZ_INTERPOLATION_WORDS);
    sampler.outside = bz_choice_attr(op, "padding_mode", BZ_OUTSIDE_WORDS);
    sampler.reflects_at_centres = bz_flag_attr(op, "align_corners", false);
    for (int i = 0; i < rank; i++) {
        bz_sampled_axis *axis = &sampler.axes[i];
        axis->size = x.shape.dims[2 + i];
        axis->step = bz_pick(g, grid, rank + 1, rank - 1 - i); // the grid gives x first
        axis->scale = bz_float_constant(g, (double)(axis->size - sampler.reflects_at_centres) / 2);
        axis->start = bz_float_constant(g, (double)(axis->size - 1) / 2);
    }
    const brazen_shape points = bz_sub_shape(grid.shape, 0, rank + 1);
    const bz_view y = bz_sample(op, as_pixels(g, x, 1), &sampler, points);
    return bz_reshape(g, bz_move_axis(g, y, 2, 1),
                      bz_splice_shape(op, points, 1, 1, BZ_SHAPE(x.shape.dims[1])));
}

// (position + shift) / divisor along one axis.
static bz_view ramp(bz_graph *g, int64_t count, int axis, int rank, double shift, double divisor) {
    const bz_view positions = bz_cast(g, bz_positions(g, count, axis, rank), BRAZEN_F32);
    return bz_with_number(g, BZ_DIV, bz_with_number(g, BZ_ADD, positions, shift), divisor);
}

static bz_view affine_grid(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view theta = op->in[0];
    const brazen_shape size = bz_shape_input(op, 1);
    const int rank = size.rank - 2;
    const bool aligned = bz_flag_attr(op, "align_corners", false);
    BZ_REQUIRE(op,
               (rank == 2 || rank == 3) &&
                   bz_same_shape(theta.shape, BZ_SHAPE(size.dims[0], rank, rank + 1)),
               "the matrices do not fit the size %s", bz_shape_text(size).text);
    const brazen_shape column =
        rank == 2 ? BZ_SHAPE(size.dims[0], 1, 1, 2) : BZ_SHAPE(size.dims[0], 1, 1, 1, 3);
    bz_view grid = bz_reshape(g, bz_pick(g, theta, 2, rank), column);
    for (int i = 0; i < rank; i++) {
        const double count = (double)size.dims[2 + i], half = (count - (aligned && count > 1)) / 2;
        const bz_view base = ramp(g, size.dims[2 + i], 1 + i, column.rank, (1 - count) / 2, half);
        grid = bz_scale_and_shift(g, bz_reshape(g, bz_pick(g, theta, 2, rank - 1 - i), column),
                                  base, grid);
    }
    return grid;
}

// Samples more than a pixel outside the image count as 0.
static bz_view is_near_image(bz_graph *g, const bz_sampled_axis *axis) {
    const bz_view position = bz_scale_and_shift(g, axis->step, axis->scale, axis->start);
    return bz_binary(g, BZ_EQUAL, position, bz_clamp(g, position, -1, (double)axis->size));
}

// In gathers, which an export and FP64 need. `sides` are the boxes' tops, lefts, heights and
// widths.
static bz_view roi_align_by_gathers(bz_lowering *op, const bz_view *sides, bz_view images,
                                    const int64_t *bins, int64_t ratio) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int64_t count = images.shape.dims[0], channels = x.shape.dims[1];
    if (ratio == 0)
        return bz_unsupported(op, "in an export or in FP64 it needs a positive sampling_ratio");
    if (!bz_valid_shape(op, BZ_SHAPE(1, count, bins[0], ratio, bins[1], ratio)))
        return (bz_view){0};
    bz_sampler sampler = {BZ_SAMPLE_LINEAR, BZ_OUTSIDE_BORDER, .rank = 2,
                          .image = bz_along_axis(g, images, 1, 4)};
    for (int i = 0; i < 2; i++)
        sampler.axes[i] = (bz_sampled_axis){
            .size = x.shape.dims[2 + i],
            .step = ramp(g, bins[i] * ratio, 2 + i, 4, 0.5, (double)(bins[i] * ratio)),
            .scale = bz_along_axis(g, sides[2 + i], 1, 4),
            .start = bz_along_axis(g, sides[i], 1, 4)};
    const bz_view pixels = bz_reshape(
        g, as_pixels(g, x, 1), BZ_SHAPE(1, x.shape.dims[0] * bz_axis_step(x.shape, 1), channels));
    bz_view y =
        bz_sample(op, pixels, &sampler, BZ_SHAPE(1, count, bins[0] * ratio, bins[1] * ratio));
    const bz_view near_rows = is_near_image(g, &sampler.axes[0]);
    const bz_view near = bz_binary(g, BZ_AND, near_rows, is_near_image(g, &sampler.axes[1]));
    y = bz_keep_where(g, bz_along_axis(g, near, 1, 3), y, 0);
    y = bz_reshape(g, y, BZ_SHAPE(count, bins[0], ratio, bins[1], ratio, channels));
    y = bz_reduce_any(op, y, 1U << 2 | 1U << 4, BZ_COMBINE_MEAN);
    return bz_reshape(g, y, BZ_SHAPE(count, bins[0], bins[1], channels));
}

static bz_view roi_align(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int64_t count = op->in[1].shape.dims[0];
    const int64_t ratio = bz_max(bz_int_attr(op, "sampling_ratio", 0), 0);
    const int64_t bins[] = {bz_int_attr(op, "output_height", 1),
                            bz_int_attr(op, "output_width", 1)};
    const bool half_pixel =
        !bz_choice_attr(op, "coordinate_transformation_mode", "half_pixel output_half_pixel");
    const bool takes_largest = bz_choice_attr(op, "mode", "avg max");
    BZ_REQUIRE(op,
               x.shape.rank == 4 && bz_same_shape(op->in[1].shape, BZ_SHAPE(count, 4)) &&
                   bz_same_shape(op->in[2].shape, BZ_SHAPE(count)) && bz_holds_floats(op->in[1]),
               "it takes images, boxes [R,4] and R image numbers");
    BZ_REQUIRE(op,
               bz_min(bins[0], bins[1]) > 0 && bz_max(bins[0], bins[1]) <= BZ_LARGEST_WINDOW_NUMBER,
               "its output's size is out of range");
    if (count == 0)
        return bz_filled(g, BRAZEN_F32, BZ_SHAPE(0, x.shape.dims[1], bins[0], bins[1]), 0);
    bz_view boxes = bz_with_number(g, BZ_MUL, op->in[1], bz_float_attr(op, "spatial_scale", 1));
    if (half_pixel) boxes = bz_with_number(g, BZ_SUB, boxes, 0.5);
    bz_view sides[4];
    for (int i = 0; i < 2; i++) { // the boxes give x first
        sides[i] = bz_slice(g, boxes, 1, 1 - i, 1, 1);
        sides[2 + i] = bz_binary(g, BZ_SUB, bz_slice(g, boxes, 1, 3 - i, 1, 1), sides[i]);
        if (!half_pixel) sides[2 + i] = bz_with_number(g, BZ_MAX, sides[2 + i], 1);
    }
    const bz_view images = bz_checked_indices(op, op->in[2], x.shape.dims[0]);
    BZ_STOP_IF_FAILED(op);
    if (takes_largest && (g->is_for_export || g->in_double))
        return bz_unsupported(op, "in an export or in FP64 its mode must be avg");
    if (g->is_for_export || g->in_double)
        return bz_move_axis(g, roi_align_by_gathers(op, sides, images, bins, ratio), 3, 1);
    const bz_op_params params = {.window.size = {(int)bins[0], (int)bins[1]},
                                 .combine = takes_largest ? BZ_COMBINE_MAX : BZ_COMBINE_MEAN,
                                 .count = ratio};
    const bz_view in[] = {bz_move_axis(g, x, 1, 3), bz_concat(g, sides, 4, 1), images};
    return bz_move_axis(g, bz_emit(g, &bz_op_roi_align, &params, in, BZ_COUNT(in)), 3, 1);
}

// Where each tap of each window lies on one axis, as [1, kernel..., output...].
static bz_view resting_positions(bz_graph *g, const bz_sliding *sliding, int axis) {
    const bz_slide *slide = &sliding->axes[axis];
    const int rank = 1 + 2 * sliding->rank;
    const bz_view taps = bz_with_number(g, BZ_MUL, bz_positions(g, slide->size, 1 + axis, rank),
                                        (double)slide->dilation);
    const bz_view windows =
        bz_with_number(g, BZ_MUL, bz_positions(g, slide->out, 1 + sliding->rank + axis, rank),
                       (double)slide->stride);
    return bz_cast(
        g, bz_with_number(g, BZ_SUB, bz_binary(g, BZ_ADD, taps, windows), (double)slide->before),
        BRAZEN_F32);
}

// Samples every tap, and then the convolution is a 1x1 one over channels and taps.
static bz_view deformable_conv(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], w = op->in[1], bias = op->in[3], mask = op->in[4];
    const int64_t groups = bz_int_attr(op, "group", 1), parts = bz_int_attr(op, "offset_group", 1);
    const int64_t batch = x.shape.dims[0], channels = x.shape.dims[1];
    BZ_REQUIRE(op, w.shape.rank == x.shape.rank, "the input and the weights differ in rank");
    bz_sliding sliding = bz_read_sliding(op, x.shape, w.shape.dims + 2);
    bz_fit_sliding(op, &sliding);
    BZ_REQUIRE(op,
               groups > 0 && parts > 0 && parts <= channels && channels % parts == 0 &&
                   channels % groups == 0 && channels / groups == w.shape.dims[1] &&
                   w.shape.dims[0] % groups == 0 &&
                   (!bias.value || bz_same_shape(bias.shape, BZ_SHAPE(w.shape.dims[0]))),
               "the channels do not fit the weights and the groups");
    const int rank = sliding.rank;
    const int64_t taps = bz_axis_step(w.shape, 1);
    const brazen_shape offsets = bz_sliding_shape(&sliding, batch, parts * taps * rank);
    BZ_REQUIRE(op, bz_same_shape(op->in[2].shape, offsets) && bz_holds_floats(op->in[2]),
               "the offsets must be floats of the shape %s", bz_shape_text(offsets).text);
    const int64_t windows = bz_axis_step(offsets, 1);
    brazen_shape points =
        bz_splice_shape(op, offsets, 1, 2, bz_sub_shape(w.shape, 2, w.shape.rank));
    points.dims[0] *= parts;
    const bz_view moves = bz_reshape(g, op->in[2], BZ_SHAPE(batch * parts * taps, rank, windows));
    bz_sampler sampler = {BZ_SAMPLE_LINEAR, BZ_OUTSIDE_ZEROS, .rank = rank};
    for (int i = 0; i < rank; i++)
        sampler.axes[i] =
            (bz_sampled_axis){x.shape.dims[2 + i], bz_reshape(g, bz_pick(g, moves, 1, i), points),
                              bz_float_constant(g, 1), resting_positions(g, &sliding, i)};
    bz_view y = bz_sample(op, as_pixels(g, x, parts), &sampler, points);
    if (mask.value)
        y = bz_binary(g, BZ_MUL, y,
                      bz_reshape(g, mask, BZ_SHAPE(batch * parts, taps * windows, 1)));
    y = bz_reshape(g, bz_move_axis(g, y, 2, 1), BZ_SHAPE(batch, channels * taps, windows));
    const bz_view rows = bz_reshape(g, w, BZ_SHAPE(w.shape.dims[0], bz_axis_step(w.shape, 0), 1));
    y = bz_convolve(op, y, rows, bias, &(bz_sliding){1, {{1, 1, 1, .in = windows, .out = windows}}},
                    groups);
    return bz_reshape(g, y, bz_sliding_shape(&sliding, batch, w.shape.dims[0]));
}

// The transpose of taking windows: each element is added to the pixel that it would come from.
static bz_view columns_to_image(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_shape size = bz_shape_input(op, 1), block = bz_shape_input(op, 2),
                       x = op->in[0].shape;
    BZ_REQUIRE(op, x.rank == 3 && size.rank == block.rank,
               "it takes rank 3, and a block size for each image size");
    const brazen_shape image = bz_splice_shape(op, size, 0, 0, BZ_SHAPE(1, 1));
    bz_sliding sliding = bz_read_sliding(op, image, block.dims);
    bz_fit_sliding(op, &sliding);
    const int64_t pixels = bz_elements(image), taps = bz_elements(block);
    // Padding goes to one more pixel, which is then dropped.
    const bz_view places =
        bz_windows(op, bz_reshape(g, bz_iota(g, pixels), image), &sliding, (double)pixels);
    BZ_REQUIRE(op, x.dims[1] % taps == 0 && x.dims[2] == places.shape.dims[2],
               "the columns do not fit the image and the block");
    const int64_t planes = x.dims[0] * x.dims[1] / taps;
    bz_view in[3];
    in[0] = bz_filled(g, BRAZEN_F32, BZ_SHAPE(planes, pixels + 1, 1), 0);
    in[2] = bz_reshape(g, op->in[0], BZ_SHAPE(planes, taps * x.dims[2], 1));
    in[1] = bz_broadcast(g, bz_along_axis(g, bz_move_axis(g, places, 3, 2), 1, 3), in[2].shape);
    const bz_view sums =
        bz_emit(g, &bz_op_scatter, &(bz_op_params){.combine = BZ_COMBINE_SUM}, in, 3);
    return bz_reshape(g, bz_slice(g, sums, 1, 0, pixels, 1),
                      bz_splice_shape(op, size, 0, 0, BZ_SHAPE(x.dims[0], x.dims[1] / taps)));
}

static const bz_source_op ops[] = {
    {"AffineGrid", 2, 2, BZ_TAKES_FLOATS, "align_corners", affine_grid},
    {"Col2Im", 3, 3, BZ_TAKES_FLOATS, "dilations pads strides", columns_to_image, 0, "1-D to 3-D"},
    {"DeformConv", 3, 5, BZ_TAKES_FLOATS, "dilations group kernel_shape offset_group pads strides",
     deformable_conv, 0, "1-D to 3-D"},
    {"GridSample", 2, 2, BZ_TAKES_FLOATS, "align_corners mode padding_mode", grid_sample, 0,
     "1-D to 3-D"},
    {"RoiAlign", 3, 3, BZ_TAKES_FLOATS,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     roi_align},
};
const bz_op_group bz_warp_ops = {NULL, ops, BZ_COUNT(ops)};
