// A drain (bz_cpu_drain) that turns I32 sums into levels, two rows of two vectors at a time.
#pragma once

#include "runtime/cpu/isa/bytes.h"

#define EACH_OF_FOUR UNROLLED(int i = 0; i < 4; i++)

INLINE void add_levels(vec x[4], vec factor, const char *const from[2], const brazen_dtype dtype) {
    EACH_OF_FOUR x[i] =
        multiply_add(widened_bytes(from[i / 2] + i % 2 * LANES, dtype), factor, x[i]);
}

// `is_plain` has no level, no line and no addend; `is_guarded` has a floor, a ceiling or a limit.
INLINE bool drain_level_rows(const bz_cpu_requantizing *restrict how,
                             const bz_cpu_level_block *restrict block, const bool is_plain,
                             const bool is_guarded) {
    const vec scales[] = {load(how->scales + block->column),
                          load(how->scales + block->column + LANES)};
    const vec bias[] = {load(how->bias + block->column), load(how->bias + block->column + LANES)};
    vec_mask peak = {0};
    for (int64_t row = 0; row < block->row_count; row += 2) {
        const int64_t second = bz_min(row + 1, block->row_count - 1);
        const int64_t pair[] = {block->rows[row] ? row : second,
                                block->rows[second] ? second : row};
        if (!block->rows[pair[0]]) continue;
        vec x[4];
        EACH_OF_FOUR {
            const vec sums = load(block->sums + pair[i / 2] * block->sum_stride + i % 2 * LANES);
            x[i] = multiply_add(to_floats((vec_mask)sums), scales[i % 2], bias[i % 2]);
        }
        if (!is_plain) {
            if (how->has_level)
                EACH_OF_FOUR x[i] =
                    rounded(at_most(at_least(x[i], splat(how->low)), splat(how->high)));
            EACH_OF_FOUR x[i] = multiply_add(x[i], splat(how->factor), splat(how->shift));
        }
        if (!is_plain && block->addend_rows) {
            const char *const from[] = {block->addend_rows[pair[0]] + block->column,
                                        block->addend_rows[pair[1]] + block->column};
            if (how->addend_is_signed) add_levels(x, splat(how->addend_factor), from, BRAZEN_I8);
            else add_levels(x, splat(how->addend_factor), from, BRAZEN_U8);
        }
        if (is_guarded) {
            EACH_OF_FOUR x[i] = at_most(at_least(x[i], splat(how->floor)), splat(how->ceiling));
            EACH_OF_FOUR peak = higher(peak, (vec_mask)magnitude(x[i]));
            EACH_OF_FOUR x[i] = at_most(x[i], splat(0x1p15F));
        }
        vec_bytes bytes = small_to_bytes(x, how->zero);
        if (how->table) bytes = look_up(how->table, bytes);
        else if (how->flip) bytes ^= 128;
        UNROLLED(int i = 0; i < 2; i++) {
            typedef uint8_t half_bytes __attribute__((vector_size(2 * LANES)));
            const union {
                vec_bytes whole;
                half_bytes halves[2];
            } both = {bytes};
            memcpy(block->rows[pair[i]] + block->position, &both.halves[i], sizeof(half_bytes));
        }
    }
    return is_guarded && any_lane(peak > (vec_mask)splat(how->limit));
}

static bool drain_levels(const bz_cpu_requantizing *how, const bz_cpu_level_block *block) {
    if (how->is_guarded) return drain_level_rows(how, block, false, true);
    return how->is_plain ? drain_level_rows(how, block, true, false)
                         : drain_level_rows(how, block, false, false);
}
