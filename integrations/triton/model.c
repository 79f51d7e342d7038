// Loading and unloading. A model is an engine, and each of its instances a context.
#include "backend.h"
#include "base/json.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
    (void)backend;
    uint32_t major = 0, minor = 0;
    triton_error *error = TRITONBACKEND_ApiVersion(&major, &minor);
    if (error || major == TRITON_API_MAJOR) return error;
    return TRITONSERVER_ErrorNew(TRITON_INTERNAL_ERROR, "Brazen needs Triton's back-end API 1");
}

static brazen_status read_config(triton_model *model, json_t **out, brazen_error *err) {
    triton_message *message = NULL;
    const char *text = NULL;
    size_t size = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelConfig(model, TRITON_CONFIG_VERSION, &message), err));
    const brazen_status status =
        bz_from_triton(TRITONSERVER_MessageSerializeToJson(message, &text, &size), err);
    *out = status == BRAZEN_OK ? json_loadb(text, size, 0, NULL) : NULL;
    bz_from_triton(TRITONSERVER_MessageDelete(message), NULL);
    BZ_TRY(status);
    return *out ? BRAZEN_OK : bz_fail(err, BRAZEN_BAD_FILE, "cannot read the configuration");
}

static brazen_status write_config(triton_model *model, const json_t *config, brazen_error *err) {
    char *text = bz_json_dump(config, 0);
    if (!text) return bz_out_of_memory(err);
    triton_message *message = NULL;
    triton_error *error = TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text));
    free(text);
    BZ_TRY(bz_from_triton(error, err));
    error = TRITONBACKEND_ModelSetConfig(model, TRITON_CONFIG_VERSION, message);
    bz_from_triton(TRITONSERVER_MessageDelete(message), NULL);
    return bz_from_triton(error, err);
}

static brazen_status open_engine(triton_model *model, const json_t *config, brazen_engine **out,
                                 brazen_error *err) {
    const char *folder = NULL;
    const char *name = json_string_value(json_object_get(config, "default_model_filename"));
    int kind = 0;
    uint64_t version = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelRepository(model, &kind, &folder), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelVersion(model, &version), err));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%" PRIu64 "/%s", folder, version,
             name && *name ? name : "model.brz");
    return brazen_engine_open(path, out, err);
}

// NULL when the configuration lacks it.
static const char *parameter(const json_t *config, const char *key) {
    const json_t *value = json_object_get(json_object_get(config, "parameters"), key);
    return json_string_value(json_object_get(value, "string_value"));
}

static brazen_status read_kind(const json_t *config, bz_served_model *out, brazen_error *err) {
    const char *kind = parameter(config, "takes"), *recipe = parameter(config, "recipe");
    out->takes_photos = kind && strcmp(kind, "photos") == 0;
    if (kind && !out->takes_photos && strcmp(kind, "tensors") != 0)
        return bz_fail(err, BRAZEN_BAD_FILE, "'takes' is '%s', expected tensors or photos", kind);
    if (recipe && !out->takes_photos)
        return bz_fail(err, BRAZEN_BAD_FILE, "'recipe' is for a model whose 'takes' is photos");
    out->recipe = recipe ? strdup(recipe) : NULL;
    return recipe && !out->recipe ? bz_out_of_memory(err) : BRAZEN_OK;
}

static brazen_status read_threads(const json_t *config, int *out, brazen_error *err) {
    const char *text = parameter(config, "threads");
    if (!text) return BRAZEN_OK;
    char *end = NULL;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > INT_MAX)
        return bz_fail(err, BRAZEN_BAD_FILE, "'threads' is '%s', expected a number from 1", text);
    *out = (int)count;
    return BRAZEN_OK;
}

static brazen_status load(triton_model *model, json_t *config, bz_served_model *out,
                          brazen_error *err) {
    bool may_change = false;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelAutoCompleteConfig(model, &may_change), err));
    BZ_TRY(read_threads(config, &out->threads, err));
    BZ_TRY(read_kind(config, out, err));
    BZ_TRY(open_engine(model, config, &out->engine, err));
    BZ_TRY(bz_complete_config(out, config, may_change, err));
    out->max_batch = json_integer_value(json_object_get(config, "max_batch_size"));
    if (may_change) BZ_TRY(write_config(model, config, err));
    return bz_from_triton(TRITONBACKEND_ModelSetState(model, out), err);
}

static void unload(bz_served_model *served) {
    if (!served) return;
    brazen_engine_destroy(served->engine);
    free(served->recipe);
    free(served);
}

triton_error *TRITONBACKEND_ModelInitialize(triton_model *model) {
    brazen_error err;
    json_t *config = NULL;
    bz_served_model *served = calloc(1, sizeof *served);
    brazen_status status = served ? read_config(model, &config, &err) : bz_out_of_memory(&err);
    if (status == BRAZEN_OK) status = load(model, config, served, &err);
    if (status != BRAZEN_OK) unload(served);
    json_decref(config);
    return bz_to_triton(status, &err); // NOLINT(clang-analyzer-unix.Malloc): the server has it
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *model) {
    void *served = NULL;
    triton_error *error = TRITONBACKEND_ModelState(model, &served);
    unload(served);
    return error;
}

static brazen_status start(triton_instance *instance, bz_served_instance *out, brazen_error *err) {
    triton_model *model = NULL;
    void *served = NULL;
    int kind = 0;
    int32_t ordinal = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelInstanceModel(instance, &model), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelState(model, &served), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelInstanceKind(instance, &kind), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_ModelInstanceDeviceId(instance, &ordinal), err));
    out->model = served;
    out->ordinal = kind == TRITON_GPU_INSTANCE ? ordinal : -1;
    char device[24] = "cpu";
    if (kind == TRITON_GPU_INSTANCE) snprintf(device, sizeof device, "cuda:%d", ordinal);
    const brazen_context_options options = {device, out->model->threads, bz_triton_log};
    BZ_TRY(brazen_context_create(out->model->engine, &options, &out->context, err));
    if (out->model->takes_photos)
        BZ_TRY(bz_new_predictor(out->model, out->context, &out->predictor, err));
    else BZ_TRY(bz_first_inputs(out->context, &out->arena, &out->ports, &out->input_count, err));
    return bz_from_triton(TRITONBACKEND_ModelInstanceSetState(instance, out), err);
}

static void stop(bz_served_instance *served) {
    if (!served) return;
    brazen_predictor_destroy(served->predictor);
    brazen_context_destroy(served->context);
    bz_free_gpu_memory(&served->gpu);
    bz_arena_free(&served->arena);
    free(served);
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *instance) {
    brazen_error err;
    bz_served_instance *served = calloc(1, sizeof *served);
    const brazen_status status = served ? start(instance, served, &err) : bz_out_of_memory(&err);
    if (status != BRAZEN_OK) stop(served);
    return bz_to_triton(status, &err); // NOLINT(clang-analyzer-unix.Malloc): the server has it
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *instance) {
    void *served = NULL;
    triton_error *error = TRITONBACKEND_ModelInstanceState(instance, &served);
    stop(served);
    return error;
}
