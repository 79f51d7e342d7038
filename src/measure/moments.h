// The mean and the spread of numbers that are seen once.
#pragma once

#include "base/number.h"
#include "base/shape.h"

#include <math.h>

// Takes about `most` of `count` elements, and meets every channel.
static inline int64_t bz_sampling_step(int64_t count, int64_t most) {
    int64_t step = 1 + count / most;
    while (bz_gcd(step, count) > 1 && count) step++;
    return step;
}

// Zeroed, it is empty.
typedef struct {
    double count, sum, squares;
} bz_moments;

static inline void bz_add_to_moments(bz_moments *moments, double number) {
    moments->count++;
    moments->sum += number;
    moments->squares += number * number;
}

// A few thousand of its finite elements.
static inline void bz_add_tensor_to_moments(bz_moments *moments, const brazen_tensor *tensor) {
    const int64_t count = bz_elements(tensor->shape), step = bz_sampling_step(count, 4096);
    for (int64_t i = 0; i < count; i += step) {
        const double number = bz_load_float(tensor->dtype, tensor->data, i);
        if (isfinite(number)) bz_add_to_moments(moments, number);
    }
}

static inline double bz_mean_of(bz_moments moments) { return moments.sum / moments.count; }

// The standard deviation.
static inline double bz_spread_of(bz_moments moments) {
    const double mean = bz_mean_of(moments);
    return sqrt(fmax(moments.squares / moments.count - mean * mean, 0));
}
