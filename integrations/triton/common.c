#include "backend.h"

#include "base/number.h"

#include <time.h>

static void log_note(void *user, const char *text) {
    (void)user;
    bz_from_triton(TRITONSERVER_LogMessage(TRITON_WARNING, "brazen", 0, text), NULL);
}

const brazen_reporter bz_triton_log = {.note = log_note};

brazen_status bz_from_triton(triton_error *error, brazen_error *err) {
    if (!error) return BRAZEN_OK;
    bz_write_error(err, "%s", TRITONSERVER_ErrorMessage(error));
    TRITONSERVER_ErrorDelete(error);
    return BRAZEN_BAD_ARGUMENT;
}

triton_error *bz_to_triton(brazen_status status, const brazen_error *err) {
    if (status == BRAZEN_OK) return NULL;
    const bool is_ours = status == BRAZEN_OUT_OF_MEMORY || status == BRAZEN_SYSTEM_ERROR;
    return TRITONSERVER_ErrorNew(is_ours ? TRITON_INTERNAL_ERROR : TRITON_INVALID_ARGUMENT,
                                 err->message);
}

const char *bz_triton_type_name(brazen_dtype dtype) {
    static const char *const names[] = {
        [BRAZEN_F32] = "FP32",   [BRAZEN_F16] = "FP16",   [BRAZEN_BF16] = "BF16",
        [BRAZEN_F64] = "FP64",   [BRAZEN_I8] = "INT8",    [BRAZEN_I16] = "INT16",
        [BRAZEN_I32] = "INT32",  [BRAZEN_I64] = "INT64",  [BRAZEN_U8] = "UINT8",
        [BRAZEN_U16] = "UINT16", [BRAZEN_U32] = "UINT32", [BRAZEN_U64] = "UINT64",
        [BRAZEN_BOOL] = "BOOL"};
    return names[dtype];
}

brazen_status bz_first_inputs(brazen_context *context, bz_arena *arena, brazen_tensor **out,
                              int *count, brazen_error *err) {
    BZ_TRY(brazen_context_prepare(context, NULL, 0, err));
    *count = brazen_context_input_count(context);
    *out = BZ_NEW(arena, brazen_tensor, *count);
    if (!*out) return bz_out_of_memory(err);
    for (int i = 0; i < *count; i++) {
        const brazen_tensor *port = brazen_context_input(context, i);
        (*out)[i] = (brazen_tensor){bz_strdup(arena, port->name), port->dtype, port->shape};
        if (!(*out)[i].name) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_allocate_tensors(brazen_tensor *tensors, int count, bz_arena *arena,
                                  brazen_error *err) {
    for (int i = 0; i < count; i++) {
        tensors[i].data = bz_alloc(arena, brazen_tensor_bytes(&tensors[i]), 1);
        if (!tensors[i].data) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_new_outputs(const brazen_context *context, bz_arena *arena, brazen_tensor **out,
                             brazen_error *err) {
    const int count = brazen_context_output_count(context);
    *out = BZ_NEW(arena, brazen_tensor, count);
    if (!*out) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) (*out)[i] = *brazen_context_output(context, i);
    return bz_allocate_tensors(*out, count, arena, err);
}

static brazen_status prepare_for(brazen_context *context, brazen_tensor *inputs, int count,
                                 int64_t batch, brazen_error *err) {
    for (int i = 0; i < count; i++) inputs[i].shape.dims[0] = batch;
    return brazen_context_prepare(context, inputs, count, err);
}

// Rounding up to a power of two keeps the plans few. A stripped engine has only those it came with.
brazen_status bz_prepare_batch(brazen_context *context, brazen_tensor *inputs, int count,
                               int64_t rows, int64_t most, brazen_error *err) {
    int64_t batch = 1;
    while (batch < rows) batch *= 2;
    brazen_status status = prepare_for(context, inputs, count, bz_min(batch, most), err);
    for (batch = rows; status == BRAZEN_NO_PLAN && batch <= most; batch++)
        status = prepare_for(context, inputs, count, batch, err);
    return status;
}

brazen_status bz_new_predictor(const bz_served_model *model, brazen_context *context,
                               brazen_predictor **out, brazen_error *err) {
    BZ_TRY(brazen_predictor_create(context, &(brazen_predictor_options){model->recipe}, out, err));
    if (brazen_predictor_frame_count(*out) == 1) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED, "the model takes videos, so serve its tensors");
}

uint64_t bz_triton_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}
