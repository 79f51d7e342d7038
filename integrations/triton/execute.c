// Requests. They run as one batch, and if that fails one at a time, so that a bad one fails alone.
#include "backend.h"

#include "base/number.h"
#include "base/shape.h"

#include <string.h>
#include <time.h>

typedef struct {
    triton_instance *instance;
    const bz_served_instance *served;
    triton_request **requests;
    int count;

    bz_arena arena;
    int input_count;
    brazen_tensor *inputs, *outputs;
    int64_t *first_rows; // of each request, and then the end of the last
    uint64_t start, compute_start, compute_end;
} batch;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static bool is_merged(const batch *b) { return b->served->model->max_batch > 0; }

// Where a request's part of a tensor starts. Unless requests are merged, it has the whole.
static size_t offset_in(const batch *b, const brazen_tensor *tensor, int request) {
    const int64_t rows = is_merged(b) ? tensor->shape.dims[0] : 1;
    return brazen_tensor_bytes(tensor) / (size_t)rows * (size_t)b->first_rows[request];
}

static brazen_status refuse_gpu_memory(const char *name, brazen_error *err) {
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "'%s' is in GPU memory; send it in the request or in the host's shared memory",
                   name);
}

// ---- Inputs ----

typedef struct {
    triton_input *handle;
    brazen_shape shape;
    uint32_t buffer_count;
} sent_input;

static brazen_status find_input(triton_request *request, const brazen_tensor *port, sent_input *out,
                                brazen_error *err) {
    int type = 0;
    const int64_t *dims = NULL;
    uint32_t rank = 0;
    uint64_t bytes = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_RequestInput(request, port->name, &out->handle), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_InputProperties(out->handle, NULL, &type, &dims, &rank,
                                                        &bytes, &out->buffer_count),
                          err));
    if (type != TRITONSERVER_StringToDataType(bz_triton_type_name(port->dtype)))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' must be %s", port->name,
                       bz_triton_type_name(port->dtype));
    if (port->shape.rank == 0 && rank == 1 && dims[0] == 1) rank = 0; // Triton has no scalars
    if (rank > BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' has too many axes", port->name);
    out->shape = (brazen_shape){(int)rank};
    for (uint32_t axis = 0; axis < rank; axis++) out->shape.dims[axis] = dims[axis];
    BZ_TRY(bz_check_shape(out->shape, err));
    if (bytes == brazen_tensor_bytes(&(brazen_tensor){NULL, port->dtype, out->shape}))
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the data of '%s' does not fit its shape %s",
                   port->name, bz_shape_text(out->shape).text);
}

static brazen_status copy_input(const sent_input *input, const char *name, char *to, size_t room,
                                brazen_error *err) {
    for (uint32_t i = 0; i < input->buffer_count; i++) {
        const void *data = NULL;
        uint64_t bytes = 0;
        int memory = TRITON_HOST_MEMORY;
        int64_t ordinal = 0;
        BZ_TRY(bz_from_triton(
            TRITONBACKEND_InputBuffer(input->handle, i, &data, &bytes, &memory, &ordinal), err));
        if (memory == TRITON_GPU_MEMORY) return refuse_gpu_memory(name, err);
        if (bytes > room) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is too long", name);
        if (bytes) memcpy(to, data, bytes);
        to += bytes;
        room -= bytes;
    }
    return BRAZEN_OK;
}

// Finds the request's inputs, and counts its rows. The first request sets the other sizes.
static brazen_status add_request(batch *b, int request, sent_input *sent, brazen_error *err) {
    int64_t rows = 1;
    for (int i = 0; i < b->input_count; i++) {
        brazen_tensor *input = &b->inputs[i];
        BZ_TRY(find_input(b->requests[request], input, &sent[i], err));
        if (request == 0) input->shape = sent[i].shape;
        if (!is_merged(b)) continue;
        if (i == 0) rows = sent[i].shape.dims[0];
        input->shape.dims[0] = rows;
        if (rows < 1 || !bz_same_shape(input->shape, sent[i].shape))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' does not fit the batch", input->name);
    }
    b->first_rows[request + 1] = b->first_rows[request] + rows;
    return BRAZEN_OK;
}

static brazen_status gather_inputs(batch *b, brazen_error *err) {
    brazen_context *context = b->served->context;
    b->input_count = b->served->input_count;
    b->inputs = bz_copy(&b->arena, b->served->ports, (size_t)b->input_count * sizeof *b->inputs);
    b->first_rows = BZ_NEW(&b->arena, int64_t, b->count + 1);
    sent_input *sent = BZ_NEW(&b->arena, sent_input, b->count * b->input_count);
    if (!b->inputs || !b->first_rows || !sent) return bz_out_of_memory(err);
    for (int r = 0; r < b->count; r++) BZ_TRY(add_request(b, r, &sent[r * b->input_count], err));
    if (is_merged(b))
        BZ_TRY(bz_prepare_batch(context, b->inputs, b->input_count, b->first_rows[b->count],
                                bz_max(b->served->model->max_batch, b->first_rows[b->count]), err));
    BZ_TRY(bz_allocate_tensors(b->inputs, b->input_count, &b->arena, err));
    for (int r = 0; r < b->count; r++) {
        for (const brazen_tensor *x = b->inputs; x < b->inputs + b->input_count; x++, sent++) {
            const size_t start = offset_in(b, x, r), end = offset_in(b, x, r + 1);
            BZ_TRY(copy_input(sent, x->name, (char *)x->data + start, end - start, err));
        }
    }
    return brazen_context_prepare(context, b->inputs, b->input_count, err);
}

static brazen_status run(batch *b, brazen_error *err) {
    brazen_context *context = b->served->context;
    if (b->count > 1 && !is_merged(b)) return BRAZEN_UNSUPPORTED; // each then runs alone
    BZ_TRY(gather_inputs(b, err));
    BZ_TRY(bz_new_outputs(context, &b->arena, &b->outputs, err));
    const int count = brazen_context_output_count(context);
    for (int i = 0; is_merged(b) && i < count; i++)
        if (!b->outputs[i].shape.rank || b->outputs[i].shape.dims[0] != b->inputs->shape.dims[0])
            return bz_fail(err, BRAZEN_BAD_MODEL, "the output '%s' does not follow the batch",
                           b->outputs[i].name);
    b->compute_start = now();
    BZ_TRY(brazen_context_run(context, b->inputs, b->input_count, b->outputs, count, NULL, err));
    b->compute_end = now();
    return BRAZEN_OK;
}

// ---- Responses ----

static brazen_status add_output(const batch *b, int request, const char *name,
                                triton_response *response, brazen_error *err) {
    const brazen_tensor *output = b->outputs;
    const brazen_tensor *end = output + brazen_context_output_count(b->served->context);
    while (output < end && strcmp(output->name, name) != 0) output++;
    if (output == end) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine gives no '%s'", name);
    brazen_shape shape = output->shape.rank ? output->shape : BZ_SHAPE(1);
    if (is_merged(b)) shape.dims[0] = b->first_rows[request + 1] - b->first_rows[request];
    const size_t start = offset_in(b, output, request);
    const size_t bytes = offset_in(b, output, request + 1) - start;
    const int type = TRITONSERVER_StringToDataType(bz_triton_type_name(output->dtype));
    triton_output *handle = NULL;
    void *data = NULL;
    int memory = TRITON_HOST_MEMORY;
    int64_t ordinal = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_ResponseOutput(response, &handle, name, type, shape.dims,
                                                       (uint32_t)shape.rank),
                          err));
    BZ_TRY(
        bz_from_triton(TRITONBACKEND_OutputBuffer(handle, &data, bytes, &memory, &ordinal), err));
    if (memory == TRITON_GPU_MEMORY) return refuse_gpu_memory(name, err);
    if (bytes) memcpy(data, (const char *)output->data + start, bytes);
    return BRAZEN_OK;
}

static brazen_status add_outputs(const batch *b, int request, triton_response *response,
                                 brazen_error *err) {
    uint32_t count = 0;
    BZ_TRY(bz_from_triton(TRITONBACKEND_RequestOutputCount(b->requests[request], &count), err));
    for (uint32_t i = 0; i < count; i++) {
        const char *name = NULL;
        BZ_TRY(
            bz_from_triton(TRITONBACKEND_RequestOutputName(b->requests[request], i, &name), err));
        BZ_TRY(add_output(b, request, name, response, err));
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

static void respond(const batch *b, int request, brazen_status status, brazen_error *err) {
    triton_request *handle = b->requests[request];
    triton_response *response = NULL;
    if (succeeds(TRITONBACKEND_ResponseNew(&response, handle))) {
        if (status == BRAZEN_OK) status = add_outputs(b, request, response, err);
        succeeds(TRITONBACKEND_ModelInstanceReportStatistics(
            b->instance, handle, status == BRAZEN_OK, b->start, b->compute_start, b->compute_end,
            now()));
        triton_error *error = bz_to_triton(status, err);
        succeeds(TRITONBACKEND_ResponseSend(response, TRITON_FINAL_RESPONSE, error));
        if (error) TRITONSERVER_ErrorDelete(error);
    }
    succeeds(TRITONBACKEND_RequestRelease(handle, TRITON_RELEASE_ALL));
}

// False when several requests failed together, and so are still unanswered.
static bool answer(batch b) {
    brazen_error err;
    b.start = b.compute_start = b.compute_end = now();
    const brazen_status status = run(&b, &err);
    const bool answers = status == BRAZEN_OK || b.count == 1;
    if (status == BRAZEN_OK)
        succeeds(TRITONBACKEND_ModelInstanceReportBatchStatistics(
            b.instance, (uint64_t)b.first_rows[b.count], b.start, b.compute_start, b.compute_end,
            now()));
    for (int request = 0; answers && request < b.count; request++)
        respond(&b, request, status, &err);
    bz_arena_free(&b.arena);
    return answers;
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *instance,
                                                 triton_request **requests, uint32_t count) {
    void *served = NULL;
    triton_error *error = TRITONBACKEND_ModelInstanceState(instance, &served);
    if (error || answer((batch){instance, served, requests, (int)count})) return error;
    for (uint32_t i = 0; i < count; i++) answer((batch){instance, served, &requests[i], 1});
    return NULL;
}
