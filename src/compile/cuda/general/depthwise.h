// What the parts of the tactic bz_depthwise_conv share.
#pragma once

#include "compile/cuda/general/general.h"

// What a thread makes: so many channels of so many neighbours in so many rows.
typedef struct {
    int width, pixels, rows;
} bz_share;

// Defines the window, the share, the readers and the epilogue. `steps` are the input's strides, for
// strips alone.
void bz_write_depthwise(FILE *source, const bz_node *node, bz_share own, const int64_t *steps);
// Offers strips whose input passes through shared memory, for a 3-D convolution.
void bz_offer_staged_strips(const bz_node *node, const bz_target *gpu, const int64_t *steps,
                            bz_candidates *candidates);

// How far apart a strip's rows or pixels lie: as far as the window's taps, where the stride is 1.
static inline int bz_strip_spacing(const bz_window *window, int axis) {
    return window->stride[axis] == 1 ? window->dilation[axis] : 1;
}
// The columns of the input under a thread's results, and the rows of results that it sums at once.
static inline int bz_span_of(const bz_window *window, bz_share own) {
    const int dilation = window->dilation[1] / bz_strip_spacing(window, 1);
    return (own.pixels - 1) * window->stride[1] + (window->size[1] - 1) * dilation + 1;
}
static inline int bz_open_rows(const bz_window *window) {
    return (int)bz_ceil_div(window->size[0], window->stride[0]);
}
