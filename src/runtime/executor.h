// What the runtime asks of a back end.
#pragma once

#include "runtime/fault.h"
#include "runtime/weights.h"

// One run's tensors, in the plan's order, already checked against it.
typedef struct {
    const brazen_tensor *inputs, *outputs;
    void *stream;
    bool *was_captured; // set if the run went into a CUDA graph of the caller; may be NULL
    // After a fault, the device itself fills the outputs with NaN, or 0 where they are no floats.
    // The context asks for this where an output is in GPU memory, and fills the others itself.
    bool poisons_outputs;
    bool waits;                     // for the results, even if no tensor is in host memory
    const struct bz_escort *escort; // on a GPU, more kernels for the run's graph; may be NULL
} bz_run;

// Empty tensors and inputs that decide shapes are never read. `port` counts on through the outputs.
bool bz_run_uses_port(const bz_plan *plan, const bz_run *run, int port);
const brazen_tensor *bz_run_tensor(const bz_plan *plan, const bz_run *run, int port);
bool bz_uses_host_memory(const bz_plan *plan, const bz_run *run);

typedef struct {
    double start, end; // in milliseconds
} bz_span;

// When each part of a run took place. `enqueue` is the host's call.
typedef struct {
    bz_span enqueue, upload, compute, download;
} bz_run_trace;
#define BZ_MOST_IN_FLIGHT 2

// A program is a plan made ready for a device. It never changes, and contexts share it. A workspace
// is one context's working memory, and a state is what it takes to run one program there.
typedef struct {
    // Whether this build can run the plan's target and version on the device.
    bool (*accepts)(const bz_plan *plan, const bz_device *device);

    // For runtime/weights.c.
    brazen_status (*allocate_weights)(const bz_device *device, size_t bytes, uint64_t *address,
                                      brazen_error *err);
    void (*free_weights)(const bz_device *device, uint64_t address);

    // Loads for the lease's device, and packs or uploads the weights that are new to its store.
    // The program needs no step's body afterwards. BRAZEN_NO_PLAN says that the driver refuses the
    // plan's code.
    brazen_status (*load)(const bz_plan *plan, bz_weight_lease *weights, void **program,
                          brazen_error *err);
    void (*unload)(void *program);

    brazen_status (*create_workspace)(const bz_device *device, void **workspace, brazen_error *err);
    void (*destroy_workspace)(void *workspace);                // after its states
    brazen_status (*wait)(void *workspace, brazen_error *err); // for its queued runs

    brazen_status (*create)(void *program, void *workspace, void **state, brazen_error *err);
    void (*destroy)(void *state); // waits for its runs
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
    // Like `time`, but up to `in_flight` runs are queued at once, so that one's copies overlap
    // another's kernels. Times count from just before the first run.
    brazen_status (*trace)(void *state, const bz_run *run, bool with_copies, int in_flight,
                           int count, bz_run_trace *traces, brazen_error *err);
    brazen_status (*time_steps)(void *state, const bz_run *run, double *milliseconds,
                                brazen_error *err);
} bz_executor;

extern const bz_executor bz_cpu_executor, bz_cuda_executor;
const bz_executor *bz_executor_for(const bz_device *device);
