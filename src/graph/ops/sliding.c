#include "graph/ops/sliding.h"

void bz_window_attr(bz_lowering *op, const char *name, int count, int64_t least, int64_t *numbers) {
    const bz_ints given = bz_ints_attr(op, name);
    if (given.count && given.count != count)
        bz_invalid(op, "'%s' has %d numbers, but needs %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        numbers[i] = given.count == count ? given.items[i] : least;
        if (numbers[i] >= least && numbers[i] <= BZ_LARGEST_WINDOW_NUMBER) continue;
        bz_invalid(op, "'%s' holds %" PRId64 ", which is out of range", name, numbers[i]);
        numbers[i] = least;
    }
}

bz_auto_pad bz_auto_pad_attr(bz_lowering *op) {
    return bz_choice_attr(op, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

bz_sliding bz_read_sliding(bz_lowering *op, brazen_shape x, const int64_t *kernel) {
    const int rank = x.rank - 2;
    if (rank < 1 || rank > BZ_MAX_SPATIAL_RANK) {
        bz_unsupported(op, "it takes 1 to 3 spatial axes after the batch and the channels");
        return (bz_sliding){0};
    }
    int64_t sizes[BZ_MAX_SPATIAL_RANK], strides[BZ_MAX_SPATIAL_RANK];
    int64_t dilations[BZ_MAX_SPATIAL_RANK], pads[2 * BZ_MAX_SPATIAL_RANK];
    bz_window_attr(op, "kernel_shape", rank, 1, sizes);
    bz_window_attr(op, "strides", rank, 1, strides);
    bz_window_attr(op, "dilations", rank, 1, dilations);
    bz_window_attr(op, "pads", 2 * rank, 0, pads);
    const bool has_sizes = bz_ints_attr(op, "kernel_shape").count;
    if (!kernel && !has_sizes) bz_invalid(op, "the attribute 'kernel_shape' is missing");
    bz_sliding sliding = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        if (kernel && has_sizes && kernel[i] != sizes[i])
            bz_invalid(op, "'kernel_shape' contradicts the weights");
        if (kernel && (kernel[i] < 1 || kernel[i] > BZ_LARGEST_WINDOW_NUMBER))
            bz_invalid(op, "the kernel's size is out of range");
        else if (kernel) sizes[i] = kernel[i];
        sliding.axes[i] = (bz_slide){sizes[i], strides[i],     dilations[i],
                                     pads[i],  pads[rank + i], .in = x.dims[2 + i]};
        if (bz_reach(&sliding.axes[i]) > BZ_LARGEST_WINDOW_NUMBER)
            bz_unsupported(op, "its window is too large");
    }
    return sliding;
}

static void pad_automatically(bz_slide *slide, bz_auto_pad mode) {
    const int64_t out = bz_ceil_div(slide->in, slide->stride);
    const int64_t needed = bz_max((out - 1) * slide->stride + bz_reach(slide) - slide->in, 0);
    const int64_t total = mode == BZ_PADS_VALID ? 0 : needed;
    slide->before = (total + (mode == BZ_PADS_SAME_LOWER)) / 2;
    slide->after = total - slide->before;
}

void bz_fit_sliding(bz_lowering *op, bz_sliding *sliding) {
    const bz_auto_pad mode = bz_auto_pad_attr(op);
    const bool rounds_up = bz_flag_attr(op, "ceil_mode", false) && mode == BZ_PADS_GIVEN;
    for (int i = 0; i < sliding->rank; i++) {
        bz_slide *slide = &sliding->axes[i];
        if (mode != BZ_PADS_GIVEN) pad_automatically(slide, mode);
        const int64_t padded = slide->in + slide->before + slide->after;
        const int64_t room = padded - bz_reach(slide) + (rounds_up ? slide->stride - 1 : 0);
        if (room < 0 || slide->in == 0)
            bz_invalid(op, "its window of %" PRId64 " does not fit in a size of %" PRId64,
                       bz_reach(slide), slide->in);
        // The specification and ONNX Runtime disagree on this size.
        if (mode == BZ_PADS_VALID && bz_flag_attr(op, "ceil_mode", false) && room % slide->stride)
            bz_unsupported(op, "ceil_mode with auto_pad=VALID is ambiguous; give it `pads`");
        slide->out = room / slide->stride + 1;
        if (rounds_up && (slide->out - 1) * slide->stride >= slide->in + slide->before)
            slide->out--;
        slide->overhang = bz_max((slide->out - 1) * slide->stride + bz_reach(slide) - padded, 0);
    }
}

brazen_shape bz_sliding_shape(const bz_sliding *sliding, int64_t batch, int64_t channels) {
    brazen_shape shape = BZ_SHAPE(batch, channels);
    for (int i = 0; i < sliding->rank; i++) shape.dims[shape.rank++] = sliding->axes[i].out;
    return shape;
}

bz_window bz_plane_window(const bz_sliding *sliding) {
    bz_window window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    for (int i = sliding->rank == 1; i < 2; i++) {
        const bz_slide *slide = &sliding->axes[sliding->rank - 2 + i];
        window.size[i] = (int)slide->size;
        window.stride[i] = (int)slide->stride;
        window.dilation[i] = (int)slide->dilation;
        window.pad_before[i] = (int)slide->before;
        window.pad_after[i] = (int)slide->after;
    }
    return window;
}

bz_view bz_windows(bz_lowering *op, bz_view x, const bz_sliding *sliding, double fill) {
    const bz_slide *axes = sliding->axes;
    brazen_shape window = {.rank = sliding->rank};
    for (int i = 0; i < sliding->rank; i++) {
        x = bz_pad_axis(op->graph, x, 2 + i, axes[i].before, axes[i].after + axes[i].overhang,
                        fill);
        window.dims[i] = axes[i].size;
    }
    if (!bz_valid_shape(op, window)) return (bz_view){0};
    bz_walk walk = {0};
    bz_loop(&walk, bz_elements_between(x.shape, 0, 2), bz_axis_step(x.shape, 1));
    for (int i = 0; i < sliding->rank; i++)
        bz_loop(&walk, axes[i].out, axes[i].stride * bz_axis_step(x.shape, 2 + i));
    for (int i = 0; i < sliding->rank; i++)
        bz_loop(&walk, axes[i].size, axes[i].dilation * bz_axis_step(x.shape, 2 + i));
    const int64_t windows = bz_elements(bz_sliding_shape(sliding, 1, 1));
    return bz_walk_view(op->graph, x, &walk,
                        BZ_SHAPE(x.shape.dims[0], x.shape.dims[1], windows, bz_elements(window)));
}
