// A model's configuration, from its engine.
#include "backend.h"

#include "base/number.h"
#include "base/shape.h"

#include <string.h>

enum { USUAL_MAX_BATCH = 8 };

typedef struct {
    brazen_engine *engine;
    brazen_context *context;
    brazen_predictor *predictor;
    bz_arena arena;
    brazen_tensor *inputs; // of the engine's first plan
    int input_count;
    bool batches, sizes_vary; // the second is about sizes other than the batch
} survey;

// ---- Batching ----

static int64_t default_max_batch(const brazen_engine *engine) {
    const char *text = brazen_engine_describe(engine);
    json_t *description = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *plans = json_object_get(description, "plans");
    int64_t most = json_is_true(json_object_get(description, "stripped")) ? 0 : USUAL_MAX_BATCH;
    for (size_t i = 0; i < json_array_size(plans); i++) {
        const json_t *input =
            json_array_get(json_object_get(json_array_get(plans, i), "inputs"), 0);
        most = bz_max(most, json_integer_value(json_array_get(json_object_get(input, "shape"), 0)));
    }
    json_decref(description);
    return most;
}

static uint32_t next_random(uint32_t *seed) { return *seed = *seed * 1664525 + 1013904223; }

static void fill_rows(const brazen_tensor *tensor, int64_t first, int64_t end, uint32_t seed) {
    const int64_t length = bz_elements(tensor->shape) / tensor->shape.dims[0];
    for (int64_t i = first * length; i < end * length; i++) {
        next_random(&seed);
        bz_store_float(tensor->dtype, tensor->data, i,
                       bz_is_float(tensor->dtype) ? (seed >> 8) * 0x1p-24 : seed >> 31);
    }
}

// Runs a batch, then with its later rows changed, and then with its first row changed. One plan
// gives the same bits for what was kept, unless the model looks across the batch.
// BRAZEN_UNSUPPORTED means that it must not be batched.
static brazen_status check_rows_are_apart(survey *s, int64_t most, brazen_error *err) {
    for (int i = 0; i < s->input_count; i++) {
        const brazen_tensor *declared = brazen_engine_input(s->engine, i);
        if (!declared || declared->shape.rank < 1 || declared->shape.dims[0] >= 0)
            return bz_fail(err, BRAZEN_UNSUPPORTED, "the first size of an input is fixed");
    }
    if (most == 1) return BRAZEN_OK;
    brazen_tensor *inputs = bz_copy(&s->arena, s->inputs, (size_t)s->input_count * sizeof *inputs);
    if (!inputs) return bz_out_of_memory(err);
    if (bz_prepare_batch(s->context, inputs, s->input_count, 2, most, err) != BRAZEN_OK)
        return BRAZEN_UNSUPPORTED;
    BZ_TRY(bz_allocate_tensors(inputs, s->input_count, &s->arena, err));
    const int count = brazen_context_output_count(s->context);
    const int64_t batch = inputs->shape.dims[0];
    brazen_tensor *outputs[3];
    for (int turn = 0; turn < 3; turn++) {
        for (int i = 0; i < s->input_count; i++)
            fill_rows(&inputs[i], turn == 1, turn == 2 ? 1 : batch, 3 * i + turn + 1);
        BZ_TRY(bz_new_outputs(s->context, &s->arena, &outputs[turn], err));
        BZ_TRY(brazen_context_run(s->context, inputs, s->input_count, outputs[turn], count, NULL,
                                  err));
    }
    for (int i = 0; i < count; i++) {
        const brazen_tensor *output = &outputs[0][i];
        const size_t bytes = brazen_tensor_bytes(output), row = bytes / (size_t)batch;
        const char *second = outputs[1][i].data, *third = outputs[2][i].data;
        if (output->shape.rank < 1 || output->shape.dims[0] != batch ||
            memcmp(output->data, second, row) != 0 ||
            memcmp(second + row, third + row, bytes - row) != 0)
            return bz_fail(err, BRAZEN_UNSUPPORTED, "the output '%s' mixes the rows of a batch",
                           output->name);
    }
    return BRAZEN_OK;
}

static brazen_status use_batches(survey *s, json_t *config, int64_t most, brazen_error *err) {
    s->batches = true;
    const bool has_scheduler =
        json_object_get(config, "dynamic_batching") || json_object_get(config, "sequence_batching");
    if (json_object_set_new(config, "max_batch_size", json_integer(most)) ||
        (!has_scheduler && json_object_set_new(config, "dynamic_batching", json_object())))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}

// A configuration that lists its tensors has already decided whether they have a batch.
static brazen_status settle_batching(survey *s, json_t *config, bool may_change,
                                     brazen_error *err) {
    const int64_t asked = json_integer_value(json_object_get(config, "max_batch_size"));
    const bool is_open = may_change && !json_array_size(json_object_get(config, "input")) &&
                         !json_array_size(json_object_get(config, "output"));
    const int64_t most = asked ? asked : is_open ? default_max_batch(s->engine) : 0;
    if (!s->input_count || (!asked && most < 2)) return BRAZEN_OK;
    const brazen_status status = check_rows_are_apart(s, most, err);
    if (status == BRAZEN_UNSUPPORTED && !asked) return BRAZEN_OK;
    if (status != BRAZEN_OK) return bz_prefix(err, status, "max_batch_size must be 0");
    return use_batches(s, config, most, err);
}

// ---- Tensors ----

// Triton leaves the batch out of `dims`, and spells an empty shape as [1] that is reshaped.
static brazen_status list_tensor(const survey *s, json_t *list, const brazen_tensor *tensor,
                                 bool is_open, brazen_error *err) {
    json_t *dims = json_array();
    for (int axis = s->batches; axis < tensor->shape.rank; axis++)
        if (json_array_append_new(dims, json_integer(is_open ? -1 : tensor->shape.dims[axis])))
            return json_decref(dims), bz_out_of_memory(err);
    const bool is_empty = dims && !json_array_size(dims);
    if (is_empty) json_array_append_new(dims, json_integer(1));
    json_t *reshape = is_empty && s->batches ? json_pack("{s:[]}", "shape") : NULL;
    json_t *entry = json_pack("{s:s, s:s+, s:o, s:o*}", "name", tensor->name, "data_type", "TYPE_",
                              bz_triton_type_name(tensor->dtype), "dims", dims, "reshape", reshape);
    return json_array_append_new(list, entry) ? bz_out_of_memory(err) : BRAZEN_OK;
}

static brazen_status list_tensors(survey *s, json_t *inputs, json_t *outputs, brazen_error *err) {
    const bool lists_inputs = !json_array_size(inputs), lists_outputs = !json_array_size(outputs);
    BZ_TRY(brazen_context_prepare(s->context, NULL, 0, err));
    for (int i = 0; i < s->input_count; i++) {
        brazen_tensor input = *brazen_context_input(s->context, i);
        s->sizes_vary |= input.data != NULL; // its value decides shapes
        for (int j = 0; j < brazen_engine_input_count(s->engine); j++) {
            const brazen_tensor *declared = brazen_engine_input(s->engine, j);
            if (strcmp(declared->name, input.name) == 0 && declared->shape.rank == input.shape.rank)
                input.shape = declared->shape;
        }
        for (int axis = s->batches; axis < input.shape.rank; axis++)
            s->sizes_vary |= input.shape.dims[axis] < 0;
        if (lists_inputs) BZ_TRY(list_tensor(s, inputs, &input, false, err));
    }
    for (int i = 0; lists_outputs && i < brazen_context_output_count(s->context); i++)
        BZ_TRY(list_tensor(s, outputs, brazen_context_output(s->context, i), s->sizes_vary, err));
    return BRAZEN_OK;
}

// ---- Photos ----

// Only a prediction shows which results the model has, so one is made of noise.
static brazen_status list_results(survey *s, json_t *outputs, brazen_error *err) {
    brazen_tensor noise = {NULL, BRAZEN_U8, BZ_SHAPE(480, 640, 3)};
    BZ_TRY(bz_allocate_tensors(&noise, 1, &s->arena, err));
    uint32_t seed = 1;
    for (int64_t i = 0; i < bz_elements(noise.shape); i++)
        ((uint8_t *)noise.data)[i] = (uint8_t)(next_random(&seed) >> 24);
    BZ_TRY(brazen_predict(s->predictor, &noise, 1, err));
    for (int i = 0; i < brazen_predictor_result_count(s->predictor); i++) {
        brazen_tensor result = *brazen_predictor_result(s->predictor, i);
        result.shape.rank = (int)bz_min(result.shape.rank + 1, BRAZEN_MAX_RANK); // for the batch
        BZ_TRY(list_tensor(s, outputs, &result, true, err));
    }
    return BRAZEN_OK;
}

static brazen_status complete_for_photos(survey *s, json_t *config, brazen_error *err) {
    const int64_t asked = json_integer_value(json_object_get(config, "max_batch_size"));
    json_t *inputs = json_object_get(config, "input"), *outputs = json_object_get(config, "output");
    BZ_TRY(use_batches(s, config, asked ? asked : USUAL_MAX_BATCH, err));
    if (!json_array_size(inputs) &&
        json_array_append_new(inputs, json_pack("{s:s, s:s, s:[i]}", "name", BZ_PHOTO_INPUT,
                                                "data_type", "TYPE_STRING", "dims", 1)))
        return bz_out_of_memory(err);
    return json_array_size(outputs) ? BRAZEN_OK : list_results(s, outputs, err);
}

static brazen_status complete(survey *s, const bz_served_model *model, json_t *config,
                              bool may_change, brazen_error *err) {
    const brazen_context_options options = {.reporter = bz_triton_log};
    BZ_TRY(brazen_context_create(s->engine, &options, &s->context, err));
    if (model->takes_photos) {
        if (!may_change && json_integer_value(json_object_get(config, "max_batch_size")) < 1)
            return bz_fail(err, BRAZEN_BAD_FILE,
                           "a model that takes photos needs a max_batch_size");
        BZ_TRY(bz_new_predictor(model, s->context, &s->predictor, err));
        return complete_for_photos(s, config, err);
    }
    BZ_TRY(bz_first_inputs(s->context, &s->arena, &s->inputs, &s->input_count, err));
    BZ_TRY(settle_batching(s, config, may_change, err));
    return list_tensors(s, json_object_get(config, "input"), json_object_get(config, "output"),
                        err);
}

brazen_status bz_complete_config(const bz_served_model *model, json_t *config, bool may_change,
                                 brazen_error *err) {
    survey s = {model->engine};
    const brazen_status status = complete(&s, model, config, may_change, err);
    brazen_predictor_destroy(s.predictor);
    brazen_context_destroy(s.context);
    bz_arena_free(&s.arena);
    return status;
}
