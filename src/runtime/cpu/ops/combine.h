// Combining two numbers, as Reduce, Scan, Scatter and Pool do.
#pragma once

#include "runtime/cpu/step.h"

#include <math.h>

// Floats are combined in double, so that long sums stay accurate. `kind` is F32, F64 or I64.
static inline bz_scalar_value bz_cpu_load_number(brazen_dtype kind, const void *array,
                                                 int64_t index) {
    return kind == BRAZEN_F32 ? (bz_scalar_value){.number = ((const float *)array)[index]}
                              : ((const bz_scalar_value *)array)[index];
}

static inline void bz_cpu_store_number(brazen_dtype kind, void *array, int64_t index,
                                       bz_scalar_value x) {
    if (kind == BRAZEN_F32) ((float *)array)[index] = (float)x.number;
    else ((bz_scalar_value *)array)[index] = x;
}

static inline bz_scalar_value bz_cpu_identity(bz_combine combine, bool is_float) {
    const int one = combine == BZ_COMBINE_PRODUCT;
    const bool is_max = combine == BZ_COMBINE_MAX, is_min = combine == BZ_COMBINE_MIN;
    if (is_float) return (bz_scalar_value){.number = is_max ? -HUGE_VAL : is_min ? HUGE_VAL : one};
    return (bz_scalar_value){.integer = is_max ? INT64_MIN : is_min ? INT64_MAX : one};
}

// Whether `a` is strictly the larger, or the smaller. NaN beats every other number both ways.
static inline bool bz_cpu_beats(bool wants_larger, bool is_float, bz_scalar_value a,
                                bz_scalar_value b) {
    if (!is_float) return wants_larger ? a.integer > b.integer : a.integer < b.integer;
    if (isnan(a.number)) return !isnan(b.number);
    return wants_larger ? a.number > b.number : a.number < b.number;
}

static inline bz_scalar_value bz_cpu_combined(bz_combine combine, bool is_float, bz_scalar_value a,
                                              bz_scalar_value b) {
    if (combine == BZ_COMBINE_REPLACE) return b;
    if (combine == BZ_COMBINE_MAX || combine == BZ_COMBINE_MIN)
        return bz_cpu_beats(combine == BZ_COMBINE_MAX, is_float, b, a) ? b : a;
    const bool multiplies = combine == BZ_COMBINE_PRODUCT;
    if (is_float)
        return (bz_scalar_value){.number = multiplies ? a.number * b.number : a.number + b.number};
    const uint64_t x = (uint64_t)a.integer, y = (uint64_t)b.integer;
    return (bz_scalar_value){.integer = (int64_t)(multiplies ? x * y : x + y)};
}

static inline bz_scalar_value bz_cpu_mean(bool is_float, bz_scalar_value sum, int64_t count) {
    return is_float ? (bz_scalar_value){.number = sum.number / (double)count}
                    : (bz_scalar_value){.integer = count ? sum.integer / count : 0};
}

// The place that an index names on an axis of `size`, which is not empty.
static inline int64_t bz_cpu_clamp_index(int64_t index, int64_t size) {
    return bz_max(0, bz_min(index < 0 ? index + size : index, size - 1));
}
