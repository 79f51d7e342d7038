#pragma once

#include <time.h>

// From some fixed moment, on a clock that never jumps.
static inline double bz_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
