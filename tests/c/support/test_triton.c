#include "support/test_triton.h"

#include "base/shape.h"
#include "support/test.h"
#include "support/test_graph.h"
#include "triton/backend.h"

#include <brazen/builder.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 256, MOST_ROWS = 3, MOST_REQUESTS = 3, ROW_BYTES = WIDTH * sizeof(float) };

// It is also its own input, response and output.
struct triton_request {
    int64_t dims[2];
    bool is_on_gpu, is_answered;
    float x[MOST_ROWS * WIDTH], y[MOST_ROWS * WIDTH];
    bz_address gpu_x, gpu_y;
};

// ---- The server ----

static void *pointer(bz_address address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}
static int memory_of(const triton_request *request) {
    return request->is_on_gpu ? TRITON_GPU_MEMORY : TRITON_HOST_MEMORY;
}

triton_error *TRITONSERVER_ErrorNew(int code, const char *message) {
    (void)code;
    test_fail(__FILE__, __LINE__, message);
}

// NOLINTBEGIN(readability-non-const-parameter): these have the server's signatures
#pragma GCC diagnostic ignored "-Wunused-parameter"
const char *TRITONSERVER_ErrorMessage(triton_error *error) { return ""; }
void TRITONSERVER_ErrorDelete(triton_error *error) {}
triton_error *TRITONSERVER_LogMessage(int level, const char *file, int line, const char *text) {
    return NULL;
}
int TRITONSERVER_StringToDataType(const char *name) { return strcmp(name, "FP32") == 0; }

triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state) {
    *state = instance;
    return NULL;
}
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance,
                                                          triton_request *request, bool succeeded,
                                                          uint64_t start, uint64_t compute_start,
                                                          uint64_t compute_end, uint64_t end) {
    return NULL;
}
static int batches_run;
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance,
                                                               uint64_t batch, uint64_t start,
                                                               uint64_t compute_start,
                                                               uint64_t compute_end, uint64_t end) {
    batches_run++;
    return NULL;
}

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name,
                                         triton_input **out) {
    *out = (triton_input *)request;
    return NULL;
}
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, int *type,
                                            const int64_t **dims, uint32_t *rank, uint64_t *bytes,
                                            uint32_t *buffer_count) {
    const triton_request *request = (triton_request *)input;
    *type = 1;
    *dims = request->dims;
    *rank = 2;
    *bytes = (uint64_t)request->dims[0] * ROW_BYTES;
    *buffer_count = 1;
    return NULL;
}
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t index, const void **data,
                                        uint64_t *bytes, int *memory, int64_t *ordinal) {
    const triton_request *request = (triton_request *)input;
    *data = request->is_on_gpu ? pointer(request->gpu_x) : request->x;
    *bytes = (uint64_t)request->dims[0] * ROW_BYTES;
    *memory = memory_of(request);
    *ordinal = 0;
    return NULL;
}

triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count) {
    *count = 1;
    return NULL;
}
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index,
                                              const char **name) {
    *name = "y";
    return NULL;
}
triton_error *TRITONBACKEND_RequestOutputBufferProperties(triton_request *request, const char *name,
                                                          size_t *bytes, int *memory,
                                                          int64_t *ordinal) {
    *memory = memory_of(request);
    return NULL;
}
triton_error *TRITONBACKEND_ResponseNew(triton_response **out, triton_request *request) {
    *out = (triton_response *)request;
    return NULL;
}
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **out,
                                           const char *name, int type, const int64_t *dims,
                                           uint32_t rank) {
    assert_memory_equal(dims, ((triton_request *)response)->dims, 2 * sizeof *dims);
    *out = (triton_output *)response;
    return NULL;
}
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes,
                                         int *memory, int64_t *ordinal) {
    triton_request *request = (triton_request *)output;
    *data = request->is_on_gpu ? pointer(request->gpu_y) : request->y;
    *memory = memory_of(request);
    return NULL;
}
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error) {
    ((triton_request *)response)->is_answered = true;
    return NULL;
}
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags) { return NULL; }
// NOLINTEND(readability-non-const-parameter)

// ---- The client ----

static void fill(triton_request *request, int rows, bool is_on_gpu, uint64_t seed) {
    *request = (triton_request){{rows, WIDTH}, is_on_gpu};
    for (int i = 0; i < rows * WIDTH; i++) request->x[i] = test_random_float(&seed);
    EXPECT_OK(bz_cuda_allocate(sizeof request->x, "a test", &request->gpu_x, err));
    EXPECT_OK(bz_cuda_allocate(sizeof request->y, "a test", &request->gpu_y, err));
    EXPECT_OK(BZ_CUDA(err, cuMemcpyHtoDAsync, request->gpu_x, request->x, sizeof request->x, NULL));
    EXPECT_OK(BZ_CUDA(err, cuStreamSynchronize, NULL));
}

static void check(triton_request *request, bool checks_results) {
    assert_true(request->is_answered);
    if (request->is_on_gpu)
        EXPECT_OK(
            BZ_CUDA(err, cuMemcpyDtoHAsync, request->y, request->gpu_y, sizeof request->y, NULL));
    EXPECT_OK(BZ_CUDA(err, cuStreamSynchronize, NULL));
    for (int i = 0; checks_results && i < request->dims[0] * WIDTH; i++)
        assert_true(request->y[i] == 2 * request->x[i]);
    bz_cuda_free(request->gpu_x);
    bz_cuda_free(request->gpu_y);
}

static void send_batch(bz_served_instance *served, const int *rows, int count,
                       bool with_host_requests, bool checks_results) {
    static triton_request requests[MOST_REQUESTS];
    triton_request *list[MOST_REQUESTS];
    for (int i = 0; i < count; i++)
        fill(list[i] = &requests[i], rows[i], !with_host_requests || i % 2, (uint64_t)i + 1);
    batches_run = 0;
    assert_null(
        TRITONBACKEND_ModelInstanceExecute((triton_instance *)served, list, (uint32_t)count));
    assert_int_equal(batches_run, 1);
    for (int i = 0; i < count; i++) check(&requests[i], checks_results);
}

void test_triton_serves_gpu_memory(const char *device, bool with_host_requests,
                                   bool checks_results) {
    brazen_graph *source = test_parse("x = input f32[?,256]\n y = Add(x, x)\n output y");
    const brazen_build_options options = {.device = device,
                                          .precision = "fp32",
                                          .shapes = &(brazen_shapes){.batch = 2},
                                          .shapes_count = 1};
    EXPECT_OK(brazen_build(source, &options, "model.brz", err));
    brazen_graph_destroy(source);
    bz_served_model model = {.max_batch = 8};
    bz_served_instance served = {&model, .ordinal = strcmp(device, "cpu") == 0 ? -1 : 0};
    EXPECT_OK(brazen_engine_open("model.brz", &model.engine, err));
    EXPECT_OK(brazen_context_create(model.engine, &(brazen_context_options){device},
                                    &served.context, err));
    EXPECT_OK(
        bz_first_inputs(served.context, &served.arena, &served.ports, &served.input_count, err));

    const bz_cuda_gpu *gpu;
    EXPECT_OK(bz_cuda_find(0, &gpu, err));
    EXPECT_OK(bz_cuda_enter(gpu, err));
    // One that is used where it lies, one that is padded, and several that are merged and padded.
    send_batch(&served, (int[]){2}, 1, with_host_requests, checks_results);
    send_batch(&served, (int[]){3}, 1, with_host_requests, checks_results);
    send_batch(&served, (int[]){1, 3, 2}, 3, with_host_requests, checks_results);
    bz_cuda_leave();

    brazen_context_destroy(served.context);
    bz_free_gpu_memory(&served.gpu);
    bz_arena_free(&served.arena);
    brazen_engine_destroy(model.engine);
}
