// Sliding windows over the spatial axes of x[B,C,...], for convolution and pooling.
#pragma once

#include "graph/ops/algebra.h"

#define BZ_MAX_SPATIAL_RANK 3
#define BZ_LARGEST_WINDOW_NUMBER (1 << 24) // keeps a window's arithmetic within an int

typedef struct {
    int64_t size, stride, dilation, before, after;
    int64_t overhang; // further padding after, which ceil_mode needs for its last window
    int64_t in, out;
} bz_slide;

typedef struct {
    int rank;
    bz_slide axes[BZ_MAX_SPATIAL_RANK];
    bool has_gaps; // some taps of a convolution's window only fill it up, with weights of zero
} bz_sliding;

typedef enum { BZ_PADS_GIVEN, BZ_PADS_VALID, BZ_PADS_SAME_UPPER, BZ_PADS_SAME_LOWER } bz_auto_pad;

static inline int64_t bz_reach(const bz_slide *slide) {
    return (slide->size - 1) * slide->dilation + 1;
}

// An attribute with `count` numbers, none below `least`, which is also the default.
void bz_window_attr(bz_lowering *op, const char *name, int count, int64_t least, int64_t *numbers);
bz_auto_pad bz_auto_pad_attr(bz_lowering *op);
// Reads kernel_shape, strides, dilations and pads. `kernel` is the weights' sizes, or NULL.
bz_sliding bz_read_sliding(bz_lowering *op, brazen_shape x, const int64_t *kernel);
// Applies auto_pad and ceil_mode, and sets `out`.
void bz_fit_sliding(bz_lowering *op, bz_sliding *sliding);
// [batch, channels, the output sizes]
brazen_shape bz_sliding_shape(const bz_sliding *sliding, int64_t batch, int64_t channels);
// The window of the last two axes. A single axis is the width, under a height of 1.
bz_window bz_plane_window(const bz_sliding *sliding);
// Every window of `x`, padded with `fill`, as [B, C, windows, elements of a window].
bz_view bz_windows(bz_lowering *op, bz_view x, const bz_sliding *sliding, double fill);

// x[B,C,...] with w[O,C/groups,...] and bias[O] or the null view.
bz_view bz_convolve(bz_lowering *op, bz_view x, bz_view w, bz_view bias, const bz_sliding *sliding,
                    int64_t groups);
// The same with the window and the groups that the node's attributes give.
bz_view bz_convolve_by_attrs(bz_lowering *op, bz_view x, bz_view w, bz_view bias);
#define BZ_CONV_ATTRS "auto_pad dilations group kernel_shape pads strides"
