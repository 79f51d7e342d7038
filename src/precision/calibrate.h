// Calibration, and the check that decides which products multiply in 8 bits (docs/eight-bits.md).
#pragma once

#include "precision/calibration.h"
#include "precision/check.h"

typedef struct {
    const brazen_graph *source;
    // `backend` makes the float plan, with its table. The tolerance may be 0, for the task's own.
    bz_check_options check;
    const brazen_sample_reader *samples;
    brazen_dtype levels;
    bool skips_check; // then every sample calibrates, and every product that gains is 8-bit
} bz_calibration_job;

// Where the target cannot be met, the result has no rules. Free its arena whatever happens.
brazen_status bz_calibrate(const bz_calibration_job *job, bz_calibration *out, brazen_error *err);
