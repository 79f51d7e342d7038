#include "vision/worker.h"

#include "base/threads.h"
#include "runtime/cuda/driver.h"

#include <stdlib.h>

enum { BLOCK_THREADS = 256, PIXELS_WORTH_THREADS = 8192 };

struct bz_vision_gpu {
    const bz_cuda_gpu *gpu;
    void *module, *functions[BZ_KERNEL_COUNT]; // each is looked up when it is first needed
};

// ---- The host ----

#define DEFINE_ROW(name)                                                                           \
    static void name##_row(const void *arguments, int y) {                                         \
        const bz_##name##_args args = *(const bz_##name##_args *)arguments;                        \
        for (int x = 0; x < args.extent.width; x++) bz_##name##_pixel(&args, x, y);                \
    }
BZ_VISION_KERNELS(DEFINE_ROW)

#define TEXT(word) #word
#define EXPANDED_TEXT(word) TEXT(word)
#define KERNEL(name) {EXPANDED_TEXT(BZ_VISION_VERSION(name)), name##_row},
static const struct {
    const char *symbol;
    void (*row)(const void *arguments, int y);
} kernels[] = {BZ_VISION_KERNELS(KERNEL)};

typedef struct {
    bz_vision_kernel kernel;
    const bz_extent *extent;
} host_job;

static void run_row(void *job, int64_t y) {
    const host_job *host = job;
    kernels[host->kernel].row(host->extent, (int)y);
}

static void run_on_host(const bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent) {
    const bool is_large = (int64_t)extent->width * extent->height >= PIXELS_WORTH_THREADS;
    bz_parallel_for(is_large ? worker->threads : 1, extent->height, run_row,
                    &(host_job){kernel, extent});
}

// ---- Either ----

static brazen_status leave(brazen_status status) {
    bz_cuda_leave();
    return status;
}

// The stream is a blocking one, so that it waits for frames that the default stream is making.
static brazen_status start_on_gpu(bz_worker *worker, bz_bytes code, brazen_error *err) {
    BZ_TRY(bz_cuda_load_module(worker->gpu->gpu, code, &worker->gpu->module, err));
    return BZ_CUDA(err, cuStreamCreate, &worker->stream, 0);
}

brazen_status bz_start_worker(const brazen_context *context, bz_worker *out, brazen_error *err) {
    *out = (bz_worker){.threads = context->device.threads};
    const bz_bytes code = bz_context_plan(context)->vision_code;
    if (context->device.ordinal < 0 || !code.size) return BRAZEN_OK;
    const bz_cuda_gpu *device = NULL;
    BZ_TRY(bz_cuda_find(context->device.ordinal, &device, err));
    out->gpu = calloc(1, sizeof *out->gpu);
    if (!out->gpu) return bz_out_of_memory(err);
    out->gpu->gpu = device;
    brazen_status status = bz_cuda_enter(device, err);
    if (status == BRAZEN_OK) status = leave(start_on_gpu(out, code, err));
    if (status != BRAZEN_OK) bz_stop_worker(out);
    return status;
}

void bz_stop_worker(bz_worker *worker) {
    if (worker->gpu && worker->gpu->module && bz_cuda_enter(worker->gpu->gpu, NULL) == BRAZEN_OK) {
        if (worker->stream) bz_cuda.cuStreamDestroy(worker->stream);
        bz_cuda.cuModuleUnload(worker->gpu->module);
        bz_cuda_leave();
    }
    free(worker->gpu);
    worker->gpu = NULL;
    worker->stream = NULL;
}

brazen_status bz_reserve(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err) {
    if (bytes <= memory->capacity) return BRAZEN_OK;
    bz_release(worker, memory);
    // Beside a GPU most host copies are never touched, and so cost only address space.
    if (posix_memalign(&memory->host, BZ_BUFFER_ALIGNMENT, bytes)) return bz_out_of_memory(err);
    if (worker->gpu) {
        bz_address address = 0;
        BZ_TRY(bz_cuda_enter(worker->gpu->gpu, err));
        BZ_TRY(leave(bz_cuda_allocate(bytes, "a photo and its results", &address, err)));
        memory->device =
            (void *)address; // NOLINT(performance-no-int-to-ptr): kernels take pointers
    } else {
        memory->device = memory->host;
    }
    memory->capacity = bytes;
    return BRAZEN_OK;
}

void bz_release(bz_worker *worker, bz_mirror *memory) {
    if (worker->gpu && memory->device && bz_cuda_enter(worker->gpu->gpu, NULL) == BRAZEN_OK) {
        bz_cuda.cuStreamSynchronize(worker->stream); // a queued kernel may still be using it
        bz_cuda_free((bz_address)memory->device);
        bz_cuda_leave();
    }
    free(memory->host);
    *memory = (bz_mirror){0};
}

// The driver has taken the bytes from ordinary memory when this returns. Pinned memory is read
// later, but only a caller's frames can be pinned, and they outlast the prediction.
brazen_status bz_send(bz_worker *worker, bz_mirror *to, const void *from, size_t bytes,
                      brazen_error *err) {
    if (!worker->gpu) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(worker->gpu->gpu, err));
    return leave(
        BZ_CUDA(err, cuMemcpyHtoDAsync, (bz_address)to->device, from, bytes, worker->stream));
}

brazen_status bz_queue_fetch(bz_worker *worker, void *to, const bz_mirror *from, size_t bytes,
                             brazen_error *err) {
    if (!worker->gpu) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(worker->gpu->gpu, err));
    return leave(
        BZ_CUDA(err, cuMemcpyDtoHAsync, to, (bz_address)from->device, bytes, worker->stream));
}

brazen_status bz_wait_for_worker(bz_worker *worker, brazen_error *err) {
    if (!worker->gpu) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(worker->gpu->gpu, err));
    return leave(BZ_CUDA(err, cuStreamSynchronize, worker->stream));
}

brazen_status bz_fetch(bz_worker *worker, bz_mirror *memory, size_t bytes, brazen_error *err) {
    BZ_TRY(bz_queue_fetch(worker, memory->host, memory, bytes, err));
    return bz_wait_for_worker(worker, err);
}

static brazen_status launch(struct bz_vision_gpu *gpu, bz_vision_kernel kernel,
                            const bz_cuda_config *config, void **parameters, brazen_error *err) {
    void **function = &gpu->functions[kernel];
    if (!*function && bz_cuda.cuModuleGetFunction(function, gpu->module, kernels[kernel].symbol))
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "this recipe needs a kernel that is newer than the engine; build it again");
    return BZ_CUDA(err, cuLaunchKernelEx, config, *function, parameters, NULL);
}

brazen_status bz_launch_pixels(bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent,
                               brazen_error *err) {
    const int64_t pixels = (int64_t)extent->width * extent->height;
    if (pixels > INT32_MAX - BLOCK_THREADS)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the photo is too long and narrow; crop it");
    if (!worker->gpu) {
        run_on_host(worker, kernel, extent);
        return BRAZEN_OK;
    }
    const bz_cuda_config config = {.grid = {(unsigned)bz_ceil_div(pixels, BLOCK_THREADS), 1, 1},
                                   .block = {BLOCK_THREADS, 1, 1},
                                   .stream = worker->stream};
    void *parameters[] = {(void *)extent};
    BZ_TRY(bz_cuda_enter(worker->gpu->gpu, err));
    return leave(launch(worker->gpu, kernel, &config, parameters, err));
}
