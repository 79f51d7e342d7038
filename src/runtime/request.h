// Requests for plans, and whether a plan answers one.
#pragma once

#include "runtime/engine.h"

typedef struct {
    const brazen_tensor *inputs; // by name, or by position; none means any plan
    int input_count;
    bz_names outputs; // none means the engine's own
} bz_plan_request;

// The tensor that stands for `ports[index]`: the one of its name, or an unnamed one in its place.
const brazen_tensor *bz_tensor_for_port(const brazen_tensor *ports, int index,
                                        const brazen_tensor *tensors, int count);
bool bz_inputs_suit_plan(const bz_plan *plan, const brazen_tensor *inputs, int count);
bool bz_plan_answers(const bz_stored_plan *plan, const bz_plan_request *request,
                     const brazen_engine *engine);
// The first plan in `holder` that answers a request made of `engine`, or NULL.
const bz_stored_plan *bz_find_plan(const brazen_engine *holder, const brazen_engine *engine,
                                   const bz_device *device, const bz_plan_request *request);

// Says how `tensors` differ from `ports` in number, names, types or shapes. A size of -1 in a port
// allows any, as does a type of 0 in a tensor. `kind` is "input" or "output".
brazen_status bz_check_tensors(const char *kind, const brazen_tensor *ports, int port_count,
                               const brazen_tensor *tensors, int count, brazen_error *err);

// BRAZEN_NO_PLAN, with `cure` and then the command that adds the plan.
brazen_status bz_fail_without_plan(const brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, const char *cure,
                                   brazen_error *err);
