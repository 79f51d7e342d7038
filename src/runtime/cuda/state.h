// One context's launches and graph for a GPU program. All of these go between bz_cuda_enter and
// bz_cuda_leave.
#pragma once

#include "runtime/cuda/graphs.h"
#include "runtime/cuda/guard.h"
#include "runtime/cuda/program.h"
#include "runtime/cuda/transfer.h"
#include "runtime/cuda/workspace.h"

// An input or an output. Kernels use the caller's own memory where they can, and else a copy.
typedef struct {
    bz_address address; // what the kernels use in this run
    bz_address checked; // the caller's last pointer that was found to be on this GPU
    bool is_copied;
    bz_cuda_transfer transfer; // of the last tensor that was in host memory
} bz_cuda_port;

typedef struct {
    bz_arena arena;
    const bz_cuda_program *program;
    bz_cuda_workspace *workspace;
    // The workspace's, until a run is captured. The caller's graph may then run at any time, so the
    // state takes that memory for its own.
    bz_cuda_memory *memory, own_memory;
    bz_address placed_at; // the arena that the launches point into
    bz_cuda_port *ports;  // the inputs, then the outputs
    bz_cuda_guard guard;
    int launch_count;    // the steps, and then the seal if there is one
    bz_launch *launches; // that many
    bz_recordings recordings;
} bz_cuda_state;

// `state` starts zeroed but for its program and workspace. Close it even if opening fails.
brazen_status bz_cuda_open_state(bz_cuda_state *state, brazen_error *err);
void bz_cuda_close_state(bz_cuda_state *state);

bz_address bz_cuda_buffer_address(const bz_cuda_state *state, int buffer);

// A run binds, launches and delivers. Binding points the launches at the tensors and queues the
// copies in.
brazen_status bz_cuda_bind(bz_cuda_state *state, const bz_run *run, brazen_error *err);
brazen_status bz_cuda_deliver(bz_cuda_state *state, const bz_run *run, brazen_error *err);
brazen_status bz_cuda_run(bz_cuda_state *state, const bz_run *run, brazen_error *err);

// These take host tensors, on the workspace's own stream.
brazen_status bz_cuda_time_runs(bz_cuda_state *state, const bz_run *run, bool with_copies,
                                int count, double *milliseconds, brazen_error *err);
brazen_status bz_cuda_time_steps(bz_cuda_state *state, const bz_run *run, double *milliseconds,
                                 brazen_error *err);
brazen_status bz_cuda_trace_runs(bz_cuda_state *state, const bz_run *run, bool with_copies,
                                 int in_flight, int count, bz_run_trace *traces, brazen_error *err);
