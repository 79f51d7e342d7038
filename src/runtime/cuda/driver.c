#include "runtime/cuda/driver.h"

#include "base/lock.h"
#include "runtime/executor.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 64 };
// The driver's numbers for errors, and for attributes of devices.
enum { OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3 };
enum { MULTIPROCESSORS = 16, L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };

struct bz_cuda_functions bz_cuda;

static bz_lock lock;
static atomic_int opened_in; // the fork generation that started the driver, or 0
static atomic_bool is_installed;
static bz_cuda_gpu gpus[MAX_GPUS];
static _Thread_local int depth, callers_capture_mode;

brazen_status bz_cuda_check(int result, const char *call, brazen_error *err) {
    if (result == 0) return BRAZEN_OK;
    if (result == OUT_OF_MEMORY)
        return bz_fail(err, BRAZEN_OUT_OF_MEMORY, "the GPU is out of memory (in %s)", call);
    const char *text = NULL;
    bz_cuda.cuGetErrorString(result, &text);
    return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the CUDA driver failed in %s: %s (error %d)", call,
                   text ? text : "unknown error", result);
}

static brazen_status fail_after_fork(brazen_error *err) {
    return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                   "CUDA cannot be used in a process that was forked after its parent had started "
                   "it: start workers afresh (in Python, with the \"spawn\" method), or fork "
                   "before the first use of a GPU");
}

brazen_status bz_cuda_check_process(brazen_error *err) {
    return opened_in && opened_in != bz_fork_generation() ? fail_after_fork(err) : BRAZEN_OK;
}

static brazen_status open_driver(brazen_error *err) {
    static const struct {
        const char *symbol;
        size_t offset;
    } functions[] = {
#define ROW(name, suffix, parameters) {#name suffix, offsetof(struct bz_cuda_functions, name)},
        BZ_CUDA_FUNCTIONS(ROW)
#undef ROW
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                       "no NVIDIA driver is installed (libcuda.so.1 was not found)");
    is_installed = true;
    for (int i = 0; i < BZ_COUNT(functions); i++) {
        void *function = dlsym(library, functions[i].symbol);
        if (!function)
            return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                           "the NVIDIA driver lacks %s; install version 525 or later",
                           functions[i].symbol);
        memcpy((char *)&bz_cuda + functions[i].offset, &function, sizeof function);
    }
    const int result = bz_cuda.cuInit(0);
    if (result == NOT_INITIALIZED) return fail_after_fork(err); // another library started it
    BZ_TRY(bz_cuda_check(result, "cuInit", err));
    opened_in = bz_fork_generation();
    return BRAZEN_OK;
}

static brazen_status read_gpu(int ordinal, bz_cuda_gpu *gpu, brazen_error *err) {
    int device, major, minor;
    BZ_TRY(BZ_CUDA(err, cuDeviceGet, &device, ordinal));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetUuid, gpu->uuid, device));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetName, gpu->name, sizeof gpu->name - 1, device));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetAttribute, &major, MAJOR, device));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetAttribute, &minor, MINOR, device));
    bz_target *target = &gpu->target;
    *target = bz_cuda_target(10 * major + minor);
    if (!bz_is_gpu(target))
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "GPU %d (%s) is %s, and Brazen needs sm_75 (Turing) or later", ordinal,
                       gpu->name, target->name);
    BZ_TRY(BZ_CUDA(err, cuDeviceGetAttribute, &target->multiprocessors, MULTIPROCESSORS, device));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetAttribute, &target->shared_bytes, SHARED_BYTES, device));
    BZ_TRY(BZ_CUDA(err, cuDeviceGetAttribute, &gpu->l2_bytes, L2_BYTES, device));
    BZ_TRY(BZ_CUDA(err, cuDriverGetVersion, &target->cuda_version));
    gpu->ordinal = ordinal;
    return BZ_CUDA(err, cuDevicePrimaryCtxRetain, &gpu->context, device);
}

static brazen_status find_locked(int ordinal, brazen_error *err) {
    if (!opened_in) BZ_TRY(open_driver(err));
    BZ_TRY(bz_cuda_check_process(err));
    int count;
    BZ_TRY(BZ_CUDA(err, cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count || ordinal >= MAX_GPUS)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "there is no GPU %d: the driver lists %d", ordinal,
                       count);
    return gpus[ordinal].context ? BRAZEN_OK : read_gpu(ordinal, &gpus[ordinal], err);
}

brazen_status bz_cuda_find(int ordinal, const bz_cuda_gpu **out, brazen_error *err) {
    bz_lock_for_work(&lock);
    const brazen_status status = find_locked(ordinal, err);
    bz_unlock(&lock);
    *out = status == BRAZEN_OK ? &gpus[ordinal] : NULL;
    return status;
}

bool bz_cuda_driver_was_found(void) { return is_installed; }

brazen_status bz_cuda_describe(int ordinal, bz_device *out, brazen_error *err) {
    const bz_cuda_gpu *gpu;
    BZ_TRY(bz_cuda_find(ordinal, &gpu, err));
    *out = (bz_device){.ordinal = ordinal, .target = gpu->target};
    snprintf(out->id, sizeof out->id, "cuda:%d", ordinal);
    snprintf(out->name, sizeof out->name, "%s", gpu->name);
    return BRAZEN_OK;
}

brazen_status bz_cuda_enter(const bz_cuda_gpu *gpu, brazen_error *err) {
    BZ_TRY(bz_cuda_check_process(err));
    BZ_TRY(BZ_CUDA(err, cuCtxPushCurrent, gpu->context));
    if (depth++ == 0) {
        callers_capture_mode = BZ_CAPTURE_RELAXED;
        bz_cuda.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    }
    return BRAZEN_OK;
}

void bz_cuda_leave(void) {
    void *ours;
    if (--depth == 0) bz_cuda.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    bz_cuda.cuCtxPopCurrent(&ours);
}

brazen_status bz_cuda_allocate(size_t bytes, const char *purpose, bz_address *out,
                               brazen_error *err) {
    const int result = bz_cuda.cuMemAlloc(out, bytes ? bytes : 1);
    if (result != 0) *out = 0;
    if (result != OUT_OF_MEMORY) return bz_cuda_check(result, "cuMemAlloc", err);
    return bz_fail(err, BRAZEN_OUT_OF_MEMORY,
                   "the GPU is out of memory: %zu MiB more are needed for %s; use a smaller batch "
                   "or size, or stop other programs that use it",
                   (bytes >> 20) + 1, purpose);
}

void bz_cuda_free(bz_address address) {
    if (address) bz_cuda.cuMemFree(address);
}

static bool refuses_code(int result) {
    enum { INVALID_IMAGE = 200, NO_BINARY_FOR_GPU = 209, INVALID_PTX = 218, INVALID_SOURCE = 300 };
    enum { NO_COMPILER = 221, UNSUPPORTED_PTX = 222, COMPILING_DISABLED = 223 };
    return result == INVALID_IMAGE || result == NO_BINARY_FOR_GPU || result == INVALID_PTX ||
           result == INVALID_SOURCE || result == NO_COMPILER || result == UNSUPPORTED_PTX ||
           result == COMPILING_DISABLED;
}

brazen_status bz_cuda_load_module(const bz_cuda_gpu *gpu, bz_bytes code, void **module,
                                  brazen_error *err) {
    bz_code_header header = {0};
    *module = NULL;
    if (code.size >= sizeof header) memcpy(&header, code.data, sizeof header);
    const bz_target target = bz_cuda_target((int)header.sm);
    if (code.size != sizeof header + header.cubin_bytes + header.ptx_bytes ||
        header.cubin_bytes < 64 || (header.ptx_bytes && code.data[code.size - 1]))
        return bz_fail(err, BRAZEN_BAD_FILE, "a kernel's code is damaged");
    const bool native = bz_cubin_may_run_on(&target, &gpu->target);
    if (!bz_code_runs_on(&target, &gpu->target) || (!native && !header.ptx_bytes))
        return bz_fail(err, BRAZEN_BAD_FILE, "code for %s cannot run on %s", target.name,
                       gpu->target.name);
    const uint8_t *cubin = code.data + sizeof header, *ptx = cubin + header.cubin_bytes;
    int result = bz_cuda.cuModuleLoadData(module, native ? cubin : ptx);
    // Not every GPU takes its architecture's earlier cubins: Jetson Orin's sm_87 stands alone.
    if (native && header.ptx_bytes && refuses_code(result))
        result = bz_cuda.cuModuleLoadData(module, ptx);
    const brazen_status status = bz_cuda_check(result, "cuModuleLoadData", err);
    if (status != BRAZEN_OK) *module = NULL;
    return refuses_code(result) ? BRAZEN_NO_PLAN : status;
}
