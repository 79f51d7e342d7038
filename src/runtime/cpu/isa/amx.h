// BF16 and 8-bit products on Intel's matrix unit. Its eight registers are 16 rows of 16 floats or
// words: 0 to 3 hold two by two of the sums, 4 and 5 the left side, 6 and 7 the right. It is
// assembly, so that the compiler cannot use the extension anywhere else.
#pragma once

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
#define STORE_MATRIX(number, to, stride)                                                           \
    __asm__ volatile("tilestored %%tmm" #number ", (%0,%1,4)" ::"r"(to), "r"((int64_t)(stride))    \
                     : "memory")
#define ADD_PRODUCT(sums, a, b)                                                                    \
    do {                                                                                           \
        if (in_bytes) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums);              \
        else __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums);                     \
    } while (0)

static void shape_registers(int64_t rows) {
    const uint8_t upper = (uint8_t)bz_min(rows, SIDE), lower = (uint8_t)bz_max(rows - SIDE, 1);
    const _Alignas(64) struct {
        uint8_t palette, first_row, unused[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {upper, upper, lower, lower, upper, lower, SIDE, SIDE}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

// Sixteen steps in K. `tall` and `wide` say whether the second row and column of sums exist.
INLINE void add_matrices(const float *a, int64_t a_stride, const float *b, int64_t b_stride,
                         const bool tall, const bool wide, const bool in_bytes) {
    LOAD_MATRIX(4, a, a_stride);
    LOAD_MATRIX(6, b, b_stride);
    ADD_PRODUCT(0, 4, 6);
    if (wide) {
        LOAD_MATRIX(7, b + SIDE, b_stride);
        ADD_PRODUCT(1, 4, 7);
    }
    if (!tall) return;
    LOAD_MATRIX(5, a + SIDE * a_stride, a_stride);
    ADD_PRODUCT(2, 5, 6);
    if (wide) ADD_PRODUCT(3, 5, 7);
}

// The columns from `left` on, whose weights are at `b` in a panel of `width`.
INLINE void multiply_matrices(const bz_cpu_tile *tile, int64_t rows, int64_t left, const float *b,
                              int64_t width, const bool tall, const bool wide,
                              const bool in_bytes) {
    static const float zeros[2 * SIDE];
    const float *const start = tile->start ? tile->start + left : zeros;
    const int64_t start_stride = tile->start ? tile->start_stride : 0;
    LOAD_MATRIX(0, start, start_stride);
    if (wide) LOAD_MATRIX(1, start + SIDE, start_stride);
    if (tall) LOAD_MATRIX(2, start + SIDE * start_stride, start_stride);
    if (tall && wide) LOAD_MATRIX(3, start + SIDE * start_stride + SIDE, start_stride);

    const float *const a = tile->a[0] + tile->offsets[0];
    const int64_t a_stride = rows > 1 ? tile->a[1] - tile->a[0] : 0;
    const int64_t rest = tile->k_size % SIDE, whole = tile->k_size - rest;
    for (int64_t k = 0; k < whole; k += SIDE)
        add_matrices(a + k, a_stride, b + k * width, width, tall, wide, in_bytes);
    if (rest) { // zeros on both sides, as what lies beyond either may be NaN
        vec last_a[2 * SIDE], last_b[SIDE][2];
        for (int64_t i = 0; i < rows; i++) last_a[i] = load_first(a + i * a_stride + whole, rest);
        for (int64_t k = 0; k < SIDE; k++)
            for (int j = 0; j <= wide; j++)
                last_b[k][j] = k < rest ? load(b + (whole + k) * width + j * SIDE) : splat(0);
        add_matrices((const float *)last_a, SIDE, (const float *)last_b, 2 * SIDE, tall, wide,
                     in_bytes);
    }

    float *const c = tile->c + left;
    STORE_MATRIX(0, c, tile->c_stride);
    if (wide) STORE_MATRIX(1, c + SIDE, tile->c_stride);
    if (tall) STORE_MATRIX(2, c + SIDE * tile->c_stride, tile->c_stride);
    if (tall && wide) STORE_MATRIX(3, c + SIDE * tile->c_stride + SIDE, tile->c_stride);
}

static void add_and_apply_relu(const bz_cpu_tile *tile, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j += LANES) {
            vec sum = load(tile->c + i * tile->c_stride + j);
            if (tile->addend) sum += load(tile->addend + i * tile->addend_stride + j);
            store(tile->c + i * tile->c_stride + j,
                  tile->with_relu ? at_least(sum, splat(0)) : sum);
        }
    }
}

INLINE void multiply_panels(const bz_cpu_tile *tile, int64_t rows, int64_t vectors,
                            const bool in_bytes) {
    const int64_t width = vectors * SIDE;
    shape_registers(rows);
    for (int64_t panel = 0; panel <= tile->more_panels; panel++) {
        for (int64_t j = 0; j < width; j += 2 * SIDE) {
            const float *const b = tile->b + panel * tile->b_step + j;
            const int64_t left = panel * width + j;
            const bool tall = rows > SIDE, wide = width - j > SIDE;
            if (tall && wide) multiply_matrices(tile, rows, left, b, width, true, true, in_bytes);
            else multiply_matrices(tile, rows, left, b, width, tall, wide, in_bytes);
        }
    }
    __asm__ volatile("tilerelease");
    if (tile->addend || tile->with_relu)
        add_and_apply_relu(tile, rows, width * (1 + tile->more_panels));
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
