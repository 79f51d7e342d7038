#include "runtime/cpu/ops/winograd_tiles.h"

#include "runtime/cpu/ops/window.h"

#include <math.h>

static bz_cpu_winograd_tiling tile_with(const bz_cpu_step *step, int span, int side) {
    const bz_window *window = &step->params.window;
    bz_cpu_winograd_tiling tiling = {.points = 1, .side = side, .parts = 1};
    tiling.tiles = step->shape.dims[0];
    for (int i = 0; i < 2; i++) {
        bz_cpu_winograd_axis *axis = &tiling.axes[i];
        *axis = (bz_cpu_winograd_axis){1, 1, 1, 1, step->shape.dims[1 + i]};
        if (window->size[i] > 1)
            *axis = (bz_cpu_winograd_axis){span, side,
                                           (int)bz_ceil_div(window->size[i], span - side + 1),
                                           window->dilation[i], axis->outputs};
        const int64_t period = axis->side * axis->dilation;
        axis->tiles = axis->outputs / period * axis->dilation +
                      bz_min(axis->outputs % period, axis->dilation);
        tiling.points *= axis->span;
        tiling.parts *= axis->parts;
        tiling.tiles *= axis->tiles;
    }
    return tiling;
}

// Weights stream from memory, which takes about as long as using each of them this many times.
#define LEAST_USES 20

// Roughly the time, in multiplications for each pair of channels.
static double cost(const bz_cpu_step *step, const bz_cpu_winograd_tiling *tiling) {
    const double tiles = (double)tiling->tiles,
                 k_size = tiling->parts * (double)step->in[1].shape.dims[3];
    const double transforms =
        12 / k_size + 12.0 * step->params.groups / (double)step->shape.dims[3];
    return tiling->points * tiling->parts * (tiles * transforms + fmax(tiles, LEAST_USES));
}

bz_cpu_winograd_tiling bz_cpu_tile_for_winograd(const bz_cpu_step *step) {
    enum { MOST_TAPS = 15 }; // along an axis
    const int *size = step->params.window.size, *stride = step->params.window.stride;
    bz_cpu_winograd_tiling best = {0};
    if (stride[0] != 1 || stride[1] != 1 || bz_max(size[0], size[1]) > MOST_TAPS ||
        size[0] * size[1] == 1)
        return best;
    const double pixels = (double)bz_elements_between(step->shape, 0, 3);
    double least =
        0.9 * size[0] * size[1] * fmax(pixels * bz_cpu_share_multiplied(step), LEAST_USES);
    // A 3x3 window keeps to the two tilings that share their weights.
    const bool is_3x3 = size[0] == 3 && size[1] == 3;
    for (int side = 2; side <= 5; side += is_3x3 ? 2 : 1) {
        const bz_cpu_winograd_tiling tiling = tile_with(step, is_3x3 ? side + 2 : 6, side);
        if (cost(step, &tiling) >= least) continue;
        best = tiling;
        least = cost(step, &tiling);
    }
    return best;
}
