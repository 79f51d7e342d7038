#include "vision/predictor.h"

#include "base/json.h"
#include "base/shape.h"
#include "vision/results/results.h"
#include "vision/settle.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PIXELS ((int64_t)1 << 28)

// ---- Settling on a recipe ----

// An engine that was built for chosen outputs gives those, unless they are just what the recipe
// reads.
static brazen_status follow_selection(brazen_predictor *predictor, brazen_error *err) {
    const bz_names selection = predictor->context->engine->selection;
    const bz_result_recipe *result = &predictor->recipe.result;
    if (!selection.count ||
        (selection.count == 1 && !result->kind->ends_plan && result->outputs[0] &&
         strcmp(selection.items[0], result->outputs[0]) == 0))
        return BRAZEN_OK;
    json_object_del(predictor->json, "result");
    return bz_parse_recipe(predictor->json, &predictor->recipe, err);
}

// A named recipe adapts itself to the model, so the user is told what came of it.
static void explain_named_recipe(const brazen_predictor *predictor, const char *name) {
    const bz_recipe *recipe = &predictor->recipe;
    const bz_size size = recipe->crop.width ? recipe->crop : recipe->size;
    const double *mean = recipe->mean, *std = recipe->std;
    char sizing[80] = "the size rule given";
    if (recipe->rule == BZ_SHORT_SIDE && recipe->crop.width)
        snprintf(sizing, sizeof sizing, "short side to %d, centre crop %dx%d", recipe->short_side,
                 size.width, size.height);
    if (recipe->rule == BZ_EXACT || recipe->rule == BZ_LETTERBOX)
        snprintf(sizing, sizeof sizing, "%s to %dx%d",
                 recipe->rule == BZ_EXACT ? "stretched" : "letterboxed", size.width, size.height);
    if (recipe->rule == BZ_NATIVE) snprintf(sizing, sizeof sizing, "the photo's own size");
    bz_note(&predictor->context->reporter,
            "from the recipe %s: %s, mean %g,%g,%g, std %g,%g,%g; the result is %s", name, sizing,
            mean[0], mean[1], mean[2], std[0], std[1], std[2], recipe->result.kind->name);
}

static brazen_status settle_recipe(brazen_predictor *predictor,
                                   const brazen_predictor_options *options, brazen_error *err) {
    const brazen_engine *engine = predictor->context->engine;
    const bz_recipe_sources sources = {
        .own = bz_engine_annotation(engine, "recipe"),
        .refusal = json_string_value(bz_engine_annotation(engine, "recipe_refusal")),
        .changes = options->recipe,
        .stretch = options->stretch,
        .find_ports = bz_find_model_ports,
        .user = predictor};
    bz_settled_recipe settled;
    const brazen_status status = bz_settle_recipe(&sources, &settled, err);
    predictor->json = settled.json;
    predictor->recipe = settled.recipe;
    BZ_TRY(status);
    if (settled.has_stated_result) BZ_TRY(follow_selection(predictor, err));
    if (settled.base) explain_named_recipe(predictor, settled.base->name);
    predictor->text = bz_json_dump(predictor->json, JSON_REAL_PRECISION(15));
    return predictor->text ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status force_size(brazen_predictor *predictor, bz_size size, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    if (recipe->rule == BZ_TOKENS) return bz_input_size(recipe, size, &predictor->forced, err);
    const json_t *axes = bz_engine_annotation(predictor->context->engine, "image_axes");
    const int64_t multiple =
        bz_min(BZ_MAX_SIDE, bz_max(json_integer_value(json_object_get(axes, "multiple")),
                                   bz_max(recipe->multiple, 1)));
    predictor->forced =
        (bz_size){(int)bz_round_up(size.width, multiple), (int)bz_round_up(size.height, multiple)};
    if (size.width % multiple || size.height % multiple)
        bz_note(&predictor->context->reporter,
                "the model needs multiples of %d, so %dx%d becomes %dx%d", (int)multiple,
                size.width, size.height, predictor->forced.width, predictor->forced.height);
    return BRAZEN_OK;
}

static brazen_status set_up(brazen_predictor *predictor, const brazen_predictor_options *options,
                            brazen_error *err) {
    const bz_size size = {options->width, options->height};
    if ((size.width || size.height) &&
        (bz_min(size.width, size.height) < 1 || bz_max(size.width, size.height) > BZ_MAX_SIDE))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the size is %dx%d, expected sides from 1 to %d",
                       size.width, size.height, BZ_MAX_SIDE);
    if (!(options->fov_x >= 0 && options->fov_x < 180))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the field of view is %g, expected between 0 and 180 degrees",
                       options->fov_x);
    predictor->forced = size;
    BZ_TRY(settle_recipe(predictor, options, err));
    if (options->fov_x != 0 && brazen_predictor_kind(predictor) != BRAZEN_RESULT_GEOMETRY)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "a field of view is only for a model that recovers geometry, such as MoGe-2");
    predictor->fov_x = options->fov_x;
    return size.width ? force_size(predictor, size, err) : BRAZEN_OK;
}

brazen_status brazen_predictor_create(brazen_context *context,
                                      const brazen_predictor_options *options,
                                      brazen_predictor **out, brazen_error *err) {
    *out = NULL;
    brazen_predictor *predictor = calloc(1, sizeof *predictor);
    if (!predictor) return bz_out_of_memory(err);
    predictor->context = context;
    const brazen_status status =
        set_up(predictor, options ? options : &(brazen_predictor_options){0}, err);
    if (status == BRAZEN_OK) *out = predictor;
    else brazen_predictor_destroy(predictor);
    return status;
}

void brazen_predictor_destroy(brazen_predictor *predictor) {
    if (!predictor) return;
    for (int i = 0; i < BZ_MEMORY_COUNT; i++) bz_release(&predictor->worker, &predictor->memory[i]);
    bz_stop_worker(&predictor->worker);
    bz_arena_free(&predictor->arena);
    json_decref(predictor->json);
    free(predictor->text);
    free(predictor);
}

// ---- Predicting ----

static brazen_status check_frames(const bz_recipe *recipe, const brazen_tensor *frames, int count,
                                  brazen_error *err) {
    if (count != recipe->frame_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model takes %d frame%s at a time, and got %d",
                       recipe->frame_count, recipe->frame_count == 1 ? "" : "s", count);
    for (int i = 0; i < count; i++) {
        const brazen_shape shape = frames[i].shape;
        BZ_TRY(bz_check_shape(shape, err));
        if (frames[i].dtype != BRAZEN_U8 || shape.rank != 3 || shape.dims[2] != 3 ||
            !bz_elements(shape) || !frames[i].data)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "a photo is a u8 tensor HxWx3, and this is %s %s%s",
                           brazen_dtype_name(frames[i].dtype), bz_shape_text(shape).text,
                           frames[i].data ? "" : " without data");
        if (bz_elements(shape) / 3 > MAX_PIXELS)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the photo has more than %d million pixels",
                           (int)(MAX_PIXELS / 1000000));
        if (!bz_same_shape(shape, frames[0].shape))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the frames of a clip differ in size");
    }
    return BRAZEN_OK;
}

static brazen_status run_crop(brazen_predictor *predictor, const brazen_tensor *frames,
                              bz_size photo, int crop_index, brazen_error *err) {
    const bz_plan *plan = bz_context_plan(predictor->context);
    const bz_recipe *recipe = &predictor->recipe;
    const bz_feeder feeder = {recipe, &predictor->worker, predictor->memory};
    bz_finishing job = {predictor, &recipe->result, .photo = photo};
    brazen_tensor inputs[2]; // as many as a chosen plan has
    double ratio = 0;        // room for any type
    for (int i = 0; i < plan->input_count; i++) {
        inputs[i] = plan->inputs[i];
        if (strcmp(inputs[i].name, recipe->input) == 0) {
            job.input = bz_size_in(recipe, inputs[i].shape);
            BZ_TRY(bz_feed_frames(&feeder, &inputs[i], frames, crop_index, err));
            inputs[i].data = predictor->memory[BZ_INPUT_MEMORY].device;
            inputs[i].memory = bz_worker_memory(&predictor->worker);
        } else {
            bz_store_float(inputs[i].dtype, &ratio, 0, (double)photo.width / photo.height);
            inputs[i].data = &ratio;
        }
    }
    const int count = plan->output_count;
    brazen_tensor *outputs =
        bz_copy(&predictor->arena, plan->outputs, (size_t)count * sizeof *outputs);
    if (!outputs) return bz_out_of_memory(err);
    BZ_TRY(bz_place_outputs(predictor, outputs, count, err));
    BZ_TRY(brazen_context_run_and_wait(predictor->context, inputs, plan->input_count, outputs,
                                       count, NULL, err));
    job.outputs = outputs;
    job.output_count = count;
    job.placement = bz_place_photo(recipe, photo, job.input, crop_index);
    job.crop_index = recipe->result.kind->reads_every_crop ? crop_index : 0;
    return recipe->result.kind->finish(&job, err);
}

static brazen_status predict(brazen_predictor *predictor, const brazen_tensor *frames,
                             int frame_count, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    BZ_TRY(check_frames(recipe, frames, frame_count, err));
    const bz_size photo = {(int)frames->shape.dims[1], (int)frames->shape.dims[0]};
    BZ_TRY(bz_choose_photo_plan(predictor, photo, err));
    if (!predictor->has_worker)
        BZ_TRY(bz_start_worker(predictor->context, &predictor->worker, err));
    predictor->has_worker = true;
    if (!recipe->result.kind->reads_every_crop)
        return run_crop(predictor, frames, photo, BZ_MIDDLE_CROP, err);
    for (int crop = 0; crop < recipe->crop_count; crop++)
        BZ_TRY(run_crop(predictor, frames, photo, crop, err));
    return BRAZEN_OK;
}

brazen_status brazen_predict(brazen_predictor *predictor, const brazen_tensor *frames,
                             int frame_count, brazen_error *err) {
    bz_arena_free(&predictor->arena);
    memset(&predictor->results, 0, sizeof predictor->results);
    const brazen_status status = predict(predictor, frames, frame_count, err);
    if (status != BRAZEN_OK) predictor->results.count = 0;
    return status;
}

// ---- Asking ----

brazen_result_kind brazen_predictor_kind(const brazen_predictor *predictor) {
    return predictor->recipe.result.kind->id;
}

bool brazen_predictor_is_metric(const brazen_predictor *predictor) {
    return predictor->recipe.result.is_metric;
}

const char *brazen_predictor_colours(const brazen_predictor *predictor) {
    const char *colours = predictor->recipe.result.colours;
    return colours ? colours : "spectral";
}

const char *brazen_predictor_recipe(const brazen_predictor *predictor) { return predictor->text; }

const char *brazen_predictor_label(const brazen_predictor *predictor, int64_t index) {
    const json_t *labels = bz_engine_annotation(predictor->context->engine, "labels");
    return json_string_value(json_array_get(labels, (size_t)index));
}

int brazen_predictor_frame_count(const brazen_predictor *predictor) {
    return predictor->recipe.frame_count;
}

int64_t brazen_predictor_pick_frame(const brazen_predictor *predictor, int index, int64_t length,
                                    double frames_per_second) {
    return bz_pick_frame(&predictor->recipe, index, length, frames_per_second);
}

int brazen_predictor_result_count(const brazen_predictor *predictor) {
    return predictor->results.count;
}

const brazen_tensor *brazen_predictor_result(const brazen_predictor *predictor, int index) {
    return index >= 0 && index < predictor->results.count ? &predictor->results.items[index] : NULL;
}

const brazen_tensor *brazen_predictor_find(const brazen_predictor *predictor, const char *name) {
    return bz_find_port(predictor->results.items, predictor->results.count, name);
}
