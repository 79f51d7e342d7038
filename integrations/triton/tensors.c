// Requests that hold the model's tensors, whose rows are merged into one batch.
#include "backend.h"

#include "base/number.h"
#include "base/shape.h"

// A smaller input is gathered on the host, where the runtime reads one that decides shapes.
#define LEAST_GPU_INPUT_BYTES 256

typedef struct {
    bz_batch *batch;
    bz_served_instance *served;
    brazen_tensor *inputs, *outputs;
    int input_count, output_count;
    bz_sent_input *sent; // by request and input
    int64_t *first_rows; // of each request, and then the end of the last
} merger;

static bool is_merged(const merger *m) { return m->served->model->max_batch > 0; }

// Where a request's part of a tensor starts. Unless requests are merged, it has the whole.
static size_t offset_in(const merger *m, const brazen_tensor *tensor, int request) {
    const int64_t rows = is_merged(m) ? tensor->shape.dims[0] : 1;
    return brazen_tensor_bytes(tensor) / (size_t)rows * (size_t)m->first_rows[request];
}

// ---- Inputs ----

static brazen_status find_input(triton_request *request, const brazen_tensor *port,
                                bz_sent_input *out, brazen_error *err) {
    BZ_TRY(bz_find_sent_input(request, port->name, bz_triton_type_name(port->dtype), out, err));
    if (port->shape.rank == 0 && out->shape.rank == 1 && out->shape.dims[0] == 1)
        out->shape = (brazen_shape){0}; // Triton has no scalars
    if (out->bytes == brazen_tensor_bytes(&(brazen_tensor){NULL, port->dtype, out->shape}))
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the data of '%s' does not fit its shape %s",
                   port->name, bz_shape_text(out->shape).text);
}

// Finds the request's inputs, and counts its rows. The first request sets the other sizes.
static brazen_status add_request(merger *m, int request, brazen_error *err) {
    bz_sent_input *sent = &m->sent[request * m->input_count];
    int64_t rows = 1;
    for (int i = 0; i < m->input_count; i++) {
        brazen_tensor *input = &m->inputs[i];
        BZ_TRY(find_input(m->batch->requests[request], input, &sent[i], err));
        if (request == 0) input->shape = sent[i].shape;
        if (!is_merged(m)) continue;
        if (i == 0) rows = sent[i].shape.dims[0];
        input->shape.dims[0] = rows;
        if (rows < 1 || !bz_same_shape(input->shape, sent[i].shape))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' does not fit the batch", input->name);
    }
    m->first_rows[request + 1] = m->first_rows[request] + rows;
    return BRAZEN_OK;
}

// An input stays on the GPU if any request has it there. One that is whole already is not copied.
static brazen_status place_input(merger *m, int port, bool *is_filled, brazen_error *err) {
    brazen_tensor *input = &m->inputs[port];
    const size_t bytes = brazen_tensor_bytes(input);
    const bool may_be_on_gpu = m->served->ordinal >= 0 && bytes >= LEAST_GPU_INPUT_BYTES;
    for (int request = 0; may_be_on_gpu && request < m->batch->count; request++) {
        const bz_sent_input *sent = &m->sent[request * m->input_count + port];
        bz_place first = {0};
        uint64_t first_bytes = 0;
        if (sent->buffer_count) BZ_TRY(bz_sent_buffer(sent, 0, &first, &first_bytes, err));
        if (!first.is_on_gpu) continue;
        *is_filled = first_bytes == bytes && first.ordinal == m->served->ordinal &&
                     (uintptr_t)first.data % brazen_dtype_size(input->dtype) == 0;
        if (!*is_filled)
            return bz_put_on_gpu(&m->served->gpu, m->served->ordinal, port, input, err);
        input->data = first.data;
        input->memory = BRAZEN_CUDA;
        return BRAZEN_OK;
    }
    return bz_allocate_tensors(input, 1, &m->batch->arena, err);
}

static brazen_status gather_input(merger *m, int port, brazen_error *err) {
    bz_gpu_memory *gpu = &m->served->gpu;
    const brazen_tensor *input = &m->inputs[port];
    bool is_filled = false;
    BZ_TRY(place_input(m, port, &is_filled, err));
    if (is_filled) return BRAZEN_OK;
    for (int request = 0; request < m->batch->count; request++)
        BZ_TRY(bz_gather_input(gpu, &m->sent[request * m->input_count + port],
                               bz_place_of(m->served, input, offset_in(m, input, request)), err));
    const size_t end = offset_in(m, input, m->batch->count);
    return bz_clear_place(gpu, bz_place_of(m->served, input, end), brazen_tensor_bytes(input) - end,
                          err);
}

static brazen_status gather_inputs(merger *m, brazen_error *err) {
    bz_batch *batch = m->batch;
    brazen_context *context = m->served->context;
    m->input_count = m->served->input_count;
    m->inputs =
        bz_copy(&batch->arena, m->served->ports, (size_t)m->input_count * sizeof *m->inputs);
    m->first_rows = BZ_NEW(&batch->arena, int64_t, batch->count + 1);
    m->sent = BZ_NEW(&batch->arena, bz_sent_input, batch->count * m->input_count);
    if (!m->inputs || !m->first_rows || !m->sent) return bz_out_of_memory(err);
    for (int request = 0; request < batch->count; request++) BZ_TRY(add_request(m, request, err));
    batch->rows = m->first_rows[batch->count];
    if (is_merged(m))
        BZ_TRY(bz_prepare_batch(context, m->inputs, m->input_count, batch->rows,
                                bz_max(m->served->model->max_batch, batch->rows), err));
    for (int port = 0; port < m->input_count; port++) BZ_TRY(gather_input(m, port, err));
    return brazen_context_prepare(context, m->inputs, m->input_count, err);
}

// ---- Outputs ----

// A server that cannot say fails here, which counts as the host.
static bool is_wanted_on_gpu(const merger *m, const char *output) {
    for (int request = 0; m->served->ordinal >= 0 && request < m->batch->count; request++) {
        int memory = TRITON_GPU_MEMORY;
        int64_t ordinal = m->served->ordinal;
        triton_error *error = TRITONBACKEND_RequestOutputBufferProperties(
            m->batch->requests[request], output, NULL, &memory, &ordinal);
        if (bz_from_triton(error, NULL) == BRAZEN_OK && memory == TRITON_GPU_MEMORY) return true;
    }
    return false;
}

static brazen_status place_outputs(merger *m, brazen_error *err) {
    const brazen_context *context = m->served->context;
    m->output_count = brazen_context_output_count(context);
    m->outputs = BZ_NEW(&m->batch->arena, brazen_tensor, m->output_count);
    if (!m->outputs) return bz_out_of_memory(err);
    for (int i = 0; i < m->output_count; i++) {
        brazen_tensor *output = &m->outputs[i];
        *output = *brazen_context_output(context, i);
        if (is_merged(m) &&
            (!output->shape.rank || output->shape.dims[0] != m->inputs->shape.dims[0]))
            return bz_fail(err, BRAZEN_BAD_MODEL, "the output '%s' does not follow the batch",
                           output->name);
        BZ_TRY(is_wanted_on_gpu(m, output->name)
                   ? bz_put_on_gpu(&m->served->gpu, m->served->ordinal, m->input_count + i, output,
                                   err)
                   : bz_allocate_tensors(output, 1, &m->batch->arena, err));
    }
    return BRAZEN_OK;
}

static brazen_status split_outputs(const merger *m, bz_answer *answers, brazen_error *err) {
    for (int request = 0; request < m->batch->count; request++) {
        brazen_tensor *own =
            bz_copy(&m->batch->arena, m->outputs, (size_t)m->output_count * sizeof *own);
        if (!own) return bz_out_of_memory(err);
        for (int i = 0; is_merged(m) && i < m->output_count; i++) {
            own[i].data = (char *)own[i].data + offset_in(m, &m->outputs[i], request);
            own[i].shape.dims[0] = m->first_rows[request + 1] - m->first_rows[request];
        }
        answers[request] = (bz_answer){BRAZEN_OK, own, m->output_count};
    }
    return BRAZEN_OK;
}

brazen_status bz_run_tensors(bz_batch *batch, bz_answer *answers, brazen_error *err) {
    merger m = {batch, batch->served};
    if (batch->count > 1 && !is_merged(&m)) return BRAZEN_UNSUPPORTED; // each then runs alone
    BZ_TRY(gather_inputs(&m, err));
    BZ_TRY(place_outputs(&m, err));
    batch->compute_start = bz_triton_now();
    BZ_TRY(brazen_context_run_and_wait(m.served->context, m.inputs, m.input_count, m.outputs,
                                       m.output_count, m.served->gpu.stream, err));
    batch->compute_end = bz_triton_now();
    return split_outputs(&m, answers, err);
}
