// The least and the greatest of many floats.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    float least, most;
    bool has_others; // that were left out
} bz_extremes;

// Of the numbers whose size is at most `limit`, which NaN never is. Of none, they are infinity and
// minus infinity. Each lane keeps its own, since Clang would not vectorise one such reduction.
static inline bz_extremes bz_extremes_within(const float *numbers, int64_t count, float limit) {
    enum { WIDTH = 16 };
    float least[WIDTH], most[WIDTH];
    int others[WIDTH] = {0};
    for (int j = 0; j < WIDTH; j++) least[j] = INFINITY, most[j] = -INFINITY;
    int64_t done = 0;
    for (; done + WIDTH <= count; done += WIDTH) {
#pragma omp simd
        for (int j = 0; j < WIDTH; j++) {
            const float x = numbers[done + j];
            const bool counts = fabsf(x) <= limit;
            const float low = counts ? x : INFINITY, high = counts ? x : -INFINITY;
            least[j] = low < least[j] ? low : least[j];
            most[j] = high > most[j] ? high : most[j];
            others[j] |= !counts;
        }
    }
    bz_extremes all = {INFINITY, -INFINITY};
    for (int j = 0; done && j < WIDTH; j++) {
        all.least = least[j] < all.least ? least[j] : all.least;
        all.most = most[j] > all.most ? most[j] : all.most;
        all.has_others |= others[j];
    }
    for (; done < count; done++) {
        const float x = numbers[done];
        if (fabsf(x) <= limit) {
            all.least = x < all.least ? x : all.least;
            all.most = x > all.most ? x : all.most;
        } else {
            all.has_others = true;
        }
    }
    return all;
}

// The greatest size, NaN apart.
static inline float bz_peak(const float *numbers, int64_t count) {
    const bz_extremes ends = bz_extremes_within(numbers, count, INFINITY);
    return ends.least > ends.most ? 0 : fmaxf(fabsf(ends.least), fabsf(ends.most));
}
