// Transforms a convolution's weights to Winograd's points.
#include "runtime/cpu/ops/winograd.h"

#include <math.h>
#include <string.h>

const int bz_winograd_stored_points[BZ_MOST_POINTS] = {
    0, 1,  2,  5,  6,  7,  8,  11, 12, 13, 14, 17, 30, 31, 32, 35, 3,  4,
    9, 10, 15, 16, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 33, 34};

// What a part's tap counts for at one of an axis's six points.
static double tap_factor(const bz_cpu_winograd_axis *axis, int point, int tap) {
    static const double places[] = {0, 1, -1, 2, -2};
    static const double scales[] = {1. / 4, -1. / 6, -1. / 6, 1. / 24, 1. / 24};
    if (axis->span == 1 || point == 5) return tap == bz_winograd_part_taps(axis) - 1;
    return scales[point] * pow(places[point], tap);
}

// `weights` are [taps][floats].
static void transform_weights(const bz_cpu_step *step, float *to, const float *weights,
                              int64_t floats, int index, int part) {
    const bz_cpu_winograd_tiling *tiling = &((const bz_winograd *)step->details)->tiling;
    const bz_cpu_winograd_axis *down = &tiling->axes[0], *across = &tiling->axes[1];
    const int *size = step->params.window.size;
    const int point = tiling->points == 6 ? 7 * index : bz_winograd_stored_points[index];
    const int top = part / across->parts * bz_winograd_part_taps(down);
    const int left = part % across->parts * bz_winograd_part_taps(across);
    int32_t taps[BZ_MOST_POINTS];
    float factors[BZ_MOST_POINTS];
    int count = 0;
    for (int i = 0; i < bz_winograd_part_taps(down) && top + i < size[0]; i++) {
        for (int j = 0; j < bz_winograd_part_taps(across) && left + j < size[1]; j++, count++) {
            taps[count] = (top + i) * size[1] + left + j;
            factors[count] =
                (float)(tap_factor(down, point / 6, i) * tap_factor(across, point % 6, j));
        }
    }
    step->kernels->blend(to, weights, floats, taps, factors, count, 1, floats);
}

typedef struct {
    int first, end;
} point_range;

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                       int64_t index) {
    const bz_winograd *self = call->step->details;
    const point_range *points = job;
    const int64_t filter = index * self->panel, width = bz_winograd_panel_width(self, filter);
    const int64_t floats = self->channels * width;
    // Other plans may be reading the packed bias while the extension is made.
    float *bias = points->first ? thread->terms : call->packed + filter;
    bz_cpu_pack_panel(call, thread, filter, bz_min(width, call->step->width - filter), bias,
                      thread->scratch, false);
    for (int i = points->first; i < points->end; i++)
        for (int part = 0; part < self->tiling.parts; part++)
            transform_weights(call->step,
                              bz_winograd_weights(call, filter, width, i) + part * floats,
                              thread->scratch, floats, i, part);
}

void bz_winograd_pack(const bz_cpu_call *call) {
    const bz_winograd *self = call->step->details;
    memset(call->packed + self->zeros_at, 0, (size_t)self->channels * sizeof(float));
    bz_cpu_parallel(call, self->panels, pack_panel, &(point_range){0, self->packed_points});
}

void bz_winograd_pack_extension(const bz_cpu_call *call) {
    const bz_winograd *self = call->step->details;
    bz_cpu_parallel(call, self->panels, pack_panel,
                    &(point_range){BZ_COMMON_POINTS, BZ_MOST_POINTS});
}
