// Norms and softmaxes.
#pragma once

#include "runtime/cpu/isa/convert.h"
#include "runtime/cpu/isa/functions.h"

// The sum of x - centre, or of its square. Stretches are added in double, so that a long row is as
// accurate as a short one.
INLINE double sum_about(const float *x, int64_t count, float centre, const bool squared) {
    enum { CHAINS = 4, STRETCH = 64 * CHAINS * LANES };
    double total = 0;
    for (int64_t i = 0; i < count;) {
        const int64_t end = bz_min(count, i + STRETCH);
        vec sums[CHAINS] = {0};
        for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
            UNROLLED(int chain = 0; chain < CHAINS; chain++) {
                const vec d = load(x + i + chain * LANES) - centre;
                sums[chain] = squared ? multiply_add(d, d, sums[chain]) : sums[chain] + d;
            }
        }
        for (; i < end; i += LANES) {
            const vec d =
                choose(first_lanes(end - i), load_up_to(x + i, end - i) - centre, splat(0));
            sums[0] = squared ? multiply_add(d, d, sums[0]) : sums[0] + d;
        }
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

// The same for a few vectors, where starting and ending is most of the work.
INLINE float short_sum_about(const float *x, int64_t count, float centre, const bool squared) {
    vec sum = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        vec d = load_up_to(x + i, count - i) - centre;
        if (count - i < LANES) d = choose(first_lanes(count - i), d, splat(0));
        sum = squared ? multiply_add(d, d, sum) : sum + d;
    }
    return sum_of_lanes(sum);
}

INLINE float mean_about(const float *x, int64_t count, float centre, const bool squared) {
    if (count <= 12 * LANES) return short_sum_about(x, count, centre, squared) / (float)count;
    return (float)(sum_about(x, count, centre, squared) / (double)count);
}

static void norm(float *to, const float *from, int64_t count, bool centred, float epsilon) {
    // Summed about its first number, a constant row has exactly that mean, and so gives zeros.
    const float mean = centred ? from[0] + mean_about(from, count, from[0], false) : 0;
    const float variance = mean_about(from, count, mean, true);
    const float scale = 1 / sqrtf(variance + epsilon);
    for (int64_t i = 0; i < count; i += LANES)
        store_up_to(to + i, (load_up_to(from + i, count - i) - mean) * scale, count - i);
}

// The same down `count` columns, at most a vector.
INLINE vec sums_about(const float *x, int64_t stride, int64_t rows, const int64_t count, vec centre,
                      const bool squared) {
    enum { CHAINS = 4 };
    vec sums[CHAINS] = {0};
    for (int64_t row = 0; row < rows; row += CHAINS) {
        UNROLLED(int chain = 0; chain < CHAINS; chain++) {
            if (row + chain >= rows) break;
            const vec d = load_up_to(x + (row + chain) * stride, count) - centre;
            sums[chain] = squared ? multiply_add(d, d, sums[chain]) : sums[chain] + d;
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void column_moments(float *means, float *squares, const float *x, int64_t stride,
                           int64_t rows, const int64_t count) {
    const vec first = load_up_to(x, count);
    const vec mean = first + sums_about(x, stride, rows, count, first, false) / (float)rows;
    store_up_to(means, mean, count);
    store_up_to(squares, sums_about(x, stride, rows, count, mean, true), count);
}

static void moments(float *means, float *squares, const float *x, int64_t stride, int64_t rows,
                    int64_t columns) {
    int64_t j = 0;
    for (; j + LANES <= columns; j += LANES)
        column_moments(means + j, squares + j, x + j, stride, rows, LANES);
    if (j < columns) column_moments(means + j, squares + j, x + j, stride, rows, columns - j);
}

static void softmax(float *to, const float *from, int64_t count) {
    vec highs = splat(-INFINITY);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) highs = at_least(highs, load(from + i));
    float highest = -INFINITY; // a NaN may be lost here, but spreads through the sum
    for (int lane = 0; lane < LANES; lane++)
        highest = highs[lane] > highest ? highs[lane] : highest;
    for (; i < count; i++) highest = from[i] > highest ? from[i] : highest;

    for (i = 0; i < count; i += LANES)
        store_up_to(to + i,
                    exp2_weight((load_up_to(from + i, count - i) - highest) * LOG2_E, false),
                    count - i);
    const float scale = (float)(1 / sum_about(to, count, 0, false));
    for (i = 0; i < count; i += LANES)
        store_up_to(to + i, load_up_to(to + i, count - i) * scale, count - i);
}

INLINE vec highest_in_column(const float *scores, int64_t keys, int64_t width, vec so_far) {
    enum { CHAINS = 4 };
    vec highs[CHAINS] = {so_far, so_far, so_far, so_far};
    int64_t key = 0;
    for (; key + CHAINS <= keys; key += CHAINS) {
        UNROLLED(int chain = 0; chain < CHAINS; chain++) {
            highs[chain] = at_least(highs[chain], load(scores + (key + chain) * width));
        }
    }
    for (; key < keys; key++) highs[0] = at_least(highs[0], load(scores + key * width));
    return at_least(at_least(highs[0], highs[1]), at_least(highs[2], highs[3]));
}

// Cut to BF16. The total is of the cut weights too, so cutting is as good as rounding.
INLINE vec short_weight(vec exponent) {
    return (vec)((vec_bits)exp2_weight(exponent, true) & 0xFFFF0000U);
}

// Returns the sum of the weights.
INLINE vec weigh_column(const bz_cpu_softmax_step *step, float *scores, vec high, float factor) {
    const int64_t keys = step->keys, width = step->width;
    vec sum = splat(0);
    for (int64_t key = 0; step->in_bf16 && key < keys; key += 2) {
        const float *from = scores + key * width;
        const vec first = short_weight((load(from) - high) * factor);
        const vec second =
            key + 1 < keys ? short_weight((load(from + width) - high) * factor) : splat(0);
        store(scores + key / 2 * width, paired(first, second));
        sum += first + second;
    }
    if (step->in_bf16) return sum;
    for (int64_t key = 0; key < keys; key++) {
        const vec weight = exp2_weight((load(scores + key * width) - high) * factor, false);
        store(scores + key * width, weight);
        sum += weight;
    }
    return sum;
}

static void weigh_scores(const bz_cpu_softmax_step *given) {
    const bz_cpu_softmax_step step = *given;
    const float factor = step.factor;
    for (int64_t j = 0; j < step.width; j += LANES) {
        const vec old = load(step.highest + j);
        const vec high = highest_in_column(step.scores + j, step.keys, step.width, old);
        store(step.highest + j, high);
        // A factor that is known to be 1 costs nothing.
        const vec sum = factor == 1 ? weigh_column(&step, step.scores + j, high, 1)
                                    : weigh_column(&step, step.scores + j, high, factor);
        const vec shrink = exp2_weight((old - high) * factor, false);
        store(step.total + j, multiply_add(load(step.total + j), shrink, sum));
        for (int64_t row = 0; row < step.sum_rows; row++) {
            float *const sums = step.sums + row * step.width + j;
            store(sums, load(sums) * shrink);
        }
    }
}
