// The CUDA driver, opened at run time. Its handles (contexts, modules, functions, streams, events
// and graphs) are all `void *` here.
#pragma once

#include "base/file.h"
#include "base/target.h"

typedef uint64_t bz_address; // in a GPU's memory

// CUlaunchAttribute, CUlaunchConfig and CUDA_KERNEL_NODE_PARAMS_v2.
typedef struct {
    _Alignas(8) int id;
    _Alignas(8) unsigned value[16];
} bz_cuda_attribute;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    const bz_cuda_attribute *attributes;
    unsigned attribute_count;
} bz_cuda_config;
typedef struct {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra, *kernel, *context;
} bz_cuda_node_config;

// F(name, the suffix of its symbol, parameters). All return 0 or the driver's error code.
// clang-format off
#define BZ_CUDA_FUNCTIONS(F)                                                                       \
    F(cuInit, "", (unsigned))                                                                      \
    F(cuDriverGetVersion, "", (int *))                                                             \
    F(cuGetErrorString, "", (int, const char **))                                                  \
    F(cuDeviceGetCount, "", (int *))                                                               \
    F(cuDeviceGet, "", (int *, int))                                                               \
    F(cuDeviceGetUuid, "_v2", (uint8_t *, int)) \
    F(cuDeviceGetName, "", (char *, int, int))                                                     \
    F(cuDeviceGetAttribute, "", (int *, int, int))                                                 \
    F(cuDevicePrimaryCtxRetain, "", (void **, int))                                                \
    F(cuCtxPushCurrent, "_v2", (void *))                                                           \
    F(cuCtxPopCurrent, "_v2", (void **))                                                           \
    F(cuCtxSynchronize, "", (void))                                                                \
    F(cuThreadExchangeStreamCaptureMode, "", (int *))                                              \
    F(cuMemAlloc, "_v2", (bz_address *, size_t))                                                   \
    F(cuMemFree, "_v2", (bz_address))                                                              \
    F(cuMemAllocHost, "_v2", (void **, size_t))                                                    \
    F(cuMemFreeHost, "", (void *))                                                                 \
    F(cuMemcpyHtoDAsync, "_v2", (bz_address, const void *, size_t, void *))                        \
    F(cuMemcpyDtoHAsync, "_v2", (void *, bz_address, size_t, void *))                              \
    F(cuMemcpyDtoDAsync, "_v2", (bz_address, bz_address, size_t, void *))                          \
    F(cuMemsetD8Async, "", (bz_address, unsigned char, size_t, void *))                            \
    F(cuPointerGetAttribute, "", (void *, int, bz_address))                                        \
    F(cuModuleLoadData, "", (void **, const void *))                                               \
    F(cuModuleUnload, "", (void *))                                                                \
    F(cuModuleGetFunction, "", (void **, void *, const char *))                                    \
    F(cuFuncGetAttribute, "", (int *, int, void *))                                                \
    F(cuFuncSetAttribute, "", (void *, int, int))                                                  \
    F(cuLaunchKernelEx, "", (const bz_cuda_config *, void *, void **, void **))                    \
    F(cuStreamCreate, "", (void **, unsigned))                                                     \
    F(cuStreamDestroy, "_v2", (void *))                                                            \
    F(cuStreamSynchronize, "", (void *))                                                           \
    F(cuStreamWaitEvent, "", (void *, void *, unsigned))                                           \
    F(cuStreamIsCapturing, "", (void *, int *))                                                    \
    F(cuStreamBeginCapture, "_v2", (void *, int))                                                  \
    F(cuStreamGetCaptureInfo, "_v2", (void *, int *, uint64_t *, void **, void *const **, size_t *)) \
    F(cuStreamEndCapture, "", (void *, void **))                                                   \
    F(cuEventCreate, "", (void **, unsigned))                                                      \
    F(cuEventDestroy, "_v2", (void *))                                                             \
    F(cuEventRecord, "", (void *, void *))                                                         \
    F(cuEventSynchronize, "", (void *))                                                            \
    F(cuEventElapsedTime, "", (float *, void *, void *))                                           \
    F(cuGraphDestroy, "", (void *))                                                                \
    F(cuGraphInstantiateWithFlags, "", (void **, void *, unsigned long long))                      \
    F(cuGraphExecDestroy, "", (void *))                                                            \
    F(cuGraphExecKernelNodeSetParams, "_v2", (void *, void *, const bz_cuda_node_config *))        \
    F(cuGraphLaunch, "", (void *, void *))                                                         \
    F(cuTensorMapEncodeTiled, "", (void *, int, uint32_t, bz_address, const uint64_t *,            \
      const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int))                   \
    F(cuTensorMapEncodeIm2col, "", (void *, int, uint32_t, bz_address, const uint64_t *,           \
      const uint64_t *, const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int,  \
      int, int))
// clang-format on

enum { BZ_STREAM_NON_BLOCKING = 1, BZ_EVENT_NO_TIMING = 2, BZ_CAPTURE_RELAXED = 2 };

// Filled in by the first bz_cuda_find that succeeds.
extern struct bz_cuda_functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): this declares a member
#define BZ_DECLARE(name, suffix, parameters) int(*name) parameters;
    BZ_CUDA_FUNCTIONS(BZ_DECLARE)
#undef BZ_DECLARE
} bz_cuda;

// Calls the driver and yields a status:  BZ_TRY(BZ_CUDA(err, cuStreamSynchronize, stream));
#define BZ_CUDA(err, name, ...) bz_cuda_check(bz_cuda.name(__VA_ARGS__), #name, err)
// Fails in a forked child of the process that started the driver. Such a child has neither the
// driver's state nor its page-locked memory.
brazen_status bz_cuda_check_process(brazen_error *err);
brazen_status bz_cuda_check(int result, const char *call, brazen_error *err);

// One GPU, whose primary context stays alive as long as the process, as in NVIDIA's own runtime.
typedef struct {
    int ordinal;
    bz_target target;
    int l2_bytes;
    char name[128];
    uint8_t uuid[16];
    void *context;
} bz_cuda_gpu;

brazen_status bz_cuda_find(int ordinal, const bz_cuda_gpu **out, brazen_error *err);
// Every other call that reaches the driver goes between these two, which may nest. They restore
// the caller's context, and keep our calls from spoiling a stream capture that is under way.
brazen_status bz_cuda_enter(const bz_cuda_gpu *gpu, brazen_error *err);
void bz_cuda_leave(void);

// `purpose` names the memory in the error, such as "the weights". Freeing 0 does nothing.
brazen_status bz_cuda_allocate(size_t bytes, const char *purpose, bz_address *out,
                               brazen_error *err);
void bz_cuda_free(bz_address address);

// Compiled code (compile/cuda/nvrtc.h) is this header, a cubin, and PTX with its zero byte.
typedef struct {
    uint32_t sm, cubin_bytes, ptx_bytes, unused;
} bz_code_header;

// Else the GPU compiles the PTX.
static inline bool bz_cubin_may_run_on(const bz_target *code, const bz_target *device) {
    return code->sm / 10 == device->sm / 10;
}
// Fails with BRAZEN_NO_PLAN when the driver takes neither.
brazen_status bz_cuda_load_module(const bz_cuda_gpu *gpu, bz_bytes code, void **module,
                                  brazen_error *err);
