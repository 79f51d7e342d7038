// Requests' tensors may lie in a GPU's memory, as those in CUDA shared memory do.
#include "backend.h"

#include <string.h>

static brazen_status leave(brazen_status status) {
    bz_cuda_leave();
    return status;
}

// An instance on the CPU takes the first GPU that it meets.
static brazen_status enter(bz_gpu_memory *gpu, int64_t ordinal, brazen_error *err) {
    if (!gpu->gpu) BZ_TRY(bz_cuda_find((int)ordinal, &gpu->gpu, err));
    BZ_TRY(bz_cuda_enter(gpu->gpu, err));
    if (gpu->stream) return BRAZEN_OK;
    const brazen_status status = BZ_CUDA(err, cuStreamCreate, &gpu->stream, BZ_STREAM_NON_BLOCKING);
    return status == BRAZEN_OK ? status : leave(status);
}

static brazen_status clear(const bz_gpu_memory *gpu, bz_place place, size_t bytes,
                           brazen_error *err) {
    return BZ_CUDA(err, cuMemsetD8Async, (uintptr_t)place.data, 0, bytes, gpu->stream);
}

brazen_status bz_clear_place(bz_gpu_memory *gpu, bz_place place, size_t bytes, brazen_error *err) {
    if (!bytes) return BRAZEN_OK;
    if (!place.is_on_gpu) {
        memset(place.data, 0, bytes);
        return BRAZEN_OK;
    }
    BZ_TRY(enter(gpu, place.ordinal, err));
    return leave(clear(gpu, place, bytes, err));
}

static brazen_status copy_and_wait(void *stream, bz_place to, bz_place from, size_t bytes,
                                   brazen_error *err) {
    const bz_address target = (uintptr_t)to.data, source = (uintptr_t)from.data;
    if (!from.is_on_gpu) BZ_TRY(BZ_CUDA(err, cuMemcpyHtoDAsync, target, from.data, bytes, stream));
    else if (!to.is_on_gpu) BZ_TRY(BZ_CUDA(err, cuMemcpyDtoHAsync, to.data, source, bytes, stream));
    else BZ_TRY(BZ_CUDA(err, cuMemcpyDtoDAsync, target, source, bytes, stream));
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

brazen_status bz_copy_place(bz_gpu_memory *gpu, bz_place to, bz_place from, size_t bytes,
                            brazen_error *err) {
    if (!bytes) return BRAZEN_OK;
    if (!to.is_on_gpu && !from.is_on_gpu) {
        memcpy(to.data, from.data, bytes);
        return BRAZEN_OK;
    }
    BZ_TRY(enter(gpu, to.is_on_gpu ? to.ordinal : from.ordinal, err));
    return leave(copy_and_wait(gpu->stream, to, from, bytes, err));
}

static brazen_status grow(bz_gpu_buffer *buffer, size_t bytes, brazen_error *err) {
    if (buffer->address && buffer->bytes >= bytes) return BRAZEN_OK;
    bz_cuda_free(buffer->address);
    buffer->bytes = bytes;
    return bz_cuda_allocate(bytes, "a batch of requests", &buffer->address, err);
}

brazen_status bz_put_on_gpu(bz_gpu_memory *gpu, int ordinal, int port, brazen_tensor *tensor,
                            brazen_error *err) {
    while (gpu->buffers.count <= port)
        if (!BZ_PUSH(&gpu->arena, &gpu->buffers)) return bz_out_of_memory(err);
    bz_gpu_buffer *buffer = &gpu->buffers.items[port];
    BZ_TRY(enter(gpu, ordinal, err));
    BZ_TRY(leave(grow(buffer, brazen_tensor_bytes(tensor), err)));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a tensor holds an address on the GPU so
    tensor->data = (void *)(uintptr_t)buffer->address;
    tensor->memory = BRAZEN_CUDA;
    return BRAZEN_OK;
}

void bz_free_gpu_memory(bz_gpu_memory *gpu) {
    if (gpu->stream && bz_cuda_enter(gpu->gpu, NULL) == BRAZEN_OK) {
        bz_cuda.cuStreamSynchronize(gpu->stream);
        for (int i = 0; i < gpu->buffers.count; i++) bz_cuda_free(gpu->buffers.items[i].address);
        bz_cuda.cuStreamDestroy(gpu->stream);
        bz_cuda_leave();
    }
    bz_arena_free(&gpu->arena);
}

bz_place bz_place_of(const bz_served_instance *served, const brazen_tensor *tensor, size_t offset) {
    return (bz_place){(char *)tensor->data + offset, tensor->memory == BRAZEN_CUDA,
                      served->ordinal};
}
