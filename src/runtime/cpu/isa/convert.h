// Between floats and the 16-bit types, and between rows and columns.
#pragma once

#include "runtime/cpu/isa/bytes.h"

#ifndef EXTEND_HALVES // GCC takes four instructions for this where one would do
#define EXTEND_HALVES(x) __builtin_convertvector(x, vec_bits)
#endif

INLINE vec widened(brazen_dtype type, vec_halves x) {
    return type == BRAZEN_F16 ? from_f16(x) : (vec)(EXTEND_HALVES(x) << 16);
}

INLINE vec load_bf16(const void *from) {
    vec_halves x;
    memcpy(&x, from, sizeof x);
    return widened(BRAZEN_BF16, x);
}

// Up to `count` numbers of F32 or BF16, from the one at `index` on.
INLINE vec load_as(const brazen_dtype type, const void *array, int64_t index, int64_t count) {
    if (type == BRAZEN_F32) return load_up_to((const float *)array + index, count);
    const char *const from = (const char *)array + 2 * index;
    if (count >= LANES) return load_bf16(from);
    vec_halves x = {0};
    memcpy(&x, from, 2 * (size_t)count);
    return widened(type, x);
}

INLINE void store_halves(void *to, vec_halves x) { memcpy(to, &x, sizeof x); }

// Not for NaN.
INLINE vec_halves nearest_bf16(vec x) {
    const vec_bits bits = (vec_bits)x;
    return __builtin_convertvector((bits + 0x7FFFU + (bits >> 16 & 1)) >> 16, vec_halves);
}

INLINE vec_halves narrowed(brazen_dtype type, vec x) {
    return type == BRAZEN_F16 ? to_f16(x) : nearest_bf16(choose(is_nan(x), splat(NAN), x));
}

static void widen(float *to, brazen_dtype from_type, const void *from, int64_t count) {
    const char *bytes = from;
    vec_halves x = {0};
    for (; count >= LANES; count -= LANES, to += LANES, bytes += sizeof x) {
        memcpy(&x, bytes, sizeof x);
        store(to, widened(from_type, x));
    }
    if (count == 0) return;
    vec_halves last = {0};
    memcpy(&last, bytes, 2 * (size_t)count);
    store_first(to, widened(from_type, last), count);
}

// The lanes that are finite, and that `type` rounds to infinity.
INLINE vec_mask overflows(brazen_dtype type, vec x) {
    const float least = type == BRAZEN_F16 ? 0x1.FFEp15F : 0x1.FFp127F;
    return (magnitude(x) >= least) & (magnitude(x) < INFINITY);
}

static bool narrow(brazen_dtype to_type, void *to, const float *from, int64_t count) {
    char *bytes = to;
    vec_mask overflowed = {0};
    for (; count >= LANES; count -= LANES, from += LANES, bytes += sizeof(vec_halves)) {
        const vec wide = load(from);
        const vec_halves x = narrowed(to_type, wide);
        memcpy(bytes, &x, sizeof x);
        overflowed |= overflows(to_type, wide);
    }
    if (count) {
        const vec wide = load_first(from, count);
        const vec_halves last = narrowed(to_type, wide);
        memcpy(bytes, &last, 2 * (size_t)count);
        overflowed |= overflows(to_type, wide);
    }
    return any_lane(overflowed);
}

// The last block either way overlaps the one before.
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t top = 0; top < rows; top += LANES) {
        const int64_t i = bz_min(top, rows - LANES);
        for (int64_t left = 0; left < columns; left += 4) {
            const int64_t j = bz_min(left, columns - 4);
            vec x[4];
            UNROLLED(int k = 0; k < 4; k++)
            x[k] = load_fours(from + (i + k) * from_stride + j, 4 * from_stride);
            const vec low[] = {zip_low(x[0], x[2]), zip_low(x[1], x[3])};
            const vec high[] = {zip_high(x[0], x[2]), zip_high(x[1], x[3])};
            float *const y = to + j * to_stride + i;
            store(y, zip_low(low[0], low[1]));
            store(y + to_stride, zip_high(low[0], low[1]));
            store(y + 2 * to_stride, zip_low(high[0], high[1]));
            store(y + 3 * to_stride, zip_high(high[0], high[1]));
        }
    }
}

// Of two numbers whose low halves are zero.
INLINE vec paired(vec first, vec second) { return (vec)((vec_bits)first >> 16 | (vec_bits)second); }

static void pair_rows(float *x, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += 2) {
        for (int64_t j = 0; j < columns; j += LANES) {
            const float *from = x + row * columns + j;
            const vec second = row + 1 < rows ? load_up_to(from + columns, columns - j) : splat(0);
            store_up_to(x + row / 2 * columns + j, paired(load_up_to(from, columns - j), second),
                        columns - j);
        }
    }
}
