// The micro-kernel of every product: a tile of sums that stays in registers.
#pragma once

#include "runtime/cpu/isa/vector.h"

#define EACH_ROW UNROLLED(int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED(int j = 0; j < vectors; j++)

// `rows` and `vectors` are constants wherever this is inlined.
INLINE void multiply_tile(const bz_cpu_tile *tile, const int rows, const int vectors) {
    vec sums[BZ_TILE_ROWS][TILE_VECTORS];
    if (tile->start) {
        EACH_ROW EACH_VECTOR sums[i][j] = load(tile->start + i * tile->start_stride + j * LANES);
    } else {
        EACH_ROW EACH_VECTOR sums[i][j] = splat(0);
    }

    const float *a[BZ_TILE_ROWS], *b = tile->b;
    EACH_ROW a[i] = tile->a[i];
    const int64_t a_step = tile->a_step, prefetch_step = tile->prefetch_step;
    uintptr_t prefetch = tile->prefetch;
    for (int64_t segment = 0; segment < tile->segments; segment++) {
        const float *const end = b + tile->depth * vectors * LANES;
        for (int64_t k = tile->offsets[segment]; b != end; k += a_step, b += vectors * LANES) {
            vec row[TILE_VECTORS];
            EACH_VECTOR row[j] = load(b + j * LANES);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): it may run past the end of its array
            __builtin_prefetch((const void *)prefetch, 0, 2);
            prefetch += (uintptr_t)prefetch_step;
            EACH_ROW {
                const vec factor = splat(a[i][k]);
                EACH_VECTOR sums[i][j] = multiply_add(factor, row[j], sums[i][j]);
            }
        }
    }

    if (tile->addend)
        EACH_ROW EACH_VECTOR sums[i][j] += load(tile->addend + i * tile->addend_stride + j * LANES);
    if (tile->rectify) EACH_ROW EACH_VECTOR sums[i][j] = at_least(sums[i][j], splat(0));
    float *const c = tile->c;
    const int64_t c_stride = tile->c_stride;
    EACH_ROW EACH_VECTOR store(c + i * c_stride + j * LANES, sums[i][j]);
}

INLINE void multiply_rows(const bz_cpu_tile *tile, int64_t rows, const int vectors) {
    switch (rows) {
    case 1: multiply_tile(tile, 1, vectors); break;
    case 2: multiply_tile(tile, 2, vectors); break;
    case 3: multiply_tile(tile, 3, vectors); break;
    case 4: multiply_tile(tile, 4, vectors); break;
    case 5: multiply_tile(tile, 5, vectors); break;
    default: multiply_tile(tile, BZ_TILE_ROWS, vectors);
    }
}

static void multiply(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    switch (vectors) {
    case 1: multiply_rows(tile, rows, 1); break;
#if TILE_VECTORS == 4
    case 2: multiply_rows(tile, rows, 2); break;
    case 3: multiply_rows(tile, rows, 3); break;
#endif
    default: multiply_rows(tile, rows, TILE_VECTORS);
    }
}
