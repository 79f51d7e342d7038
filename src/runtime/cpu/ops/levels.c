#include "runtime/cpu/ops/levels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const bz_cpu_level_unit *bz_cpu_short_unit(const bz_cpu_kernels *kernels) {
    const bz_cpu_level_unit *unit = kernels->level_unit;
    while (unit->factors != BRAZEN_I16) unit = unit->otherwise;
    return unit;
}

// By a sample. Trained weights have a mean size of about 30, and uniform ones of 64.
static bool has_large_weights(const bz_cpu_view *weights) {
    enum { SAMPLES = 256, LARGE = 45 };
    const int64_t count = bz_elements(weights->shape);
    int sum = 0;
    for (int i = 0; weights->constant && i < SAMPLES; i++) {
        const int64_t at = bz_layout_at(&weights->layout, (count / SAMPLES | 1) * i % count);
        sum += abs(((const int8_t *)weights->constant)[at]);
    }
    return sum > LARGE * SAMPLES;
}

// Notes do not pay on a short K, on a photo, whose levels fill every window, or on weights that
// leave the runs a word or two long.
const bz_cpu_level_unit *bz_cpu_choose_level_unit(const bz_cpu_step *step) {
    enum { SHORT_K = 48, MOST_COLOURS = 4 };
    const bz_cpu_level_unit *unit = step->kernels->level_unit;
    if (step->in[1].dtype == BRAZEN_I16) return bz_cpu_short_unit(step->kernels);
    const brazen_shape weights = step->in[1].shape;
    const bool is_short = bz_elements_between(weights, 1, weights.rank) <= SHORT_K;
    if (unit->note_panel &&
        (is_short || step->in[0].width <= MOST_COLOURS || has_large_weights(&step->in[1])))
        return unit->otherwise;
    return unit->ask && !unit->ask() ? unit->otherwise : unit;
}

void bz_cpu_prepare_scales(bz_cpu_step *step) {
    step->gives_sums = true;
    step->scales_at = bz_cpu_reserve(&step->packed_floats, 2 * step->width + 1);
}

void bz_cpu_pack_scales(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    const bz_cpu_block all = {0, 1, 0, step->width};
    bz_cpu_read(call, &step->in[3], all, bz_cpu_float_rows(bz_cpu_scales(call), 0));
    bz_cpu_read(call, &step->in[2], all, bz_cpu_float_rows(bz_cpu_scaled_bias(call), 0));
    const float most_sum = (float)step->in[1].width * 255 * 255;
    float largest = 0;
    for (int64_t j = 0; j < step->width; j++) {
        const float size =
            most_sum * fabsf(bz_cpu_scales(call)[j]) + fabsf(bz_cpu_scaled_bias(call)[j]);
        largest = size <= largest ? largest : isnan(size) ? INFINITY : size;
    }
    *bz_cpu_largest_scaled(call) = largest;
}

// Writes a filter as words, and returns the sum of its levels. `bytes` is room for those.
static int32_t read_filter(const bz_cpu_call *call, int64_t filter, brazen_dtype factors,
                           int8_t *bytes, float *words) {
    const bz_cpu_view *weights = &call->step->in[1];
    const int64_t count = weights->width;
    const int16_t *const shorts = (const int16_t *)words;
    const bool is_wide = weights->dtype == BRAZEN_I16;
    const bz_cpu_matrix row = {weights->dtype, is_wide ? (void *)words : bytes, 0, 1};
    bz_cpu_read(call, weights, (bz_cpu_block){filter, 1, 0, count}, row);
    int32_t sum = 0;
    if (is_wide) {
        for (int64_t i = 0; i < count; i++) sum += shorts[i];
        return sum;
    }
    const brazen_dtype dtype = factors == BRAZEN_I16 ? BRAZEN_I16 : BRAZEN_I8;
    bz_cpu_move_levels(call, (bz_cpu_matrix){dtype, words, 0, 1}, row, 1, count);
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += bytes[i];
    return sum;
}

void bz_cpu_pack_levels(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel,
                        brazen_dtype factors, int64_t words, int32_t shift) {
    int32_t *const starts = (int32_t *)panel.bias;
    int8_t *const bytes = (int8_t *)(thread->scratch + panel.width * words);
    memset(thread->scratch, 0, (size_t)(panel.width * words) * sizeof(float));
    memset(starts, 0, (size_t)panel.width * sizeof *starts);
    for (int64_t j = 0; j < panel.columns; j++) {
        const int64_t sum =
            read_filter(call, panel.filter + j, factors, bytes, thread->scratch + j * words);
        starts[j] = (int32_t)(-shift * sum);
    }
    bz_cpu_copy(call->step->kernels, (bz_cpu_matrix){BRAZEN_F32, panel.weights, 1, panel.width},
                bz_cpu_float_rows(thread->scratch, words), panel.width, words);
}
