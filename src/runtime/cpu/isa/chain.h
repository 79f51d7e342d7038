// The kernel that runs a chain (links.h).
#pragma once

#include "runtime/cpu/isa/convert.h"
#include "runtime/cpu/isa/functions.h"
#include "runtime/cpu/isa/multiply.h"
#include "runtime/cpu/isa/requantize.h"

#define EACH_X UNROLLED(int i = 0; i < BZ_LINK_VECTORS; i++)

// Where a group's vectors lie in each place, in bytes from its first.
typedef int64_t group_offsets[BZ_MAX_PLACES][BZ_LINK_VECTORS];

INLINE vec load_from(const char *from, const brazen_dtype dtype, const bool repeats) {
    if (dtype == BRAZEN_U8 || dtype == BRAZEN_I8) return to_floats(load_bytes(from, dtype));
    if (dtype == BRAZEN_BF16) return load_bf16(from);
    return repeats ? splat(*(const loose_float *)from) : load((const float *)from);
}

INLINE void combine_with(vec *x, const bz_cpu_link_kind kind, vec factor, const char *from,
                         const int64_t *offsets, const brazen_dtype dtype, const bool repeats) {
    EACH_X {
        const vec y = load_from(from + offsets[i], dtype, repeats);
        x[i] = kind == BZ_LINK_LOAD       ? y
               : kind == BZ_LINK_ADD      ? multiply_add(y, factor, x[i])
               : kind == BZ_LINK_MULTIPLY ? x[i] * y
               : kind == BZ_LINK_LEAK_BY  ? choose(x[i] < 0, x[i] * y, x[i])
                                          : x[i] / y;
    }
}

INLINE void combine(vec *x, const bz_cpu_link_kind kind, vec factor, const bz_cpu_place *place,
                    const char *from, const int64_t *offsets) {
    if (place->dtype == BRAZEN_U8) combine_with(x, kind, factor, from, offsets, BRAZEN_U8, false);
    else if (place->dtype == BRAZEN_I8)
        combine_with(x, kind, factor, from, offsets, BRAZEN_I8, false);
    else if (place->dtype == BRAZEN_BF16)
        combine_with(x, kind, factor, from, offsets, BRAZEN_BF16, false);
    else if (place->column_bytes || place->is_slot)
        combine_with(x, kind, factor, from, offsets, BRAZEN_F32, false);
    else combine_with(x, kind, factor, from, offsets, BRAZEN_F32, true);
}

// Out of line, or these would crowd x out of its registers in all the other links.
__attribute__((noinline)) static void call_on_stored(vec *x, const bz_cpu_link *link) {
    if (link->kind == BZ_LINK_SILU) {
        EACH_X x[i] = vector_SILU(x[i], x[i]);
        return;
    }
    switch (link->function) {
#define CASE(id)                                                                                   \
    case BZ_##id: EACH_X x[i] = vector_##id(x[i], x[i]); break;
        BZ_LINK_FUNCTIONS(CASE)
#undef CASE
    default: EACH_X x[i] = nearest_f8(x[i]);
    }
}

INLINE void call_function(vec *x, const bz_cpu_link *link) {
    if (link->function == BZ_ROUND) {
        EACH_X x[i] = rounded(x[i]);
        return;
    }
    vec stored[BZ_LINK_VECTORS];
    EACH_X stored[i] = x[i];
    call_on_stored(stored, link);
    EACH_X x[i] = stored[i];
}

// Likewise.
__attribute__((noinline)) static void look_up_stored(const uint8_t *table, vec_bytes *bytes) {
    UNROLLED(int i = 0; i < BZ_LINK_VECTORS / 4; i++) bytes[i] = look_up(table, bytes[i]);
}

// Sizes order as their bits do, with NaN above all.
INLINE vec_mask exceed(const vec *x, float limit) {
    vec_mask peak = {0};
    EACH_X peak = higher(peak, (vec_mask)magnitude(x[i]));
    return peak > (vec_mask)splat(limit);
}

INLINE void store_levels(vec *x, const bz_cpu_link *link, brazen_dtype dtype, char *to,
                         const int64_t *offsets) {
    vec_bytes bytes[BZ_LINK_VECTORS / 4];
    UNROLLED(int i = 0; i < BZ_LINK_VECTORS / 4; i++) bytes[i] = to_bytes(x + 4 * i, (int)link->a);
    if (link->table) {
        vec stored[BZ_LINK_VECTORS];
        vec_bytes found[] = {bytes[0], bytes[1]};
        EACH_X stored[i] = x[i];
        look_up_stored(link->table, found);
        __asm__("" : "+m"(stored)); // so that x lives through no call
        EACH_X x[i] = stored[i];
        bytes[0] = found[0], bytes[1] = found[1];
    } else if (dtype == BRAZEN_I8) {
        bytes[0] ^= 128, bytes[1] ^= 128;
    }
    if (offsets[3] == 3 * LANES && offsets[7] == offsets[4] + 3 * LANES && offsets[1] == LANES) {
        memcpy(to, &bytes[0], sizeof *bytes);
        memcpy(to + offsets[4], &bytes[1], sizeof *bytes);
    } else {
        store_pieces(to, offsets, bytes[0]);
        store_pieces(to, offsets + 4, bytes[1]);
    }
}

// Returns the lanes that overflowed. Numbers so large, and NaN, are rare and take the long way.
INLINE vec_mask store_as_bf16(const vec *x, char *to, const int64_t *offsets) {
    vec_mask overflowed = {0};
    if (any_lane(exceed(x, 0x1p127F))) {
        EACH_X store_halves(to + offsets[i], narrowed(BRAZEN_BF16, x[i]));
        EACH_X overflowed |= overflows(BRAZEN_BF16, x[i]);
    } else {
        EACH_X store_halves(to + offsets[i], nearest_bf16(x[i]));
    }
    return overflowed;
}

INLINE char *address_in(const bz_cpu_place *place, int64_t row, int64_t column) {
    return place->data + row * place->row_bytes + column * place->column_bytes;
}

INLINE void load_sums(vec *x, const bz_cpu_place *place, int64_t row, int64_t column,
                      const int64_t *offsets) {
    const char *sums = address_in(place, row, column);
    const char *scales = address_in(place + 1, row, column);
    const char *bias = address_in(place + 2, row, column);
    EACH_X {
        const int64_t across = offsets[BZ_LINK_VECTORS + i];
        x[i] = multiply_add(to_floats((vec_mask)load((const float *)(sums + offsets[i]))),
                            load((const float *)(scales + across)),
                            load((const float *)(bias + across)));
    }
}

INLINE void run_links(const bz_cpu_chain_block *block, group_offsets all_offsets, int64_t row,
                      int64_t column, vec_mask *overflowed) {
    vec x[BZ_LINK_VECTORS];
    EACH_X x[i] = splat(0);
    const bz_cpu_link *const end = block->links + block->link_count;
    for (const bz_cpu_link *link = block->links; link < end; link++) {
        const bz_cpu_place *place = &block->places[link->place];
        const int64_t *offsets = all_offsets[link->place];
#define AT address_in(place, row, column)
#define A splat(link->a)
#define B splat(link->b)
        switch (link->kind) {
        case BZ_LINK_LOAD: combine(x, BZ_LINK_LOAD, A, place, AT, offsets); break;
        case BZ_LINK_LOAD_SUMS:
            load_sums(x, place, row, column,
                      (const int64_t *)all_offsets + link->place * BZ_LINK_VECTORS);
            break;
        case BZ_LINK_ADD: combine(x, BZ_LINK_ADD, A, place, AT, offsets); break;
        case BZ_LINK_MULTIPLY: combine(x, BZ_LINK_MULTIPLY, A, place, AT, offsets); break;
        case BZ_LINK_DIVIDE: combine(x, BZ_LINK_DIVIDE, A, place, AT, offsets); break;
        case BZ_LINK_AFFINE: EACH_X x[i] = multiply_add(x[i], A, B); break;
        case BZ_LINK_CLAMP: EACH_X x[i] = at_most(at_least(x[i], A), B); break;
        case BZ_LINK_LEVEL: EACH_X x[i] = rounded(at_most(at_least(x[i], A), B)); break;
        case BZ_LINK_LEAK: EACH_X x[i] = choose(x[i] < 0, x[i] * A, x[i]); break;
        case BZ_LINK_LEAK_BY: combine(x, BZ_LINK_LEAK_BY, A, place, AT, offsets); break;
        case BZ_LINK_SILU:
        case BZ_LINK_FUNCTION: call_function(x, link); break;
        case BZ_LINK_WATCH: *overflowed |= exceed(x, link->a); break;
        case BZ_LINK_STORE: {
            char *const to = AT;
            if (place->dtype == BRAZEN_F32) EACH_X store((float *)(to + offsets[i]), x[i]);
            else *overflowed |= store_as_bf16(x, to, offsets) & -(int32_t)block->watches_bf16;
            break;
        }
        case BZ_LINK_STORE_LEVELS: store_levels(x, link, place->dtype, AT, offsets); break;
        default: __builtin_unreachable();
        }
#undef AT
#undef A
#undef B
    }
}

// A group is 2^`wide_bits` vectors across. Rows that the block lacks repeat its last.
static void find_offsets(const bz_cpu_chain_block *block, int wide_bits, group_offsets offsets) {
    for (int p = 0; p < block->place_count; p++) {
        const bz_cpu_place *place = &block->places[p];
        const int64_t vector_bytes = LANES * bz_cpu_place_size(place->dtype);
        EACH_X {
            const int64_t row = bz_min(i >> wide_bits, block->rows - 1);
            const int64_t column = (i & ((1 << wide_bits) - 1)) * LANES;
            offsets[p][i] = place->is_slot ? i * vector_bytes
                                           : row * place->row_bytes + column * place->column_bytes;
        }
    }
}

// Takes the columns in strips, of the widest groups that fit. Where a last group would stick out,
// it moves back over the one before.
static bool run_chain(const bz_cpu_chain_block *block) {
    if (block->requantizing && (block->columns >= 4 * LANES || block->rows >= 4))
        return requantize(block);
    vec_mask overflowed = {0};
    for (int64_t done = 0; done < block->columns;) {
        const int64_t left = block->columns - done;
        int wide_bits = 3;
        while (wide_bits &&
               (LANES << wide_bits > block->columns || LANES << wide_bits >= left + LANES))
            wide_bits--;
        const int64_t width = LANES << wide_bits, height = BZ_LINK_VECTORS >> wide_bits;
        const int64_t end = done + ((left + LANES - 1) & -width);
        const int64_t last_row = bz_max(0, block->rows - height);
        group_offsets offsets;
        find_offsets(block, wide_bits, offsets);
        for (int64_t row = 0; row < block->rows; row += height)
            for (int64_t column = done; column < end; column += width)
                run_links(block, offsets, bz_min(row, last_row),
                          bz_min(column, block->columns - width), &overflowed);
        done = end;
    }
    return any_lane(overflowed);
}
