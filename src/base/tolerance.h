// The error that a precision is allowed by default, in every interface.
#pragma once

#include <brazen/runtime.h>

static inline double bz_default_tolerance(brazen_dtype precision) {
    if (precision == BRAZEN_BF16) return 8e-2; // three bits fewer than FP16
    return precision == BRAZEN_F16 ? 1e-2 : 1e-3;
}
