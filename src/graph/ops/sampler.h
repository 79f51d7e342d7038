// Interpolation at positions that are computed at run time, as one gather for each tap where
// the core op does not do it.
#pragma once

#include "graph/ops/sliding.h"

// Each enum is in the order of the words that name its members.
#define BZ_INTERPOLATION_WORDS "linear nearest cubic"
typedef enum { BZ_SAMPLE_LINEAR, BZ_SAMPLE_NEAREST, BZ_SAMPLE_CUBIC } bz_interpolation;
#define BZ_OUTSIDE_WORDS "zeros border reflection"
typedef enum { BZ_OUTSIDE_ZEROS, BZ_OUTSIDE_BORDER, BZ_OUTSIDE_REFLECTION } bz_outside;

// Positions in pixels are step * scale + start. All three broadcast to the points' shape.
typedef struct {
    int64_t size;
    bz_view step, scale, start;
} bz_sampled_axis;

typedef struct {
    bz_interpolation interpolation;
    bz_outside outside;
    bool reflects_at_centres; // of the outermost pixels, rather than at their edges
    int rank;
    bz_sampled_axis axes[BZ_MAX_SPATIAL_RANK];
    bz_view image; // for each point, which of several images in a row it reads; may be absent
} bz_sampler;

// x[A,pixels,C] at `points` [A,...] -> [A,points of each,C].
bz_view bz_sample(bz_lowering *op, bz_view x, const bz_sampler *sampler, brazen_shape points);
