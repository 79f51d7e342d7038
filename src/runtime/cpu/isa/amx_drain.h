// The epilogue that runs beside the matrix unit's products (bz_cpu_drain), a row at a time.
#pragma once

#include "runtime/cpu/isa/convert.h"

typedef struct bz_cpu_drain_block drain_block;

// The block from column `left` of the tile at hand on.
INLINE drain_block find_drain_block(const bz_cpu_drain *drain, int64_t rows, int64_t left) {
    const int64_t column = drain->column + left;
    const int64_t position =
        drain->within->digits > 1 ? bz_layout_at(drain->within, column) : column;
    return (drain_block){drain->rows,
                         drain->addend_type ? drain->addend_rows : NULL,
                         rows,
                         bz_min(BZ_DRAIN_COLUMNS, drain->end_column - column),
                         position * bz_cpu_place_size(drain->type),
                         column * bz_cpu_place_size(drain->addend_type)};
}

INLINE void fetch_drain_rows(const bz_cpu_drain *drain, const drain_block *block, int64_t first,
                             int64_t end) {
    for (int64_t i = first; i < bz_min(end, block->row_count); i++) {
        if (!block->rows[i]) continue;
        const char *const to = block->rows[i] + block->shift;
        fetch_to_write(to);
        if (drain->type == BRAZEN_F32) fetch_to_write(to + sizeof(vec));
        if (!block->addend_rows) continue;
        const char *const addend = block->addend_rows[i] + block->addend_shift;
        __builtin_prefetch(addend);
        if (drain->addend_type == BRAZEN_F32) __builtin_prefetch(addend + sizeof(vec));
    }
}

INLINE vec load_addend(brazen_dtype type, const char *row, int half, __mmask32 columns) {
    const __mmask16 lanes = (__mmask16)(columns >> LANES * half);
    if (type == BRAZEN_F32) return _mm512_maskz_loadu_ps(lanes, row + half * sizeof(vec));
    return widened(BRAZEN_BF16,
                   (vec_halves)_mm256_maskz_loadu_epi16(lanes, row + half * sizeof(vec_halves)));
}

// As the matrix unit does, it takes subnormal numbers for zero. Returns whether any overflowed.
INLINE bool store_bf16_pair(char *to, const vec x[2], __mmask32 columns) {
    __m512i halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(x[0]), "v"(x[1]));
    _mm512_mask_storeu_epi16(to, columns, halves);
    const __m512i all_ones_exponent = _mm512_set1_epi16(0x7F80);
    if (!_mm512_mask_testn_epi16_mask(columns, ~halves, all_ones_exponent)) return false;
    const int64_t count = __builtin_popcount(columns);
    return any_lane((overflows(BRAZEN_BF16, x[0]) & first_lanes(count)) |
                    (overflows(BRAZEN_BF16, x[1]) & first_lanes(count - LANES)));
}

INLINE void drain_rows_as(bz_cpu_drain *drain, int64_t first, int64_t end, const brazen_dtype type,
                          const brazen_dtype addend_type) {
    const drain_block block = drain->waiting;
    const __mmask32 columns = (__mmask32)((1ULL << block.columns) - 1);
    const vec floor = splat(drain->ceiling != 0 ? 0 : -INFINITY);
    const vec ceiling = splat(drain->ceiling != 0 ? drain->ceiling : INFINITY);
    for (int64_t i = first; i < bz_min(end, block.row_count); i++) {
        if (!block.rows[i]) continue;
        char *const to = block.rows[i] + block.shift;
        vec x[2];
        UNROLLED(int half = 0; half < 2; half++) {
            x[half] = load(drain->sums[i] + half * LANES);
            if (addend_type)
                x[half] += load_addend(addend_type, block.addend_rows[i] + block.addend_shift, half,
                                       columns);
            x[half] = at_most(at_least(x[half], floor), ceiling);
            if (type == BRAZEN_F32)
                _mm512_mask_storeu_ps(to + half * sizeof(vec), (__mmask16)(columns >> LANES * half),
                                      x[half]);
        }
        if (type == BRAZEN_BF16 && store_bf16_pair(to, x, columns)) drain->overflowed = true;
    }
}

INLINE void drain_rows_to(bz_cpu_drain *drain, int64_t first, int64_t end,
                          const brazen_dtype type) {
    if (drain->addend_type == BRAZEN_BF16) drain_rows_as(drain, first, end, type, BRAZEN_BF16);
    else if (drain->addend_type) drain_rows_as(drain, first, end, type, BRAZEN_F32);
    else drain_rows_as(drain, first, end, type, 0);
}

// Stores those of the rows [first, end) that the waiting block has.
static void drain_rows(bz_cpu_drain *drain, int64_t first, int64_t end) {
    if (drain->type == BRAZEN_BF16) drain_rows_to(drain, first, end, BRAZEN_BF16);
    else drain_rows_to(drain, first, end, BRAZEN_F32);
}

static void empty_drain(bz_cpu_drain *drain) {
    drain_rows(drain, 0, BZ_MAX_PAIR_ROWS);
    drain->waiting.row_count = 0;
}
