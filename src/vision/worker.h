// Memory and kernel launches for pre- and post-processing, the same on the CPU and a GPU.
//
// On a GPU, kernels and the model's run are only noted down at first. They are submitted together,
// as one CUDA graph, by the first copy or wait that follows them, or by bz_submit.
#pragma once

#include "runtime/context.h"
#include "vision/box_kernels.cuh"
#include "vision/camera_kernel.cuh"

#define BZ_KERNEL_ID(name, threads) BZ_KERNEL_##name,
typedef enum { BZ_VISION_KERNELS(BZ_KERNEL_ID) BZ_KERNEL_COUNT } bz_vision_kernel;

// A zeroed one works on the host, on all cores.
typedef struct {
    int threads;
    struct bz_vision_gpu *gpu; // NULL on the host
    bz_oddities oddities;      // on the host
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
// An engine lacks the kernels that are newer than it.
bool bz_has_kernel(const bz_worker *worker, bz_vision_kernel kernel);
// Where kernels note what they meet. The host reads and clears it, at any time.
bz_oddities *bz_worker_oddities(bz_worker *worker);

// All else but bz_release goes between these two. Work that `is_queued` goes into `stream`, and may
// be under way at the end. Other work has then finished, and has a stream of its own for NULL.
// Ending passes `status` on, and after a failure drops what was not yet submitted.
brazen_status bz_begin_work(bz_worker *worker, void *stream, bool is_queued, brazen_error *err);
brazen_status bz_end_work(bz_worker *worker, brazen_status status, brazen_error *err);
brazen_status bz_finish_queued_work(bz_worker *worker, brazen_error *err);
// Whether the work goes into a CUDA graph of the caller's. All memory that it has used must then be
// released, which keeps it as it is until the worker stops.
bool bz_is_captured(const bz_worker *worker);

// Growing loses the contents.
brazen_status bz_reserve(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err);
brazen_status bz_release(bz_worker *worker, bz_mirror *memory, brazen_error *err);

// A table is made on the host, and kept for as long as it `holds` what is asked for. Fill its host
// copy between these two.
brazen_status bz_start_table(bz_worker *worker, bz_mirror *table, size_t bytes, brazen_error *err);
brazen_status bz_send_table(bz_worker *worker, bz_mirror *table, size_t bytes, uint64_t holds,
                            brazen_error *err);
// Fails unless memory that the caller has given for `name` is the worker's.
brazen_status bz_check_memory(const bz_worker *worker, const char *name, const void *data,
                              brazen_error *err);
// Sets `*data` to where kernels can read the caller's bytes, which is `copy` if they must move.
brazen_status bz_bring(bz_worker *worker, brazen_memory place, const void **data, size_t bytes,
                       bz_mirror *copy, brazen_error *err);

// Copies from the worker's memory. The host has the bytes after the next wait.
brazen_status bz_queue_copy(bz_worker *worker, void *to, brazen_memory place, const void *from,
                            size_t bytes, brazen_error *err);
brazen_status bz_wait_for_worker(bz_worker *worker, brazen_error *err);
// Both of those, into the memory's own host copy.
brazen_status bz_fetch(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err);

// `extent` is the first member of the kernel's arguments, which are copied. A kernel that follows
// the model may run twice, if no copy or wait comes between them.
brazen_status bz_launch_pixels(bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent,
                               brazen_error *err);
// For a kernel of one block, whose threads work together. It sets `extent` to them.
brazen_status bz_launch_block(bz_worker *worker, bz_vision_kernel kernel, bz_extent *extent,
                              brazen_error *err);
// Runs the context's chosen plan, which must stay chosen until that is submitted.
brazen_status bz_launch_model(bz_worker *worker, brazen_context *context,
                              const brazen_tensor *inputs, const brazen_tensor *outputs,
                              brazen_error *err);
brazen_status bz_submit(bz_worker *worker, brazen_error *err);
