// Kernels on 8-bit numbers, and the primitives that an instruction set defines for them.
#pragma once

#include "runtime/cpu/isa/vector.h"

typedef uint8_t vec_bytes __attribute__((vector_size(4 * LANES)));

INLINE vec rounded(vec x); // to nearest, with ties to even
INLINE vec_mask higher(vec_mask a, vec_mask b);
INLINE vec_mask load_bytes(const void *from, brazen_dtype dtype); // LANES of I8 or U8
// Rounded, plus `zero`, and saturated as U8. None may be 2^31 or more.
INLINE vec_bytes small_to_bytes(const vec x[4], int zero);
INLINE vec_bytes look_up(const uint8_t *table, vec_bytes x);

// Each lane of `a` and `b` holds two I16, and each of `sum` an I32.
INLINE vec add_short_products(vec a, vec b, vec sum);

INLINE vec to_floats(vec_mask integers) { return __builtin_convertvector(integers, vec); }

INLINE vec_bytes to_bytes(const vec x[4], int zero) {
    vec small[4];
    UNROLLED(int i = 0; i < 4; i++) small[i] = at_most(x[i], splat(0x1p15F));
    return small_to_bytes(small, zero);
}

INLINE bool any_lane(vec_mask mask) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &mask, sizeof words);
    UNROLLED(int i = 0; i < LANES / 2; i++) any |= words[i];
    return any != 0;
}

// ---- F8: a sign, four bits of exponent with a bias of 7, and three of fraction ----

#define F8_TO_F32_BIAS (120 << 23)

INLINE vec nearest_f8(vec x) {
    const vec size = at_most(magnitude(x), splat(448));
    // The last place of a sum with this is F8's.
    const vec rounder = (vec)((vec_bits)at_least(size, splat(0x1p-6F)) & 0x7F800000U) * 0x1p20F;
    return with_sign_of(size + rounder - rounder, x);
}

INLINE vec from_f8(vec_mask bits) {
    const vec_mask size = bits & 0x7F;
    const vec number =
        choose(size < 8, to_floats(size) * 0x1p-9F, (vec)((size << 20) + F8_TO_F32_BIAS));
    return with_sign_of(choose(size == 0x7F, splat(NAN), number), (vec)((vec_bits)bits << 24));
}

// The bits, as a float.
INLINE vec to_f8(vec x) {
    const vec size = magnitude(nearest_f8(x));
    const vec bits =
        choose(size < 0x1p-6F, size * 0x1p9F, to_floats(((vec_mask)size - F8_TO_F32_BIAS) >> 20));
    return choose(is_nan(x), splat(0x7F), bits + to_floats((vec_mask)((vec_bits)x >> 24 & 0x80)));
}

// ---- Converting ----

INLINE vec widened_bytes(const void *from, const brazen_dtype dtype) {
    const vec_mask integers = load_bytes(from, dtype);
    return dtype == BRAZEN_F8 ? from_f8(integers) : to_floats(integers);
}

// A last vector that would stick out moves back over the one before.
INLINE void widen_rows(bz_cpu_level_move m, const brazen_dtype dtype, float zero_point) {
    float *to = m.to;
    const uint8_t *from = m.from;
    const int64_t last = m.columns - LANES;
    for (int64_t row = 0; row < m.rows; row++, to += m.to_stride, from += m.from_stride) {
        for (int64_t i = 0; i < last; i += LANES)
            store(to + i, widened_bytes(from + i, dtype) - zero_point);
        if (last >= 0) {
            store(to + last, widened_bytes(from + last, dtype) - zero_point);
        } else {
            uint8_t few[LANES] = {0};
            for (int64_t i = 0; i < m.columns; i++) few[i] = from[i];
            store_first(to, widened_bytes(few, dtype) - zero_point, m.columns);
        }
    }
}

static void widen_bytes(const bz_cpu_level_move *move, float zero_point) {
    if (move->columns == 0) return;
    if (move->from_type == BRAZEN_U8) widen_rows(*move, BRAZEN_U8, zero_point);
    else if (move->from_type == BRAZEN_I8) widen_rows(*move, BRAZEN_I8, zero_point);
    else widen_rows(*move, BRAZEN_F8, zero_point);
}

INLINE vec_bytes narrowed_bytes(brazen_dtype dtype, const float *from) {
    vec x[4];
    UNROLLED(int i = 0; i < 4; i++) x[i] = load(from + i * LANES);
    if (dtype == BRAZEN_F8) UNROLLED(int i = 0; i < 4; i++) x[i] = to_f8(x[i]);
    return dtype == BRAZEN_I8 ? to_bytes(x, 128) ^ 128 : to_bytes(x, 0);
}

static void narrow_to_bytes(brazen_dtype dtype, void *to, const float *from, int64_t count) {
    enum { AT_ONCE = sizeof(vec_bytes) };
    for (int64_t done = 0; count >= AT_ONCE && done < count; done += AT_ONCE) {
        const int64_t first = bz_min(done, count - AT_ONCE);
        const vec_bytes bytes = narrowed_bytes(dtype, from + first);
        memcpy((char *)to + first, &bytes, sizeof bytes);
    }
    if (count >= AT_ONCE) return;
    float few[AT_ONCE] = {0};
    memcpy(few, from, (size_t)count * sizeof *few);
    const vec_bytes bytes = narrowed_bytes(dtype, few);
    memcpy(to, &bytes, (size_t)count);
}

// `piece` levels, at most a vector. `flip` changes their sign, or says that those for I16 have one.
INLINE void move_piece(char *restrict to, const uint8_t *restrict from, const int piece,
                       const bool widens, uint8_t flip) {
    typedef uint8_t sixteen __attribute__((vector_size(16)));
    if (widens) {
#pragma omp simd
        for (int i = 0; i < piece; i++) ((int16_t *)to)[i] = (int16_t)((from[i] ^ flip) - flip);
    } else if (piece == sizeof(vec_bytes)) {
        store((float *)to, (vec)((vec_bytes)load((const float *)from) ^ flip));
    } else if (piece == sizeof(sixteen)) {
        sixteen bytes;
        memcpy(&bytes, from, sizeof bytes);
        bytes ^= flip;
        memcpy(to, &bytes, sizeof bytes);
    } else if (piece == sizeof(uint64_t)) {
        uint64_t bytes;
        memcpy(&bytes, from, sizeof bytes);
        bytes ^= flip * (UINT64_MAX / 255);
        memcpy(to, &bytes, sizeof bytes);
    } else {
        UNROLLED(int i = 0; i < piece; i++) to[i] = (char)(from[i] ^ flip);
    }
}

INLINE void move_in_pieces(const bz_cpu_level_move *move, const int piece, const bool widens,
                           uint8_t flip) {
    const bz_cpu_level_move m = *move;
    const int64_t last = m.columns - piece;
    for (int64_t row = 0; row < m.rows; row++) {
        char *const to = (char *)m.to + row * m.to_stride * (1 + widens);
        const uint8_t *const from = (const uint8_t *)m.from + row * m.from_stride;
        for (int64_t i = 0; i < last; i += piece)
            move_piece(to + (i << widens), from + i, piece, widens, flip);
        move_piece(to + (last << widens), from + last, piece, widens, flip);
    }
}

INLINE void move_any(const bz_cpu_level_move *move, const bool widens, uint8_t flip) {
    if (move->columns >= 4 * LANES && !widens) move_in_pieces(move, 4 * LANES, widens, flip);
    else if (move->columns >= 16) move_in_pieces(move, 16, widens, flip);
    else if (move->columns >= 8) move_in_pieces(move, 8, widens, flip);
    else if (move->columns == 3) move_in_pieces(move, 3, widens, flip);
    else if (move->columns >= 1) move_in_pieces(move, 1, widens, flip);
}

static void move_levels(const bz_cpu_level_move *move) {
    if (move->to_type == BRAZEN_I16) move_any(move, true, move->from_type == BRAZEN_I8 ? 128 : 0);
    else move_any(move, false, move->to_type == move->from_type ? 0 : 128);
}

// ---- Pooling ----

// `flip` is 128 for I8, which then orders as U8 does.
INLINE void pool_piece(const bz_cpu_pool_run *run, int64_t channel, const int piece, uint8_t flip) {
    for (int64_t p = 0; p < run->pixels; p++) {
        const uint8_t *const corner = (const uint8_t *)run->from + p * run->from_stride + channel;
        uint8_t highest[sizeof(vec_bytes)] __attribute__((aligned(sizeof(vec_bytes))));
        memset(highest, 0, (size_t)piece);
        for (int64_t i = 0; i < run->counts[0]; i++) {
            for (int64_t j = 0; j < run->counts[1]; j++) {
                const uint8_t *const pixel = corner + i * run->steps[0] + j * run->steps[1];
#pragma omp simd simdlen(4 * LANES)
                for (int c = 0; c < piece; c++) {
                    const uint8_t level = pixel[c] ^ flip;
                    highest[c] = level > highest[c] ? level : highest[c];
                }
            }
        }
        move_piece((char *)run->to + p * run->to_stride + channel, highest, piece, false, flip);
    }
}

// A last piece that would stick out moves back over the one before.
INLINE void pool_in_pieces(const bz_cpu_pool_run *run, const int piece, uint8_t flip) {
    for (int64_t next = 0; next < run->channels; next += piece)
        pool_piece(run, bz_min(next, run->channels - piece), piece, flip);
}

static void pool_bytes(const bz_cpu_pool_run *given) {
    const bz_cpu_pool_run run = *given;
    const bool is_empty = run.counts[0] == 0 || run.counts[1] == 0; // no integers at all give 0
    const uint8_t flip = run.from_type == BRAZEN_I8 && !is_empty ? 128 : 0;
    if (run.channels >= 4 * LANES) pool_in_pieces(&run, 4 * LANES, flip);
    else if (run.channels >= 16) pool_in_pieces(&run, 16, flip);
    else pool_in_pieces(&run, 1, flip);
}
