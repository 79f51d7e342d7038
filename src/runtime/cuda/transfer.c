#include "runtime/cuda/transfer.h"

#include "base/number.h"
#include "base/threads.h"

#include <string.h>

// One thread copies at a fraction of the bus's rate, so a few share each piece.
enum { SHARE_BYTES = 512 << 10, MOST_THREADS = 4, PIECE_BYTES = MOST_THREADS * SHARE_BYTES };

static bool is_known_to_driver(const char *host) {
    enum { MEMORY_TYPE = 2, HOST_MEMORY = 1 };
    int type = 0;
    return bz_cuda.cuPointerGetAttribute(&type, MEMORY_TYPE, (uintptr_t)host) == 0 &&
           type == HOST_MEMORY;
}

bool bz_cuda_is_page_locked(const void *host, size_t bytes) {
    enum { SMALL_BYTES = 32 << 10 };
    return bytes > SMALL_BYTES && is_known_to_driver(host) &&
           is_known_to_driver((const char *)host + bytes - 1);
}

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
} host_copy;

static void copy_share(void *job, int64_t share) {
    const host_copy *copy = job;
    const int64_t start = share * SHARE_BYTES;
    memcpy(copy->to + start, copy->from + start, (size_t)bz_min(SHARE_BYTES, copy->bytes - start));
}

static void copy_on_host(const bz_cuda_transfer *transfer, host_copy copy) {
    // Waking helpers does not pay for less.
    const int threads =
        transfer->bytes < PIECE_BYTES ? 1 : (int)bz_min(transfer->threads, MOST_THREADS);
    bz_parallel_for(threads, bz_ceil_div(copy.bytes, SHARE_BYTES), copy_share, &copy);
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
        if (host != locked) copy_on_host(transfer, (host_copy){locked, host, (int64_t)bytes});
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
        if (host != locked) copy_on_host(transfer, (host_copy){host, locked, (int64_t)bytes});
    }
    return BRAZEN_OK;
}
