// Points, depth, normals and a camera, from the raw results of heads like MoGe-2's.
#include "base/shape.h"
#include "vision/predictor.h"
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

static brazen_status find_scale(const bz_finishing *job, bz_grid *out, brazen_error *err) {
    const char *name = job->recipe->outputs[METRIC_SCALE];
    if (!name) return BRAZEN_OK;
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, name, &output, err));
    out->channels = 1;
    return bz_attach_grid(output, "a number", out, err);
}

typedef struct {
    bz_sample samples[BZ_SAMPLE_GRID * BZ_SAMPLE_GRID];
    bz_camera camera;
    float intrinsics[3][3];
    double scale; // room for any type
} scratch_layout;

// For an engine with no camera kernel, at the cost of a wait.
static brazen_status find_camera_on_host(const bz_finishing *job, bz_camera_args args,
                                         bz_mirror *scratch, bz_camera *out, brazen_error *err) {
    scratch_layout *copy = scratch->host;
    void *intrinsics = args.intrinsics;
    const brazen_tensor *scale =
        bz_find_port(job->outputs, job->output_count, job->recipe->outputs[METRIC_SCALE]);
    if (scale)
        BZ_TRY(bz_queue_copy(job->worker, &copy->scale, BRAZEN_HOST, scale->data,
                             brazen_dtype_size(scale->dtype), err));
    BZ_TRY(bz_fetch(job->worker, scratch, sizeof copy->samples, err));
    args.samples = copy->samples;
    args.scale.data = scale ? &copy->scale : NULL;
    args.camera = out;
    args.intrinsics = *copy->intrinsics;
    BZ_TRY(bz_launch_block(&job->predictor->host, BZ_KERNEL_camera, &args.extent, err));
    bz_mirror table = {copy->intrinsics, intrinsics};
    return bz_send_table(job->worker, &table, sizeof copy->intrinsics, 0, err);
}

static brazen_status find_camera(const bz_finishing *job, bz_geometry_args *scene,
                                 brazen_error *err) {
    const double fov_x = job->predictor->fov_x, width = job->photo.width;
    bz_mirror *scratch = NULL;
    void *intrinsics = NULL;
    BZ_TRY(bz_reserve_scratch(job, sizeof(scratch_layout), &scratch, err));
    BZ_TRY(bz_reserve_result(job, (brazen_tensor){"intrinsics", BRAZEN_F32, BZ_SHAPE(3, 3)},
                             &intrinsics, err));
    scratch_layout *memory = scratch->device;
    const bz_samples_args sampling = {
        {BZ_SAMPLE_GRID, BZ_SAMPLE_GRID}, scene->extent, scene->heads, memory->samples};
    bz_camera_args args = {.photo = scene->extent,
                           .samples = memory->samples,
                           .camera = &memory->camera,
                           .intrinsics = intrinsics,
                           .oddities = bz_worker_oddities(job->worker)};
    if (fov_x != 0) args.focal = width / hypot(width, job->photo.height) / tan(fov_x * M_PI / 360);
    scene->camera = args.camera;
    BZ_TRY(find_scale(job, &args.scale, err));
    BZ_TRY(bz_launch_pixels(job->worker, BZ_KERNEL_samples, &sampling.extent, err));
    if (!bz_has_kernel(job->worker, BZ_KERNEL_camera))
        return find_camera_on_host(job, args, scratch, &scene->given, err);
    return bz_launch_block(job->worker, BZ_KERNEL_camera, &args.extent, err);
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    // A model without normals has all but the last.
    static const bz_map maps[] = {{"depth", 1, BRAZEN_F32},
                                  {"points", 3, BRAZEN_F32},
                                  {"mask", 1, BRAZEN_BOOL},
                                  {"normal", 3, BRAZEN_F32}};
    bz_geometry_args args = {.extent = {job->photo.width, job->photo.height}, .infinity = INFINITY};
    BZ_TRY(find_heads(job, &args.heads, err));
    const bool needs_all = !bz_has_kernel(job->worker, BZ_KERNEL_camera);
    void *memory[BZ_COUNT(maps)] = {0};
    for (int i = 0; i < BZ_COUNT(maps) - !args.heads.normal.data; i++)
        if (needs_all || bz_wants_result(job, maps[i].name))
            BZ_TRY(bz_reserve_map(job, maps[i], &memory[i], err));
    args.depth = memory[0];
    args.points = memory[1];
    args.mask = memory[2];
    args.normal = memory[3];
    BZ_TRY(find_camera(job, &args, err));
    if (!args.depth && !args.points && !args.mask && !args.normal) return BRAZEN_OK;
    return bz_launch_pixels(job->worker, BZ_KERNEL_geometry, &args.extent, err);
}

const bz_result_kind bz_geometry_result = {.name = "geometry",
                                           .id = BRAZEN_RESULT_GEOMETRY,
                                           .results = "depth, points, mask, normal, intrinsics",
                                           .ends_plan = true,
                                           .needs_whole_photo = true,
                                           .parse = parse,
                                           .finish = finish};
