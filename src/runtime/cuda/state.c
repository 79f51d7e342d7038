#include "runtime/cuda/state.h"

enum { KERNEL_ALIGNMENT = 16 };

static int port_count(const bz_cuda_state *state) {
    return state->program->plan->input_count + state->program->plan->output_count;
}

static const brazen_tensor *tensor_of(const bz_cuda_state *state, const bz_run *run, int port) {
    return bz_run_tensor(state->program->plan, run, port);
}

static bz_address address_of(const brazen_tensor *tensor) { return (uintptr_t)tensor->data; }

bz_address bz_cuda_buffer_address(const bz_cuda_state *state, int index) {
    const bz_plan *plan = state->program->plan;
    const bz_buffer *buffer = &plan->buffers[index];
    switch (buffer->home) {
    case BZ_IN_INPUT: return state->ports[buffer->index].address;
    case BZ_IN_OUTPUT: return state->ports[plan->input_count + buffer->index].address;
    case BZ_IN_ARENA: return state->placed_at + (bz_address)buffer->index;
    default: return state->program->blobs[index];
    }
}

static void point_launch(bz_cuda_state *state, int index) {
    const bz_cuda_step *step = &state->program->steps[index];
    for (int i = 0; i < step->buffer_count; i++) {
        const bz_address address =
            bz_cuda_buffer_address(state, step->buffers[i]) + (bz_address)step->starts[i];
        if (state->launches[index].words[i] != address)
            bz_mark_step_stale(&state->recordings, index);
        state->launches[index].words[i] = address;
    }
}

static bz_hints hints_of(const bz_cuda_program *program, int index) {
    bz_hints hints = bz_first_hints(index);
    hints.pace = program->steps[index].pace;
    const bz_cuda_step *next = &program->steps[index + 1];
    for (int i = 0; index + 1 < program->plan->step_count && i < next->buffer_count; i++) {
        const bz_address blob = program->blobs[next->buffers[i]];
        const uint64_t bytes = (uint64_t)program->plan->buffers[next->buffers[i]].bytes;
        if (blob) bz_offer_upcoming(&hints, blob, bytes);
    }
    // More would push this step's own operands out of the cache.
    const uint64_t room = (uint64_t)program->gpu->l2_bytes / 4;
    if (hints.upcoming_bytes > room) hints.upcoming_bytes = room;
    return hints;
}

static brazen_status place_launch(bz_cuda_state *state, int index, brazen_error *err) {
    const bz_cuda_step *step = &state->program->steps[index];
    bz_launch *launch = &state->launches[index];
    point_launch(state, index);
    for (int i = 0; i < launch->map_count; i++) {
        const brazen_status status =
            bz_encode_map(&step->recipes[i], bz_cuda_buffer_address(state, step->map_buffers[i]),
                          &launch->maps[i], err);
        if (status != BRAZEN_OK)
            return bz_prefix(err, status, "step %d (%s)", index,
                             state->program->plan->steps[index].tactic);
    }
    return BRAZEN_OK;
}

static brazen_status follow_exchange(bz_cuda_state *state, brazen_error *err) {
    const bz_cuda_program *program = state->program;
    BZ_TRY(bz_cuda_fit_exchange(state->workspace, state->memory, program->exchange_bytes, err));
    for (int i = 0; program->exchange_bytes && i < program->plan->step_count; i++) {
        if (!program->steps[i].uses_exchange) continue;
        if (state->launches[i].exchange != state->memory->exchange)
            bz_mark_step_stale(&state->recordings, i);
        state->launches[i].exchange = state->memory->exchange;
    }
    return BRAZEN_OK;
}

// A larger plan may have moved the arena, or the exchange, since the last run.
static brazen_status follow_arena(bz_cuda_state *state, brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    BZ_TRY(follow_exchange(state, err));
    BZ_TRY(bz_cuda_fit_memory(state->workspace, state->memory, (size_t)plan->arena_bytes,
                              port_count(state), err));
    if (state->placed_at == state->memory->arena) return BRAZEN_OK;
    state->placed_at = state->memory->arena;
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < plan->step_count && status == BRAZEN_OK; i++)
        status = place_launch(state, i, err);
    if (status != BRAZEN_OK) state->placed_at = 0;
    return status;
}

static brazen_status add_seal(bz_cuda_state *state, brazen_error *err) {
    const bz_cuda_program *program = state->program;
    const bz_plan *plan = program->plan;
    bz_launch *seal = &state->launches[plan->step_count];
    BZ_TRY(bz_cuda_open_guard(&state->guard, plan->step_count, state->workspace->stream, err));
    if (!bz_cuda_make_seal(&state->guard, plan, &state->arena, seal)) return bz_out_of_memory(err);
    seal->function = program->kernels[program->seal]->kernel.function;
    seal->overlaps = bz_launches_overlap(&plan->target, program->gpu);
    return BRAZEN_OK;
}

static void point_seal(bz_cuda_state *state, const bz_run *run) {
    const bz_plan *plan = state->program->plan;
    bz_launch *seal = &state->launches[plan->step_count];
    bool is_stale = bz_cuda_seal_poisons(seal, run->poisons_outputs);
    for (int i = 0; i < plan->output_count; i++)
        is_stale |= bz_cuda_point_seal(seal, i, state->ports[plan->input_count + i].address);
    if (is_stale) bz_mark_step_stale(&state->recordings, plan->step_count);
}

brazen_status bz_cuda_open_state(bz_cuda_state *state, brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    state->memory = &state->workspace->memory;
    state->ports = BZ_NEW(&state->arena, bz_cuda_port, port_count(state));
    state->launch_count = plan->step_count + (state->program->seal >= 0);
    state->launches = BZ_NEW(&state->arena, bz_launch, state->launch_count);
    if (!state->ports || !state->launches) return bz_out_of_memory(err);
    if (state->program->seal >= 0) BZ_TRY(add_seal(state, err));
    for (int i = 0; i < plan->step_count; i++) {
        const bz_cuda_step *step = &state->program->steps[i];
        bz_launch *launch = &state->launches[i];
        *launch = step->geometry;
        launch->hints = hints_of(state->program, i);
        launch->words =
            BZ_NEW(&state->arena, uint64_t, step->buffer_count + 1 + step->scalar_count);
        if (!launch->words) return bz_out_of_memory(err);
        launch->words[step->buffer_count] = state->guard.faults + (bz_address)i * BZ_FAULT_BYTES;
        for (int k = 0; k < step->scalar_count; k++)
            launch->words[step->buffer_count + 1 + k] = (uint64_t)step->scalars[k];
    }
    return follow_arena(state, err);
}

void bz_cuda_close_state(bz_cuda_state *state) {
    bz_cuda_wait(state->workspace, NULL);
    // No event of ours follows the launches of a caller's graph.
    if (state->memory == &state->own_memory) bz_cuda.cuCtxSynchronize();
    bz_destroy_recordings(&state->recordings);
    bz_cuda_close_guard(&state->guard);
    bz_cuda_free_memory(&state->own_memory);
}

// ---- The caller's tensors ----

static brazen_status check_pointer(bz_cuda_state *state, int index, const brazen_tensor *tensor,
                                   brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    const bz_run declared = {plan->inputs, plan->outputs};
    const char *name = tensor_of(state, &declared, index)->name;
    if (state->ports[index].checked == address_of(tensor)) return BRAZEN_OK;
    BZ_TRY(bz_cuda_check_pointer(state->program->gpu, name, address_of(tensor), err));
    state->ports[index].checked = address_of(tensor);
    return BRAZEN_OK;
}

static brazen_status place_port(bz_cuda_state *state, const bz_run *run, int index,
                                brazen_error *err) {
    const brazen_tensor *tensor = tensor_of(state, run, index);
    const size_t bytes = brazen_tensor_bytes(tensor);
    bz_cuda_port *port = &state->ports[index];
    const bool on_host = tensor->memory == BRAZEN_HOST;
    if (!on_host) BZ_TRY(check_pointer(state, index, tensor, err));
    port->address = address_of(tensor);
    port->is_copied = on_host || port->address % KERNEL_ALIGNMENT != 0;
    if (!port->is_copied) return BRAZEN_OK;
    bz_cuda_staging *staging = &state->memory->ports[index];
    const bool is_pageable = on_host && !bz_cuda_is_page_locked(tensor->data, bytes);
    BZ_TRY(bz_cuda_fit_staging(state->workspace, staging, bytes, is_pageable, err));
    port->address = staging->copy;
    if (on_host)
        port->transfer =
            (bz_cuda_transfer){tensor->data, is_pageable ? staging->pinned : tensor->data,
                               staging->copy, bytes, state->workspace->threads};
    return BRAZEN_OK;
}

static brazen_status copy_in(const bz_cuda_port *port, const brazen_tensor *tensor, void *stream,
                             brazen_error *err) {
    if (tensor->memory == BRAZEN_HOST) return bz_cuda_upload(&port->transfer, stream, err);
    return BZ_CUDA(err, cuMemcpyDtoDAsync, port->address, address_of(tensor),
                   brazen_tensor_bytes(tensor), stream);
}

static brazen_status start_copy_out(const bz_cuda_port *port, const brazen_tensor *tensor,
                                    void *stream, brazen_error *err) {
    if (tensor->memory == BRAZEN_HOST) return bz_cuda_start_download(&port->transfer, stream, err);
    return BZ_CUDA(err, cuMemcpyDtoDAsync, address_of(tensor), port->address,
                   brazen_tensor_bytes(tensor), stream);
}

brazen_status bz_cuda_bind(bz_cuda_state *state, const bz_run *run, brazen_error *err) {
    const bz_cuda_program *program = state->program;
    BZ_TRY(follow_arena(state, err));
    for (int i = 0; i < port_count(state); i++)
        if (bz_run_uses_port(program->plan, run, i)) BZ_TRY(place_port(state, run, i, err));
    for (int i = 0; i < program->plan->step_count; i++)
        if (program->steps[i].touches_ports) point_launch(state, i);
    if (program->seal >= 0) point_seal(state, run);
    for (int i = 0; i < program->plan->input_count; i++)
        if (state->ports[i].is_copied)
            BZ_TRY(copy_in(&state->ports[i], &run->inputs[i], run->stream, err));
    return BRAZEN_OK;
}

static bool waits(const bz_cuda_state *state, const bz_run *run) {
    return run->waits || bz_uses_host_memory(state->program->plan, run);
}

brazen_status bz_cuda_deliver(bz_cuda_state *state, const bz_run *run, brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    const bz_cuda_port *ports = state->ports + plan->input_count;
    for (int i = 0; i < plan->output_count; i++)
        if (ports[i].is_copied)
            BZ_TRY(start_copy_out(&ports[i], &run->outputs[i], run->stream, err));
    if (!waits(state, run)) return BRAZEN_OK;
    BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, run->stream));
    for (int i = 0; i < plan->output_count; i++)
        if (ports[i].is_copied && run->outputs[i].memory == BRAZEN_HOST)
            BZ_TRY(bz_cuda_finish_download(&ports[i].transfer, run->stream, err));
    return BRAZEN_OK;
}

// ---- Running ----

static brazen_status take_memory(bz_cuda_state *state, brazen_error *err) {
    bz_cuda_workspace *workspace = state->workspace;
    if (state->memory == &state->own_memory) return BRAZEN_OK;
    if (workspace->last_graph != state->recordings.all->graph.executable || !workspace->last_graph)
        BZ_TRY(bz_cuda_wait(workspace, err));
    state->own_memory = workspace->memory;
    state->memory = &state->own_memory;
    workspace->memory = (bz_cuda_memory){0};
    return BRAZEN_OK;
}

static brazen_status run_in_capture(bz_cuda_state *state, const bz_run *run, brazen_error *err) {
    if (waits(state, run))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the stream is being captured, so every tensor must be in GPU memory");
    BZ_TRY(take_memory(state, err));
    if (run->was_captured) *run->was_captured = true;
    BZ_TRY(bz_cuda_bind(state, run, err));
    BZ_TRY(bz_queue_escorted(state->launches, state->launch_count, run->escort, run->stream, err));
    return bz_cuda_deliver(state, run, err);
}

static brazen_status launch_run(bz_cuda_state *state, bz_recording *recording, const bz_run *run,
                                brazen_error *err) {
    BZ_TRY(bz_cuda_bind(state, run, err));
    BZ_TRY(bz_update_recording(recording, state->launches, state->launch_count, run->escort,
                               state->workspace->stream, err));
    BZ_TRY(BZ_CUDA(err, cuGraphLaunch, recording->graph.executable, run->stream));
    return bz_cuda_deliver(state, run, err);
}

brazen_status bz_cuda_run(bz_cuda_state *state, const bz_run *run, brazen_error *err) {
    bz_cuda_workspace *workspace = state->workspace;
    int capturing;
    BZ_TRY(BZ_CUDA(err, cuStreamIsCapturing, run->stream, &capturing));
    if (capturing) return run_in_capture(state, run, err);
    bz_recording *recording;
    BZ_TRY(bz_find_recording(&state->recordings, run->escort, workspace, &recording, err));
    BZ_TRY(bz_cuda_follow_queued_runs(workspace, recording->graph.executable, run->stream, err));
    const brazen_status status = launch_run(state, recording, run, err);
    if (status != BRAZEN_OK) {
        bz_cuda.cuStreamSynchronize(run->stream); // for whatever part of it was queued
        return status;
    }
    if (waits(state, run)) {
        workspace->has_queued_runs = false; // they came before this one
        return BRAZEN_OK;
    }
    bool has_copies = false;
    for (int i = 0; i < port_count(state); i++) has_copies |= state->ports[i].is_copied;
    return bz_cuda_end_queued_run(workspace, has_copies ? NULL : recording->graph.executable,
                                  run->stream, err);
}
