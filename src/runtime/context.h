// Contexts from the inside: choosing plans by more than their inputs, and reaching the executor.
#pragma once

#include "runtime/program.h"

// A program as one context uses it.
typedef struct bz_instance {
    struct bz_instance *next;
    bz_program *program;
    void *state;             // the executor's
    bool has_queued_runs;    // whose faults may be still to come
    bool was_captured;       // into a CUDA graph of the caller, so it lasts as long as the context
    bool has_noted_fp32_run; // to the reporter
    brazen_tensor tensors[]; // room for one run's inputs and then its outputs
} bz_instance;

struct brazen_context {
    brazen_engine *engine;
    bz_device device;
    const bz_executor *executor;
    brazen_reporter reporter;
    size_t workspace_limit, idle_plan_limit; // in bytes, as in the options
    void *workspace;                         // the executor's; all instances use it in turn
    bz_instance *instances;                  // the most recently used first
    bz_instance *chosen;                     // or NULL
    size_t most_plan_bytes;    // what all instances so far would hold if they shared nothing
    bool has_queued_runs;      // some instance may have
    brazen_error queued_fault; // still to be reported, unless its message is empty
};

// ---- context.c ----

// Like brazen_context_prepare, but the request may name inner values. brazen_context_run then runs
// this plan for as long as it is given the plan's own inputs and number of outputs.
brazen_status bz_context_choose(brazen_context *context, const bz_plan_request *request,
                                brazen_error *err);
// Finds, loads or makes the answer to a request, and leaves the choice as it is.
brazen_status bz_context_instance(brazen_context *context, const bz_plan_request *request,
                                  bz_instance **out, brazen_error *err);

// The chosen plan, or NULL. Its executor's state is `context->chosen->state`.
const bz_plan *bz_context_plan(const brazen_context *context);

// ---- run.c ----

// Checks tensors against the chosen plan and puts them in its order, for calling the executor,
// which gives a plan's own results whatever its faults. `run` holds until the next call on the
// context.
brazen_status bz_context_bind(brazen_context *context, const brazen_tensor *inputs, int input_count,
                              const brazen_tensor *outputs, int output_count, bz_run *run,
                              brazen_error *err);

// ---- guard.c ----

// Runs the chosen plan on bound tensors, and acts on any fault.
brazen_status bz_run_guarded(brazen_context *context, bz_run run, brazen_error *err);
// Waits for the queued runs, and keeps their first fault in `queued_fault`.
brazen_status bz_finish_queued_runs(brazen_context *context, brazen_error *err);
