// A back end for NVIDIA's Triton Inference Server (docs/serving.md).
#pragma once

#include "base/arena.h"
#include "triton_api.h"

#include <jansson.h>

typedef struct {
    brazen_engine *engine;
    int64_t max_batch; // 0 when requests are not merged
    int threads;
} bz_served_model;

typedef struct {
    const bz_served_model *model;
    brazen_context *context;
    bz_arena arena;
    brazen_tensor *ports; // the inputs
    int input_count;
} bz_served_instance;

// ---- common.c ----

extern const brazen_reporter bz_triton_log;
// Both give success for success. The first takes over `error`.
brazen_status bz_from_triton(triton_error *error, brazen_error *err);
triton_error *bz_to_triton(brazen_status status, const brazen_error *err);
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

// ---- config.c ----

// Fills in what `config` leaves out, and refuses batching that would mix requests' numbers.
brazen_status bz_complete_config(brazen_engine *engine, json_t *config, bool may_change,
                                 brazen_error *err);
