#include "passes/levels/grid.h"

#include "base/extremes.h"

#include "base/threads.h"
#include "passes/tools/weights.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>

#define TOLERANCE 6e-7F // of a weight: a few roundings

typedef struct {
    const float *numbers;
    int64_t width; // of one filter
    bool is_f8;
    uint8_t *levels;
    float *scales, *offsets;
    atomic_bool *failed;
} search;

static inline float nearest_level(float x, bool is_f8) {
    const float rounder = 0x1.8p23F; // a sum with it has no fraction
    return is_f8 ? bz_round_to_f8(x) : x + rounder - rounder;
}

static inline bool is_near_level(float x, bool is_f8) {
    return fabsf(x - nearest_level(x, is_f8)) <= TOLERANCE * fabsf(x);
}

static bool is_on_grid(const float *numbers, int64_t count, float inverse, bool is_f8) {
    enum { FIRST = 16 }; // nearly every wrong step fails within these
    const int64_t singly = is_f8 ? count : bz_min(count, FIRST);
    for (int64_t i = 0; i < singly; i++)
        if (!is_near_level(numbers[i] * inverse, is_f8)) return false;
    int misses = 0;
#pragma omp simd reduction(| : misses)
    for (int64_t i = singly; i < count; i++) misses |= !is_near_level(numbers[i] * inverse, false);
    return !misses;
}

// The largest step that fits, by the level that the largest weight has; 0 if none does.
static float find_step(const float *numbers, int64_t count, float peak, bool is_f8) {
    int64_t first = 0;
    while (numbers[first] == 0) first++;
    for (int code = 1; code <= (is_f8 ? 0x7E : 255); code++) {
        const float top = is_f8 ? bz_f8_to_float((uint8_t)(0x7F - code)) : (float)code;
        if (is_on_grid(numbers + first, count - first, top / peak, is_f8)) return peak / top;
    }
    return 0;
}

static void search_filter(void *job, int64_t filter) {
    const search s = *(const search *)job;
    const float *numbers = s.numbers + filter * s.width;
    uint8_t *levels = s.levels + filter * s.width;
    if (*s.failed) return;
    const bz_extremes ends = bz_extremes_within(numbers, s.width, FLT_MAX);
    const float least = fminf(ends.least, 0), most = fmaxf(ends.most, 0);
    const float peak = fmaxf(most, -least);
    const float step = ends.has_others ? 0
                       : peak == 0     ? 1
                                       : find_step(numbers, s.width, peak, s.is_f8);
    // A negative scale suits a filter whose levels run from -127 to 128.
    const float scale = rintf(most / step) == 128 && rintf(least / step) > -128 ? -step : step;
    const float low = rintf(least / step), high = rintf(most / step);
    if (!isnormal(step) || (!s.is_f8 && high - low > 255)) {
        *s.failed = true;
        return;
    }
    const float offset = s.is_f8 || scale < 0 ? 0 : high > 127 ? high - 127 : fminf(low + 128, 0);
    const float inverse = 1 / scale;
    s.scales[filter] = scale;
    s.offsets[filter] = offset;
    if (s.is_f8) {
        for (int64_t i = 0; i < s.width; i++) levels[i] = bz_float_to_f8(numbers[i] * inverse);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < s.width; i++)
        levels[i] = (uint8_t)(int)(nearest_level(numbers[i] * inverse, false) - offset);
}

bool bz_find_weight_grid(bz_graph *graph, bz_view weights, brazen_dtype input,
                         bz_level_weights *found, bz_view *offsets) {
    const int64_t filters = weights.shape.dims[0], count = bz_elements(weights.shape);
    const bool is_f8 = input == BRAZEN_F8;
    const bz_matrix numbers = bz_load_matrix(graph, weights);
    const bz_matrix scales = bz_new_matrix(graph, BZ_SHAPE(filters));
    const bz_matrix shifts = bz_new_matrix(graph, BZ_SHAPE(filters));
    void *data;
    const bz_view levels =
        bz_new_constant(graph, is_f8 ? BRAZEN_F8 : BRAZEN_I8, weights.shape, &data);
    if (!data || !numbers.data || !scales.data || !shifts.data) return false;
    atomic_bool failed = false;
    bz_parallel_for(
        bz_threads_if(count > 1 << 18), filters, search_filter,
        &(search){numbers.data, count / filters, is_f8, data, scales.data, shifts.data, &failed});
    bz_drop_if_unused(graph, numbers.view.value);
    if (failed) bz_drop_if_unused(graph, levels.value);
    double offset;
    *found = (bz_level_weights){levels, scales.view};
    *offsets = bz_is_uniform(shifts.view, &offset) && offset == 0 ? (bz_view){0} : shifts.view;
    return !failed;
}
