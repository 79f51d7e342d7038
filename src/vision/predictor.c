#include "vision/predictor.h"

#include "base/json.h"
#include "base/shape.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PIXELS ((int64_t)1 << 28)

// ---- Settling on a recipe ----

// A recipe's mean and std are in its channel order, and follow when that alone is changed.
static bool follow_channel_order(json_t *recipe, const json_t *changes) {
    const char *old = json_string_value(json_object_get(recipe, "channels"));
    const char *new = json_string_value(json_object_get(changes, "channels"));
    if (!new || strcmp(new, old ? old : "rgb") == 0) return true;
    json_t *lists[] = {json_object_get(recipe, "mean"), json_object_get(recipe, "std")};
    for (int i = 0; i < BZ_COUNT(lists); i++) {
        if (json_array_size(lists[i]) != 3) continue;
        json_t *first = json_incref(json_array_get(lists[i], 0));
        json_array_set(lists[i], 0, json_array_get(lists[i], 2));
        if (json_array_set_new(lists[i], 2, first) != 0) return false;
    }
    return true;
}

static brazen_status load_json(brazen_predictor *predictor, const brazen_predictor_options *options,
                               json_t *changes, brazen_error *err) {
    const json_t *own = bz_engine_annotation(predictor->context->engine, "recipe");
    if (json_object_get(changes, "input")) {
        predictor->json = json_incref(changes);
        return BRAZEN_OK;
    }
    predictor->is_guess = !own;
    if (own) predictor->json = json_deep_copy(own);
    else BZ_TRY(bz_guess_recipe(predictor->context, options, &predictor->json, err));
    if (!predictor->json) return bz_out_of_memory(err);
    if (changes && json_is_object(predictor->json) &&
        (!follow_channel_order(predictor->json, changes) ||
         json_object_update_recursive(predictor->json, changes)))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}

// These change the JSON rather than what was read from it, so that it stays a true record.
static brazen_status stretch(brazen_predictor *predictor, brazen_error *err) {
    const bz_size crop = predictor->recipe.crop;
    json_t *changes = json_pack("{s:n, s:{s:s, s:i, s:i}}", "crop", "resize", "rule", "exact",
                                "width", crop.width, "height", crop.height);
    const bool failed = !changes || json_object_update_recursive(predictor->json, changes);
    json_decref(changes);
    return failed ? bz_out_of_memory(err)
                  : bz_parse_recipe(predictor->json, &predictor->recipe, err);
}

// An engine built with ``outputs`` gives those, unless they are just what the recipe reads.
static brazen_status follow_selection(brazen_predictor *predictor, brazen_error *err) {
    const bz_names selection = predictor->context->engine->selection;
    const char *output = predictor->recipe.output;
    if (!selection.count || predictor->is_guess ||
        (selection.count == 1 && output && strcmp(selection.items[0], output) == 0))
        return BRAZEN_OK;
    json_object_del(predictor->json, "result");
    return bz_parse_recipe(predictor->json, &predictor->recipe, err);
}

static brazen_status settle_recipe(brazen_predictor *predictor,
                                   const brazen_predictor_options *options, brazen_error *err) {
    json_t *changes = NULL;
    if (options->recipe) {
        const brazen_status parsed = bz_json_parse(options->recipe, strlen(options->recipe), 0,
                                                   BRAZEN_BAD_ARGUMENT, &changes, err);
        if (parsed != BRAZEN_OK) return bz_prefix(err, parsed, "the recipe");
    }
    const brazen_status status =
        changes && !json_is_object(changes)
            ? bz_fail(err, BRAZEN_BAD_ARGUMENT, "the recipe is not a JSON object")
            : load_json(predictor, options, changes, err);
    json_decref(changes);
    BZ_TRY(status);
    BZ_TRY(bz_parse_recipe(predictor->json, &predictor->recipe, err));
    if (options->stretch && predictor->recipe.crop.width) BZ_TRY(stretch(predictor, err));
    BZ_TRY(follow_selection(predictor, err));
    predictor->text = bz_json_dump(predictor->json, JSON_REAL_PRECISION(15));
    return predictor->text ? BRAZEN_OK : bz_out_of_memory(err);
}

static void explain_guess(const brazen_predictor *predictor) {
    const bz_recipe *recipe = &predictor->recipe;
    const bz_size size = recipe->crop.width ? recipe->crop : recipe->size;
    const float *mean = recipe->mean, *std = recipe->std;
    char sizing[80];
    if (recipe->rule == BZ_SHORT_SIDE && recipe->crop.width)
        snprintf(sizing, sizeof sizing, "short side to %d, centre crop %dx%d", recipe->short_side,
                 size.width, size.height);
    else if (recipe->rule == BZ_EXACT)
        snprintf(sizing, sizeof sizing, "stretched to %dx%d", size.width, size.height);
    else snprintf(sizing, sizeof sizing, "the size rule given");
    bz_note(&predictor->context->reporter,
            "the model does not say how to prepare photos, so they get: %s, %s from 0 to 1, mean "
            "%g,%g,%g, std %g,%g,%g%s (change this with `width, height`, `stretch` or "
            "`recipe`)",
            sizing, recipe->bgr ? "BGR" : "RGB", mean[0], mean[1], mean[2], std[0], std[1], std[2],
            recipe->kind == BRAZEN_RESULT_DEPTH ? "; its output is shown as depth" : "");
}

static brazen_status force_size(brazen_predictor *predictor, bz_size size, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    if (recipe->rule == BZ_TOKENS) return bz_input_size(recipe, size, &predictor->forced, err);
    const json_t *axes = bz_engine_annotation(predictor->context->engine, "image_axes");
    const int64_t multiple =
        bz_min(BZ_MAX_SIDE,
               bz_max(json_integer_value(json_object_get(axes, "multiple")), recipe->multiple));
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
    BZ_TRY(settle_recipe(predictor, options, err));
    if (options->fov_x != 0 && predictor->recipe.kind != BRAZEN_RESULT_GEOMETRY)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "a field of view is only for a model that recovers geometry, such as MoGe-2");
    predictor->fov_x = options->fov_x;
    if (predictor->is_guess) explain_guess(predictor);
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
    brazen_tensor inputs[2]; // as many as a chosen plan has
    double ratio = 0;        // room for any type
    for (int i = 0; i < plan->input_count; i++) {
        inputs[i] = plan->inputs[i];
        if (strcmp(inputs[i].name, predictor->recipe.input) == 0) {
            BZ_TRY(bz_feed_frames(predictor, &inputs[i], frames, crop_index, err));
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
    BZ_TRY(bz_context_run_and_wait(predictor->context, inputs, plan->input_count, outputs, count,
                                   NULL, err));
    return bz_finish(predictor, outputs, count, photo, err);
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
    // Only logits can be summed over crops; anything else comes from the middle one.
    if (recipe->kind != BRAZEN_RESULT_CLASSES) return run_crop(predictor, frames, photo, 1, err);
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
    return predictor->recipe.kind;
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
