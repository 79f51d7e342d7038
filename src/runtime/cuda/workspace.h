// One context's memory on a GPU, which its plans use in turn, and the order of its queued runs. All
// of these go between bz_cuda_enter and bz_cuda_leave.
#pragma once

#include "runtime/cuda/driver.h"

// What stands in for an input or an output that kernels cannot use where it lies.
typedef struct {
    bz_address copy;
    void *pinned; // on the way to and from host memory
    size_t copy_bytes, pinned_bytes;
} bz_cuda_staging;

// Each part grows to the most that was asked of it. No run leaves anything in it for the next.
typedef struct {
    bz_address arena;
    size_t arena_bytes;
    bz_address exchange; // see launch.h
    size_t exchange_bytes;
    bz_cuda_staging *ports; // the inputs, then the outputs
    int port_count;
} bz_cuda_memory;

typedef struct {
    const bz_cuda_gpu *gpu;
    int threads; // of the host
    bz_cuda_memory memory;
    void *stream;    // our own, for host tensors, recording, timing and looking inside
    void *queue_end; // an event after the last queued run
    bool has_queued_runs;
    // The driver orders the launches of one graph, whatever their streams. This is the graph of the
    // last queued run, or NULL if that run also queued copies.
    const void *last_graph;
} bz_cuda_workspace;

// `workspace` starts zeroed but for its GPU and threads. Close it even if opening fails.
brazen_status bz_cuda_open_workspace(bz_cuda_workspace *workspace, brazen_error *err);
void bz_cuda_close_workspace(bz_cuda_workspace *workspace);

// Every run but a captured one begins with the first, and ends with the second unless it waits.
brazen_status bz_cuda_follow_queued_runs(bz_cuda_workspace *workspace, const void *graph,
                                         void *stream, brazen_error *err);
brazen_status bz_cuda_end_queued_run(bz_cuda_workspace *workspace, const void *graph, void *stream,
                                     brazen_error *err);
brazen_status bz_cuda_wait(bz_cuda_workspace *workspace, brazen_error *err);

// These wait for the workspace's queued runs before they replace memory that is too small.
brazen_status bz_cuda_fit_memory(bz_cuda_workspace *workspace, bz_cuda_memory *memory,
                                 size_t arena_bytes, int port_count, brazen_error *err);
brazen_status bz_cuda_fit_exchange(bz_cuda_workspace *workspace, bz_cuda_memory *memory,
                                   size_t bytes, brazen_error *err);
brazen_status bz_cuda_fit_staging(bz_cuda_workspace *workspace, bz_cuda_staging *staging,
                                  size_t bytes, bool with_pinned, brazen_error *err);
// No run may still be using it.
void bz_cuda_free_memory(bz_cuda_memory *memory);
