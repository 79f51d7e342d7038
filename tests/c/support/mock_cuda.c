#include "support/mock_cuda.h"

#include "runtime/cuda/driver.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

mock_cuda_state mock_cuda = {
    .calls_left = -1, .sm = 90, .multiprocessors = 132, .cuda_version = 13000};

static int outcome(void) {
    enum { UNKNOWN_ERROR = 999 };
    if (mock_cuda.calls_left < 0 || mock_cuda.calls_left-- > 0) return 0;
    mock_cuda.has_failed = true;
    return UNKNOWN_ERROR;
}

static int succeed(void) { return 0; }

static int give(int *out, int number) {
    *out = number;
    return 0;
}

static int give_zero(int *out) { return give(out, 0); }
static int give_one(int *out) { return give(out, 1); }
static int give_version(int *out) { return give(out, mock_cuda.cuda_version); }

static int shared_bytes(void) { return bz_cuda_target(mock_cuda.sm).own_shared_bytes; }

static int give_attribute(int *out, int attribute) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };
    switch (attribute) {
    case MULTIPROCESSORS: return give(out, mock_cuda.multiprocessors);
    case MAJOR: return give(out, mock_cuda.sm / 10);
    case MINOR: return give(out, mock_cuda.sm % 10);
    case SHARED_BYTES: return give(out, shared_bytes());
    default: return give(out, 0);
    }
}

static int initialize(void) { return mock_cuda.init_error ? mock_cuda.init_error : outcome(); }

static int give_name(char *out, int size) { return snprintf(out, (size_t)size, "Mock") < 0; }

static int give_lasting_handle(void **out) {
    *out = &mock_cuda;
    return 0;
}

static int give_time(float *milliseconds) {
    *milliseconds = 0.1F;
    return outcome();
}

static int is_capturing(void *stream, int *out) {
    (void)stream;
    *out = mock_cuda.is_capturing;
    return outcome();
}

static int give_last_node(void *stream, int *status, uint64_t *id, void **graph,
                          void *const **nodes, size_t *count) {
    static void *const node = &mock_cuda;
    (void)stream, (void)id, (void)graph;
    *status = 1, *nodes = &node, *count = 1;
    return outcome();
}

static int allocate(void **out, size_t bytes) {
    const int result = outcome();
    if (result != 0) return result;
    *out = calloc(bytes, 1);
    mock_cuda.held++;
    return *out == NULL;
}

static int create(void **out) { return allocate(out, 1); }

static int load_module(void **out, const char *code) {
    const int error =
        mock_cuda.judge_code ? mock_cuda.judge_code(memcmp(code, "\177ELF", 4) == 0) : 0;
    return error ? error : create(out);
}

static int end_capture(void *stream, void **graph) {
    (void)stream;
    mock_cuda.graphs_made++;
    return create(graph);
}

static int release(void *handle) {
    free(handle);
    mock_cuda.held--;
    return 0;
}

static int allocate_on_device(void **out, size_t bytes) {
    const int result = allocate(out, bytes);
    if (result == 0) mock_cuda.memory_bytes += (long)malloc_usable_size(*out);
    return result;
}

// For what a kernel may be using. The driver does not promise to wait for it.
static int release_in_use(void *handle) {
    mock_cuda.freed_while_busy += mock_cuda.is_busy;
    return release(handle);
}

static int free_on_device(void *memory) {
    mock_cuda.memory_bytes -= (long)malloc_usable_size(memory);
    return release_in_use(memory);
}

static int launch_graph(void *graph, void *stream) {
    (void)graph;
    mock_cuda.graph_launches++;
    if (!stream) mock_cuda.is_busy = true; // Brazen waits for its own streams at once
    return outcome();
}

static int launch_kernel(const bz_cuda_config *config) {
    enum { INVALID_VALUE = 1 };
    if ((int)config->shared_bytes > shared_bytes()) return INVALID_VALUE;
    if (config->shared_bytes > mock_cuda.most_shared_bytes)
        mock_cuda.most_shared_bytes = config->shared_bytes;
    mock_cuda.kernel_launches++;
    return outcome();
}

static int synchronize(void) {
    mock_cuda.host_waits++;
    mock_cuda.is_busy = false;
    return outcome();
}

static int synchronize_stream(void *stream) { return stream ? outcome() : synchronize(); }

static int make_stream_wait(void) {
    mock_cuda.stream_waits++;
    return outcome();
}

// Never failing, since a driver that refuses its context has freed everything itself.
static int enter(void) {
    mock_cuda.held++;
    return 0;
}

static int leave(void) { return release(NULL); }

static int copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return outcome();
}

static int download(void *to, const void *from, size_t bytes) {
    mock_cuda.downloads++;
    return copy(to, from, bytes);
}

// A function's surplus arguments are ignored, and one that is not here only succeeds or fails.
static const struct {
    const char *symbol;
    void *function;
} functions[] = {
    {"cuInit", initialize},
    {"cuDriverGetVersion", give_version},
    {"cuGetErrorString", succeed},
    {"cuDeviceGetCount", give_one},
    {"cuDeviceGet", give_zero},
    {"cuDeviceGetUuid_v2", succeed},
    {"cuDeviceGetName", give_name},
    {"cuDeviceGetAttribute", give_attribute},
    {"cuDevicePrimaryCtxRetain", give_lasting_handle},
    {"cuCtxPushCurrent_v2", enter},
    {"cuCtxPopCurrent_v2", leave},
    {"cuThreadExchangeStreamCaptureMode", succeed},
    {"cuMemAlloc_v2", allocate_on_device},
    {"cuMemFree_v2", free_on_device},
    {"cuMemAllocHost_v2", allocate},
    {"cuMemFreeHost", release},
    {"cuMemcpyHtoDAsync_v2", copy},
    {"cuMemcpyDtoHAsync_v2", download},
    {"cuMemcpyDtoDAsync_v2", copy},
    {"cuPointerGetAttribute", give_zero},
    {"cuModuleLoadData", load_module},
    {"cuModuleUnload", release_in_use},
    {"cuModuleGetFunction", give_lasting_handle},
    {"cuFuncGetAttribute", give_zero},
    {"cuStreamCreate", create},
    {"cuStreamDestroy_v2", release},
    {"cuCtxSynchronize", synchronize},
    {"cuEventSynchronize", synchronize},
    {"cuStreamSynchronize", synchronize_stream},
    {"cuStreamWaitEvent", make_stream_wait},
    {"cuLaunchKernelEx", launch_kernel},
    {"cuGraphLaunch", launch_graph},
    {"cuStreamIsCapturing", is_capturing},
    {"cuStreamGetCaptureInfo_v2", give_last_node},
    {"cuStreamEndCapture", end_capture},
    {"cuEventCreate", create},
    {"cuEventDestroy_v2", release},
    {"cuEventElapsedTime", give_time},
    {"cuGraphDestroy", release},
    {"cuGraphInstantiateWithFlags", create},
    {"cuGraphExecDestroy", release},
};

// ---- NVRTC, with `compiles_nothing` ----

static const char empty_code[64] = "\177ELF";

static int compile_nothing(void) { return 0; }

static int give_code_size(void *program, size_t *size) {
    (void)program;
    *size = sizeof empty_code;
    return 0;
}

static int give_code(void *program, char *code) {
    (void)program;
    memcpy(code, empty_code, sizeof empty_code);
    return 0;
}

static void *idle_compiler_function(const char *symbol) {
    if (!strcmp(symbol, "nvrtcCompileProgram")) return compile_nothing;
    if (!strcmp(symbol, "nvrtcGetCUBINSize") || !strcmp(symbol, "nvrtcGetPTXSize"))
        return give_code_size;
    return !strcmp(symbol, "nvrtcGetCUBIN") || !strcmp(symbol, "nvrtcGetPTX") ? give_code : NULL;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_dlopen(const char *name, int flags);
void *__wrap_dlopen(const char *name, int flags);
void *__real_dlsym(void *library, const char *symbol);
void *__wrap_dlsym(void *library, const char *symbol);

void *__wrap_dlopen(const char *name, int flags) {
    return name && strcmp(name, "libcuda.so.1") == 0 ? &mock_cuda : __real_dlopen(name, flags);
}

void *__wrap_dlsym(void *library, const char *symbol) {
    void *idle = mock_cuda.compiles_nothing ? idle_compiler_function(symbol) : NULL;
    if (idle) return idle;
    if (library != &mock_cuda) return __real_dlsym(library, symbol);
    for (int i = 0; i < BZ_COUNT(functions); i++)
        if (strcmp(functions[i].symbol, symbol) == 0) return functions[i].function;
    return outcome;
}
// NOLINTEND(bugprone-reserved-identifier)
