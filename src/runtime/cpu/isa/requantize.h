// The commonest chains of 8-bit networks, as one loop (links.h).
#pragma once

#include "runtime/cpu/isa/bytes.h"

#define EACH_OF_FOUR UNROLLED(int i = 0; i < 4; i++)

// The places at one row, and their strides.
typedef struct {
    const float *from, *scales, *bias;
    const uint8_t *addend;
    uint8_t *to;
    int64_t from_stride, addend_stride, to_stride;
} requantized_row;

INLINE void apply_affine(vec x[4], const bz_cpu_link *link) {
    if (link) EACH_OF_FOUR x[i] = multiply_add(x[i], splat(link->a), splat(link->b));
}

INLINE void apply_clamp(vec x[4], const bz_cpu_link *link) {
    if (link) EACH_OF_FOUR x[i] = at_most(at_least(x[i], splat(link->a)), splat(link->b));
}

INLINE void add_levels(vec x[4], float factor, const uint8_t *from, int64_t step,
                       const brazen_dtype dtype) {
    EACH_OF_FOUR x[i] = multiply_add(widened_bytes(from + i * step, dtype), splat(factor), x[i]);
}

// Four vectors side by side or, if `is_tall`, one below the other. All of the tests are the same
// throughout a block, so they are predicted.
INLINE void requantize_four(const bz_cpu_requantizing *how, requantized_row row, int64_t column,
                            vec_mask *peak, const bool has_sums, const bool is_tall) {
    const int64_t from_step = is_tall ? row.from_stride : LANES, across = is_tall ? 0 : LANES;
    const int64_t addend_step = is_tall ? row.addend_stride : LANES;
    vec x[4];
    EACH_OF_FOUR x[i] = load(row.from + column + i * from_step);
    if (has_sums) {
        EACH_OF_FOUR x[i] =
            multiply_add(to_floats((vec_mask)x[i]), load(row.scales + column + i * across),
                         load(row.bias + column + i * across));
    }
    apply_affine(x, how->first);
    if (how->level) {
        apply_clamp(x, how->level);
        EACH_OF_FOUR x[i] = rounded(x[i]);
        apply_affine(x, how->second);
    }
    if (how->add && how->addend_type == BRAZEN_U8)
        add_levels(x, how->add->a, row.addend + column, addend_step, BRAZEN_U8);
    else if (how->add) add_levels(x, how->add->a, row.addend + column, addend_step, BRAZEN_I8);
    apply_clamp(x, how->clamp);
    if (how->watch) EACH_OF_FOUR *peak = higher(*peak, (vec_mask)magnitude(x[i]));
    const vec_bytes indices = to_bytes(x, how->zero);
    const uint8_t *const table = how->store->table;
    const vec_bytes bytes = table ? look_up(table, indices) : indices ^ how->flip;
    if (is_tall)
        store_pieces(row.to + column,
                     (int64_t[]){0, row.to_stride, 2 * row.to_stride, 3 * row.to_stride}, bytes);
    else memcpy(row.to + column, &bytes, sizeof bytes);
}

// It may lie past the end of its array.
INLINE void fetch_ahead(const uint8_t *from, int64_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes), 0, 2);
}

INLINE vec_mask requantize_rows(const bz_cpu_chain_block *block, const bool has_sums,
                                const bool is_tall) {
    const int64_t height = is_tall ? 4 : 1, width = is_tall ? LANES : 4 * LANES;
    const bz_cpu_requantizing how = *block->requantizing;
    const bz_cpu_place *from = &block->places[block->links->place];
    const bz_cpu_place *to = &block->places[how.store->place];
    const bz_cpu_place *addend = how.add ? &block->places[how.add->place] : to;
    const int64_t rows = block->rows, columns = block->columns;
    const requantized_row top = {(const float *)from->data,
                                 has_sums ? (const float *)from[1].data : NULL,
                                 has_sums ? (const float *)from[2].data : NULL,
                                 (const uint8_t *)addend->data,
                                 (uint8_t *)to->data,
                                 from->row_bytes / 4,
                                 addend->row_bytes,
                                 to->row_bytes};
    vec_mask peak = {0};
    for (int64_t next = 0; next < rows; next += height) {
        const int64_t i = is_tall ? bz_min(next, rows - height) : next;
        requantized_row row = top;
        row.from += i * row.from_stride, row.addend += i * row.addend_stride;
        row.to += i * row.to_stride;
        for (int64_t column = 0; column < columns; column += width) {
            fetch_ahead(row.to, rows * row.to_stride + column); // the next block is mostly below
            fetch_ahead(row.addend, rows * row.addend_stride + column);
            requantize_four(&how, row, bz_min(column, columns - width), &peak, has_sums, is_tall);
        }
    }
    return how.watch ? peak > (vec_mask)splat(how.watch->a) : (vec_mask){0};
}

// The block has four rows, or four vectors in a row. Last groups overlap those before them.
static bool requantize(const bz_cpu_chain_block *block) {
    const int64_t vectors = bz_ceil_div(block->columns, LANES);
    const bool is_tall =
        block->rows >= 4 && (block->columns < 4 * LANES || (vectors < 16 && vectors % 4));
    if (block->links->kind == BZ_LINK_LOAD_SUMS)
        return any_lane(is_tall ? requantize_rows(block, true, true)
                                : requantize_rows(block, true, false));
    return any_lane(is_tall ? requantize_rows(block, false, true)
                            : requantize_rows(block, false, false));
}
