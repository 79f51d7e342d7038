// A worker on a GPU from the inside, for worker.c and worker_memory.c. Work on it keeps the GPU's
// context current from its beginning to its end.
#pragma once

#include "runtime/cuda/graphs.h"
#include "vision/worker.h"

struct bz_vision_gpu {
    const bz_cuda_gpu *device;
    void *module, *functions[BZ_KERNEL_COUNT]; // each is looked up when it is first needed
    uint64_t serial;                           // no other worker of the process has it
    bz_oddities *oddities;                     // page-locked
    void *own_stream;
    void *queue_end; // an event after the last queued work
    bool has_queued_work;

    // The work that is under way.
    bool is_working, is_queued, is_captured, has_run_model;
    void *stream;

    // What is yet to be submitted.
    bz_arena notes;
    BZ_LIST(bz_launch) launches;
    BZ_LIST(uint64_t) hashes;
    brazen_context *context; // NULL unless the model is to run, after so many of the launches
    int before;
    bz_run run;

    // Page-locked memory that the host's frames pass through, and an event after its last use.
    void *staging, *staging_end;
    size_t staging_bytes;

    bz_arena arena;
    BZ_LIST(bz_address) captured; // memory that a graph of the caller's uses
};
