// Memory and kernel launches for pre- and post-processing, the same on the CPU and a GPU.
#pragma once

#include "runtime/context.h"
#include "vision/box_kernels.cuh"

#define BZ_KERNEL_ID(name) BZ_KERNEL_##name,
typedef enum { BZ_VISION_KERNELS(BZ_KERNEL_ID) BZ_KERNEL_COUNT } bz_vision_kernel;

typedef struct {
    int threads;
    struct bz_vision_gpu *gpu; // NULL on the host
    void *stream;              // its own, which the model's runs share
} bz_worker;

// Memory that both sides can name. On the host the two are one. A zeroed one is empty.
typedef struct {
    void *host, *device;
    size_t capacity;
    uint64_t holds; // a hash of what its contents were made from, where they may be used again
} bz_mirror;

// Works on the context's GPU if its chosen plan holds the kernels, else on the host.
brazen_status bz_start_worker(const brazen_context *context, bz_worker *out, brazen_error *err);
void bz_stop_worker(bz_worker *worker);
static inline brazen_memory bz_worker_memory(const bz_worker *worker) {
    return worker->gpu ? BRAZEN_CUDA : BRAZEN_HOST;
}

// Growing loses the contents.
brazen_status bz_reserve(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err);
void bz_release(bz_worker *worker, bz_mirror *memory);

// These and the launches happen in the order of the calls. On the host, there is nothing to copy:
// sending does nothing, so a caller whose `from` is not `to->host` reads it in place.
brazen_status bz_send(bz_worker *worker, bz_mirror *to, const void *from, size_t bytes,
                      brazen_error *err);
// `to` holds the bytes after the next wait. On the host, a kernel should have written them there.
brazen_status bz_queue_fetch(bz_worker *worker, void *to, const bz_mirror *from, size_t bytes,
                             brazen_error *err);
brazen_status bz_wait_for_worker(bz_worker *worker, brazen_error *err);
// Both of those, into the memory's own host copy.
brazen_status bz_fetch(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err);
// `extent` is the first member of the kernel's arguments.
brazen_status bz_launch_pixels(bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent,
                               brazen_error *err);
