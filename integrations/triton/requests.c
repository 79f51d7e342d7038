// Reading requests and answering them, whether they hold tensors or photos.
#include "backend.h"

#include "base/shape.h"

#include <string.h>
#include <time.h>

uint64_t bz_triton_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// ---- Inputs ----

brazen_status bz_find_sent_input(triton_request *request, const char *name, const char *type_name,
                                 bz_sent_input *out, brazen_error *err) {
    int type = 0;
    const int64_t *dims = NULL;
    uint32_t rank = 0;
    *out = (bz_sent_input){.name = name};
    BZ_TRY(bz_from_triton(TRITONBACKEND_RequestInput(request, name, &out->handle), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_InputProperties(out->handle, NULL, &type, &dims, &rank,
                                                        &out->bytes, &out->buffer_count),
                          err));
    if (type != TRITONSERVER_StringToDataType(type_name))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' must be %s", name, type_name);
    if (rank > BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' has too many axes", name);
    out->shape.rank = (int)rank;
    for (uint32_t axis = 0; axis < rank; axis++) out->shape.dims[axis] = dims[axis];
    return bz_check_shape(out->shape, err);
}

brazen_status bz_sent_buffer(const bz_sent_input *input, uint32_t index, bz_place *place,
                             uint64_t *bytes, brazen_error *err) {
    const void *data = NULL;
    int memory = TRITON_HOST_MEMORY;
    int64_t ordinal = 0;
    BZ_TRY(bz_from_triton(
        TRITONBACKEND_InputBuffer(input->handle, index, &data, bytes, &memory, &ordinal), err));
    *place = (bz_place){(char *)data, memory == TRITON_GPU_MEMORY, ordinal};
    return BRAZEN_OK;
}

brazen_status bz_gather_input(bz_gpu_memory *gpu, const bz_sent_input *input, bz_place to,
                              brazen_error *err) {
    uint64_t room = input->bytes;
    for (uint32_t i = 0; i < input->buffer_count; i++) {
        bz_place from;
        uint64_t bytes = 0;
        BZ_TRY(bz_sent_buffer(input, i, &from, &bytes, err));
        if (bytes > room) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is too long", input->name);
        BZ_TRY(bz_copy_place(gpu, to, from, bytes, err));
        to.data += bytes;
        room -= bytes;
    }
    return room ? bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is too short", input->name) : BRAZEN_OK;
}

// ---- Responses ----

bz_place bz_place_of(const bz_served_instance *served, const brazen_tensor *tensor, size_t offset) {
    return (bz_place){(char *)tensor->data + offset, tensor->memory == BRAZEN_CUDA,
                      served->ordinal};
}

static brazen_status add_output(bz_served_instance *served, const brazen_tensor *output,
                                triton_response *response, brazen_error *err) {
    const brazen_shape shape = output->shape.rank ? output->shape : BZ_SHAPE(1);
    const size_t bytes = brazen_tensor_bytes(output);
    const int type = TRITONSERVER_StringToDataType(bz_triton_type_name(output->dtype));
    const bz_place from = bz_place_of(served, output, 0);
    triton_output *handle = NULL;
    void *data = NULL;
    // Both go in as a wish, and come back as what the server gives.
    int memory = from.is_on_gpu ? TRITON_GPU_MEMORY : TRITON_HOST_MEMORY;
    int64_t ordinal = from.is_on_gpu ? from.ordinal : 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ResponseOutput(response, &handle, output->name, type,
                                                       shape.dims, (uint32_t)shape.rank),
                          err));
    BZ_TRY(
        bz_from_triton(TRITONBACKEND_OutputBuffer(handle, &data, bytes, &memory, &ordinal), err));
    return bz_copy_place(&served->gpu, (bz_place){data, memory == TRITON_GPU_MEMORY, ordinal}, from,
                         bytes, err);
}

static brazen_status add_outputs(bz_served_instance *served, triton_request *request,
                                 const bz_answer *answer, triton_response *response,
                                 brazen_error *err) {
    uint32_t count = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_RequestOutputCount(request, &count), err));
    for (uint32_t i = 0; i < count; i++) {
        const char *name = NULL;
        BZ_TRY(bz_from_triton(TRITONBACKEND_RequestOutputName(request, i, &name), err));
        const brazen_tensor *output = answer->outputs, *end = output + answer->output_count;
        while (output < end && strcmp(output->name, name) != 0) output++;
        if (output == end)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine gives no '%s'", name);
        BZ_TRY(add_output(served, output, response, err));
    }
    return BRAZEN_OK;
}

// For faults that no client can be told of.
static bool succeeds(triton_error *error) {
    brazen_error err;
    if (bz_from_triton(error, &err) == BRAZEN_OK) return true;
    bz_note(&bz_triton_log, "%s", err.message);
    return false;
}

static void respond(const bz_batch *batch, int request, bz_answer answer, brazen_error *err) {
    triton_request *handle = batch->requests[request];
    triton_response *response = NULL;
    if (succeeds(TRITONBACKEND_ResponseNew(&response, handle))) {
        if (answer.status == BRAZEN_OK)
            answer.status = add_outputs(batch->served, handle, &answer, response, err);
        succeeds(TRITONBACKEND_ModelInstanceReportStatistics(
            batch->instance, handle, answer.status == BRAZEN_OK, batch->start, batch->compute_start,
            batch->compute_end, bz_triton_now()));
        triton_error *error = bz_to_triton(answer.status, err);
        succeeds(TRITONBACKEND_ResponseSend(response, TRITON_FINAL_RESPONSE, error));
        if (error) TRITONSERVER_ErrorDelete(error);
    }
    succeeds(TRITONBACKEND_RequestRelease(handle, TRITON_RELEASE_ALL));
}

// Requests run as one batch, and if that fails one at a time, so that a bad one fails alone.
// Returns false when several failed together, and so are still unanswered.
static bool answer(bz_batch batch) {
    brazen_error err;
    batch.start = batch.compute_start = batch.compute_end = bz_triton_now();
    bz_answer *answers = BZ_NEW(&batch.arena, bz_answer, batch.count);
    const brazen_status status = !answers                  ? bz_out_of_memory(&err)
                                 : batch.served->predictor ? bz_run_photos(&batch, answers, &err)
                                                           : bz_run_tensors(&batch, answers, &err);
    const bool is_answered = status == BRAZEN_OK || batch.count == 1;
    if (status == BRAZEN_OK)
        succeeds(TRITONBACKEND_ModelInstanceReportBatchStatistics(
            batch.instance, (uint64_t)batch.rows, batch.start, batch.compute_start,
            batch.compute_end, bz_triton_now()));
    for (int i = 0; is_answered && i < batch.count; i++)
        respond(&batch, i, status == BRAZEN_OK ? answers[i] : (bz_answer){status}, &err);
    for (int i = 0; answers && i < batch.count; i++)
        brazen_prediction_destroy(answers[i].prediction);
    bz_arena_free(&batch.arena);
    return is_answered;
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *instance,
                                                 triton_request **requests, uint32_t count) {
    void *served = NULL;
    triton_error *error = TRITONBACKEND_ModelInstanceState(instance, &served);
    if (error || answer((bz_batch){instance, served, requests, (int)count})) return error;
    for (uint32_t i = 0; i < count; i++) answer((bz_batch){instance, served, &requests[i], 1});
    return NULL;
}
