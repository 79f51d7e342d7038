// How far a result is from its reference.
#pragma once

#include "base/shape.h"

typedef struct {
    // |result - reference| / |reference|, or the largest difference from an all-zero reference.
    // For integers, the share of elements that differ. Infinite if any element is `non_finite`.
    double error;
    // The same without the few channels that dwarf the rest and would hide its error, or 0.
    double hidden_error;
    double max_abs, mse, cosine;
    int64_t non_finite;     // NaN, or an infinity that only one side has
    double peak, rms, mean; // of the reference's finite elements
} bz_measure;

// With `excuses_reference`, elements at which the reference itself is not finite do not count.
// False when memory runs out.
bool bz_measure_floats(const float *result, const float *reference, brazen_shape shape,
                       bool excuses_reference, bz_measure *out);
// Takes host tensors of any types, with the same number of elements.
bool bz_measure_tensors(const brazen_tensor *result, const brazen_tensor *reference,
                        bool excuses_reference, bz_measure *out);

static inline double bz_worst_error(const bz_measure *measure) {
    return measure->error > measure->hidden_error ? measure->error : measure->hidden_error;
}
