// How a term of attention's bias repeats along the keys. Where the keys are the pixels of an image,
// a term for their line is the same for `repeats` neighbours, and a term for their column comes
// again after `period` keys.
#pragma once

#include "base/layout.h"

// Attention's operands are q, k and v, and then the terms whose sum is its bias.
enum { BZ_FIRST_BIAS = 3, BZ_MOST_BIAS_TERMS = 2 };

typedef struct {
    int64_t repeats, period;
} bz_key_pattern;

static inline bz_key_pattern bz_key_pattern_of(const bz_layout *term, int64_t keys) {
    bz_key_pattern pattern = {1, keys > 0 ? keys : 1};
    bz_layout rows, within;
    if (keys < 2 || !bz_layout_split(term, keys, &rows, &within) || within.digits == 0)
        return pattern;
    if (within.strides[0] == 0) pattern.period = keys / within.sizes[0];
    if (within.strides[within.digits - 1] == 0) pattern.repeats = within.sizes[within.digits - 1];
    return pattern;
}
