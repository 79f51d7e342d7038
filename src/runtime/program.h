// Programs: plans made ready for a device, which an engine's contexts share.
#pragma once

#include "runtime/request.h"

// The small engine that holds a plan which was made when it was first needed.
typedef struct {
    brazen_engine *engine; // NULL for one of the engine's own plans
    bool is_owned;         // else it is a first plan, which lasts as long as its parent
} bz_plan_file;

typedef struct bz_program {
    struct bz_program *next;
    uint64_t shapes;         // a digest of its inputs' shapes, by which searches pass over it
    int users;               // contexts; guarded by the engine's lock
    const bz_plan *stored;   // in its engine's list
    const bz_plan *replaces; // the engine's own plan, which does not fit the device; or NULL
    bz_plan plan;            // the same, with its steps
    bz_plan_file file;
    bool in_fp32; // as in its request
    int growth;   // the same
    bz_device device;
    bz_weight_lease weights;
    void *loaded; // the executor's
} bz_program;

// `own` is the engine's own plan for the request, which is then the only answer, or NULL.
bool bz_program_answers(const bz_program *program, const bz_plan_request *request,
                        const bz_plan *own, const brazen_engine *engine);
// Roughly the memory that destroying it would free, on the host and the device together.
size_t bz_program_own_bytes(const bz_program *program);

// Finds, loads or makes the program that answers a request. Every input in it has a name.
brazen_status bz_acquire_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const brazen_reporter *reporter,
                                 bz_program **out, brazen_error *err);
// Both end a use, whose runs have finished. After the last use, the first destroys the program, and
// the second keeps it until bz_drop_idle_programs.
void bz_release_program(brazen_engine *engine, bz_program *program);
void bz_leave_program_idle(brazen_engine *engine, bz_program *program);
void bz_drop_idle_programs(brazen_engine *engine);

// The one seam between the runtime and the compiler. libbrazen finds the plan in the cache or
// makes it; libbrazen-runtime (runtime_only.c) says how to add the plan.
extern const bool bz_has_compiler;
brazen_status bz_make_missing_plan(brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, const brazen_reporter *reporter,
                                   bz_plan_file *out, brazen_error *err);
static inline bool bz_can_make_plans(const brazen_engine *engine) {
    return bz_has_compiler && bz_engine_has_source(engine);
}
