#include "vision/predictor.h"

#include "base/json.h"
#include "vision/results/results.h"
#include "vision/settle.h"

#include <stdlib.h>
#include <string.h>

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

static brazen_status set_threshold(brazen_predictor *predictor, const char *name,
                                   const double *value, brazen_error *err) {
    if (!value) return BRAZEN_OK;
    if (brazen_predictor_kind(predictor) != BRAZEN_RESULT_BOXES)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "`score` and `iou` are for a detector, and this model's result is %s",
                       predictor->recipe.result.kind->name);
    if (!(*value >= 0 && *value <= 1))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "`score` and `iou` go from 0 to 1, and the %s is %g", name, *value);
    if (json_object_set_new(json_object_get(predictor->json, "result"), name, json_real(*value)))
        return bz_out_of_memory(err);
    return bz_parse_recipe(predictor->json, &predictor->recipe, err);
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
    BZ_TRY(set_threshold(predictor, "score", options->score, err));
    BZ_TRY(set_threshold(predictor, "iou", options->iou, err));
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
    if (options->batch < 0 || options->batch > BZ_MAX_SIDE)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "`batch` is %lld, expected 1 to %d",
                       (long long)options->batch, BZ_MAX_SIDE);
    predictor->forced = size;
    BZ_TRY(settle_recipe(predictor, options, err));
    if (options->fov_x != 0 && brazen_predictor_kind(predictor) != BRAZEN_RESULT_GEOMETRY)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "a field of view is only for a model that recovers geometry, such as MoGe-2");
    predictor->fov_x = options->fov_x;
    BZ_TRY(bz_choose_results(predictor, options->results, err));
    if (size.width) BZ_TRY(force_size(predictor, size, err));
    bz_choose_batch(predictor, (int)options->batch);
    return bz_create_pool(predictor->context->device.ordinal, &predictor->pool, err);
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

brazen_status bz_release_memory(brazen_predictor *predictor, brazen_error *err) {
    for (int i = 0; i < BZ_MEMORY_COUNT; i++)
        BZ_TRY(bz_release(&predictor->worker, &predictor->memory[i], err));
    for (int i = 0; i < predictor->results.count; i++)
        BZ_TRY(bz_release(&predictor->worker, &predictor->results.items[i].memory, err));
    return BRAZEN_OK;
}

void brazen_predictor_destroy(brazen_predictor *predictor) {
    if (!predictor) return;
    bz_release_memory(predictor, NULL);
    bz_stop_worker(&predictor->worker);
    brazen_prediction_destroy(predictor->last);
    bz_leave_pool(predictor->pool);
    bz_arena_free(&predictor->scratch);
    bz_arena_free(&predictor->arena);
    json_decref(predictor->json);
    free(predictor->text);
    free(predictor);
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

bool brazen_predictor_takes_pairs(const brazen_predictor *predictor) {
    return predictor->recipe.second_input;
}

int64_t brazen_predictor_pick_frame(const brazen_predictor *predictor, int index, int64_t length,
                                    double frames_per_second) {
    return bz_pick_frame(&predictor->recipe, index, length, frames_per_second);
}

int brazen_predictor_batch(const brazen_predictor *predictor) { return predictor->batch; }

void *brazen_predictor_allocate(const brazen_predictor *predictor, size_t bytes) {
    return bz_take_block(predictor->pool, bytes);
}

void brazen_predictor_free(const brazen_predictor *predictor, void *memory) {
    bz_return_block(predictor->pool, memory);
}
