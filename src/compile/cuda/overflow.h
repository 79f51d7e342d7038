// Chooses how each kernel tests what it stores for the guard (runtime/fault.h).
#pragma once

#include "graph/core/ops.h"

// kernels/common.cuh has the same list.
typedef enum {
    BZ_NO_OVERFLOW_TEST,    // it cannot overflow
    BZ_ANY_INFINITY_TEST,   // a quarter of the next one's instructions, for results that are finite
    BZ_EXACT_OVERFLOW_TEST, // for results that may rightly be infinite, such as masks
} bz_overflow_test;

// Gives the test for the producer of each value, by its id. NULL when memory runs out.
bz_overflow_test *bz_choose_overflow_tests(const bz_graph *graph, bz_arena *arena);
