// Requests for plans, and whether a plan answers one.
#pragma once

#include "runtime/engine.h"
#include "runtime/fit.h"
#include "runtime/ports.h"

typedef struct {
    const brazen_tensor *inputs; // by name, or by position; none means any plan
    int input_count;
    bz_names outputs; // none means the engine's own
    bool in_fp32;     // whatever the engine's precision, for inputs that overflow it
    int growth;       // as in bz_specialization, for inputs that pass a guessed bound
} bz_plan_request;

bool bz_same_names(bz_names a, bz_names b);
// Whether its value does so in any of the engine's plans.
bool bz_input_decides_shapes(const brazen_engine *engine, const char *name);
bool bz_inputs_suit_plan(const bz_plan *plan, const brazen_tensor *inputs, int count);
bool bz_plan_answers(const bz_plan *plan, const bz_plan_request *request,
                     const brazen_engine *engine);
// The plan in `file` that answers a request made of `engine`, or NULL. One for the device's own
// target comes before one that merely runs there.
const bz_plan *bz_find_plan(const brazen_engine *file, const brazen_engine *engine,
                            const bz_device *device, const bz_plan_request *request);

// BRAZEN_NO_PLAN, with the command that adds the plan (no_plan.c).
brazen_status bz_fail_without_plan(const brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, brazen_error *err);
// Returns `status`, the failure to make a plan. Where the engine has one that only the driver is
// too old for, the message then starts with that.
brazen_status bz_explain_missing_plan(const brazen_engine *engine, const bz_device *device,
                                      const bz_plan_request *request, brazen_status status,
                                      brazen_error *err);

// Refuses a plan that needs more working memory than `limit` bytes, unless that is 0.
brazen_status bz_check_workspace(int64_t needed, size_t limit, brazen_error *err);
