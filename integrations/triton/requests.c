// Running requests and answering them, whether they hold tensors or photos.
#include "backend.h"

#include "base/shape.h"

#include <string.h>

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
