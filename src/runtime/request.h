// Requests for plans, and whether a plan answers one.
#pragma once

#include "runtime/engine.h"

typedef struct {
    const brazen_tensor *inputs; // by name, or by position; none means any plan
    int input_count;
    bz_names outputs; // none means the engine's own
    bool in_fp32;     // whatever the engine's precision, for inputs that overflow it
} bz_plan_request;

bool bz_same_names(bz_names a, bz_names b);
const brazen_tensor *bz_find_port(const brazen_tensor *ports, int count, const char *name);
// Whether its value does so in any of the engine's plans.
bool bz_input_decides_shapes(const brazen_engine *engine, const char *name);
// The tensor that stands for `ports[index]`: the one of its name, or an unnamed one in its place.
const brazen_tensor *bz_tensor_for_port(const brazen_tensor *ports, int index,
                                        const brazen_tensor *tensors, int count);
bool bz_inputs_suit_plan(const bz_plan *plan, const brazen_tensor *inputs, int count);
bool bz_plan_answers(const bz_stored_plan *plan, const bz_plan_request *request,
                     const brazen_engine *engine);
// The plan in `holder` that answers a request made of `engine`, or NULL. One for the device's own
// target comes before one that merely runs there.
const bz_stored_plan *bz_find_plan(const brazen_engine *holder, const brazen_engine *engine,
                                   const bz_device *device, const bz_plan_request *request);

brazen_status bz_check_tensor_list(const char *kind, const brazen_tensor *tensors, int count,
                                   brazen_error *err);
// Says how `tensors` differ from `ports` in number, names, types or shapes. A size of -1 in a port
// allows any, as does a type of 0 in a tensor. `kind` is "input" or "output".
brazen_status bz_check_tensors(const char *kind, const brazen_tensor *ports, int port_count,
                               const brazen_tensor *tensors, int count, brazen_error *err);

brazen_status bz_fail_unknown_port(const char *kind, const brazen_tensor *ports, int count,
                                   const char *name, brazen_error *err);
// BRAZEN_NO_PLAN, with the command that adds the plan.
brazen_status bz_fail_without_plan(const brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, brazen_error *err);

// Refuses a plan that needs more working memory than `limit` bytes, unless that is 0.
brazen_status bz_check_workspace(int64_t needed, size_t limit, brazen_error *err);
