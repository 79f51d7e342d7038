// How Winograd's method cuts a convolution with a stride of 1 into tiles.
#pragma once

#include "runtime/cpu/step.h"

// Along one axis, a tile has `side` outputs that lie a dilation apart. A long window is a sum of
// `parts`, each of `span - side + 1` taps, whose inputs follow one another as further channels. An
// axis with one tap has a span and a side of 1.
typedef struct {
    int span, side, parts;
    int64_t dilation, outputs, tiles;
} bz_cpu_winograd_axis;

typedef struct {
    bz_cpu_winograd_axis axes[2];
    int points, side, parts;
    int64_t tiles; // through the batch
} bz_cpu_winograd_tiling;

// The quickest tiling. It has no points where the direct way is about as quick.
bz_cpu_winograd_tiling bz_cpu_tile_for_winograd(const bz_cpu_step *step);

// Neighbouring tiles of a dilated window interleave.
static inline int64_t bz_cpu_first_output(const bz_cpu_winograd_axis *axis, int64_t tile) {
    if (axis->dilation == 1) return tile * axis->side;
    return tile / axis->dilation * axis->dilation * axis->side + tile % axis->dilation;
}
