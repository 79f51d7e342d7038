#include "runtime/cuda/launch.h"

#include "base/number.h"
#include "base/sort.h"

#include <stdlib.h>
#include <string.h>

// The driver's numbers for attributes of functions and of launches.
enum { STATIC_SHARED = 1, DYNAMIC_SHARED_LIMIT = 8, CARVE_OUT = 9 };
enum { CLUSTER_DIMENSION = 4, PROGRAMMATIC_SERIALIZATION = 6 };

static brazen_status set_up_function(const bz_cuda_gpu *gpu, bz_kernel *kernel, brazen_error *err) {
    int fixed;
    BZ_TRY(BZ_CUDA(err, cuModuleGetFunction, &kernel->function, kernel->module, "kernel"));
    BZ_TRY(BZ_CUDA(err, cuFuncGetAttribute, &fixed, STATIC_SHARED, kernel->function));
    BZ_TRY(BZ_CUDA(err, cuFuncSetAttribute, kernel->function, DYNAMIC_SHARED_LIMIT,
                   gpu->target.shared_bytes - fixed));
    // Kernels can share a multiprocessor only if they split its L1 and shared memory alike.
    return BZ_CUDA(err, cuFuncSetAttribute, kernel->function, CARVE_OUT, 100);
}

brazen_status bz_load_kernel(const bz_cuda_gpu *gpu, bz_bytes code, bz_kernel *out,
                             brazen_error *err) {
    *out = (bz_kernel){0};
    BZ_TRY(bz_cuda_load_module(gpu, code, &out->module, err));
    const brazen_status status = set_up_function(gpu, out, err);
    if (status != BRAZEN_OK) bz_unload_kernel(out);
    return status;
}

void bz_unload_kernel(bz_kernel *kernel) {
    if (kernel->module) bz_cuda.cuModuleUnload(kernel->module);
    *kernel = (bz_kernel){0};
}

brazen_status bz_encode_map(const bz_tensor_map *recipe, bz_address buffer, bz_encoded_map *out,
                            brazen_error *err) {
    enum { PROMOTE_128_BYTES = 2, TFLOAT32 = 11 };
    const uint64_t size = (uint64_t)recipe->element_bytes;
    // The driver's UINT8, UINT16 and UINT32 are 0 to 2.
    const int type = recipe->rounds_to_tf32 ? TFLOAT32 : recipe->element_bytes / 2;
    _Alignas(128) bz_encoded_map map = {0};
    uint64_t sizes[5], strides[5], span = size;
    uint32_t box[5], steps[5];
    for (int axis = 0; axis < 5; axis++) {
        sizes[axis] = (uint64_t)recipe->sizes[axis];
        strides[axis] = axis ? (uint64_t)recipe->strides[axis] : size;
        box[axis] = (uint32_t)recipe->box[axis];
        steps[axis] = recipe->steps[axis] ? (uint32_t)recipe->steps[axis] : 1;
        if (axis < recipe->rank) span += (sizes[axis] - 1) * strides[axis];
    }
    const uint64_t row_bytes = size * box[0];
    // As CUtensorMapSwizzle numbers them.
    const int swizzle = row_bytes == 128 ? 3 : row_bytes == 64 ? 2 : row_bytes == 32 ? 1 : 0;
    const bz_address start = buffer + (uint64_t)recipe->offset;
    const uint32_t rank = (uint32_t)recipe->rank;
    if (recipe->im2col)
        BZ_TRY(BZ_CUDA(err, cuTensorMapEncodeIm2col, &map, type, rank, start, sizes, strides + 1,
                       recipe->lower_corner, recipe->upper_corner, box[0], box[1], steps, 0,
                       swizzle, PROMOTE_128_BYTES, 0));
    else
        BZ_TRY(BZ_CUDA(err, cuTensorMapEncodeTiled, &map, type, rank, start, sizes, strides + 1,
                       box, steps, 0, swizzle, PROMOTE_128_BYTES, 0));
    // Drivers up to CUDA 13.1 may set a bit that is valid only for tensors of 128 KiB or more.
    // CUTLASS clears it in the same way.
    int version;
    BZ_TRY(BZ_CUDA(err, cuDriverGetVersion, &version));
    if (version <= 13010 && span < 128 << 10) map.words[1] &= ~(UINT64_C(1) << 21);
    *out = map;
    return BRAZEN_OK;
}

brazen_status bz_allocate_exchange(size_t bytes, void *stream, bz_address *out, brazen_error *err) {
    BZ_TRY(bz_cuda_allocate(bytes, "working memory", out, err));
    BZ_TRY(BZ_CUDA(err, cuMemsetD8Async, *out, 0, BZ_EXCHANGE_COUNTER_BYTES, stream));
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

typedef struct {
    void *list[BZ_MAX_TENSOR_MAPS + 3];
} parameters;

static parameters parameters_of(const bz_launch *launch) {
    parameters all = {0};
    for (int i = 0; i < launch->map_count; i++) all.list[i] = (void *)&launch->maps[i];
    all.list[launch->map_count] = launch->words;
    all.list[launch->map_count + 1] = (void *)&launch->hints;
    all.list[launch->map_count + 2] = (void *)&launch->exchange;
    return all;
}

static brazen_status queue(const bz_launch *launch, bool is_first, void *stream,
                           brazen_error *err) {
    bz_cuda_attribute attributes[2];
    bz_cuda_config config = {.grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                             .block = {launch->threads, 1, 1},
                             .shared_bytes = launch->shared_bytes,
                             .stream = stream,
                             .attributes = attributes};
    if (launch->overlaps && !is_first)
        attributes[config.attribute_count++] = (bz_cuda_attribute){PROGRAMMATIC_SERIALIZATION, {1}};
    if (launch->cluster > 1)
        attributes[config.attribute_count++] =
            (bz_cuda_attribute){CLUSTER_DIMENSION, {1, 1, launch->cluster}};
    parameters all = parameters_of(launch);
    return BZ_CUDA(err, cuLaunchKernelEx, &config, launch->function, all.list, NULL);
}

brazen_status bz_queue_launches(const bz_launch *launches, int count, void *stream,
                                brazen_error *err) {
    for (int i = 0; i < count; i++) BZ_TRY(queue(&launches[i], i == 0, stream, err));
    return BRAZEN_OK;
}

static brazen_status capture(const bz_launch *launches, int count, void *stream, void **nodes,
                             brazen_error *err) {
    for (int i = 0; i < count; i++) {
        BZ_TRY(queue(&launches[i], i == 0, stream, err));
        if (!nodes) continue;
        int capturing;
        void *const *last;
        size_t last_count;
        BZ_TRY(BZ_CUDA(err, cuStreamGetCaptureInfo, stream, &capturing, NULL, NULL, &last,
                       &last_count));
        if (last_count != 1)
            return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the CUDA driver did not record a launch");
        nodes[i] = last[0];
    }
    return BRAZEN_OK;
}

// `status` is that of what was captured.
static brazen_status end_capture(brazen_status status, void *stream, bz_cuda_graph *out,
                                 brazen_error *err) {
    const int ended = bz_cuda.cuStreamEndCapture(stream, &out->recorded);
    if (status == BRAZEN_OK) status = bz_cuda_check(ended, "cuStreamEndCapture", err);
    if (status == BRAZEN_OK)
        status = BZ_CUDA(err, cuGraphInstantiateWithFlags, &out->executable, out->recorded, 0);
    if (status != BRAZEN_OK) bz_destroy_cuda_graph(out);
    return status;
}

brazen_status bz_record_cuda_graph(const bz_launch *launches, int count, void *stream,
                                   bz_cuda_graph *out, void **nodes, brazen_error *err) {
    *out = (bz_cuda_graph){0};
    BZ_TRY(BZ_CUDA(err, cuStreamBeginCapture, stream, BZ_CAPTURE_RELAXED));
    return end_capture(capture(launches, count, stream, nodes, err), stream, out, err);
}

brazen_status bz_record_cuda_copy(bz_address to, bz_address from, size_t bytes, void *stream,
                                  bz_cuda_graph *out, brazen_error *err) {
    *out = (bz_cuda_graph){0};
    BZ_TRY(BZ_CUDA(err, cuStreamBeginCapture, stream, BZ_CAPTURE_RELAXED));
    return end_capture(BZ_CUDA(err, cuMemcpyDtoDAsync, to, from, bytes, stream), stream, out, err);
}

brazen_status bz_patch_cuda_graph(const bz_cuda_graph *graph, void *node, const bz_launch *launch,
                                  brazen_error *err) {
    parameters all = parameters_of(launch);
    const bz_cuda_node_config config = {.function = launch->function,
                                        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                                        .block = {launch->threads, 1, 1},
                                        .shared_bytes = launch->shared_bytes,
                                        .parameters = all.list};
    return BZ_CUDA(err, cuGraphExecKernelNodeSetParams, graph->executable, node, &config);
}

void bz_destroy_cuda_graph(bz_cuda_graph *graph) {
    if (graph->executable) bz_cuda.cuGraphExecDestroy(graph->executable);
    if (graph->recorded) bz_cuda.cuGraphDestroy(graph->recorded);
    *graph = (bz_cuda_graph){0};
}

enum { RUNS_IN_FLIGHT = 32 };

// The host stays up to RUNS_IN_FLIGHT runs ahead, so that its own delays are not timed.
static brazen_status time_with(void *(*events)[2], const bz_cuda_graph *graphs, int count,
                               int rounds, void *stream, double *milliseconds, brazen_error *err) {
    const int64_t runs = (int64_t)count * rounds;
    for (int i = 0; i < count; i++)
        BZ_TRY(BZ_CUDA(err, cuGraphLaunch, graphs[i].executable, stream));
    for (int64_t run = 0; run < runs + RUNS_IN_FLIGHT; run++) {
        void **pair = events[run % RUNS_IN_FLIGHT];
        const int64_t ended = run - RUNS_IN_FLIGHT;
        if (ended >= 0) {
            float elapsed;
            BZ_TRY(BZ_CUDA(err, cuEventSynchronize, pair[1]));
            BZ_TRY(BZ_CUDA(err, cuEventElapsedTime, &elapsed, pair[0], pair[1]));
            milliseconds[ended % count * rounds + ended / count] = elapsed;
        }
        if (run >= runs) continue;
        BZ_TRY(BZ_CUDA(err, cuEventRecord, pair[0], stream));
        BZ_TRY(BZ_CUDA(err, cuGraphLaunch, graphs[run % count].executable, stream));
        BZ_TRY(BZ_CUDA(err, cuEventRecord, pair[1], stream));
    }
    return BRAZEN_OK;
}

brazen_status bz_time_cuda_graphs(const bz_cuda_graph *graphs, int count, int rounds, void *stream,
                                  double *milliseconds, brazen_error *err) {
    void *events[RUNS_IN_FLIGHT][2] = {0};
    const int64_t needed = 2 * bz_min(RUNS_IN_FLIGHT, (int64_t)count * rounds);
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < needed && status == BRAZEN_OK; i++)
        status = BZ_CUDA(err, cuEventCreate, &events[i / 2][i % 2], 0);
    if (status == BRAZEN_OK)
        status = time_with(events, graphs, count, rounds, stream, milliseconds, err);
    for (int i = 0; i < needed; i++)
        if (events[i / 2][i % 2]) bz_cuda.cuEventDestroy(events[i / 2][i % 2]);
    return status;
}

double bz_typical(double *numbers, int count) {
    bz_sort_doubles(numbers, (size_t)count);
    const int trimmed = (count + 1) / 4;
    double sum = 0;
    for (int i = trimmed; i < count - trimmed; i++) sum += numbers[i];
    return sum / (count - 2 * trimmed);
}
