// A worker's memory, and copies to and from it.
#include "runtime/cuda/transfer.h"
#include "vision/worker_gpu.h"

#include <stdlib.h>
#include <string.h>

// ---- Memory ----

// A kernel that is noted or queued may still be using it.
static brazen_status free_on_gpu(bz_worker *worker, bz_address address, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (gpu->is_captured) {
        bz_address *kept = BZ_PUSH(&gpu->arena, &gpu->captured);
        if (!kept) return bz_out_of_memory(err);
        *kept = address;
        return BRAZEN_OK;
    }
    if (gpu->is_working) BZ_TRY(bz_wait_for_worker(worker, err));
    else bz_finish_queued_work(worker, NULL);
    // Entering fails once the driver has shut down at exit, having freed everything itself.
    if (bz_cuda_enter(gpu->device, NULL) != BRAZEN_OK) return BRAZEN_OK;
    bz_cuda_free(address);
    bz_cuda_leave();
    return BRAZEN_OK;
}

brazen_status bz_release(bz_worker *worker, bz_mirror *memory, brazen_error *err) {
    if (worker->gpu && memory->device) BZ_TRY(free_on_gpu(worker, (bz_address)memory->device, err));
    free(memory->host);
    *memory = (bz_mirror){0};
    return BRAZEN_OK;
}

brazen_status bz_reserve(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err) {
    if (memory->device && bytes <= memory->capacity) return BRAZEN_OK;
    BZ_TRY(bz_release(worker, memory, err));
    // Beside a GPU most host copies are never touched, and so cost only address space.
    if (posix_memalign(&memory->host, BZ_BUFFER_ALIGNMENT, bytes + !bytes))
        return bz_out_of_memory(err);
    if (worker->gpu) {
        bz_address address = 0;
        BZ_TRY(bz_cuda_allocate(bytes, "a photo and its results", &address, err));
        memory->device =
            (void *)address; // NOLINT(performance-no-int-to-ptr): kernels take pointers
    } else {
        memory->device = memory->host;
    }
    memory->capacity = bytes;
    return BRAZEN_OK;
}

// ---- Tables ----

// A capture cannot record a copy from ordinary memory. So each table then gets memory of its own,
// and is sent at once, by another stream.
brazen_status bz_start_table(bz_worker *worker, bz_mirror *table, size_t bytes, brazen_error *err) {
    table->holds = 0;
    if (bz_is_captured(worker)) BZ_TRY(bz_release(worker, table, err));
    return bz_reserve(worker, table, bytes, err);
}

// The driver has taken the bytes from ordinary memory when the copy is queued.
brazen_status bz_send_table(bz_worker *worker, bz_mirror *table, size_t bytes, uint64_t holds,
                            brazen_error *err) {
    const struct bz_vision_gpu *gpu = worker->gpu;
    if (gpu) {
        void *stream = gpu->is_captured ? gpu->own_stream : gpu->stream;
        BZ_TRY(bz_submit(worker, err));
        BZ_TRY(
            BZ_CUDA(err, cuMemcpyHtoDAsync, (bz_address)table->device, table->host, bytes, stream));
        if (gpu->is_captured) BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, stream));
    }
    table->holds = holds;
    return BRAZEN_OK;
}

// ---- The caller's memory ----

static brazen_status upload_by_staging(const bz_worker *worker, bz_address to, const void *from,
                                       size_t bytes, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (gpu->staging) BZ_TRY(BZ_CUDA(err, cuEventSynchronize, gpu->staging_end));
    if (bytes > gpu->staging_bytes) {
        if (gpu->staging) bz_cuda.cuMemFreeHost(gpu->staging);
        gpu->staging = NULL;
        gpu->staging_bytes = 0;
        BZ_TRY(BZ_CUDA(err, cuMemAllocHost, &gpu->staging, bytes));
        gpu->staging_bytes = bytes;
    }
    const bz_cuda_transfer transfer = {(void *)from, gpu->staging, to, bytes, worker->threads};
    BZ_TRY(bz_cuda_upload(&transfer, gpu->stream, err));
    return BZ_CUDA(err, cuEventRecord, gpu->staging_end, gpu->stream);
}

// Page-locked memory is read later, so it is used in place only by work that is waited for.
static brazen_status upload(bz_worker *worker, bz_mirror *to, const void *from, size_t bytes,
                            brazen_error *err) {
    enum { DRIVER_STAGES_BYTES = 64 << 10 };
    const struct bz_vision_gpu *gpu = worker->gpu;
    if (gpu->is_captured) return bz_wait_for_worker(worker, err); // which refuses
    BZ_TRY(bz_submit(worker, err));
    BZ_TRY(bz_reserve(worker, to, bytes, err));
    if (gpu->is_queued || (bytes > DRIVER_STAGES_BYTES && !bz_cuda_is_page_locked(from, bytes)))
        return upload_by_staging(worker, (bz_address)to->device, from, bytes, err);
    return BZ_CUDA(err, cuMemcpyHtoDAsync, (bz_address)to->device, from, bytes, gpu->stream);
}

brazen_status bz_check_memory(const bz_worker *worker, const char *name, const void *data,
                              brazen_error *err) {
    if (!worker->gpu) return BRAZEN_OK;
    return bz_cuda_check_pointer(worker->gpu->device, name, (bz_address)data, err);
}

brazen_status bz_bring(bz_worker *worker, brazen_memory place, const void **data, size_t bytes,
                       bz_mirror *copy, brazen_error *err) {
    if (!worker->gpu && place == BRAZEN_HOST) return BRAZEN_OK;
    if (!worker->gpu)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the frames are in GPU memory, but this predictor reads the host's");
    if (place == BRAZEN_CUDA) return bz_check_memory(worker, "photo", *data, err);
    BZ_TRY(upload(worker, copy, *data, bytes, err));
    *data = copy->device;
    return BRAZEN_OK;
}

brazen_status bz_queue_copy(bz_worker *worker, void *to, brazen_memory place, const void *from,
                            size_t bytes, brazen_error *err) {
    const struct bz_vision_gpu *gpu = worker->gpu;
    if (!bytes || to == from) return BRAZEN_OK;
    if (!gpu) {
        memcpy(to, from, bytes);
        return BRAZEN_OK;
    }
    if (gpu->is_captured && place == BRAZEN_HOST) return bz_wait_for_worker(worker, err);
    BZ_TRY(bz_submit(worker, err));
    if (place == BRAZEN_HOST)
        return BZ_CUDA(err, cuMemcpyDtoHAsync, to, (bz_address)from, bytes, gpu->stream);
    return BZ_CUDA(err, cuMemcpyDtoDAsync, (bz_address)to, (bz_address)from, bytes, gpu->stream);
}

brazen_status bz_fetch(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err) {
    BZ_TRY(bz_queue_copy(worker, memory->host, BRAZEN_HOST, memory->device, bytes, err));
    return bz_wait_for_worker(worker, err);
}
