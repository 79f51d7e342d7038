// How well a stored plan fits the device at hand.
#pragma once

#include "runtime/device.h"
#include "runtime/plan.h"

typedef struct {
    char text[200];
} bz_fit_text;

bool bz_plan_runs_on(const bz_plan *plan, const bz_device *device);
// Whether only the age of the device's driver keeps the plan from running.
bool bz_needs_newer_driver(const bz_plan *plan, const bz_device *device);
// Completes "the plan ...", for one that needs a newer driver or whose code the driver refused.
bz_fit_text bz_describe_needed_driver(const bz_plan *plan, const bz_device *device);
// Completes "the plan ...", for one that runs but that a new plan should replace. Else it is empty.
bz_fit_text bz_plan_drawback(const bz_plan *plan, const bz_device *device);
