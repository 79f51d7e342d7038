// Adds plans to an engine that is being written, at the precision that its settings ask for.
#pragma once

#include "api/settings.h"
#include "compile/compile.h"
#include "runtime/request.h"

// What a plan is made for.
typedef struct {
    bz_target target;
    const bz_device *gpu; // one at hand that runs the target's code, or NULL
    bool tunes;           // on that GPU
} bz_destination;

typedef struct {
    const brazen_graph *source;
    bz_settings settings;
    const brazen_build_options *options; // for what the settings leave out
    bz_engine_writer *writer;            // its manifest's "checks" has the precision checks so far
} bz_planner;

// `request` names every input. Its outputs default to the settings'.
brazen_status bz_add_plan(const bz_planner *planner, const bz_destination *destination,
                          const bz_plan_request *request, brazen_error *err);
