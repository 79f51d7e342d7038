// Programs: plans made ready for a device, which an engine's contexts share.
#pragma once

#include "runtime/request.h"

typedef struct bz_program {
    const bz_stored_plan *stored;
    bz_whole_plan whole;
    brazen_engine *holder; // of a plan that the engine itself lacks; else NULL
    bz_device device;
    void *loaded; // the executor's
    int users;
    struct bz_program *next;
} bz_program;

// Finds, loads or makes the program that answers a request. Every input in it has a name.
brazen_status bz_acquire_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const brazen_reporter *reporter,
                                 bz_program **out, brazen_error *err);
void bz_release_program(brazen_engine *engine, bz_program *program);
void bz_drop_idle_programs(brazen_engine *engine);

// The one seam between the runtime and the compiler. libbrazen gives a small engine that holds the
// plan and borrows from `engine`; libbrazen-runtime (runtime_only.c) says how to add the plan.
extern const bool bz_has_compiler;
brazen_status bz_make_missing_plan(brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, const brazen_reporter *reporter,
                                   brazen_engine **out, brazen_error *err);
