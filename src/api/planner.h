// Adds plans to an engine that is being written, at the precision that its settings ask for.
#pragma once

#include "api/settings.h"
#include "compile/compile.h"
#include "precision/calibration.h"
#include "precision/decision.h"
#include "runtime/request.h"

// What a plan is made for.
typedef struct {
    bz_target target;
    const bz_device *gpu; // one at hand that runs the target's code, or NULL
    bool tunes;           // on that GPU
    // Only a target's first plan stores large tables of its own, so that further plans are small.
    bool has_earlier_plan;
} bz_destination;

typedef struct {
    const brazen_graph *source;
    bz_settings settings;
    const brazen_build_options *options; // for what the settings leave out
    bz_engine_writer *writer;
    bz_check_records *checks; // those so far; the caller writes them into the manifest
    bz_check_rule check_rule;
    bz_calibration *calibration; // for 8 bits. The first plan fills it in, if it is empty
} bz_planner;

// `request` names every input. Its outputs default to the settings'.
brazen_status bz_add_plan(const bz_planner *planner, const bz_destination *destination,
                          const bz_plan_request *request, brazen_error *err);
// Adding a plan warns by itself. This is for one that comes from the cache.
void bz_warn_if_mostly_fp32(const bz_plan *plan, const brazen_reporter *reporter);

bz_sample_sources bz_samples_for(const brazen_graph *source, const bz_settings *settings,
                                 const brazen_build_options *options);
