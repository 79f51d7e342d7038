#include "vision/results/camera.h"

#include "base/arena.h"

#include <cminpack.h>

// A point, and where it was seen in units of half the photo's diagonal, from its centre.
typedef struct {
    double x, y, z, u, v;
} observation;

typedef struct {
    observation *points;
    int count;
    double focal; // in the same units; 0 when it is to be found
} problem;

static double focal_for(const problem *p, double shift) {
    if (p->focal != 0) return p->focal;
    double along = 0, square = 0;
    for (const observation *point = p->points; point < p->points + p->count; point++) {
        const double x = point->x / (point->z + shift), y = point->y / (point->z + shift);
        along += x * point->u + y * point->v;
        square += x * x + y * y;
    }
    return along / square;
}

static int residuals(void *user, int count, int unknowns, const double *shift, double *errors,
                     int purpose) {
    (void)count, (void)unknowns, (void)purpose;
    const problem *p = user;
    const double focal = focal_for(p, *shift);
    for (const observation *point = p->points; point < p->points + p->count; point++) {
        *errors++ = focal * point->x / (point->z + *shift) - point->u;
        *errors++ = focal * point->y / (point->z + *shift) - point->v;
    }
    return 0;
}

// The settings are those that MoGe passes through SciPy. Its loose tolerance stops the search
// early, so a solver that took other steps would give another depth.
static brazen_status solve(problem *p, bz_arena *arena, float *out, brazen_error *err) {
    const int count = 2 * p->count;
    double *errors = BZ_NEW(arena, double, count), *slopes = BZ_NEW(arena, double, count);
    double *work = BZ_NEW(arena, double, count);
    if (!errors || !slopes || !work) return bz_out_of_memory(err);
    double shift = 0, diagonal = 0, projected = 0, spare[3];
    int evaluations = 0, pivot = 0;
    lmdif(residuals, p, count, 1, &shift, errors, 1e-3, 1e-8, 1e-8, 200, 0, &diagonal, 1, 100, 0,
          &evaluations, slopes, count, &pivot, &projected, &spare[0], &spare[1], &spare[2], work);
    *out = (float)shift;
    return BRAZEN_OK;
}

static brazen_status recover(const bz_sample *samples, int count, bz_size photo, double fov_x,
                             bz_arena *arena, bz_camera *out, brazen_error *err) {
    const double diagonal = hypot(photo.width, photo.height);
    problem p = {.points = BZ_NEW(arena, observation, count)};
    if (!p.points) return bz_out_of_memory(err);
    if (fov_x != 0) p.focal = photo.width / diagonal / tan(fov_x * M_PI / 360);
    for (const bz_sample *s = samples; s < samples + count; s++) {
        if (!s->is_valid) continue;
        if (!isfinite(s->x + s->y + s->z))
            return bz_fail(
                err, BRAZEN_BAD_MODEL,
                "the model's points are not finite; `brazen compare --layers` finds the layer");
        p.points[p.count++] =
            (observation){s->x, s->y, s->z, (2.0 * s->column + 1 - photo.width) / diagonal,
                          (2.0 * s->row + 1 - photo.height) / diagonal};
    }
    double focal = p.focal != 0 ? p.focal : 1;
    out->shift = 0;
    if (p.count >= 2) {
        BZ_TRY(solve(&p, arena, &out->shift, err));
        focal = focal_for(&p, out->shift);
    }
    out->fx = (float)(focal * diagonal / 2 / photo.width);
    out->fy = (float)(focal * diagonal / 2 / photo.height);
    if (isfinite(out->shift) && isfinite(out->fx) && out->fx != 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "no camera fits the model's points; try `fov_x`");
}

brazen_status bz_recover_camera(const bz_sample *samples, int count, bz_size photo, double fov_x,
                                bz_camera *out, brazen_error *err) {
    bz_arena arena = {0};
    const brazen_status status = recover(samples, count, photo, fov_x, &arena, out, err);
    bz_arena_free(&arena);
    return status;
}
