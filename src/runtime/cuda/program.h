// A GPU plan made ready for one device: its steps read, its code loaded, its weights uploaded.
#pragma once

#include "runtime/cuda/shared_kernels.h"
#include "runtime/executor.h"

// Each version only adds to the one before, so all of them run.
#define BZ_CUDA_PLAN_VERSION 2

// docs/gpu-backend.md describes the JSON that this is read from.
typedef struct {
    int code;           // the buffer that holds it
    bz_launch geometry; // all but the maps and the words
    int *buffers, buffer_count;
    int64_t *starts; // bytes into each of them
    int64_t *scalars;
    int scalar_count;
    int map_buffers[BZ_MAX_TENSOR_MAPS];
    bz_tensor_map recipes[BZ_MAX_TENSOR_MAPS];
    unsigned least_shared_bytes; // for a GPU that has less than the geometry asks for; or 0
    bz_pace pace;
    bool touches_ports, uses_exchange;
} bz_cuda_step;

typedef struct {
    bz_arena arena;
    const bz_plan *plan;
    const bz_cuda_gpu *gpu;
    bz_cuda_step *steps;
    int seal;                   // the buffer with its code, or -1 for a plan that cannot fault
    size_t exchange_bytes;      // the most that a step needs
    bz_shared_kernel **kernels; // by buffer
    bz_address *blobs;          // by buffer; 0 for one that no step reads
} bz_cuda_program;

// The part of loading that needs no GPU: reads and checks the steps of `program->plan`.
brazen_status bz_cuda_read_steps(bz_cuda_program *program, brazen_error *err);
brazen_status bz_cuda_load_program(const bz_plan *plan, bz_weight_lease *weights, void **out,
                                   brazen_error *err);
void bz_cuda_unload_program(void *program);
