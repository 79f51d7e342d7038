// The ladder of types that a repair climbs, one rung at a time.
#pragma once

#include "base/number.h"

typedef enum { BZ_MORE_RANGE = 1, BZ_MORE_DIGITS = 2 } bz_need; // they combine

// The lowest rung above `dtype` that gives all that is needed, or else the top one.
brazen_dtype bz_rung_above(brazen_dtype dtype, bz_need need);
bool bz_is_higher_rung(brazen_dtype dtype, brazen_dtype other);

// Three quarters of the range are left free, for inputs that the samples do not foresee.
static inline double bz_safe_peak(brazen_dtype dtype) { return bz_type_row(dtype)->largest / 4; }
// Below this root mean square, many of a value's elements are subnormal and have lost digits.
static inline double bz_least_safe_rms(brazen_dtype dtype) {
    return 3.3 * bz_type_row(dtype)->least_normal;
}
