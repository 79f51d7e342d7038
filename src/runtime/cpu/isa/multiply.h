// The micro-kernel of every product: a tile of sums that stays in registers.
#pragma once

#include "runtime/cpu/isa/bytes.h"

#define EACH_ROW UNROLLED(int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED(int j = 0; j < vectors; j++)
#define EACH_LINE UNROLLED(int j = 0; j < vectors; j += 16 / LANES)

typedef float loose_float __attribute__((aligned(1), may_alias));
typedef uint32_t loose_word __attribute__((aligned(1), may_alias));

// What each float of a tile's `a` and `b` holds.
typedef enum { ONE_FLOAT, TWO_BF16, TWO_SHORTS, TWO_FUSED_SHORTS, FOUR_BYTES } factor_kind;

INLINE vec spread(const loose_float *from, const factor_kind kind) {
    return kind == ONE_FLOAT ? splat(*from) : (vec)(*(const loose_word *)from + (vec_bits){0});
}

INLINE vec accumulate(vec a, vec b, vec sum, const factor_kind kind) {
#ifdef ADD_PAIR_PRODUCTS
    if (kind == TWO_BF16) return ADD_PAIR_PRODUCTS(a, b, sum);
#endif
#ifdef ADD_FUSED_SHORT_PRODUCTS
    if (kind == TWO_FUSED_SHORTS) return ADD_FUSED_SHORT_PRODUCTS(a, b, sum);
#endif
#ifdef BYTE_FACTORS
    if (kind == FOUR_BYTES) return add_byte_products(a, b, sum);
#endif
    return kind == TWO_SHORTS ? add_short_products(a, b, sum) : multiply_add(a, b, sum);
}

// All but `tile` are constants wherever this is inlined.
INLINE void multiply_panel(const bz_cpu_tile *tile, int64_t panel, const int rows,
                           const int vectors, const factor_kind kind) {
    const int64_t left = panel * vectors * LANES;
    const bool in_floats = kind == ONE_FLOAT || kind == TWO_BF16;
    vec sums[BZ_TILE_ROWS][TILE_VECTORS];
    if (in_floats && tile->addend)
        EACH_ROW EACH_LINE __builtin_prefetch(tile->addend + i * tile->addend_stride + left +
                                              j * LANES);
    if (in_floats && tile->c_is_cold)
        EACH_ROW EACH_LINE fetch_to_write(tile->c + i * tile->c_stride + left + j * LANES);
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
                const vec factor = spread(a[i] + k, kind);
                EACH_VECTOR sums[i][j] = accumulate(factor, row[j], sums[i][j], kind);
            }
        }
    }

    if (kind == ONE_FLOAT && tile->unsigns_zeros) EACH_ROW EACH_VECTOR sums[i][j] += 0;
    if (in_floats && tile->addend)
        EACH_ROW EACH_VECTOR sums[i][j] +=
            load(tile->addend + i * tile->addend_stride + left + j * LANES);
    if (in_floats && tile->with_relu)
        EACH_ROW EACH_VECTOR sums[i][j] = at_least(sums[i][j], splat(0));
    if (in_floats && tile->up_to_six)
        EACH_ROW EACH_VECTOR sums[i][j] = at_most(sums[i][j], splat(6));
    float *const c = tile->c + left;
    const int64_t c_stride = tile->c_stride;
    EACH_ROW EACH_VECTOR store(c + i * c_stride + j * LANES, sums[i][j]);
}

INLINE void multiply_tile(const bz_cpu_tile *tile, const int rows, const int vectors,
                          const factor_kind kind) {
    for (int64_t panel = 0; panel <= tile->more_panels; panel++)
        multiply_panel(tile, panel, rows, vectors, kind);
}

INLINE void multiply_rows(const bz_cpu_tile *tile, int64_t rows, const int vectors,
                          const factor_kind kind) {
    switch (rows) {
    case 1: multiply_tile(tile, 1, vectors, kind); break;
    case 2: multiply_tile(tile, 2, vectors, kind); break;
    case 3: multiply_tile(tile, 3, vectors, kind); break;
    case 4: multiply_tile(tile, 4, vectors, kind); break;
    case 5: multiply_tile(tile, 5, vectors, kind); break;
    default: multiply_tile(tile, BZ_TILE_ROWS, vectors, kind);
    }
}

INLINE void multiply_any(const bz_cpu_tile *tile, int64_t rows, int64_t vectors,
                         const factor_kind kind) {
    switch (vectors) {
    case 1: multiply_rows(tile, rows, 1, kind); break;
#if TILE_VECTORS == 4
    case 2: multiply_rows(tile, rows, 2, kind); break;
    case 3: multiply_rows(tile, rows, 3, kind); break;
#endif
    default: multiply_rows(tile, rows, TILE_VECTORS, kind);
    }
}

static void multiply(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
#ifdef ADD_PAIR_PRODUCTS
    if (tile->in_bf16) multiply_any(tile, rows, vectors, TWO_BF16);
    else
#endif
        multiply_any(tile, rows, vectors, ONE_FLOAT);
}

static void multiply_shorts(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_any(tile, rows, vectors, TWO_SHORTS);
}
static const bz_cpu_level_unit short_unit = {BRAZEN_I16, BZ_TILE_ROWS, multiply_shorts};

#ifdef ADD_FUSED_SHORT_PRODUCTS // it comes with the product of bytes
static void multiply_fused_shorts(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_any(tile, rows, vectors, TWO_FUSED_SHORTS);
}
static const bz_cpu_level_unit fused_short_unit = {BRAZEN_I16, BZ_TILE_ROWS, multiply_fused_shorts};
#define SHORTS_BESIDE_BYTES fused_short_unit
#else
#define SHORTS_BESIDE_BYTES short_unit
#endif

#ifdef BYTE_FACTORS
static void multiply_bytes(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_any(tile, rows, vectors, FOUR_BYTES);
}
static const bz_cpu_level_unit byte_unit = {BYTE_FACTORS, BZ_TILE_ROWS, multiply_bytes,
                                            .otherwise = &SHORTS_BESIDE_BYTES};
#endif
