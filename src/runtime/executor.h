// What the runtime asks of a back end.
#pragma once

#include "runtime/fault.h"
#include "runtime/plan.h"

typedef struct {
    int ordinal;     // of the GPU, or -1 for the CPU
    char id[16];     // "cpu" or "cuda:N"
    char target[16]; // "cpu" or "sm_NN"
    char name[128];  // the maker's
    int threads;     // of the host, for work on this device; 0 means all
} bz_device;

// `request` is as in brazen_context_options.
brazen_status bz_find_device(const char *request, bz_device *out, brazen_error *err);

// One run's tensors, in the plan's order, already checked against it.
typedef struct {
    const brazen_tensor *inputs, *outputs;
    void *stream;
    bool *was_captured; // set if the run went into a CUDA graph of the caller; may be NULL
    // After a fault, the device itself fills the outputs with NaN, or 0 where they are no floats.
    // This is for runs that are only queued: after any other, the context does it.
    bool poisons_outputs;
} bz_run;

// A program is a plan made ready for a device (packed or uploaded weights, loaded code). It never
// changes, and contexts share it. A state is one context's working memory for a program.
typedef struct {
    // Whether this build can run the plan's target and version on the device.
    bool (*accepts)(const bz_plan *plan, const bz_device *device);
    brazen_status (*load)(const bz_plan *plan, const bz_device *device, void **program,
                          brazen_error *err);
    void (*unload)(void *program);
    brazen_status (*create)(void *program, int threads, void **state, brazen_error *err);
    void (*destroy)(void *state);
    brazen_status (*run)(void *state, const bz_run *run, brazen_error *err);

    // Gives and forgets the first fault of the state's finished runs, or BZ_NO_FAULT. It never
    // waits, and costs no more than a read of host memory.
    bz_fault (*take_fault)(void *state);

    // For looking inside. `run_step` takes host tensors and the steps in order, and waits for each;
    // the outputs are complete after the last. `read` then copies a whole buffer to the host.
    brazen_status (*run_step)(void *state, const bz_run *run, int step, brazen_error *err);
    brazen_status (*read)(void *state, const bz_run *run, int buffer, void *to, brazen_error *err);

    // Times `count` runs on host tensors, each from start to finish by the device's clock. Unless
    // `with_copies`, the tensors are put on the device first. `time_steps` gives each step's share
    // of a typical run.
    brazen_status (*time)(void *state, const bz_run *run, bool with_copies, int count,
                          double *milliseconds, brazen_error *err);
    brazen_status (*time_steps)(void *state, const bz_run *run, double *milliseconds,
                                brazen_error *err);
} bz_executor;

extern const bz_executor bz_cpu_executor, bz_cuda_executor;

// Each fills in a device of its kind. The second fails with the reason when there is no such GPU.
void bz_cpu_describe(bz_device *out);
brazen_status bz_cuda_describe(int ordinal, bz_device *out, brazen_error *err);
