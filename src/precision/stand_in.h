// An engine keeps none of its samples, so a drawn one stands in for them when its scales are tried
// at another size or on another device. Calibration notes how far off its own plan is on that.
#pragma once

#include "measure/pictures.h"
#include "measure/probe.h"
#include "precision/calibration.h"

// Inputs for the plan, in `arena`, with the mean and the spread of the samples.
brazen_status bz_draw_stand_in(const bz_calibration *calibration, bz_recipe_in_use recipe,
                               const bz_plan *plan, bz_arena *arena, brazen_tensor **out,
                               brazen_error *err);
// The relative error of the worst output. It is infinite if the run meets the guard.
brazen_status bz_run_stand_in(bz_probe *probe, const brazen_tensor *inputs,
                              const brazen_tensor *expected, double *error, brazen_error *err);

// A plan with the calibration's scales, and its float twin.
typedef struct {
    const brazen_graph *source;
    const bz_specialization *request;
    bz_probe narrow, *wide;
    brazen_tensor *inputs; // the stand-in
} bz_twins;

// Whether the scales are as good in that plan as in the one that was calibrated, or within `slack`
// times that. `*error` is the stand-in's.
brazen_status bz_judge_scales(const bz_calibration *calibration, bz_twins *twins, double slack,
                              bool *suit, double *error, brazen_error *err);
