// Loading and running engines. All of this is in libbrazen-runtime as well as libbrazen.
#ifndef BRAZEN_RUNTIME_H
#define BRAZEN_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BRAZEN_API __attribute__((visibility("default")))
#define BRAZEN_VERSION "0.2.0"
#define BRAZEN_MAX_RANK 8

// Structs that the caller fills in are zero-initialised, and zero always means the default.
// Their `reserved` members stay zero: later releases put new options there.

typedef enum {
    BRAZEN_OK = 0,
    BRAZEN_BAD_ARGUMENT,  // the call or an input tensor is wrong
    BRAZEN_BAD_FILE,      // a file is missing, damaged or of the wrong kind
    BRAZEN_BAD_MODEL,     // the model contradicts itself or the shapes given
    BRAZEN_UNSUPPORTED,   // the model is valid, but Brazen cannot run it
    BRAZEN_NO_PLAN,       // the engine has no plan for these shapes on this device
    BRAZEN_OUT_OF_MEMORY, // on the host or the GPU
    BRAZEN_SYSTEM_ERROR,  // disk, driver, compiler or network
    BRAZEN_CANCELLED,     // a progress callback returned false
    BRAZEN_RUN_FAULT,     // a run met an overflow, a bad index, a division by zero or an assertion
    BRAZEN_NEEDS_SHAPES,  // an input has a dynamic size, and nothing says which to build for
} brazen_status;

// The caller's, written only on failure. Every function accepts NULL for it.
typedef struct {
    char message[2048];
} brazen_error;

typedef enum {
    BRAZEN_F32 = 1,
    BRAZEN_F16,
    BRAZEN_BF16,
    BRAZEN_F64,
    BRAZEN_I8,
    BRAZEN_I16,
    BRAZEN_I32,
    BRAZEN_I64,
    BRAZEN_U8,
    BRAZEN_U16,
    BRAZEN_U32,
    BRAZEN_U64,
    BRAZEN_BOOL, // one byte, 0 or 1
    BRAZEN_F8,   // E4M3FN: no infinities, and 448 at most
} brazen_dtype;

typedef struct {
    int rank;
    int64_t dims[BRAZEN_MAX_RANK];
} brazen_shape;

typedef enum { BRAZEN_HOST = 0, BRAZEN_CUDA } brazen_memory;

// A dense row-major array. It owns nothing.
typedef struct {
    const char *name;
    brazen_dtype dtype;
    brazen_shape shape;
    void *data;
    brazen_memory memory;
} brazen_tensor;

// How slow calls report back, always on the calling thread. Either function may be NULL.
typedef struct {
    // `total` is 0 when it is unknown. Returning false stops the call with BRAZEN_CANCELLED.
    bool (*progress)(void *user, const char *stage, int64_t done, int64_t total);
    // A note or a warning for a person to read.
    void (*note)(void *user, const char *text);
    void *user;
} brazen_reporter;

BRAZEN_API const char *brazen_version(void);
BRAZEN_API const char *brazen_dtype_name(brazen_dtype dtype); // "f32", "i64", ...
BRAZEN_API size_t brazen_dtype_size(brazen_dtype dtype);
BRAZEN_API size_t brazen_tensor_bytes(const brazen_tensor *tensor);

// Finds the device that `request` ("auto", "cpu", "cuda" or "cuda:N"; NULL is "auto") stands for.
typedef struct {
    char id[16];     // "cpu" or "cuda:N"
    char target[16]; // "cpu" or "sm_NN"
    char name[128];  // as its vendor calls it
} brazen_device;
BRAZEN_API brazen_status brazen_device_find(const char *request, brazen_device *out,
                                            brazen_error *err);

// ---- Engines ----

typedef struct brazen_engine brazen_engine; // Safe to share between threads.

// Maps and validates an engine file. The caller owns `*out`, which is NULL on failure.
BRAZEN_API brazen_status brazen_engine_open(const char *path, brazen_engine **out,
                                            brazen_error *err);
// The same from memory. Borrows `bytes` until the engine is destroyed: weights are read in place,
// unless `bytes` is not aligned to 16 and has to be copied.
BRAZEN_API brazen_status brazen_engine_load(const void *bytes, size_t size, brazen_engine **out,
                                            brazen_error *err);
// Writes the engine as it was loaded. An existing file is replaced whole or not at all.
BRAZEN_API brazen_status brazen_engine_save(const brazen_engine *engine, const char *path,
                                            brazen_error *err);
// Destroy the engine's contexts first. Passing NULL does nothing.
BRAZEN_API void brazen_engine_destroy(brazen_engine *engine);

// The model's inputs as declared, with -1 for a size that may vary. They live as long as the
// engine, as does the JSON description (model, plans and their steps; docs/engine-format.md),
// which is NULL when memory runs out or a plan is damaged.
BRAZEN_API int brazen_engine_input_count(const brazen_engine *engine);
BRAZEN_API const brazen_tensor *brazen_engine_input(const brazen_engine *engine, int index);
BRAZEN_API const char *brazen_engine_describe(const brazen_engine *engine);

// ---- Contexts ----

typedef struct brazen_context brazen_context; // Working memory for one run at a time.

typedef struct {
    const char *device; // "auto" (the default), "cpu", "cuda" or "cuda:N"
    int threads;        // CPU threads; the default is all that the process may use
    brazen_reporter reporter;
    size_t workspace; // refuse a plan that needs more working memory; 0 is no limit
    // How many bytes the plans that were used earlier may keep beside the weights that they share.
    // The default is 256 MiB, or the size of the weights if that is more.
    size_t idle_plan_bytes;
    void *reserved[7];
} brazen_context_options;

// `options` may be NULL. The caller owns `*out`, which is NULL on failure.
BRAZEN_API brazen_status brazen_context_create(brazen_engine *engine,
                                               const brazen_context_options *options,
                                               brazen_context **out, brazen_error *err);
BRAZEN_API void brazen_context_destroy(brazen_context *context);
BRAZEN_API const char *brazen_context_device(const brazen_context *context); // "cpu" or "cuda:N"
BRAZEN_API const char *brazen_context_device_name(const brazen_context *context);

// Chooses the plan for these inputs, or with `count` 0 the engine's first plan for the device.
// Inputs are matched by name, or by position where the name is NULL. `data` is read only for an
// input whose value decides shapes. libbrazen makes and caches a missing plan;
// libbrazen-runtime returns BRAZEN_NO_PLAN with the command that adds it.
BRAZEN_API brazen_status brazen_context_prepare(brazen_context *context,
                                                const brazen_tensor *inputs, int count,
                                                brazen_error *err);

// The chosen plan's precision and tensors, valid until another is chosen. Their `data` is NULL,
// except that an input whose value decides shapes has the value that the plan is for.
BRAZEN_API const char *brazen_context_precision(const brazen_context *context);
BRAZEN_API int brazen_context_input_count(const brazen_context *context);
BRAZEN_API const brazen_tensor *brazen_context_input(const brazen_context *context, int index);
BRAZEN_API int brazen_context_output_count(const brazen_context *context);
BRAZEN_API const brazen_tensor *brazen_context_output(const brazen_context *context, int index);

// Prepares for `inputs` if need be, and runs. The caller provides every output's memory, which
// overlaps no other tensor.
// `stream` is a CUstream, or NULL for the default stream. When all tensors are in GPU memory the
// work is only queued; otherwise it has finished on return. A CUDA graph that captures the run may
// be launched for as long as the context lives.
//
// A run that has finished on return, and that overflows FP16 or BF16, is repeated in FP32. Where
// that cannot be (a stripped engine, libbrazen-runtime), and after any other fault, it returns
// BRAZEN_RUN_FAULT. A queued run's fault is returned by the first call that follows its end, which
// then runs nothing. Either way the failed run's float outputs are NaN, and the others 0.
BRAZEN_API brazen_status brazen_context_run(brazen_context *context, const brazen_tensor *inputs,
                                            int input_count, const brazen_tensor *outputs,
                                            int output_count, void *stream, brazen_error *err);
// The same, but it has finished on return wherever the tensors are, and so survives an overflow.
BRAZEN_API brazen_status brazen_context_run_and_wait(brazen_context *context,
                                                     const brazen_tensor *inputs, int input_count,
                                                     const brazen_tensor *outputs, int output_count,
                                                     void *stream, brazen_error *err);
// Waits for the queued runs, and returns BRAZEN_RUN_FAULT for the first of them that had a fault.
// A fault is reported once. It does not wait for CUDA graphs that the caller launches.
BRAZEN_API brazen_status brazen_context_status(brazen_context *context, brazen_error *err);

// ---- Timing ----

typedef struct {
    const brazen_tensor *inputs; // in host memory; default: random ones for the chosen plan
    int input_count;
    double warm_up_seconds; // default 0.2; negative for a single run
    // Timing goes on until both are reached. With neither: 1 second and 10 runs.
    double seconds;
    int iterations;
    bool with_copies; // count copying the inputs to the GPU and the outputs back
    bool by_step;     // also time each step
    // With 1 or 2, runs are queued that many at a time, and their uploads, kernels and downloads
    // are timed apart, on a stream each. The times are then the kernels'. The report gains
    // `wall_ms`, and a `trace` with each run's start and end of the call, the upload, the kernels
    // and the download.
    size_t in_flight;
    void *reserved[7];
} brazen_bench_options;

// Times whole runs, each from start to finish by the device's clock. `*report` is a JSON object
// (docs/commands.md), which the caller frees with free(). `options` may be NULL.
BRAZEN_API brazen_status brazen_context_bench(brazen_context *context,
                                              const brazen_bench_options *options, char **report,
                                              brazen_error *err);

#ifdef __cplusplus
}
#endif
#endif
