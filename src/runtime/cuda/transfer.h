// Moving host tensors to and from a GPU. The bus takes only page-locked memory, so any other passes
// through that in pieces, one crossing the bus while the host copies another. All of these go
// between bz_cuda_enter and bz_cuda_leave.
#pragma once

#include "runtime/cuda/driver.h"

typedef struct {
    void *host, *page_locked; // equal where the host's memory is page-locked itself
    bz_address device;
    size_t bytes;
    int threads; // that may help to copy on the host
} bz_cuda_transfer;

// Fails unless the caller's tensor `name` is on that GPU.
brazen_status bz_cuda_check_pointer(const bz_cuda_gpu *gpu, const char *name, bz_address address,
                                    brazen_error *err);
// False too for a small tensor, which is copied sooner than the driver is asked.
bool bz_cuda_is_page_locked(const void *host, size_t bytes);

// Queues it. `host` may change on return, unless it is page-locked.
brazen_status bz_cuda_upload(const bz_cuda_transfer *transfer, void *stream, brazen_error *err);
// Wait for the stream between these two. Several downloads may share that wait.
brazen_status bz_cuda_start_download(const bz_cuda_transfer *transfer, void *stream,
                                     brazen_error *err);
brazen_status bz_cuda_finish_download(const bz_cuda_transfer *transfer, void *stream,
                                      brazen_error *err);
