// What the ops with a sliding window share.
#pragma once

#include "runtime/cpu/step.h"

// Whether the result's height and width are what the window gives, when the first operand has
// `extra` more padding at its ends.
bool bz_cpu_window_fits(const bz_cpu_step *step, const int64_t extra[2]);
bool bz_cpu_check_conv(const bz_cpu_step *step);

// How many input pixels along an axis `outputs` neighbouring outputs cover.
static inline int64_t bz_cpu_window_span(const bz_window *window, int axis, int64_t outputs) {
    return (outputs - 1) * window->stride[axis] +
           (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}

// Whether an image can be read where it lies, as pixels of floats. If so, it sets the strides.
static inline bool bz_cpu_lies_as_floats(bz_cpu_view *x) {
    return x->dtype == BRAZEN_F32 && (uintptr_t)x->constant % sizeof(float) == 0 &&
           bz_layout_strides(&x->layout, x->shape, x->strides) && x->strides[3] == 1;
}

// How many input pixels each further output needs.
static inline int64_t bz_cpu_new_pixels(const bz_window *window) {
    return bz_min(window->size[0], window->stride[0]) * bz_min(window->size[1], window->stride[1]);
}

// The share of a Conv's taps that the direct way multiplies: under 1 where it skips the padding.
double bz_cpu_share_multiplied(const bz_cpu_step *step);

// Part of a Conv's input. Rows and columns count from the corner of the padding, and may run past
// its far side.
typedef struct {
    int64_t image, row, rows, column, columns, channel, channels;
} bz_cpu_patch;

// Copies a patch as the Conv sees it, with padding and ReLU, to dense rows of pixels that lie
// `pixel_floats` apart. What lies between one pixel's channels and the next pixel is zeroed.
void bz_cpu_read_patch(const bz_cpu_call *call, bz_cpu_patch patch, float *to,
                       int64_t pixel_floats);
