// The micro-kernel for a left side with many zeros, as a ReLU leaves (bz_cpu_sparse_unit). It loads
// a weight for each multiplication, which x86 does as fast as it multiplies.
#pragma once

#include "runtime/cpu/isa/multiply.h"

// Writes the lanes that are not zero, and their numbers from `first` on, and returns how many.
INLINE int64_t keep_nonzero(vec x, int64_t first, float *values, uint8_t *places);

// The `i`th of the four numbers at `from`, in every lane.
INLINE vec splat_one_of_four(const float *from, const int i);

static void drop_zeros(const bz_cpu_sparse_rows *given, const float *const *rows, int64_t offset,
                       int64_t k_size) {
    const bz_cpu_sparse_rows to = *given;
    int64_t count = 0;
    for (int64_t i = 0; i < to.rows; i++) {
        const float *const row = rows[i] + offset;
        int64_t k = 0;
        for (; k + LANES <= k_size; k += LANES) {
            __builtin_prefetch(row + k + SPARSE_STRETCH, 0, 2);
            count += keep_nonzero(load(row + k), k, to.values + count, to.places + count);
        }
        if (k < k_size)
            count += keep_nonzero(load_first(row + k, k_size - k), k, to.values + count,
                                  to.places + count);
        to.ends[i] = (int32_t)count;
    }
}

// Where the `j`th of `vectors` lies in row `k` of the weights. A last panel may be narrower.
INLINE int64_t weight_at(int64_t b_step, int64_t k, const int j, const int vectors) {
    const int first = j - j % TILE_VECTORS;
    const int width = vectors - first < TILE_VECTORS ? vectors - first : TILE_VECTORS;
    return j / TILE_VECTORS * b_step + (k * width + j - first) * LANES;
}

// `panels` are where their weights start.
INLINE void add_multiple(vec *sums, vec factor, const float *const *panels, int64_t k,
                         const int vectors) {
    const float *row = NULL;
    EACH_VECTOR {
        if (j % TILE_VECTORS == 0) row = panels[j / TILE_VECTORS] + weight_at(0, k, j, vectors);
        __asm__("" : "+r"(row)); // an address with an index makes each product slower
        sums[j] = multiply_add(factor, load(row + j % TILE_VECTORS * LANES), sums[j]);
    }
}

INLINE void multiply_sparse_vectors(const bz_cpu_tile *given, const bz_cpu_sparse_rows *given_rows,
                                    const int vectors) {
    const bz_cpu_tile tile = *given;
    const bz_cpu_sparse_rows a = *given_rows;
    const int64_t fetched_rows = bz_ceil_div(SPARSE_STRETCH, a.rows);
    const float *panels[BZ_MOST_SPARSE_VECTORS / TILE_VECTORS];
    UNROLLED(int j = 0; j < vectors; j += TILE_VECTORS)
    panels[j / TILE_VECTORS] = tile.b + weight_at(tile.b_step, tile.first_k, j, vectors);
    for (int64_t i = 0, n = 0, fetched = 0; i < a.rows; i++) {
        float *const c = tile.c + i * tile.c_stride;
        const float *const addend = tile.addend ? tile.addend + i * tile.addend_stride : NULL;
        if (addend) EACH_LINE __builtin_prefetch(addend + 2 * tile.addend_stride + j * LANES);
        EACH_LINE fetch_to_write(c + 2 * tile.c_stride + j * LANES);
        // NOLINTBEGIN(performance-no-int-to-ptr): they may run past the end of their array
        for (; fetched < bz_min(SPARSE_STRETCH, (i + 1) * fetched_rows); fetched++)
            EACH_LINE __builtin_prefetch(
                (const float *)tile.prefetch + weight_at(tile.b_step, fetched, j, vectors), 0, 2);
        // NOLINTEND(performance-no-int-to-ptr)
        vec sums[BZ_MOST_SPARSE_VECTORS];
        EACH_VECTOR sums[j] = load(tile.start + i * tile.start_stride + j * LANES);
        for (const int64_t end = a.ends[i] - 3; n < end; n += 4) UNROLLED(int t = 0; t < 4; t++)
        add_multiple(sums, splat_one_of_four(a.values + n, t), panels, a.places[n + t], vectors);
        for (const int64_t end = a.ends[i]; n < end; n++)
            add_multiple(sums, splat(a.values[n]), panels, a.places[n], vectors);
        if (tile.unsigns_zeros) EACH_VECTOR sums[j] += 0;
        if (addend) EACH_VECTOR sums[j] += load(addend + j * LANES);
        if (tile.with_relu) EACH_VECTOR sums[j] = at_least(sums[j], splat(0));
        if (tile.up_to_six) EACH_VECTOR sums[j] = at_most(sums[j], splat(6));
        EACH_VECTOR store(c + j * LANES, sums[j]);
    }
}

static void multiply_sparse(const bz_cpu_tile *tile, const bz_cpu_sparse_rows *a, int64_t vectors) {
    switch (vectors) {
#define CASE(count)                                                                                \
    case count: multiply_sparse_vectors(tile, a, count); break
        CASE(1);
        CASE(2);
        CASE(3);
        CASE(4);
        CASE(5);
        CASE(6);
        CASE(7);
        CASE(8);
        CASE(9);
        CASE(10);
        CASE(11);
#undef CASE
    default: multiply_sparse_vectors(tile, a, BZ_MOST_SPARSE_VECTORS);
    }
}

static const bz_cpu_sparse_unit sparse_unit = {SPARSE_STRETCH, drop_zeros, multiply_sparse};
