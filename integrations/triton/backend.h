// A back end for NVIDIA's Triton Inference Server (docs/serving.md).
#pragma once

#include "base/arena.h"
#include "runtime/cuda/driver.h"
#include "triton_api.h"

#include <brazen/vision.h>
#include <jansson.h>

typedef struct {
    brazen_engine *engine;
    int64_t max_batch; // 0 when requests are not merged
    int threads;
    bool takes_photos;
    char *recipe; // for them, or NULL for the engine's own
} bz_served_model;
#define BZ_PHOTO_INPUT "photo"

typedef struct {
    bz_address address;
    size_t bytes;
} bz_gpu_buffer;

// What an instance needs for tensors in GPU memory. It stays zeroed until it meets one.
typedef struct {
    const bz_cuda_gpu *gpu;
    void *stream;
    bz_arena arena;
    BZ_LIST(bz_gpu_buffer) buffers; // for the inputs, then the outputs
} bz_gpu_memory;

typedef struct {
    const bz_served_model *model;
    brazen_context *context;
    brazen_predictor *predictor; // NULL unless the model takes photos
    int ordinal;                 // of its GPU, or -1
    bz_gpu_memory gpu;
    bz_arena arena;
    brazen_tensor *ports; // the inputs
    int input_count;
} bz_served_instance;

// ---- common.c ----

extern const brazen_reporter bz_triton_log;
// Both give success for success. The first takes over `error`.
brazen_status bz_from_triton(triton_error *error, brazen_error *err);
triton_error *bz_to_triton(brazen_status status, const brazen_error *err);
uint64_t bz_triton_now(void);                        // in nanoseconds
const char *bz_triton_type_name(brazen_dtype dtype); // "FP32", ...

// Chooses the engine's first plan, and lists its inputs without data.
brazen_status bz_first_inputs(brazen_context *context, bz_arena *arena, brazen_tensor **out,
                              int *count, brazen_error *err);
// Gives zeroed memory to each tensor.
brazen_status bz_allocate_tensors(brazen_tensor *tensors, int count, bz_arena *arena,
                                  brazen_error *err);
// The chosen plan's outputs, with memory.
brazen_status bz_new_outputs(const brazen_context *context, bz_arena *arena, brazen_tensor **out,
                             brazen_error *err);
// Chooses a plan for `rows` to `most` rows, and sets the inputs' first sizes to its batch.
brazen_status bz_prepare_batch(brazen_context *context, brazen_tensor *inputs, int count,
                               int64_t rows, int64_t most, brazen_error *err);

// For a model that takes photos. The caller owns `*out`.
brazen_status bz_new_predictor(const bz_served_model *model, brazen_context *context,
                               brazen_predictor **out, brazen_error *err);

// ---- config.c ----

// Fills in what `config` leaves out, and refuses batching that would mix requests' numbers.
brazen_status bz_complete_config(const bz_served_model *model, json_t *config, bool may_change,
                                 brazen_error *err);

// ---- memory.c ----

typedef struct {
    char *data;
    bool is_on_gpu;
    int64_t ordinal; // of that GPU
} bz_place;

bz_place bz_place_of(const bz_served_instance *served, const brazen_tensor *tensor, size_t offset);
// The copy has finished on return. Clearing GPU memory is only queued, on the instance's stream.
brazen_status bz_copy_place(bz_gpu_memory *gpu, bz_place to, bz_place from, size_t bytes,
                            brazen_error *err);
brazen_status bz_clear_place(bz_gpu_memory *gpu, bz_place place, size_t bytes, brazen_error *err);
// Gives the tensor the instance's buffer for that port, which grows as need be.
brazen_status bz_put_on_gpu(bz_gpu_memory *gpu, int ordinal, int port, brazen_tensor *tensor,
                            brazen_error *err);
void bz_free_gpu_memory(bz_gpu_memory *gpu);

// ---- requests.c ----

typedef struct {
    triton_instance *instance;
    bz_served_instance *served;
    triton_request **requests;
    int count;

    bz_arena arena;
    int64_t rows; // of all the requests
    uint64_t start, compute_start, compute_end;
} bz_batch;

typedef struct {
    brazen_status status;
    const brazen_tensor *outputs; // one request's own
    int output_count;
    brazen_prediction *prediction; // that they point into, or NULL
} bz_answer;

// ---- inputs.c ----

typedef struct {
    const char *name;
    triton_input *handle;
    brazen_shape shape;
    uint64_t bytes;
    uint32_t buffer_count;
} bz_sent_input;

brazen_status bz_find_sent_input(triton_request *request, const char *name, const char *type_name,
                                 bz_sent_input *out, brazen_error *err);
brazen_status bz_sent_buffer(const bz_sent_input *input, uint32_t index, bz_place *place,
                             uint64_t *bytes, brazen_error *err);
// Joins its buffers.
brazen_status bz_gather_input(bz_gpu_memory *gpu, const bz_sent_input *input, bz_place to,
                              brazen_error *err);

// ---- tensors.c and photos.c ----

// Each runs the batch, and fills in an answer for each of its requests.
brazen_status bz_run_tensors(bz_batch *batch, bz_answer *answers, brazen_error *err);
brazen_status bz_run_photos(bz_batch *batch, bz_answer *answers, brazen_error *err);
