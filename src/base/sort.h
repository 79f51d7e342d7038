#pragma once

#include <stdlib.h>

static inline int bz_compare_doubles(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

// The least first.
static inline void bz_sort_doubles(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, bz_compare_doubles);
}
