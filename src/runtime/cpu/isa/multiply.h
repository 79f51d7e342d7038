// The micro-kernel of every product: a tile of sums that stays in registers.
#pragma once

#include "runtime/cpu/isa/vector.h"

#define EACH_ROW UNROLLED(int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED(int j = 0; j < vectors; j++)
#define EACH_LINE UNROLLED(int j = 0; j < vectors; j += 16 / LANES)

typedef float loose_float __attribute__((aligned(2), may_alias));

INLINE vec accumulate(vec a, vec b, vec sum, const bool in_bf16 __attribute__((unused))) {
#ifdef ADD_PAIR_PRODUCTS
    if (in_bf16) return ADD_PAIR_PRODUCTS(a, b, sum);
#endif
    return multiply_add(a, b, sum);
}

// All but `tile` are constants wherever this is inlined.
INLINE void multiply_panel(const bz_cpu_tile *tile, int64_t panel, const int rows,
                           const int vectors, const bool in_bf16) {
    const int64_t left = panel * vectors * LANES;
    vec sums[BZ_TILE_ROWS][TILE_VECTORS];
    if (tile->addend)
        EACH_ROW EACH_LINE __builtin_prefetch(tile->addend + i * tile->addend_stride + left +
                                              j * LANES);
    if (tile->c_is_cold)
        EACH_ROW EACH_LINE __builtin_prefetch(tile->c + i * tile->c_stride + left + j * LANES);
    if (tile->start) {
        EACH_ROW EACH_VECTOR sums[i][j] =
            load(tile->start + i * tile->start_stride + left + j * LANES);
    } else {
        EACH_ROW EACH_VECTOR sums[i][j] = splat(0);
    }

    const loose_float *a[BZ_TILE_ROWS];
    const float *b = tile->b + panel * tile->b_step;
    EACH_ROW a[i] = tile->a[i];
    const int64_t prefetch_step = tile->prefetch_step;
    uintptr_t prefetch =
        tile->prefetch + (uintptr_t)(panel * prefetch_step * tile->segments * tile->k_size);
    for (int64_t segment = 0; segment < tile->segments; segment++) {
        const float *const end = b + tile->k_size * vectors * LANES;
        for (int64_t k = tile->offsets[segment]; b != end; k++, b += vectors * LANES) {
            vec row[TILE_VECTORS];
            EACH_VECTOR row[j] = load(b + j * LANES);
            // NOLINTBEGIN(performance-no-int-to-ptr): they may run past the end of their arrays
            EACH_LINE __builtin_prefetch((const void *)((uintptr_t)(b + j * LANES) + 1024));
            __builtin_prefetch((const void *)prefetch, 0, 2);
            // NOLINTEND(performance-no-int-to-ptr)
            prefetch += (uintptr_t)prefetch_step;
            EACH_ROW {
                const vec factor = splat(a[i][k]);
                EACH_VECTOR sums[i][j] = accumulate(factor, row[j], sums[i][j], in_bf16);
            }
        }
    }

    if (tile->addend)
        EACH_ROW EACH_VECTOR sums[i][j] +=
            load(tile->addend + i * tile->addend_stride + left + j * LANES);
    if (tile->with_relu) EACH_ROW EACH_VECTOR sums[i][j] = at_least(sums[i][j], splat(0));
    float *const c = tile->c + left;
    const int64_t c_stride = tile->c_stride;
    EACH_ROW EACH_VECTOR store(c + i * c_stride + j * LANES, sums[i][j]);
}

INLINE void multiply_tile(const bz_cpu_tile *tile, const int rows, const int vectors,
                          const bool in_bf16) {
    for (int64_t panel = 0; panel <= tile->more_panels; panel++)
        multiply_panel(tile, panel, rows, vectors, in_bf16);
}

INLINE void multiply_rows(const bz_cpu_tile *tile, int64_t rows, const int vectors,
                          const bool in_bf16) {
    switch (rows) {
    case 1: multiply_tile(tile, 1, vectors, in_bf16); break;
    case 2: multiply_tile(tile, 2, vectors, in_bf16); break;
    case 3: multiply_tile(tile, 3, vectors, in_bf16); break;
    case 4: multiply_tile(tile, 4, vectors, in_bf16); break;
    case 5: multiply_tile(tile, 5, vectors, in_bf16); break;
    default: multiply_tile(tile, BZ_TILE_ROWS, vectors, in_bf16);
    }
}

INLINE void multiply_any(const bz_cpu_tile *tile, int64_t rows, int64_t vectors,
                         const bool in_bf16) {
    switch (vectors) {
    case 1: multiply_rows(tile, rows, 1, in_bf16); break;
#if TILE_VECTORS == 4
    case 2: multiply_rows(tile, rows, 2, in_bf16); break;
    case 3: multiply_rows(tile, rows, 3, in_bf16); break;
#endif
    default: multiply_rows(tile, rows, TILE_VECTORS, in_bf16);
    }
}

static void multiply(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
#ifdef ADD_PAIR_PRODUCTS
    if (tile->in_bf16) multiply_any(tile, rows, vectors, true);
    else
#endif
        multiply_any(tile, rows, vectors, false);
}
