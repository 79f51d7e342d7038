// Loaded kernels, which all programs on a GPU share. Plans for nearby sizes have many in common,
// and each takes GPU memory.
#pragma once

#include "base/hash.h"
#include "runtime/cuda/launch.h"

typedef struct bz_shared_kernel {
    struct bz_shared_kernel *next;
    const bz_cuda_gpu *gpu;
    bz_hash content; // of its code
    int users;
    bz_kernel kernel;
} bz_shared_kernel;

// The GPU's context must be current for both. Releasing takes NULL too.
brazen_status bz_acquire_kernel(const bz_cuda_gpu *gpu, bz_bytes code, bz_shared_kernel **out,
                                brazen_error *err);
void bz_release_kernel(bz_shared_kernel *shared);
