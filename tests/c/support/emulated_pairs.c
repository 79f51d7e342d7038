#include "support/emulated_pairs.h"

#include "base/number.h"
#include "runtime/cpu/ops/level_drain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float pair_product(const float *a, const float *b) {
    uint16_t x[2], y[2];
    memcpy(x, a, sizeof x);
    memcpy(y, b, sizeof y);
    return bz_bf16_to_float(x[0]) * bz_bf16_to_float(y[0]) +
           bz_bf16_to_float(x[1]) * bz_bf16_to_float(y[1]);
}

static void drain_sum(bz_cpu_drain *drain, int64_t row, int64_t column, float sum) {
    if (!drain->rows[row] || column >= drain->end_column) return;
    if (drain->addend_type)
        sum += (float)bz_load_float(drain->addend_type, drain->addend_rows[row], column);
    if (drain->ceiling != 0) sum = sum < 0 ? 0 : sum > drain->ceiling ? drain->ceiling : sum;
    char *const to =
        drain->rows[row] + bz_layout_at(drain->within, column) * bz_cpu_place_size(drain->type);
    bz_convert(drain->type, to, BRAZEN_F32, &sum, 1);
    drain->overflowed |= isfinite(sum) && isinf(bz_load_float(drain->type, to, 0));
}

static void empty_drain(bz_cpu_drain *drain) { (void)drain; } // no sum waits

// Like the real unit, it knows the left side only by its first row and the distance to the second.
static void multiply(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    if (!tile->in_bf16) {
        bz_cpu_portable.multiply(tile, rows, vectors);
        return;
    }
    if (rows > BZ_MAX_PAIR_ROWS) abort();
    const int64_t width = vectors * bz_cpu_portable.lanes;
    const int64_t a_stride = rows > 1 ? tile->a[1] - tile->a[0] : 0;
    for (int64_t i = 0; i < rows; i++) {
        const float *a = tile->a[0] + i * a_stride;
        for (int64_t j = 0; j < width * (1 + tile->more_panels); j++) {
            const float *b = tile->b + j / width * tile->b_step + j % width;
            float sum = tile->start ? tile->start[i * tile->start_stride + j] : 0;
            for (int64_t segment = 0; segment < tile->segments; segment++)
                for (int64_t k = 0; k < tile->k_size; k++, b += width)
                    sum += pair_product(a + tile->offsets[segment] + k, b);
            if (tile->drain) drain_sum(tile->drain, i, tile->drain->column + j, sum);
            else tile->c[i * tile->c_stride + j] = sum;
        }
    }
}

static int32_t word_product(const void *a, const void *b, bool is_signed) {
    int32_t sum = 0;
    for (int i = 0; i < 4; i++)
        sum +=
            (is_signed ? ((const int8_t *)a)[i] : ((const uint8_t *)a)[i]) * ((const int8_t *)b)[i];
    return sum;
}

static void multiply_bytes(const bz_cpu_tile *tile, int64_t rows, int64_t vectors, bool is_signed) {
    const int64_t width = vectors * bz_cpu_portable.lanes;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < width * (1 + tile->more_panels); j++) {
            const float *b = tile->b + j / width * tile->b_step + j % width;
            int32_t sum;
            memcpy(&sum, tile->start + i * tile->start_stride + j, sizeof sum);
            for (int64_t segment = 0; segment < tile->segments; segment++)
                for (int64_t k = 0; k < tile->k_size; k++, b += width)
                    sum += word_product(tile->a[i] + tile->offsets[segment] + k, b, is_signed);
            memcpy(tile->c + i * tile->c_stride + j, &sum, sizeof sum);
        }
    }
}

static void multiply_unsigned(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_bytes(tile, rows, vectors, false);
}

static void multiply_signed(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    multiply_bytes(tile, rows, vectors, true);
}

static void multiply_byte_matrices(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    if (rows > BZ_MAX_PAIR_ROWS) abort();
    for (int64_t i = 2; i < rows; i++)
        if (tile->a[i] - tile->a[i - 1] != tile->a[1] - tile->a[0]) abort();
    if (!tile->drain) multiply_unsigned(tile, rows, vectors);
    else
        bz_cpu_multiply_and_drain(&bz_cpu_portable,
                                  &(bz_cpu_level_unit){.multiply = multiply_unsigned}, tile, rows,
                                  vectors);
}

const bz_cpu_kernels *test_emulated_dot_products(brazen_dtype factors) {
    static bz_cpu_level_unit units[] = {{BRAZEN_U8, BZ_TILE_ROWS, multiply_unsigned},
                                        {BRAZEN_I8, BZ_TILE_ROWS, multiply_signed}};
    units[0].otherwise = units[1].otherwise = bz_cpu_portable.level_unit;
    static bz_cpu_kernels kernels;
    kernels = bz_cpu_portable;
    kernels.name = "emulated dot products";
    kernels.level_unit = &units[factors == BRAZEN_I8];
    return &kernels;
}

const bz_cpu_kernels *test_emulated_matrix_unit(void) {
    static bz_cpu_level_unit unit = {BRAZEN_U8, BZ_MAX_PAIR_ROWS, multiply_byte_matrices};
    unit.otherwise = bz_cpu_portable.level_unit;
    static bz_cpu_kernels kernels;
    kernels = bz_cpu_portable;
    kernels.name = "emulated matrix unit";
    kernels.pair_rows_at_once = BZ_MAX_PAIR_ROWS;
    kernels.multiply = multiply;
    kernels.empty_drain = empty_drain;
    kernels.level_unit = &unit;
    return &kernels;
}
