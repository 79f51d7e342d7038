// From an activation's statistics to its levels: type, scale, zero point and smoothing.
#pragma once

#include "precision/survey.h"

// A number this many times the largest that calibration saw fails the run. Where the samples' own
// peaks vary widely it takes more, but never ten.
#define BZ_GUARD_RATIO 4

typedef struct {
    bz_level_rule rule;
    // The noise that its products add, by rounding their weights as well, over the noise of
    // rounding it alone. Both are variances.
    double noise_ratio;
} bz_choice_of_levels;

// `levels` is I8 or F8. The rule's key and lists live in `arena`. False when memory runs out.
bool bz_choose_levels(const bz_observed *observed, brazen_dtype levels, const bz_target *target,
                      bz_arena *arena, bz_choice_of_levels *out);

// The swings that an input may have, from the samples', which it sorts. False if those were all 0.
bool bz_choose_swing_range(float *swings, int count, bz_input_range *out);

// Whether each row could have a scale of its own, found as the plan runs, and that choice.
bool bz_could_scale_rows(const bz_observed *observed, const bz_target *target);
bool bz_choose_row_levels(const bz_observed *observed, bz_arena *arena, bz_choice_of_levels *out);
