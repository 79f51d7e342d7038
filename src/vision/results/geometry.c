// Points, depth, normals and a camera, from the raw results of heads like MoGe-2's.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/camera.h"
#include "vision/results/results.h"

#include <string.h>

enum { POINTS, NORMAL, MASK, METRIC_SCALE }; // the recipe's outputs

#define REMAPS "linear, exp, sinh, sinh_exp"
enum { LINEAR, EXP, SINH, SINH_EXP };

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *filter = NULL, *word = NULL, **outputs = out->outputs;
    int align_corners = 0, metric = 0, remap = LINEAR, choice = 0;
    BZ_TRY(bz_unpack_recipe(
        json, "result", err, "{s:s, s?s, s?s, s?s, s?s, s?s, s?s, s?b, s?b, s?s}", "kind", &kind,
        "points", &outputs[POINTS], "normal", &outputs[NORMAL], "mask", &outputs[MASK],
        "metric_scale", &outputs[METRIC_SCALE], "remap", &word, "filter", &filter, "align_corners",
        &align_corners, "metric", &metric, "colours", &out->colours));
    out->is_metric = metric || outputs[METRIC_SCALE];
    out->filter.align_corners = align_corners;
    BZ_TRY(bz_parse_filter(filter, &out->filter, err));
    BZ_TRY(bz_choose_word("result.colours", out->colours, BZ_DEPTH_COLOURS, &choice, err));
    BZ_TRY(bz_choose_word("result.remap", word, REMAPS, &remap, err));
    memcpy(out->settings, &remap, sizeof remap);
    return bz_require_member(outputs[POINTS], "points", err);
}

static brazen_status find_heads(const bz_finishing *job, bz_heads *heads, brazen_error *err) {
    const char *const *names = job->recipe->outputs;
    int remap = LINEAR;
    memcpy(&remap, job->recipe->settings, sizeof remap);
    *heads = (bz_heads){.sinh_xy = remap == SINH || remap == SINH_EXP,
                        .sinh_z = remap == SINH,
                        .exp_z = remap == EXP || remap == SINH_EXP,
                        .xy_times_z = remap == EXP};
    BZ_TRY(bz_find_planes(job, names[POINTS], 3, NULL, &heads->points, err));
    if (names[NORMAL])
        BZ_TRY(bz_find_planes(job, names[NORMAL], 3, &heads->points, &heads->normal, err));
    if (names[MASK]) BZ_TRY(bz_find_planes(job, names[MASK], 1, &heads->points, &heads->mask, err));
    return BRAZEN_OK;
}

static brazen_status find_scale(const bz_finishing *job, float *scale, brazen_error *err) {
    const char *name = job->recipe->outputs[METRIC_SCALE];
    *scale = 1;
    if (!name) return BRAZEN_OK;
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, name, &output, err));
    if (output->memory == BRAZEN_HOST)
        *scale = (float)bz_load_float(output->dtype, output->data, 0);
    if (output->memory == BRAZEN_HOST && isfinite(*scale)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "the model's scale is not finite; `brazen compare --layers` finds the layer");
}

static brazen_status find_camera(const bz_finishing *job, const bz_heads *heads, bz_camera *out,
                                 brazen_error *err) {
    enum { COUNT = BZ_SAMPLE_GRID * BZ_SAMPLE_GRID };
    bz_worker *worker = &job->predictor->worker;
    bz_mirror *samples = &job->predictor->memory[BZ_SCRATCH_MEMORY];
    BZ_TRY(bz_reserve(worker, samples, COUNT * sizeof(bz_sample), err));
    const bz_samples_args args = {{BZ_SAMPLE_GRID, BZ_SAMPLE_GRID},
                                  {job->photo.width, job->photo.height},
                                  *heads,
                                  samples->device};
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_samples, &args.extent, err));
    BZ_TRY(bz_fetch(worker, samples, COUNT * sizeof(bz_sample), err));
    return bz_recover_camera(samples->host, COUNT, job->photo, job->predictor->fov_x, out, err);
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    // A model without normals has all but the last.
    static const bz_map maps[] = {{"depth", 1, BRAZEN_F32},
                                  {"points", 3, BRAZEN_F32},
                                  {"mask", 1, BRAZEN_BOOL},
                                  {"normal", 3, BRAZEN_F32}};
    bz_geometry_args args = {.extent = {job->photo.width, job->photo.height}, .infinity = INFINITY};
    bz_camera camera;
    BZ_TRY(find_heads(job, &args.heads, err));
    BZ_TRY(find_scale(job, &args.scale, err));
    BZ_TRY(find_camera(job, &args.heads, &camera, err));
    const int map_count = BZ_COUNT(maps) - !args.heads.normal.data;
    void *memory[BZ_COUNT(maps)] = {0};
    BZ_TRY(bz_reserve_maps(job, maps, map_count, memory, err));
    args.shift = camera.shift;
    args.fx = camera.fx;
    args.fy = camera.fy;
    args.depth = memory[0];
    args.points = memory[1];
    args.mask = memory[2];
    args.normal = memory[3];
    BZ_TRY(bz_launch_pixels(&job->predictor->worker, BZ_KERNEL_geometry, &args.extent, err));
    BZ_TRY(bz_fetch_maps(job, map_count, err));
    const float intrinsics[3][3] = {{camera.fx, 0, 0.5F}, {0, camera.fy, 0.5F}, {0, 0, 1}};
    void *data = bz_copy(&job->prediction->arena, intrinsics, sizeof intrinsics);
    return bz_add_result(job, (brazen_tensor){"intrinsics", BRAZEN_F32, BZ_SHAPE(3, 3), data}, err);
}

const bz_result_kind bz_geometry_result = {.name = "geometry",
                                           .id = BRAZEN_RESULT_GEOMETRY,
                                           .device_outputs = METRIC_SCALE,
                                           .ends_plan = true,
                                           .needs_whole_photo = true,
                                           .parse = parse,
                                           .finish = finish};
