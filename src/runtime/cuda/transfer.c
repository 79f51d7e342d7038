#include "runtime/cuda/transfer.h"

#include "base/copy.h"

enum { PIECE_BYTES = 2 << 20 };

static bool is_known_to_driver(const char *host) {
    enum { MEMORY_TYPE = 2, HOST_MEMORY = 1 };
    int type = 0;
    return bz_cuda.cuPointerGetAttribute(&type, MEMORY_TYPE, (uintptr_t)host) == 0 &&
           type == HOST_MEMORY;
}

brazen_status bz_cuda_check_pointer(const bz_cuda_gpu *gpu, const char *name, bz_address address,
                                    brazen_error *err) {
    enum { DEVICE_ORDINAL = 9 };
    int ordinal;
    if (bz_cuda.cuPointerGetAttribute(&ordinal, DEVICE_ORDINAL, address) != 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "'%s' is marked BRAZEN_CUDA, but its data is not in GPU memory", name);
    if (ordinal == gpu->ordinal) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is on GPU %d, but the context is on GPU %d",
                   name, ordinal, gpu->ordinal);
}

bool bz_cuda_is_page_locked(const void *host, size_t bytes) {
    enum { SMALL_BYTES = 32 << 10 };
    return bytes > SMALL_BYTES && is_known_to_driver(host) &&
           is_known_to_driver((const char *)host + bytes - 1);
}

static size_t piece_at(const bz_cuda_transfer *transfer, size_t start) {
    const size_t rest = transfer->bytes - start;
    return transfer->host == transfer->page_locked || rest < PIECE_BYTES ? rest : PIECE_BYTES;
}

brazen_status bz_cuda_upload(const bz_cuda_transfer *transfer, void *stream, brazen_error *err) {
    for (size_t start = 0, bytes; start < transfer->bytes; start += bytes) {
        bytes = piece_at(transfer, start);
        char *locked = (char *)transfer->page_locked + start;
        const char *host = (const char *)transfer->host + start;
        if (host != locked) bz_copy_past_caches(transfer->threads, locked, host, bytes);
        BZ_TRY(BZ_CUDA(err, cuMemcpyHtoDAsync, transfer->device + start, locked, bytes, stream));
    }
    return BRAZEN_OK;
}

static brazen_status fetch_piece(const bz_cuda_transfer *transfer, size_t start, void *stream,
                                 brazen_error *err) {
    return BZ_CUDA(err, cuMemcpyDtoHAsync, (char *)transfer->page_locked + start,
                   transfer->device + start, piece_at(transfer, start), stream);
}

brazen_status bz_cuda_start_download(const bz_cuda_transfer *transfer, void *stream,
                                     brazen_error *err) {
    return fetch_piece(transfer, 0, stream, err);
}

brazen_status bz_cuda_finish_download(const bz_cuda_transfer *transfer, void *stream,
                                      brazen_error *err) {
    for (size_t start = 0, bytes; start < transfer->bytes; start += bytes) {
        bytes = piece_at(transfer, start);
        if (start > 0) BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, stream));
        if (start + bytes < transfer->bytes)
            BZ_TRY(fetch_piece(transfer, start + bytes, stream, err));
        char *host = (char *)transfer->host + start;
        const char *locked = (const char *)transfer->page_locked + start;
        if (host != locked) bz_copy_in_parallel(transfer->threads, host, locked, bytes);
    }
    return BRAZEN_OK;
}
