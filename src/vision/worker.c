// A worker's life, and its launches.
#include "base/hash.h"
#include "base/threads.h"
#include "vision/resize_avx2.h"
#include "vision/worker_gpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { PIXELS_WORTH_THREADS = 8192, ROWS_IN_A_TASK = 4 };

// ---- The kernels ----

typedef void rows_function(const void *arguments, int y, int end);

#define DEFINE_ROWS(name, threads)                                                                 \
    static void name##_rows(const void *arguments, int y, int end) {                               \
        const bz_##name##_args args = *(const bz_##name##_args *)arguments;                        \
        for (; y < end; y++)                                                                       \
            for (int x = 0; x < args.extent.width; x++) bz_##name##_pixel(&args, x, y);            \
    }
BZ_VISION_KERNELS(DEFINE_ROWS)

#define TEXT(word) #word
#define EXPANDED_TEXT(word) TEXT(word)
#define KERNEL(name, threads)                                                                      \
    {EXPANDED_TEXT(BZ_VISION_VERSION(name)), name##_rows, sizeof(bz_##name##_args), threads},
static const struct {
    const char *symbol;
    rows_function *rows;
    size_t argument_bytes;
    int threads;
} kernels[] = {BZ_VISION_KERNELS(KERNEL)};

static rows_function *fastest_on_host(bz_vision_kernel kernel) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2")) {
        if (kernel == BZ_KERNEL_resize_rows) return bz_resize_rows_avx2;
        if (kernel == BZ_KERNEL_resize_columns) return bz_resize_columns_avx2;
    }
#endif
    return kernels[kernel].rows;
}

typedef struct {
    rows_function *rows;
    const bz_extent *extent;
} host_job;

static void run_task(void *job, int64_t task) {
    const host_job *host = job;
    const int64_t y = task * ROWS_IN_A_TASK;
    host->rows(host->extent, (int)y, (int)bz_min(y + ROWS_IN_A_TASK, host->extent->height));
}

static void run_on_host(const bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent) {
    const bool is_large = (int64_t)extent->width * extent->height >= PIXELS_WORTH_THREADS;
    bz_parallel_for(is_large ? worker->threads : 1, bz_ceil_div(extent->height, ROWS_IN_A_TASK),
                    run_task, &(host_job){fastest_on_host(kernel), extent});
}

bool bz_has_kernel(const bz_worker *worker, bz_vision_kernel kernel) {
    struct bz_vision_gpu *gpu = worker->gpu;
    return !gpu || gpu->functions[kernel] ||
           !bz_cuda.cuModuleGetFunction(&gpu->functions[kernel], gpu->module,
                                        kernels[kernel].symbol);
}

// ---- Starting and stopping ----

static brazen_status leave(brazen_status status) {
    bz_cuda_leave();
    return status;
}

// The stream is a blocking one, so that it waits for frames that the default stream is making.
static brazen_status start_on_gpu(struct bz_vision_gpu *gpu, bz_bytes code, brazen_error *err) {
    static atomic_uint_fast64_t workers;
    void *oddities = NULL;
    gpu->serial = ++workers;
    BZ_TRY(bz_cuda_load_module(gpu->device, code, &gpu->module, err));
    BZ_TRY(BZ_CUDA(err, cuMemAllocHost, &oddities, sizeof *gpu->oddities));
    gpu->oddities = oddities;
    *gpu->oddities = (bz_oddities){0};
    BZ_TRY(BZ_CUDA(err, cuEventCreate, &gpu->queue_end, BZ_EVENT_NO_TIMING));
    BZ_TRY(BZ_CUDA(err, cuEventCreate, &gpu->staging_end, BZ_EVENT_NO_TIMING));
    return BZ_CUDA(err, cuStreamCreate, &gpu->own_stream, 0);
}

brazen_status bz_start_worker(const brazen_context *context, bz_worker *out, brazen_error *err) {
    *out = (bz_worker){.threads = context->device.threads};
    const bz_bytes code = bz_context_plan(context)->vision_code;
    if (context->device.ordinal < 0 || !code.size) return BRAZEN_OK;
    const bz_cuda_gpu *device = NULL;
    BZ_TRY(bz_cuda_find(context->device.ordinal, &device, err));
    out->gpu = calloc(1, sizeof *out->gpu);
    if (!out->gpu) return bz_out_of_memory(err);
    out->gpu->device = device;
    brazen_status status = bz_cuda_enter(device, err);
    if (status == BRAZEN_OK) status = leave(start_on_gpu(out->gpu, code, err));
    if (status != BRAZEN_OK) bz_stop_worker(out);
    return status;
}

static void stop_on_gpu(bz_worker *worker) {
    const struct bz_vision_gpu *gpu = worker->gpu;
    bz_finish_queued_work(worker, NULL);
    // No event of ours follows the launches of a caller's graph.
    if (gpu->captured.count) bz_cuda.cuCtxSynchronize();
    for (int i = 0; i < gpu->captured.count; i++) bz_cuda_free(gpu->captured.items[i]);
    if (gpu->staging) bz_cuda.cuMemFreeHost(gpu->staging);
    if (gpu->own_stream) bz_cuda.cuStreamDestroy(gpu->own_stream);
    if (gpu->staging_end) bz_cuda.cuEventDestroy(gpu->staging_end);
    if (gpu->queue_end) bz_cuda.cuEventDestroy(gpu->queue_end);
    if (gpu->oddities) bz_cuda.cuMemFreeHost(gpu->oddities);
    if (gpu->module) bz_cuda.cuModuleUnload(gpu->module);
}

void bz_stop_worker(bz_worker *worker) {
    if (!worker->gpu) return;
    if (bz_cuda_enter(worker->gpu->device, NULL) == BRAZEN_OK) {
        stop_on_gpu(worker);
        bz_cuda_leave();
    }
    bz_arena_free(&worker->gpu->arena);
    free(worker->gpu);
    worker->gpu = NULL;
}

bz_oddities *bz_worker_oddities(bz_worker *worker) {
    return worker->gpu ? worker->gpu->oddities : &worker->oddities;
}

// ---- Submitting ----

static void drop_notes(struct bz_vision_gpu *gpu) {
    bz_arena_free(&gpu->notes);
    memset(&gpu->launches, 0, sizeof gpu->launches);
    memset(&gpu->hashes, 0, sizeof gpu->hashes);
    gpu->context = NULL;
}

static brazen_status run_escorted(struct bz_vision_gpu *gpu, brazen_error *err) {
    const bz_launch *launches = gpu->launches.items;
    const int count = gpu->launches.count;
    bz_hash key = bz_hash_bytes((uint64_t[]){gpu->serial, gpu->before}, 2 * sizeof(uint64_t));
    for (int i = 0; i < count; i++) key = bz_hash_more(key, &launches[i].function, sizeof(void *));
    const bz_escort escort = {launches, gpu->hashes.items, gpu->before, count, key.low | 1};
    // An earlier run's last kernels must have noted theirs.
    if (gpu->has_run_model && !gpu->is_queued)
        BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, gpu->stream));
    gpu->has_run_model = true;
    const bz_oddities earlier = *gpu->oddities;
    gpu->run.escort = &escort;
    BZ_TRY(bz_run_guarded(gpu->context, gpu->run, err));
    if (gpu->is_queued || memcmp(&earlier, gpu->oddities, sizeof earlier) == 0) return BRAZEN_OK;
    // They may be those of a run that overflowed, and has since been repeated.
    *gpu->oddities = earlier;
    return bz_queue_launches(launches + gpu->before, count - gpu->before, gpu->stream, err);
}

brazen_status bz_submit(bz_worker *worker, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (!gpu) return BRAZEN_OK;
    const brazen_status status =
        gpu->context
            ? run_escorted(gpu, err)
            : bz_queue_launches(gpu->launches.items, gpu->launches.count, gpu->stream, err);
    drop_notes(gpu);
    return status;
}

static brazen_status note_launch(struct bz_vision_gpu *gpu, bz_vision_kernel kernel,
                                 const bz_extent *extent, brazen_error *err) {
    const size_t bytes = kernels[kernel].argument_bytes;
    const int threads = kernels[kernel].threads;
    void *arguments = bz_copy(&gpu->notes, extent, bytes);
    bz_launch *launch = BZ_PUSH(&gpu->notes, &gpu->launches);
    uint64_t *hash = BZ_PUSH(&gpu->notes, &gpu->hashes);
    if (!arguments || !launch || !hash) return bz_out_of_memory(err);
    const int64_t blocks = bz_ceil_div((int64_t)extent->width * extent->height, threads);
    *launch = (bz_launch){.function = gpu->functions[kernel],
                          .grid = {(unsigned)blocks, 1, 1},
                          .threads = (unsigned)threads,
                          .words = arguments};
    *hash = bz_hash_bytes(arguments, bytes).low;
    return BRAZEN_OK;
}

brazen_status bz_launch_pixels(bz_worker *worker, bz_vision_kernel kernel, const bz_extent *extent,
                               brazen_error *err) {
    const int64_t pixels = (int64_t)extent->width * extent->height;
    if (pixels > INT32_MAX - kernels[kernel].threads)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the photo is too long and narrow; crop it");
    if (!pixels) return BRAZEN_OK;
    if (!bz_has_kernel(worker, kernel))
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "this needs a kernel that is newer than the engine; build it again");
    if (worker->gpu) return note_launch(worker->gpu, kernel, extent, err);
    run_on_host(worker, kernel, extent);
    return BRAZEN_OK;
}

brazen_status bz_launch_block(bz_worker *worker, bz_vision_kernel kernel, bz_extent *extent,
                              brazen_error *err) {
    *extent = (bz_extent){worker->gpu ? kernels[kernel].threads : 1, 1};
    return bz_launch_pixels(worker, kernel, extent, err);
}

brazen_status bz_launch_model(bz_worker *worker, brazen_context *context,
                              const brazen_tensor *inputs, const brazen_tensor *outputs,
                              brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    const bz_plan *plan = bz_context_plan(context);
    if (gpu && gpu->context) BZ_TRY(bz_submit(worker, err));
    bz_run run;
    BZ_TRY(bz_context_bind(context, inputs, plan->input_count, outputs, plan->output_count, &run,
                           err));
    run.waits = !gpu || !gpu->is_queued;
    if (!gpu) return bz_run_guarded(context, run, err);
    run.stream = gpu->stream;
    gpu->run = run;
    gpu->context = context;
    gpu->before = gpu->launches.count;
    return BRAZEN_OK;
}

// ---- Beginning and ending ----

brazen_status bz_finish_queued_work(bz_worker *worker, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (!gpu || !gpu->has_queued_work) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(gpu->device, err));
    BZ_TRY(leave(BZ_CUDA(err, cuEventSynchronize, gpu->queue_end)));
    gpu->has_queued_work = false;
    return BRAZEN_OK;
}

bool bz_is_captured(const bz_worker *worker) { return worker->gpu && worker->gpu->is_captured; }

static brazen_status refuse_capture(brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "the stream is being captured, so frames and results must stay on the GPU, and "
                   "the results cannot include masks");
}

brazen_status bz_wait_for_worker(bz_worker *worker, brazen_error *err) {
    if (!worker->gpu) return BRAZEN_OK;
    if (worker->gpu->is_captured) return refuse_capture(err);
    BZ_TRY(bz_submit(worker, err));
    return BZ_CUDA(err, cuStreamSynchronize, worker->gpu->stream);
}

brazen_status bz_begin_work(bz_worker *worker, void *stream, bool is_queued, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (!gpu || gpu->is_working) return BRAZEN_OK;
    BZ_TRY(bz_cuda_enter(gpu->device, err));
    gpu->stream = stream || is_queued ? stream : gpu->own_stream;
    gpu->is_queued = is_queued;
    gpu->is_working = true;
    int is_captured = 0;
    BZ_TRY(BZ_CUDA(err, cuStreamIsCapturing, gpu->stream, &is_captured));
    gpu->is_captured = is_captured;
    if (is_captured) return is_queued ? bz_finish_queued_work(worker, err) : refuse_capture(err);
    // Earlier work, perhaps on another stream, has the same memory.
    if (!gpu->has_queued_work) return BRAZEN_OK;
    return BZ_CUDA(err, cuStreamWaitEvent, gpu->stream, gpu->queue_end, 0);
}

static brazen_status end_on_gpu(bz_worker *worker, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (!gpu->is_queued) return bz_wait_for_worker(worker, err);
    BZ_TRY(bz_submit(worker, err));
    if (gpu->is_captured) return BRAZEN_OK;
    gpu->has_queued_work = true;
    return BZ_CUDA(err, cuEventRecord, gpu->queue_end, gpu->stream);
}

brazen_status bz_end_work(bz_worker *worker, brazen_status status, brazen_error *err) {
    struct bz_vision_gpu *gpu = worker->gpu;
    if (!gpu || !gpu->is_working) return status;
    if (status == BRAZEN_OK) status = end_on_gpu(worker, err);
    drop_notes(gpu);
    // Copies from the frames and to the results may be under way.
    if (status != BRAZEN_OK && !gpu->is_captured) bz_cuda.cuStreamSynchronize(gpu->stream);
    gpu->is_working = gpu->is_captured = gpu->has_run_model = false;
    return leave(status);
}
