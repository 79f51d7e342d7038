// What is known, when building, of the numbers that an epilogue's float terms can be.
#pragma once

#include "graph/core/ops.h"

typedef struct {
    double least, most; // may be infinite
    bool is_whole;
    bool may_be_nan; // in a run that does not fail
} bz_term_range;

void bz_find_term_ranges(const bz_node *node, bz_term_range ranges[BZ_MAX_TERMS]);

static inline bool bz_is_within(bz_term_range range, double size) {
    return range.least >= -size && range.most <= size;
}
