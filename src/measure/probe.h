// Runs a context's plan one kernel at a time, and reads the values that the kernels store. The
// kernels are those of an ordinary run, so the results are too.
#pragma once

#include "compile/compile.h"
#include "compile/cuda/peak.h"
#include "runtime/context.h"

typedef struct {
    brazen_context *context;
    const bz_plan *plan;
    brazen_tensor *inputs, *outputs; // in the plan's order and types, on the host
    int steps_done;

    brazen_engine *engine; // with `context`, the probe's own; NULL when that is borrowed
    bz_arena arena;
    bz_run run;
    void *copy; // of the buffer that was read last
    int copied_buffer, copied_after;
    bz_peak_finder peak_finder;
} bz_probe;

// Close a probe whatever happens. A zeroed one may be closed too.
brazen_status bz_probe_context(brazen_context *context, bz_probe *out, brazen_error *err);
// Compiles a plan for `device`, in memory.
brazen_status bz_probe_source(const brazen_graph *source, const bz_specialization *request,
                              const bz_backend_options *options, const bz_device *device,
                              bz_probe *out, brazen_error *err);
// The same, with `instrument` and `user` in place of those in the passes' options.
brazen_status bz_probe_instrumented(const brazen_graph *source, const bz_specialization *request,
                                    const bz_backend_options *options,
                                    void (*instrument)(void *, bz_graph *, const bz_activations *),
                                    void *user, const bz_device *device, bz_probe *out,
                                    brazen_error *err);
// As bz_probe_source, for a graph that is ready for a back end.
brazen_status bz_probe_graph(bz_graph *graph, const bz_backend_options *options,
                             const bz_device *device, bz_probe *out, brazen_error *err);
// As bz_probe_source in FP32 throughout, with FP32 inputs and outputs, whatever the types in
// `request`. It borrows from `source`.
brazen_status bz_probe_reference(const brazen_graph *source, const bz_specialization *request,
                                 bool unfused, const bz_device *device, int threads,
                                 const brazen_reporter *reporter, bz_probe *out, brazen_error *err);
void bz_close_probe(bz_probe *probe);

// Begins a run on tensors that have the names and shapes of the plan's inputs, and any types.
void bz_start_probe(bz_probe *probe, const brazen_tensor *inputs);
brazen_status bz_step_probe(bz_probe *probe, brazen_error *err);
// Runs the steps that are left, after which `outputs` hold the results.
brazen_status bz_finish_probe(bz_probe *probe, brazen_error *err);

// Gives and forgets the fault of the finished runs.
static inline bz_fault bz_take_probe_fault(const bz_probe *probe) {
    return probe->context->executor->take_fault(probe->context->chosen->state);
}

// These hold only straight after the mark's step. The buffer is the probe's until the next call,
// and the caller frees the floats.
brazen_status bz_read_marked_buffer(bz_probe *probe, const bz_plan_mark *mark, const void **out,
                                    brazen_error *err);
brazen_status bz_read_marked_floats(bz_probe *probe, const bz_plan_mark *mark, float **out,
                                    brazen_error *err);
// Whether a magnitude in the mark's buffer, of two-byte floats, is above `limit` or NaN.
brazen_status bz_marked_buffer_exceeds(bz_probe *probe, const bz_plan_mark *mark, double limit,
                                       bool *out, brazen_error *err);

// Copies with memory of their own, or NULL when that runs out. Data is copied where there is some.
brazen_tensor *bz_copy_tensors(bz_arena *arena, const brazen_tensor *tensors, int count);
