// Recovering a pinhole camera from a point map that is known only up to a shift along z, as one
// block. What vision_kernels.cuh says holds here too, and on a GPU this text follows that of
// result_kernels.cuh.
//
// MoGe leaves this to MINPACK's Levenberg-Marquardt method, with a tolerance that stops it early.
// A solver that took other steps would give another depth, so this one takes the same steps. With
// one unknown, they follow from a few sums over the points.
#pragma once

#ifndef __CUDACC__
#include "vision/result_kernels.cuh"
#endif

typedef struct {
    bz_extent extent, photo;
    const bz_sample *samples;
    double focal;  // in units of half the photo's diagonal; 0 when it is to be found
    bz_grid scale; // one number, or no data
    bz_camera *camera;
    float *intrinsics; // [3][3]
    bz_oddities *oddities;
} bz_camera_args;

// How well a shift fits. A point is seen at u, and would be at focal * q, with q = xy / (z +
// shift).
typedef struct {
    double shift, focal, count;
    double error;       // the norm of all focal * q - u
    double slope, pull; // the norm of their derivatives, and the sum of each times its derivative
} bz_camera_fit;

BZ_PIXEL_FUNCTION bz_camera_fit bz_fit_camera(const bz_camera_args *a, int thread, double shift) {
    enum { COUNT, UU, QU, QQ, DU, DQ, DD, SUMS }; // d is the derivative of q
    const double width = a->photo.width, height = a->photo.height;
    const double unit = 1 / sqrt(width * width + height * height);
    double sums[SUMS] = {0};
    for (int i = thread; i < BZ_SAMPLE_GRID * BZ_SAMPLE_GRID; i += a->extent.width) {
        const bz_sample point = a->samples[i];
        if (!point.is_valid) continue;
        if (!bz_is_finite(point.x + point.y + point.z)) a->oddities->has_bad_points = 1;
        const double u = (2.0 * point.column + 1 - width) * unit;
        const double v = (2.0 * point.row + 1 - height) * unit;
        const double nearness = 1 / (point.z + shift);
        const double x = point.x * nearness, y = point.y * nearness;
        const double along = x * u + y * v, square = x * x + y * y;
        sums[COUNT] += 1;
        sums[UU] += u * u + v * v;
        sums[QU] += along;
        sums[QQ] += square;
        sums[DU] -= along * nearness;
        sums[DQ] -= square * nearness;
        sums[DD] += square * nearness * nearness;
    }
    bz_sum_over_block(sums, SUMS);
    const double focal = a->focal != 0 ? a->focal : sums[QU] / sums[QQ];
    const double drift = a->focal != 0 ? 0 : (sums[DU] - 2 * focal * sums[DQ]) / sums[QQ];
    const double error = (focal * sums[QQ] - 2 * sums[QU]) * focal + sums[UU];
    const double most_slope = focal * focal * sums[DD];
    const double slope = (drift * sums[QQ] + 2 * focal * sums[DQ]) * drift + most_slope;
    // A wall that faces the camera fits any shift, and what is left of its slope is rounding.
    const bz_camera_fit fit = {shift,
                               focal,
                               sums[COUNT],
                               error < 0 ? 0 : sqrt(error),
                               slope > 1e-13 * most_slope ? sqrt(slope) : 0,
                               drift * (focal * sums[QQ] - sums[QU]) +
                                   focal * (focal * sums[DQ] - sums[DU])};
    return fit;
}

// Steps are measured as `scale` times their size, and kept near `radius` by `damping`.
typedef struct {
    double scale, radius, damping;
} bz_trust_region;

BZ_PIXEL_FUNCTION double bz_damped_step(const bz_camera_fit *fit, const bz_trust_region *region) {
    return -fit->pull / (fit->slope * fit->slope + region->damping * region->scale * region->scale);
}

// No damping if the full step is short enough, else the last one if that still suits.
BZ_PIXEL_FUNCTION void bz_choose_damping(const bz_camera_fit *fit, bz_trust_region *region) {
    const double most = fabs(fit->pull) / region->scale / region->radius;
    const double least = fit->slope * fit->slope / (region->scale * region->scale);
    const double exact = most - least;
    region->damping = most <= 1.1 * least ? 0 : fmin(fmax(region->damping, exact), most);
    const double length = region->scale * fabs(bz_damped_step(fit, region));
    if (region->damping != 0 && fabs(length - region->radius) > 0.1 * region->radius)
        region->damping = exact;
}

// The shares of the squared error that a step has taken off, and that a straight line promised.
typedef struct {
    double length, actual, promised, derivative, ratio;
    int has_soared;
} bz_step_outcome;

BZ_PIXEL_FUNCTION bz_step_outcome bz_judge_step(const bz_camera_fit *from, const bz_camera_fit *to,
                                                const bz_trust_region *region) {
    const double step = fabs(to->shift - from->shift), left = to->error / from->error;
    const double straight = from->slope * step / from->error;
    const double damped = sqrt(region->damping) * region->scale * step / from->error;
    bz_step_outcome outcome;
    outcome.length = region->scale * step;
    outcome.has_soared = !(left < 10);
    outcome.actual = outcome.has_soared ? -1 : 1 - left * left;
    outcome.promised = straight * straight + 2 * damped * damped;
    outcome.derivative = -(straight * straight + damped * damped);
    outcome.ratio = outcome.promised != 0 ? outcome.actual / outcome.promised : 0;
    return outcome;
}

BZ_PIXEL_FUNCTION void bz_resize_region(const bz_step_outcome *outcome, bz_trust_region *region) {
    if (outcome->ratio <= 0.25) {
        double factor = outcome->actual >= 0
                            ? 0.5
                            : outcome->derivative / (2 * outcome->derivative + outcome->actual);
        if (outcome->has_soared || factor < 0.1) factor = 0.1;
        region->radius = factor * fmin(region->radius, 10 * outcome->length);
        region->damping /= factor;
    } else if (region->damping == 0 || outcome->ratio >= 0.75) {
        region->radius = 2 * outcome->length;
        region->damping /= 2;
    }
}

BZ_PIXEL_FUNCTION bz_camera_fit bz_search_for_camera(const bz_camera_args *a, int thread,
                                                     bz_camera_fit best) {
    enum { MOST_STEPS = 100 };
    const double enough = 1e-3, tiny = 1e-8;
    bz_trust_region region = {0, 100, 0};
    for (int i = 0; i < MOST_STEPS; i++) {
        if (!(best.slope > 0 && fabs(best.pull) > tiny * best.slope * best.error)) break;
        region.scale = fmax(region.scale, best.slope);
        bz_choose_damping(&best, &region);
        const bz_camera_fit next =
            bz_fit_camera(a, thread, best.shift + bz_damped_step(&best, &region));
        const bz_step_outcome outcome = bz_judge_step(&best, &next, &region);
        if (best.shift == 0) region.radius = fmin(region.radius, outcome.length);
        bz_resize_region(&outcome, &region);
        if (outcome.ratio >= 1e-4) best = next;
        if (fabs(outcome.actual) <= enough && outcome.promised <= enough && outcome.ratio <= 2)
            break;
        if (region.radius <= tiny * region.scale * fabs(best.shift)) break;
    }
    return best;
}

BZ_PIXEL_FUNCTION void bz_camera_pixel(const bz_camera_args *a, int thread, int y) {
    (void)y;
    bz_camera_fit fit = bz_fit_camera(a, thread, 0);
    if (fit.count >= 2) fit = bz_search_for_camera(a, thread, fit);
    else fit.focal = a->focal != 0 ? a->focal : 1;
    if (thread != 0) return;
    const double width = a->photo.width, height = a->photo.height;
    const double pixels = fit.focal * sqrt(width * width + height * height) / 2;
    const bz_camera camera = {(float)fit.shift, a->scale.data ? bz_grid_number(&a->scale, 0, 0) : 1,
                              (float)(pixels / width), (float)(pixels / height)};
    if (!bz_is_finite(camera.scale)) a->oddities->has_bad_scale = 1;
    if (!bz_is_finite(camera.shift + camera.fx) || camera.fx == 0) a->oddities->lacks_camera = 1;
    *a->camera = camera;
    const float intrinsics[9] = {camera.fx, 0, 0.5F, 0, camera.fy, 0.5F, 0, 0, 1};
    for (int i = 0; i < 9; i++) a->intrinsics[i] = intrinsics[i];
}
