// Resampling filters as tables, which the host computes in double and the kernels apply.
#pragma once

#include "vision/recipe.h"
#include "vision/worker.h"

// `count` outputs, starting at `first`, of an axis that is resized from `from` to `to` samples.
typedef struct {
    int64_t from, to, first;
    int count;
} bz_axis;

// Fills `memory` and sends it to the device. Its host copy stays readable.
brazen_status bz_make_taps(bz_worker *worker, bz_filter filter, bz_axis axis, bz_mirror *memory,
                           bz_taps *out, brazen_error *err);
