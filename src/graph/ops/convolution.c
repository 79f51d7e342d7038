// Convolution and its transpose. Results are channels-first views of channels-last values.
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

static bz_view channels_last(bz_graph *g, bz_view x) {
    return bz_move_axis(g, x, 1, x.shape.rank - 1);
}

// A view of `shape` [B,C,...], from elements in [B,...,C] order.
static bz_view channels_first(bz_graph *g, bz_view y, brazen_shape shape) {
    brazen_shape stored = bz_without_axes(shape, 1U << 1);
    stored.dims[stored.rank++] = shape.dims[1];
    return bz_move_axis(g, bz_reshape(g, y, stored), shape.rank - 1, 1);
}

static bz_view add_bias(bz_graph *g, bz_view y, bz_view bias) {
    return bz_scale_and_shift(g, y, (bz_view){0}, bz_along_axis(g, bias, 1, y.shape.rank));
}

static bool tiles_the_input(const bz_sliding *sliding) {
    for (int i = 0; i < sliding->rank; i++) {
        const bz_slide *slide = &sliding->axes[i];
        if (slide->before || slide->after || slide->size != bz_reach(slide) ||
            (slide->size != slide->stride && slide->size != slide->in))
            return false;
    }
    return true;
}

// Windows that do not overlap are the rows of a Linear, each read in the order it lies in memory.
static bz_view convolve_patches(bz_graph *g, bz_view x, bz_view w, bz_view bias,
                                const bz_sliding *sliding) {
    const bool channels_fastest = bz_is_channels_last(x);
    const int64_t channels = x.shape.dims[1], k_size = bz_axis_step(w.shape, 0);
    bz_walk walk = {0};
    bz_loop(&walk, x.shape.dims[0], bz_axis_step(x.shape, 0));
    for (int i = 0; i < sliding->rank; i++)
        bz_loop(&walk, sliding->axes[i].out,
                sliding->axes[i].stride * bz_axis_step(x.shape, 2 + i));
    if (!channels_fastest) bz_loop(&walk, channels, bz_axis_step(x.shape, 1));
    for (int i = 0; i < sliding->rank; i++)
        bz_loop(&walk, sliding->axes[i].size, bz_axis_step(x.shape, 2 + i));
    if (channels_fastest) bz_loop(&walk, channels, bz_axis_step(x.shape, 1));
    const int64_t rows = bz_elements(bz_sliding_shape(sliding, x.shape.dims[0], 1));
    const bz_view patches = bz_walk_view(g, x, &walk, BZ_SHAPE(rows, k_size));
    if (channels_fastest) w = channels_last(g, w);
    return bz_linear(g, patches, bz_reshape(g, w, BZ_SHAPE(w.shape.dims[0], k_size)), bias);
}

// Channels-last [...,H,W,C] as rank 4, where a single spatial axis is the width.
static bz_view as_planes(bz_graph *g, bz_view x, int spatial_rank) {
    const int rank = x.shape.rank, plane = spatial_rank == 1 ? 1 : 2;
    if (!x.value) return x;
    return bz_reshape(g, x,
                      BZ_SHAPE(bz_elements_between(x.shape, 0, rank - 1 - plane),
                               plane == 2 ? x.shape.dims[rank - 3] : 1, x.shape.dims[rank - 2],
                               x.shape.dims[rank - 1]));
}

static bz_view convolve_planes(bz_graph *g, bz_view x, bz_view w, bz_view bias,
                               const bz_sliding *sliding, int64_t groups) {
    const bz_op_params params = {.window = bz_plane_window(sliding),
                                 .groups = (int)groups,
                                 .skips_zero_weights = sliding->has_gaps};
    bz_view in[3];
    in[0] = as_planes(g, channels_last(g, x), sliding->rank);
    in[1] = as_planes(g, channels_last(g, w), sliding->rank);
    in[2] = bias.value ? bias : bz_filled(g, BRAZEN_F32, BZ_SHAPE(w.shape.dims[0]), 0);
    return bz_emit(g, &bz_op_conv, &params, in, 3);
}

static bool is_pointwise(const bz_slide *slide) {
    return slide->size == 1 && slide->stride == 1 && !slide->before && !slide->after;
}

// [B,C,D,H,W] as [B,C,D,H*W].
static bz_view flatten_planes(bz_graph *g, bz_view x) {
    const int64_t *size = x.shape.dims;
    return bz_reshape(g, x, BZ_SHAPE(size[0], size[1], size[2], size[3] * size[4]));
}

// [B,C,D,H,W] as [B,depth*C,windows,H,W]: the planes under the window's depth, one after another.
static bz_view stack_planes(bz_graph *g, bz_view x, const bz_slide *depth) {
    const int64_t *size = x.shape.dims, plane = size[3] * size[4];
    bz_walk walk = {0};
    bz_loop(&walk, size[0], bz_axis_step(x.shape, 0));
    bz_loop(&walk, depth->size, depth->dilation * plane);
    bz_loop(&walk, size[1], bz_axis_step(x.shape, 1));
    bz_loop(&walk, depth->out, depth->stride * plane);
    bz_loop(&walk, plane, 1);
    return bz_walk_view(g, x, &walk,
                        BZ_SHAPE(size[0], depth->size * size[1], depth->out, size[3], size[4]));
}

// As a 2-D convolution where one will do. With groups, it is the sum of one for each depth of the
// kernel, which keeps a depthwise convolution so.
static bz_view convolve_volumes(bz_graph *g, bz_view x, bz_view w, bz_view bias,
                                const bz_sliding *sliding, int64_t groups) {
    const bz_slide *depth = &sliding->axes[0];
    if (is_pointwise(&sliding->axes[1]) && is_pointwise(&sliding->axes[2])) {
        const int64_t pixels = bz_axis_step(x.shape, 2);
        const bz_sliding flat = {
            2, {*depth, {1, 1, 1, .in = pixels, .out = pixels}}, sliding->has_gaps};
        return convolve_planes(g, flatten_planes(g, x), flatten_planes(g, w), bias, &flat, groups);
    }
    x = bz_pad_axis(g, x, 2, depth->before, depth->after, 0);
    if (groups == 1) {
        const bz_slide whole = {depth->size, 1, 1, .out = 1};
        return convolve_planes(g, stack_planes(g, x, depth), stack_planes(g, w, &whole), bias,
                               sliding, 1);
    }
    bz_view sum = {0};
    for (int64_t tap = 0; tap < depth->size; tap++) {
        const bz_view planes = bz_slice(g, x, 2, tap * depth->dilation, depth->out, depth->stride);
        const bz_view part = convolve_planes(g, planes, bz_slice(g, w, 2, tap, 1, 1),
                                             tap ? (bz_view){0} : bias, sliding, groups);
        sum = tap ? bz_binary(g, BZ_ADD, part, sum) : part;
    }
    return sum;
}

// For weights that are computed at run time, and for integers. `real_taps` may be absent. If not,
// it has a row for each equal part of a group's outputs, and no NaN comes through a tap that is 0
// there.
static bz_view convolve_by_matmul(bz_lowering *op, bz_view x, bz_view w, const bz_sliding *sliding,
                                  int64_t groups, bz_view real_taps) {
    bz_graph *g = op->graph;
    const bz_view windows = bz_windows(op, x, sliding, 0);
    const int64_t *size = windows.shape.dims, k_size = bz_axis_step(w.shape, 0);
    bz_view columns =
        bz_reshape(g, windows, BZ_SHAPE(size[0], groups, w.shape.dims[1], size[2], size[3]));
    columns =
        bz_reshape(g, bz_move_axis(g, columns, 3, 4), BZ_SHAPE(size[0], groups, k_size, size[2]));
    const bz_view rows = bz_reshape(g, w, BZ_SHAPE(groups, w.shape.dims[0] / groups, k_size));
    if (!real_taps.value) return bz_matmul(op, rows, columns);
    const int64_t parts = real_taps.shape.dims[0];
    columns =
        bz_keep_where(g, bz_reshape(g, real_taps, BZ_SHAPE(parts, k_size, 1)),
                      bz_reshape(g, columns, BZ_SHAPE(size[0], groups, 1, k_size, size[2])), 0);
    const brazen_shape by_part = BZ_SHAPE(groups, parts, rows.shape.dims[1] / parts, k_size);
    return bz_matmul(op, bz_reshape(g, rows, by_part), columns);
}

static bz_view convolve(bz_lowering *op, bz_view x, bz_view w, bz_view bias,
                        const bz_sliding *sliding, int64_t groups, bz_view real_taps) {
    bz_graph *g = op->graph;
    const brazen_shape shape = bz_sliding_shape(sliding, x.shape.dims[0], w.shape.dims[0]);
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    if (real_taps.value || !bz_is_constant(w) || !bz_holds_floats(w) || !bz_elements(x.shape) ||
        !bz_elements(w.shape))
        return add_bias(
            g, bz_reshape(g, convolve_by_matmul(op, x, w, sliding, groups, real_taps), shape),
            bias);
    const bz_view none = {0}, fused = bz_is_constant(bias) ? bias : none;
    bz_view y;
    if (groups == 1 && tiles_the_input(sliding) && !sliding->has_gaps)
        y = convolve_patches(g, x, w, fused, sliding);
    else if (sliding->rank == 3) y = convolve_volumes(g, x, w, fused, sliding, groups);
    else y = convolve_planes(g, x, w, fused, sliding, groups);
    return add_bias(g, channels_first(g, y, shape), fused.value ? none : bias);
}

bz_view bz_convolve(bz_lowering *op, bz_view x, bz_view w, bz_view bias, const bz_sliding *sliding,
                    int64_t groups) {
    return convolve(op, x, w, bias, sliding, groups, (bz_view){0});
}

static bool fits_as_bias(bz_view bias, int64_t channels) {
    return !bias.value || bz_same_shape(bias.shape, BZ_SHAPE(channels));
}

bz_view bz_convolve_by_attrs(bz_lowering *op, bz_view x, bz_view w, bz_view bias) {
    const int64_t groups = bz_int_attr(op, "group", 1);
    BZ_REQUIRE(op, w.shape.rank == x.shape.rank, "the input and the weights differ in rank");
    bz_sliding sliding = bz_read_sliding(op, x.shape, w.shape.dims + 2);
    bz_fit_sliding(op, &sliding);
    BZ_REQUIRE(op,
               groups > 0 && groups <= INT32_MAX && w.shape.dims[0] % groups == 0 &&
                   x.shape.dims[1] % groups == 0 && x.shape.dims[1] / groups == w.shape.dims[1],
               "the input's %" PRId64 " channels do not fit the weights with group=%" PRId64,
               x.shape.dims[1], groups);
    BZ_REQUIRE(op, fits_as_bias(bias, w.shape.dims[0]), "the bias does not fit the weights");
    return bz_convolve(op, x, w, bias, &sliding, groups);
}

static bz_view conv(bz_lowering *op) {
    return bz_convolve_by_attrs(op, op->in[0], op->in[1], op->in[2]);
}

// ---- The transpose ----
//
// Output i * stride + a takes only the kernel's taps j * stride + a, from input i - j. So each
// phase a is a plain convolution with a shorter kernel, all phases are one convolution with more
// output channels, and a view interleaves them. With kernel = stride that convolution is 1x1: a
// Linear.

// Sets `before` to what is cropped from the start of the full output, and `out`.
static void fit_transposed(bz_lowering *op, bz_sliding *sliding) {
    const bz_auto_pad mode = bz_auto_pad_attr(op);
    const bz_ints sizes = bz_ints_attr(op, "output_shape");
    int64_t extra[BZ_MAX_SPATIAL_RANK];
    bz_window_attr(op, "output_padding", sliding->rank, 0, extra);
    if (sizes.count && sizes.count != sliding->rank && sizes.count != sliding->rank + 2)
        bz_invalid(op, "'output_shape' has the wrong length");
    for (int i = 0; i < sliding->rank && !bz_failed(op); i++) {
        bz_slide *slide = &sliding->axes[i];
        if (slide->in < 1 || slide->in > BZ_LARGEST_WINDOW_NUMBER) {
            bz_invalid(op, "the input's size is out of range");
            return;
        }
        const int64_t full = (slide->in - 1) * slide->stride + bz_reach(slide) + extra[i];
        if (mode == BZ_PADS_VALID) slide->before = slide->after = 0;
        slide->out = full - slide->before - slide->after;
        if (mode >= BZ_PADS_SAME_UPPER) slide->out = slide->in * slide->stride;
        if (sizes.count) slide->out = sizes.items[sizes.count - sliding->rank + i];
        if (slide->out < 1 || slide->out > BZ_MAX_ELEMENTS)
            bz_invalid(op, "the output's size is out of range");
        else if (sizes.count || mode >= BZ_PADS_SAME_UPPER)
            slide->before = (bz_max(full - slide->out, 0) + (mode != BZ_PADS_SAME_UPPER)) / 2;
    }
}

// Puts the dilation's zeros between the taps, and fills the kernel up to whole strides.
static bz_view dilate_kernel(bz_graph *g, bz_view w, int axis, const bz_slide *slide) {
    brazen_shape shape = w.shape;
    if (slide->dilation > 1) {
        shape.dims[axis] *= slide->dilation;
        const int64_t inner = bz_axis_step(w.shape, axis);
        w = bz_pad_axis(g, bz_around_axis(g, w, axis), 2, 0, (slide->dilation - 1) * inner, 0);
        w = bz_reshape(g, w, shape);
    }
    return bz_pad_axis(g, w, axis, 0,
                       bz_round_up(bz_reach(slide), slide->stride) - shape.dims[axis], 0);
}

// w[C,O/groups,...] as the weights of the phases, whose outputs are ordered (group, phase, o).
static bz_view phase_weights(bz_graph *g, bz_view w, const bz_sliding *sliding, int64_t groups) {
    for (int i = 0; i < sliding->rank; i++) w = dilate_kernel(g, w, 2 + i, &sliding->axes[i]);
    brazen_shape shape = BZ_SHAPE(groups * w.shape.dims[1], w.shape.dims[0] / groups);
    bz_walk walk = {0};
    bz_loop(&walk, groups, shape.dims[1] * bz_axis_step(w.shape, 0));
    for (int i = 0; i < sliding->rank && w.value; i++) {
        bz_loop(&walk, sliding->axes[i].stride, bz_axis_step(w.shape, 2 + i));
        shape.dims[0] *= sliding->axes[i].stride;
    }
    bz_loop(&walk, w.shape.dims[1], bz_axis_step(w.shape, 1));
    bz_loop(&walk, shape.dims[1], bz_axis_step(w.shape, 0));
    for (int i = 0; i < sliding->rank; i++) {
        const int64_t stride = sliding->axes[i].stride, taps = w.shape.dims[2 + i] / stride;
        const int64_t step = stride * bz_axis_step(w.shape, 2 + i);
        walk.start += (taps - 1) * step;
        bz_loop(&walk, taps, -step);
        shape.dims[shape.rank++] = taps;
    }
    return bz_walk_view(g, w, &walk, shape);
}

// For each phase, which of its taps come from the kernel of `w` and not from a gap.
static bz_view find_real_taps(bz_graph *g, bz_view w, const bz_sliding *sliding, int64_t groups) {
    w.shape.dims[0] /= groups;
    w.shape.dims[1] = 1;
    return phase_weights(g, bz_filled(g, BRAZEN_BOOL, w.shape, 1), sliding, 1);
}

static bz_view interleave_phases(bz_graph *g, bz_view y, const bz_sliding *sliding, int64_t groups,
                                 int64_t channels) {
    const int64_t plane = bz_axis_step(y.shape, 1);
    int64_t phase_step = y.shape.dims[1] / groups * plane;
    brazen_shape shape = BZ_SHAPE(y.shape.dims[0], channels);
    bz_walk walk = {0};
    bz_loop(&walk, y.shape.dims[0] * groups, phase_step);
    bz_loop(&walk, channels / groups, plane);
    for (int i = 0; i < sliding->rank; i++) {
        phase_step /= sliding->axes[i].stride;
        bz_loop(&walk, y.shape.dims[2 + i], bz_axis_step(y.shape, 2 + i));
        bz_loop(&walk, sliding->axes[i].stride, phase_step);
        shape.dims[shape.rank++] = y.shape.dims[2 + i] * sliding->axes[i].stride;
    }
    return bz_walk_view(g, y, &walk, shape);
}

static bz_view phase_bias(bz_graph *g, bz_view bias, int64_t groups, int64_t outputs) {
    const int64_t channels = bias.shape.dims[0];
    bias = bz_reshape(g, bias, BZ_SHAPE(groups, channels / groups));
    return bz_reshape(g, bz_repeat_each(g, bias, 0, outputs / channels), BZ_SHAPE(outputs));
}

static bz_view conv_transpose(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], w = op->in[1], bias = op->in[2], none = {0};
    const int64_t groups = bz_int_attr(op, "group", 1);
    BZ_REQUIRE(op, w.shape.rank == x.shape.rank, "the input and the weights differ in rank");
    bz_sliding sliding = bz_read_sliding(op, x.shape, w.shape.dims + 2), phases = sliding;
    fit_transposed(op, &sliding);
    BZ_REQUIRE(op,
               groups > 0 && groups <= INT32_MAX && bz_elements(w.shape) &&
                   x.shape.dims[1] == w.shape.dims[0] && x.shape.dims[1] % groups == 0,
               "the input's %" PRId64 " channels do not fit the weights with group=%" PRId64,
               x.shape.dims[1], groups);
    const int64_t channels = w.shape.dims[1] * groups;
    BZ_REQUIRE(op, fits_as_bias(bias, channels), "the bias does not fit the weights");

    // The input is padded only as far as the outputs that are kept reach.
    for (int i = 0; i < sliding.rank; i++) {
        bz_slide *slide = &sliding.axes[i];
        const int64_t taps = bz_ceil_div(bz_reach(slide), slide->stride);
        const int64_t first = bz_min(slide->before / slide->stride, taps - 1);
        const int64_t end =
            bz_max(bz_ceil_div(slide->before + slide->out, slide->stride), slide->in);
        BZ_REQUIRE(op, end <= 2 * BZ_LARGEST_WINDOW_NUMBER, "the output's size is out of range");
        phases.axes[i] = (bz_slide){
            taps, 1, 1, taps - 1 - first, end - slide->in, .in = slide->in, .out = end - first};
        phases.has_gaps |= taps * slide->stride > slide->size;
        slide->before -= first * slide->stride;
    }
    const bz_view weights = phase_weights(g, w, &sliding, groups);
    BZ_STOP_IF_FAILED(op);
    const bz_view biases = bias.value ? phase_bias(g, bias, groups, weights.shape.dims[0]) : none;
    // Only the core op skips the gaps' zeros by itself, and it takes neither computed weights nor
    // FP64.
    const bool masks_gaps = phases.has_gaps && (!bz_is_constant(w) || g->in_double);
    const bz_view real_taps = masks_gaps ? find_real_taps(g, w, &sliding, groups) : none;
    bz_view y = convolve(op, x, weights, biases, &phases, groups, real_taps);
    y = interleave_phases(g, y, &sliding, groups, channels);
    for (int i = 0; i < sliding.rank; i++)
        y = bz_slice(g, y, 2 + i, sliding.axes[i].before, sliding.axes[i].out, 1);
    return y;
}

static const bz_source_op ops[] = {
    {"Conv", 2, 3, BZ_TAKES_FLOATS, BZ_CONV_ATTRS, conv, 0,
     "1-D to 3-D. Slower when the weights are not constant"},
    {"ConvTranspose", 2, 3, BZ_TAKES_FLOATS, BZ_CONV_ATTRS " output_padding output_shape",
     conv_transpose, 0, "As Conv"},
};
const bz_op_group bz_convolution_ops = {"Convolution", ops, BZ_COUNT(ops)};
