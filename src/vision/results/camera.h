// Recovering a pinhole camera from a point map that is known only up to a shift along z.
#pragma once

#include "vision/recipe.h"
#include "vision/vision_kernels.cuh"

typedef struct {
    float shift;
    float fx, fy; // in units of the photo's width and height
} bz_camera;

// `fov_x` is in degrees, or 0 when it is to be found.
brazen_status bz_recover_camera(const bz_sample *samples, int count, bz_size photo, double fov_x,
                                bz_camera *out, brazen_error *err);
