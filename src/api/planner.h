// Adds plans to an engine that is being written, at the precision that its settings ask for.
#pragma once

#include "api/settings.h"
#include "compile/compile.h"
#include "runtime/request.h"

typedef struct {
    const char *name;        // "cpu" or "sm_NN"
    const bz_device *device; // a GPU that runs its code, or NULL
    bool tunes;              // on that GPU
} bz_target;

typedef struct {
    const brazen_graph *source;
    bz_settings settings;
    const brazen_build_options *options; // for what the settings leave out
    bz_engine_writer *writer;            // its manifest's "checks" has the precision checks so far
} bz_planner;

// `request` names every input. Its outputs default to the settings'.
brazen_status bz_add_plan(const bz_planner *planner, const bz_target *target,
                          const bz_plan_request *request, brazen_error *err);
