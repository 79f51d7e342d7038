// The GPU's executor. Each entry makes the GPU's context current, and restores the caller's.
#include "runtime/cuda/state.h"

#include <stdlib.h>
#include <string.h>

static bool accepts(const bz_plan *plan, const bz_device *device) {
    return plan->version >= 1 && plan->version <= BZ_CUDA_PLAN_VERSION &&
           bz_code_runs_on(&plan->target, &device->target);
}

static brazen_status enter(const bz_cuda_state *state, brazen_error *err) {
    return bz_cuda_enter(state->program->gpu, err);
}

static brazen_status leave(brazen_status status) {
    bz_cuda_leave();
    return status;
}

static brazen_status enter_device(const bz_device *device, const bz_cuda_gpu **gpu,
                                  brazen_error *err) {
    BZ_TRY(bz_cuda_find(device->ordinal, gpu, err));
    return bz_cuda_enter(*gpu, err);
}

static brazen_status allocate_weights(const bz_device *device, size_t bytes, uint64_t *address,
                                      brazen_error *err) {
    const bz_cuda_gpu *gpu;
    BZ_TRY(enter_device(device, &gpu, err));
    return leave(bz_cuda_allocate(bytes, "the weights", address, err));
}

// Entering fails once the driver has shut down at exit, having freed everything itself.
static void free_weights(const bz_device *device, uint64_t address) {
    const bz_cuda_gpu *gpu;
    if (enter_device(device, &gpu, NULL) != BRAZEN_OK) return;
    bz_cuda_free(address);
    bz_cuda_leave();
}

static void destroy_workspace(void *opaque) {
    bz_cuda_workspace *workspace = opaque;
    if (bz_cuda_enter(workspace->gpu, NULL) == BRAZEN_OK) {
        bz_cuda_close_workspace(workspace);
        bz_cuda_leave();
    }
    free(workspace);
}

static brazen_status create_workspace(const bz_device *device, void **out, brazen_error *err) {
    const bz_cuda_gpu *gpu;
    *out = NULL;
    BZ_TRY(enter_device(device, &gpu, err));
    bz_cuda_workspace *workspace = malloc(sizeof *workspace);
    if (!workspace) return leave(bz_out_of_memory(err));
    *workspace = (bz_cuda_workspace){.gpu = gpu, .threads = device->threads};
    const brazen_status status = leave(bz_cuda_open_workspace(workspace, err));
    if (status == BRAZEN_OK) *out = workspace;
    else destroy_workspace(workspace);
    return status;
}

static brazen_status wait_for_runs(void *opaque, brazen_error *err) {
    bz_cuda_workspace *workspace = opaque;
    if (!workspace->has_queued_runs) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(workspace->gpu, err));
    return leave(bz_cuda_wait(workspace, err));
}

static void destroy(void *opaque) {
    bz_cuda_state *state = opaque;
    if (!state) return;
    if (enter(state, NULL) == BRAZEN_OK) {
        bz_cuda_close_state(state);
        bz_cuda_leave();
    }
    bz_arena_free(&state->arena);
    free(state);
}

static brazen_status create(void *program, void *workspace, void **out, brazen_error *err) {
    *out = NULL;
    bz_cuda_state *state = malloc(sizeof *state);
    if (!state) return bz_out_of_memory(err);
    *state = (bz_cuda_state){.program = program, .workspace = workspace};
    brazen_status status = enter(state, err);
    if (status == BRAZEN_OK) status = leave(bz_cuda_open_state(state, err));
    if (status == BRAZEN_OK) *out = state;
    else destroy(state);
    return status;
}

static bool uses_gpu_memory(const bz_plan *plan, const bz_run *run) {
    for (int i = 0; i < plan->input_count + plan->output_count; i++)
        if (bz_run_tensor(plan, run, i)->memory != BRAZEN_HOST) return true;
    return false;
}

// Host tensors need no place in the default stream. On a stream of its own, a context's copies
// overlap the kernels of other contexts.
static brazen_status run_all(void *opaque, const bz_run *run, brazen_error *err) {
    bz_cuda_state *state = opaque;
    bz_run placed = *run;
    if (!run->stream && !uses_gpu_memory(state->program->plan, run))
        placed.stream = state->workspace->stream;
    BZ_TRY(enter(state, err));
    return leave(bz_cuda_run(state, &placed, err));
}

static bz_fault take_fault(void *state) {
    return bz_cuda_take_fault(&((bz_cuda_state *)state)->guard);
}

static bz_run on_own_stream(const bz_cuda_state *state, const bz_run *run) {
    return (bz_run){run->inputs, run->outputs, state->workspace->stream};
}

static brazen_status launch_step(bz_cuda_state *state, const bz_run *run, int step,
                                 brazen_error *err) {
    if (step == 0) {
        BZ_TRY(bz_cuda_check(bz_cuda.cuCtxSynchronize(), "cuCtxSynchronize", err));
        BZ_TRY(bz_cuda_bind(state, run, err));
    }
    const bool is_last = step == state->program->plan->step_count - 1;
    const int count = is_last ? state->launch_count - step : 1;
    BZ_TRY(bz_queue_launches(&state->launches[step], count, run->stream, err));
    BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, run->stream));
    return is_last ? bz_cuda_deliver(state, run, err) : BRAZEN_OK;
}

static brazen_status run_step(void *state, const bz_run *run, int step, brazen_error *err) {
    const bz_run own = on_own_stream(state, run);
    BZ_TRY(enter(state, err));
    return leave(launch_step(state, &own, step, err));
}

static brazen_status download(const bz_cuda_state *state, int buffer, size_t bytes, void *to,
                              brazen_error *err) {
    BZ_TRY(BZ_CUDA(err, cuMemcpyDtoHAsync, to, bz_cuda_buffer_address(state, buffer), bytes,
                   state->workspace->stream));
    return BZ_CUDA(err, cuStreamSynchronize, state->workspace->stream);
}

static brazen_status read_buffer(void *opaque, const bz_run *run, int index, void *to,
                                 brazen_error *err) {
    const bz_cuda_state *state = opaque;
    const bz_buffer *buffer = &state->program->plan->buffers[index];
    const size_t bytes = (size_t)buffer->bytes;
    if (bytes == 0) return BRAZEN_OK;
    if (buffer->home == BZ_IN_BLOB || buffer->home == BZ_IN_INPUT) {
        memcpy(to, buffer->home == BZ_IN_BLOB ? buffer->data : run->inputs[buffer->index].data,
               bytes);
        return BRAZEN_OK;
    }
    BZ_TRY(enter(state, err));
    return leave(download(state, index, bytes, to, err));
}

static brazen_status time_runs(void *state, const bz_run *run, bool with_copies, int count,
                               double *milliseconds, brazen_error *err) {
    const bz_run own = on_own_stream(state, run);
    BZ_TRY(enter(state, err));
    return leave(bz_cuda_time_runs(state, &own, with_copies, count, milliseconds, err));
}

static brazen_status trace_runs(void *state, const bz_run *run, bool with_copies, int in_flight,
                                int count, bz_run_trace *traces, brazen_error *err) {
    const bz_run own = on_own_stream(state, run);
    BZ_TRY(enter(state, err));
    return leave(bz_cuda_trace_runs(state, &own, with_copies, in_flight, count, traces, err));
}

static brazen_status time_steps(void *state, const bz_run *run, double *milliseconds,
                                brazen_error *err) {
    const bz_run own = on_own_stream(state, run);
    BZ_TRY(enter(state, err));
    return leave(bz_cuda_time_steps(state, &own, milliseconds, err));
}

const bz_executor bz_cuda_executor = {.accepts = accepts,
                                      .allocate_weights = allocate_weights,
                                      .free_weights = free_weights,
                                      .load = bz_cuda_load_program,
                                      .unload = bz_cuda_unload_program,
                                      .create_workspace = create_workspace,
                                      .destroy_workspace = destroy_workspace,
                                      .wait = wait_for_runs,
                                      .create = create,
                                      .destroy = destroy,
                                      .run = run_all,
                                      .take_fault = take_fault,
                                      .run_step = run_step,
                                      .read = read_buffer,
                                      .time = time_runs,
                                      .trace = trace_runs,
                                      .time_steps = time_steps};
