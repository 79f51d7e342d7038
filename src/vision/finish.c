// Post-processing. Where a plan's batch is larger than one, only the first item is read.
#include "base/shape.h"
#include "vision/camera.h"
#include "vision/predictor.h"
#include "vision/taps.h"

#include <string.h>

// Which head's memory a kernel reads this output from, or -1 if none does.
static int head_of(const bz_recipe *recipe, const char *name) {
    if (recipe->kind == BRAZEN_RESULT_DEPTH) return strcmp(name, recipe->output) == 0 ? 0 : -1;
    for (int head = 0; recipe->kind == BRAZEN_RESULT_GEOMETRY && head < BZ_METRIC_SCALE; head++)
        if (recipe->heads[head] && strcmp(name, recipe->heads[head]) == 0) return head;
    return -1;
}

brazen_status bz_place_outputs(brazen_predictor *predictor, brazen_tensor *outputs, int count,
                               brazen_error *err) {
    for (brazen_tensor *output = outputs; output < outputs + count; output++) {
        const int head = head_of(&predictor->recipe, output->name);
        if (head < 0) {
            output->data = bz_alloc(&predictor->arena, brazen_tensor_bytes(output), 1);
            if (!output->data) return bz_out_of_memory(err);
            continue;
        }
        bz_mirror *memory = &predictor->memory[BZ_HEAD_MEMORY + head];
        BZ_TRY(bz_reserve(&predictor->worker, memory, brazen_tensor_bytes(output), err));
        output->data = memory->device;
        output->memory = bz_worker_memory(&predictor->worker);
    }
    return BRAZEN_OK;
}

typedef struct {
    brazen_predictor *predictor;
    const brazen_tensor *outputs;
    int output_count;
    bz_size photo;
} job;

static brazen_status find_output(const job *j, const char *name, const brazen_tensor **out,
                                 brazen_error *err) {
    *out = bz_find_port(j->outputs, j->output_count, name);
    if (*out && bz_is_float((*out)->dtype) && bz_elements((*out)->shape) > 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "the recipe reads '%s', but the model has no floating-point output of that name",
                   name);
}

// A NULL name or data means that memory ran out.
static brazen_status add_result(brazen_predictor *predictor, brazen_tensor tensor,
                                brazen_error *err) {
    brazen_tensor *result =
        tensor.data && tensor.name ? BZ_PUSH(&predictor->arena, &predictor->results) : NULL;
    if (!result) return bz_out_of_memory(err);
    *result = tensor;
    return BRAZEN_OK;
}

static brazen_status finish_tensors(const job *j, brazen_error *err) {
    const bz_recipe *recipe = &j->predictor->recipe;
    const bz_plan *plan = bz_context_plan(j->predictor->context);
    const int64_t batch =
        bz_find_port(plan->inputs, plan->input_count, recipe->input)->shape.dims[0];
    for (int i = 0; i < j->output_count; i++) {
        brazen_tensor result = j->outputs[i];
        result.name = bz_strdup(&j->predictor->arena, result.name); // outlives the choice of plan
        if (recipe->layout != BZ_TCHW_IN && result.shape.rank && result.shape.dims[0] == batch)
            result.shape.dims[0] = 1;
        BZ_TRY(add_result(j->predictor, result, err));
    }
    return BRAZEN_OK;
}

// ---- Classes ----

static bool are_probabilities(const float *scores, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum - 1) < 5e-3; // FP16 rounds each of them
}

static void softmax(const float *logits, int64_t count, float *out) {
    double most = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) most = fmax(most, logits[i]);
    for (int64_t i = 0; i < count; i++) sum += exp(logits[i] - most);
    for (int64_t i = 0; i < count; i++) out[i] = (float)(exp(logits[i] - most) / sum);
}

static brazen_status finish_classes(const job *j, brazen_error *err) {
    brazen_predictor *predictor = j->predictor;
    const brazen_tensor *output = NULL;
    BZ_TRY(find_output(j, predictor->recipe.output, &output, err));
    const int64_t count =
        bz_elements_between(output->shape, output->shape.rank > 1, output->shape.rank);
    static const char *const names[] = {"logits", "probabilities"};
    for (int i = predictor->results.count; i < BZ_COUNT(names); i++) {
        float *data = BZ_NEW(&predictor->arena, float, count);
        BZ_TRY(add_result(predictor, (brazen_tensor){names[i], BRAZEN_F32, BZ_SHAPE(count), data},
                          err));
    }
    float *logits = predictor->results.items[0].data, *shares = predictor->results.items[1].data;
    for (int64_t i = 0; i < count; i++)
        logits[i] += (float)bz_load_float(output->dtype, output->data, i);
    // Many exported classifiers end in a softmax of their own.
    if (predictor->is_guess && are_probabilities(logits, count))
        memcpy(shares, logits, (size_t)count * sizeof *shares);
    else softmax(logits, count, shares);
    return BRAZEN_OK;
}

// ---- Maps ----

// With `like`, the output must be of its size, and shares its filters.
static brazen_status find_planes(const job *j, const char *name, int channels,
                                 const bz_planes *like, bz_planes *out, brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(find_output(j, name, &output, err));
    const brazen_shape shape = output->shape;
    const bool is_map = shape.rank >= 3 && bz_elements(shape) <= INT32_MAX &&
                        bz_elements_between(shape, 1, shape.rank - 2) == channels &&
                        (output->dtype == BRAZEN_F32 || output->dtype == BRAZEN_F16);
    const bz_size size = is_map ? bz_size_of(shape) : (bz_size){0};
    if (!is_map || (like && (size.width != like->width || size.height != like->height)))
        return bz_fail(err, BRAZEN_BAD_MODEL, "'%s' is %s %s, expected an f32 or f16 map 1x%dxHxW",
                       name, brazen_dtype_name(output->dtype), bz_shape_text(shape).text, channels);
    *out = like ? *like : (bz_planes){.width = size.width, .height = size.height};
    out->data = output->data;
    out->is_f16 = output->dtype == BRAZEN_F16;
    if (like) return BRAZEN_OK;
    brazen_predictor *predictor = j->predictor;
    const bz_filter filter = predictor->recipe.result_filter;
    const bz_axis across = {size.width, j->photo.width, 0, j->photo.width};
    const bz_axis down = {size.height, j->photo.height, 0, j->photo.height};
    BZ_TRY(bz_make_taps(&predictor->worker, filter, across, &predictor->memory[BZ_ACROSS_MEMORY],
                        &out->across, err));
    return bz_make_taps(&predictor->worker, filter, down, &predictor->memory[BZ_DOWN_MEMORY],
                        &out->down, err);
}

// The results that have the photo's size. A model without normals has all but the last.
static const struct {
    const char *name;
    int memory, channels;
    brazen_dtype dtype;
} maps[] = {{"depth", BZ_DEPTH_MEMORY, 1, BRAZEN_F32},
            {"points", BZ_POINTS_MEMORY, 3, BRAZEN_F32},
            {"mask", BZ_MASK_MEMORY, 1, BRAZEN_BOOL},
            {"normal", BZ_NORMAL_MEMORY, 3, BRAZEN_F32}};

static brazen_tensor map_tensor(const job *j, int index) {
    brazen_shape shape = BZ_SHAPE(j->photo.height, j->photo.width, 3);
    if (maps[index].channels == 1) shape = BZ_SHAPE(j->photo.height, j->photo.width);
    return (brazen_tensor){maps[index].name, maps[index].dtype, shape,
                           j->predictor->memory[maps[index].memory].host};
}

static brazen_status reserve_maps(const job *j, int count, brazen_error *err) {
    for (int i = 0; i < count; i++) {
        const brazen_tensor map = map_tensor(j, i);
        BZ_TRY(bz_reserve(&j->predictor->worker, &j->predictor->memory[maps[i].memory],
                          brazen_tensor_bytes(&map), err));
    }
    return BRAZEN_OK;
}

static brazen_status fetch_maps(const job *j, int count, brazen_error *err) {
    for (int i = 0; i < count; i++) {
        const brazen_tensor map = map_tensor(j, i);
        BZ_TRY(bz_fetch(&j->predictor->worker, &j->predictor->memory[maps[i].memory],
                        brazen_tensor_bytes(&map), err));
        BZ_TRY(add_result(j->predictor, map, err));
    }
    return BRAZEN_OK;
}

static brazen_status finish_depth(const job *j, brazen_error *err) {
    brazen_predictor *predictor = j->predictor;
    bz_depth_args args = {.extent = {j->photo.width, j->photo.height}};
    BZ_TRY(find_planes(j, predictor->recipe.output, 1, NULL, &args.map, err));
    BZ_TRY(reserve_maps(j, 1, err));
    args.depth = predictor->memory[BZ_DEPTH_MEMORY].device;
    BZ_TRY(bz_launch_pixels(&predictor->worker, BZ_KERNEL_depth, &args.extent, err));
    return fetch_maps(j, 1, err);
}

static brazen_status find_heads(const job *j, bz_heads *heads, float *scale, brazen_error *err) {
    const bz_recipe *recipe = &j->predictor->recipe;
    const char *const *names = recipe->heads;
    *heads = (bz_heads){.sinh_xy = recipe->sinh_xy,
                        .sinh_z = recipe->sinh_z,
                        .exp_z = recipe->exp_z,
                        .xy_times_z = recipe->xy_times_z};
    BZ_TRY(find_planes(j, names[BZ_POINTS], 3, NULL, &heads->points, err));
    if (names[BZ_NORMAL])
        BZ_TRY(find_planes(j, names[BZ_NORMAL], 3, &heads->points, &heads->normal, err));
    if (names[BZ_MASK])
        BZ_TRY(find_planes(j, names[BZ_MASK], 1, &heads->points, &heads->mask, err));
    *scale = 1;
    if (!names[BZ_METRIC_SCALE]) return BRAZEN_OK;
    const brazen_tensor *output = NULL;
    BZ_TRY(find_output(j, names[BZ_METRIC_SCALE], &output, err));
    if (output->memory == BRAZEN_HOST)
        *scale = (float)bz_load_float(output->dtype, output->data, 0);
    if (output->memory == BRAZEN_HOST && isfinite(*scale)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "the model's scale is not finite; try `precision=fp32`");
}

static brazen_status find_camera(const job *j, const bz_heads *heads, bz_camera *out,
                                 brazen_error *err) {
    enum { COUNT = BZ_SAMPLE_GRID * BZ_SAMPLE_GRID };
    bz_worker *worker = &j->predictor->worker;
    bz_mirror *samples = &j->predictor->memory[BZ_SAMPLES_MEMORY];
    BZ_TRY(bz_reserve(worker, samples, COUNT * sizeof(bz_sample), err));
    const bz_samples_args args = {{BZ_SAMPLE_GRID, BZ_SAMPLE_GRID},
                                  {j->photo.width, j->photo.height},
                                  *heads,
                                  samples->device};
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_samples, &args.extent, err));
    BZ_TRY(bz_fetch(worker, samples, COUNT * sizeof(bz_sample), err));
    return bz_recover_camera(samples->host, COUNT, j->photo, j->predictor->fov_x, out, err);
}

static brazen_status finish_geometry(const job *j, brazen_error *err) {
    brazen_predictor *predictor = j->predictor;
    bz_geometry_args args = {.extent = {j->photo.width, j->photo.height}, .infinity = INFINITY};
    bz_camera camera;
    BZ_TRY(find_heads(j, &args.heads, &args.scale, err));
    BZ_TRY(find_camera(j, &args.heads, &camera, err));
    const int map_count = BZ_COUNT(maps) - !args.heads.normal.data;
    BZ_TRY(reserve_maps(j, map_count, err));
    args.shift = camera.shift;
    args.fx = camera.fx;
    args.fy = camera.fy;
    args.depth = predictor->memory[BZ_DEPTH_MEMORY].device;
    args.points = predictor->memory[BZ_POINTS_MEMORY].device;
    args.normal = predictor->memory[BZ_NORMAL_MEMORY].device;
    args.mask = predictor->memory[BZ_MASK_MEMORY].device;
    BZ_TRY(bz_launch_pixels(&predictor->worker, BZ_KERNEL_geometry, &args.extent, err));
    BZ_TRY(fetch_maps(j, map_count, err));
    const float intrinsics[3][3] = {{camera.fx, 0, 0.5F}, {0, camera.fy, 0.5F}, {0, 0, 1}};
    void *data = bz_copy(&predictor->arena, intrinsics, sizeof intrinsics);
    return add_result(predictor, (brazen_tensor){"intrinsics", BRAZEN_F32, BZ_SHAPE(3, 3), data},
                      err);
}

brazen_status bz_finish(brazen_predictor *predictor, const brazen_tensor *outputs, int count,
                        bz_size photo, brazen_error *err) {
    const job j = {predictor, outputs, count, photo};
    switch (predictor->recipe.kind) {
    case BRAZEN_RESULT_CLASSES: return finish_classes(&j, err);
    case BRAZEN_RESULT_DEPTH: return finish_depth(&j, err);
    case BRAZEN_RESULT_GEOMETRY: return finish_geometry(&j, err);
    case BRAZEN_RESULT_TENSORS: break;
    }
    return finish_tensors(&j, err);
}
