// BF16 and 8-bit products on Intel's matrix unit. Its eight registers are 16 rows of 16 floats or
// words: 0 to 3 hold two by two of the sums, 4 and 5 the left side, 6 and 7 the right. It is
// assembly, so that the compiler cannot use the extension anywhere else.
#pragma once

#include "runtime/cpu/isa/amx_drain.h"
#include "runtime/cpu/isa/level_drain.h"
#include "runtime/cpu/isa/multiply.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { SIDE = 16 };

// Asked only once a plan has such a product, since it enlarges the process's signal frames.
static bool is_matrix_unit_granted(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

#define LOAD_MATRIX(number, from, stride)                                                          \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #number ::"r"(from), "r"((int64_t)(stride))      \
                     : "memory")
// It leaves the left side in the level 1 cache.
#define STREAM_MATRIX(number, from, stride)                                                        \
    __asm__ volatile("tileloaddt1 (%0,%1,4), %%tmm" #number ::"r"(from), "r"((int64_t)(stride))    \
                     : "memory")
#define STORE_MATRIX(number, to, stride)                                                           \
    __asm__ volatile("tilestored %%tmm" #number ", (%0,%1,4)" ::"r"(to), "r"((int64_t)(stride))    \
                     : "memory")
#define ADD_PRODUCT(sums, a, b)                                                                    \
    do {                                                                                           \
        if (in_bytes) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums);              \
        else __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums);                     \
    } while (0)

// Loading shapes takes as long as a dozen products, so they are left in place and only checked.
static void shape_registers(int64_t rows, int64_t depth) {
    const uint8_t upper = (uint8_t)bz_min(rows, SIDE), lower = (uint8_t)bz_max(rows - SIDE, 1);
    const uint16_t a_bytes = (uint16_t)(4 * depth);
    _Alignas(64) struct {
        uint8_t palette, first_row, unused[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } present, wanted = {.palette = 1,
                         .row_bytes = {64, 64, 64, 64, a_bytes, a_bytes, 64, 64},
                         .rows = {upper, upper, lower, lower, upper, lower, (uint8_t)depth,
                                  (uint8_t)depth}};
    __asm__ volatile("sttilecfg %0" : "=m"(present));
    if (memcmp(&present, &wanted, sizeof wanted) != 0)
        __asm__ volatile("ldtilecfg %0" ::"m"(wanted));
}

// How much of K one product takes: a divisor of it, if that needs hardly more products.
static int64_t depth_for(uint32_t k_size) {
    if (k_size % SIDE == 0) return SIDE;
    for (uint32_t fewest = k_size / SIDE + 1, count = fewest; count < fewest + 4; count++)
        if (k_size % count == 0) return k_size / count;
    return SIDE;
}

// One depth of K. `tall` and `wide` say whether the second row and column of sums exist.
INLINE void add_matrices(const float *a, int64_t a_stride, const float *b, int64_t b_stride,
                         const bool tall, const bool wide, const bool in_bytes) {
    LOAD_MATRIX(4, a, a_stride);
    STREAM_MATRIX(6, b, b_stride);
    ADD_PRODUCT(0, 4, 6);
    if (wide) {
        STREAM_MATRIX(7, b + SIDE, b_stride);
        ADD_PRODUCT(1, 4, 7);
    }
    if (!tall) return;
    LOAD_MATRIX(5, a + SIDE * a_stride, a_stride);
    ADD_PRODUCT(2, 5, 6);
    if (wide) ADD_PRODUCT(3, 5, 7);
}

static void drain_byte_rows(bz_cpu_drain *drain, int64_t first, int64_t end) {
    const drain_block *block = &drain->waiting;
    if (first >= block->row_count) return;
    drain->overflowed |=
        drain_levels(&drain->levels,
                     &(bz_cpu_level_block){drain->sums[first], BZ_DRAIN_COLUMNS,
                                           bz_min(end, block->row_count) - first,
                                           block->addend_shift, block->shift, block->rows + first,
                                           block->addend_rows ? block->addend_rows + first : NULL});
}

INLINE void drain_either(bz_cpu_drain *drain, int64_t first, int64_t end, const bool in_bytes) {
    (in_bytes ? drain_byte_rows : drain_rows)(drain, first, end);
}

// The columns from `left` on, whose weights are at `b` in a panel of `width`.
INLINE void multiply_matrices(const bz_cpu_tile *tile, int64_t rows, int64_t left, const float *b,
                              int64_t width, int64_t depth, int64_t rows_at_once,
                              uintptr_t *prefetch, const bool tall, const bool wide,
                              const bool in_bytes) {
    static const float zeros[2 * SIDE];
    const float *const start = tile->start ? tile->start + left : zeros;
    const int64_t start_stride = tile->start ? tile->start_stride : 0;
    LOAD_MATRIX(0, start, start_stride);
    if (wide) LOAD_MATRIX(1, start + SIDE, start_stride);
    if (tall) LOAD_MATRIX(2, start + SIDE * start_stride, start_stride);
    if (tall && wide) LOAD_MATRIX(3, start + SIDE * start_stride + SIDE, start_stride);

    const int64_t a_stride = rows > 1 ? tile->a[1] - tile->a[0] : 0;
    const int64_t rest = depth < SIDE ? 0 : tile->k_size % SIDE, whole = tile->k_size - rest;
    // A panel of over two vectors takes two turns, which share the fetching.
    const int64_t fetched_bytes = depth * tile->prefetch_step >> (width > 2 * SIDE);
    // The block before goes out, and this one's places are fetched, a few rows after each product.
    bz_cpu_drain *const drain = tile->drain;
    const drain_block block = drain ? find_drain_block(drain, rows, left) : (drain_block){0};
    int64_t drained = drain ? 0 : BZ_MAX_PAIR_ROWS;
    for (int64_t segment = 0; segment < tile->segments; segment++, b += tile->k_size * width) {
        const float *const a = tile->a[0] + tile->offsets[segment];
        for (int64_t k = 0; k < whole; k += depth) {
            add_matrices(a + k, a_stride, b + k * width, width, tall, wide, in_bytes);
            if (drained < BZ_MAX_PAIR_ROWS) {
                drain_either(drain, drained, drained + rows_at_once, in_bytes);
                fetch_drain_rows(drain, &block, drained, drained + rows_at_once);
                drained += rows_at_once;
            }
            // NOLINTBEGIN(performance-no-int-to-ptr): it may run past the end of its array
            uintptr_t line = (*prefetch + 63) & ~(uintptr_t)63;
            for (*prefetch += (uintptr_t)fetched_bytes; line < *prefetch; line += 64)
                __builtin_prefetch((const void *)line, 0, 2);
            // NOLINTEND(performance-no-int-to-ptr)
        }
        if (!rest) continue;
        vec last_a[2 * SIDE],
            last_b[SIDE][2]; // zeros on both sides, as what lies beyond may be NaN
        for (int64_t i = 0; i < rows; i++) last_a[i] = load_first(a + i * a_stride + whole, rest);
        for (int64_t k = 0; k < SIDE; k++)
            for (int j = 0; j <= wide; j++)
                last_b[k][j] = k < rest ? load(b + (whole + k) * width + j * SIDE) : splat(0);
        add_matrices((const float *)last_a, SIDE, (const float *)last_b, 2 * SIDE, tall, wide,
                     in_bytes);
    }

    if (drained < BZ_MAX_PAIR_ROWS) drain_either(drain, drained, BZ_MAX_PAIR_ROWS, in_bytes);
    if (drain) drain->waiting = block;
    float *const c = drain ? drain->sums[0] : tile->c + left;
    const int64_t c_stride = drain ? BZ_DRAIN_COLUMNS : tile->c_stride;
    STORE_MATRIX(0, c, c_stride);
    if (wide) STORE_MATRIX(1, c + SIDE, c_stride);
    if (tall) STORE_MATRIX(2, c + SIDE * c_stride, c_stride);
    if (tall && wide) STORE_MATRIX(3, c + SIDE * c_stride + SIDE, c_stride);
}

INLINE void multiply_panels(const bz_cpu_tile *tile, int64_t rows, int64_t vectors,
                            const bool in_bytes) {
    const int64_t width = vectors * SIDE;
    const int64_t depth = depth_for((uint32_t)tile->k_size);
    const uint32_t products = (uint32_t)bz_max(1, tile->segments * (tile->k_size / depth));
    const int64_t rows_at_once =
        bz_max(in_bytes ? 8 : 4, (BZ_MAX_PAIR_ROWS + products - 1) / products);
    uintptr_t prefetch = tile->prefetch;
    shape_registers(rows, depth);
    for (int64_t panel = 0; panel <= tile->more_panels; panel++) {
        for (int64_t j = 0; j < width; j += 2 * SIDE) {
            const float *const b = tile->b + panel * tile->b_step + j;
            const int64_t left = panel * width + j;
            const bool tall = rows > SIDE, wide = width - j > SIDE;
            if (tall && wide)
                multiply_matrices(tile, rows, left, b, width, depth, rows_at_once, &prefetch, true,
                                  true, in_bytes);
            else
                multiply_matrices(tile, rows, left, b, width, depth, rows_at_once, &prefetch, tall,
                                  wide, in_bytes);
        }
    }
}

static void multiply_with_matrix_unit(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    if (tile->in_bf16) multiply_panels(tile, rows, vectors, false);
    else multiply(tile, rows, vectors);
}

static void multiply_byte_matrices(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_panels(tile, rows, vectors, true);
}
static const bz_cpu_level_unit matrix_level_unit = {
    BRAZEN_U8, BZ_MAX_PAIR_ROWS, multiply_byte_matrices, is_matrix_unit_granted, &byte_unit};
