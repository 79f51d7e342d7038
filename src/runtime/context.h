// Contexts from the inside: choosing plans by more than their inputs, and reaching the executor.
#pragma once

#include "runtime/program.h"

#define BZ_CONTEXT_STATES 4 // how many plans a context keeps working memory for

typedef struct {
    bz_program *program;
    void *state;
    brazen_tensor *ordered; // room for one run's inputs and then its outputs
    bool was_captured;
} bz_ready_plan;

struct brazen_context {
    brazen_engine *engine;
    bz_device device;
    const bz_executor *executor;
    brazen_reporter reporter;
    size_t workspace;
    bz_ready_plan ready[BZ_CONTEXT_STATES]; // the chosen plan first, then by last use
    bz_arena arena;
    BZ_LIST(bz_ready_plan) captured; // no longer ready, but in a CUDA graph of the caller
};

// Like brazen_context_prepare, but the request may name inner values. brazen_context_run then runs
// this plan for as long as it is given the plan's own inputs and number of outputs.
brazen_status bz_context_choose(brazen_context *context, const bz_plan_request *request,
                                brazen_error *err);

// The chosen plan, or NULL. Its executor's state is `context->ready[0].state`.
const bz_plan *bz_context_plan(const brazen_context *context);

// Checks tensors against the chosen plan and puts them in its order, for calling the executor.
// `run` holds until the next call on the context.
brazen_status bz_context_bind(brazen_context *context, const brazen_tensor *inputs, int input_count,
                              const brazen_tensor *outputs, int output_count, bz_run *run,
                              brazen_error *err);
