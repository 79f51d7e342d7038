// What the parts of a convolution by Winograd's method share.
//
// The packed weights are the bias and then panels, each of them [points][parts][channels][width].
// They have at most the 16 points of F(2x2, 3x3), which are among the 36 of F(4x4, 3x3). The other
// 20 are in the extension, so that plans for small and large images share what they can.
#pragma once

#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/winograd_tiles.h"

enum { BZ_COMMON_POINTS = 16, BZ_MOST_POINTS = 36 };

// Room for some tiles' points, as [points][tiles][K or a panel's width].
typedef struct {
    int64_t at, stride; // the latter is between points
} bz_winograd_room;

typedef struct {
    bz_cpu_winograd_tiling tiling;
    int packed_points;
    bool in_bf16; // the input
    // A pixel's channels lie in `planes` runs, as where a 3-D convolution's depth is among them.
    int64_t planes, plane_channels, plane_stride;
    bz_layout images;
    int64_t channels, k_size, padded_k_size, padded_filters, panel, panels, task_tiles;
    int64_t zeros_at;              // in `packed`: a pixel of padding
    bz_winograd_room inputs, sums; // in a thread's scratch
    // In shared memory, where it may go by stages. Each panel has such sums.
    bz_winograd_room all_inputs, all_sums;
    int64_t marks_at; // in shared memory, for bz_cpu_redo_near_non_finite
} bz_winograd;

static inline int64_t bz_winograd_panel_width(const bz_winograd *self, int64_t filter) {
    return bz_min(self->panel, self->padded_filters - filter);
}

// The weights of the `index`th stored point, in the panel of `width` that starts at `filter`.
static inline float *bz_winograd_weights(const bz_cpu_call *call, int64_t filter, int64_t width,
                                         int index) {
    const bz_winograd *self = call->step->details;
    if (index < BZ_COMMON_POINTS)
        return call->packed + self->padded_filters +
               (filter * self->packed_points + index * width) * self->k_size;
    return call->step->extension +
           (filter * (BZ_MOST_POINTS - BZ_COMMON_POINTS) + (index - BZ_COMMON_POINTS) * width) *
               self->k_size;
}

static inline int bz_winograd_part_taps(const bz_cpu_winograd_axis *axis) {
    return axis->span - axis->side + 1;
}

// ---- winograd_weights.c ----

// The points in the order of their weights, as 6 * row + column.
extern const int bz_winograd_stored_points[BZ_MOST_POINTS];
void bz_winograd_pack(const bz_cpu_call *call);
void bz_winograd_pack_extension(const bz_cpu_call *call);

// ---- winograd_transforms.c ----

// Both take the first tile's first point, and the floats from one point to the next.
void bz_winograd_transform_inputs(const bz_cpu_call *call, float *to, int64_t point_stride,
                                  bz_cpu_range tiles, int64_t group);
// For the panel that starts at `filter`. It runs the epilogue, and returns whether all was finite.
bool bz_winograd_transform_outputs(const bz_cpu_call *call, bz_cpu_thread *thread,
                                   const float *sums, int64_t point_stride, bz_cpu_range range,
                                   int64_t filter);
