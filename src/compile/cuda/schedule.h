// The order in which a plan's steps run: fusions in the place of their parts, and steps that need
// nothing from each other side by side.
#pragma once

#include "compile/cuda/selection.h"

typedef struct {
    int step;
    bz_pace pace;
    int earliest; // the first slot that may still be running when this one writes
} bz_slot;

typedef struct {
    bz_slot *slots;
    int count;
    int *stand_ins; // by step: the fusion that runs in its place, or the step itself
} bz_schedule;

// With room for the selection's steps. False when memory runs out.
bool bz_new_schedule(bz_selection *selection, bz_schedule *out);
// The steps in their own order, with the fusions of the classes that are in use. Where two want the
// same part, the earlier gets it.
void bz_apply_fusions(const bz_selection *selection, bz_schedule *schedule);
// Of fusions whose use is still open, the class that promises most; NULL when none promises
// anything. It is then closed, and `*gain` is what it would save in microseconds.
bz_kernel_class *bz_next_fusion_to_try(const bz_selection *selection, double *gain);
// Decides on the open ones without timing.
void bz_choose_fusions_by_estimate(const bz_selection *selection, bz_schedule *schedule);
brazen_status bz_run_side_by_side(bz_selection *selection, bz_schedule *schedule,
                                  brazen_error *err);
// The slot after which the value has all that it had after that step.
int bz_slot_after(const bz_selection *selection, const bz_schedule *schedule, const bz_value *value,
                  int step);
