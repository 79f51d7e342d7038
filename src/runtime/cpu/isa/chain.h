// The kernel that runs a chain (links.h). It takes a *group* of vectors through all the links: a
// few rows of `across` vectors each, which is a constant wherever these functions are inlined.
#pragma once

#include "runtime/cpu/isa/convert.h"
#include "runtime/cpu/isa/functions.h"
#include "runtime/cpu/isa/multiply.h"

#define EACH_X UNROLLED(int i = 0; i < BZ_LINK_VECTORS; i++)

// A group in one place.
typedef struct {
    char *data;
    int64_t step;  // in bytes, from one of its rows to the next
    int64_t ahead; // to a later group that is worth fetching, or 0
} group;

// What the links have seen. Floats of one sign order as their bits do, with NaN above all.
typedef struct {
    vec_mask overflowed, highest, lowest;
} findings;

INLINE char *vector_at(group at, const int across, const int i, const int64_t element_bytes) {
    return at.data + i / across * at.step + i % across * LANES * element_bytes;
}

INLINE vec load_from(group at, const int across, const int i, const brazen_dtype dtype,
                     const bool repeats) {
    const char *const from = vector_at(at, across, i, repeats ? 0 : bz_cpu_place_size(dtype));
    if (dtype == BRAZEN_U8 || dtype == BRAZEN_I8) return to_floats(load_bytes(from, dtype));
    if (dtype == BRAZEN_BF16) return load_bf16(from);
    return repeats ? splat(*(const loose_float *)from) : load((const float *)from);
}

INLINE void combine_with(vec *x, const bz_cpu_link_kind kind, vec factor, group at,
                         const int across, const brazen_dtype dtype, const bool repeats) {
    EACH_X {
        const vec y = load_from(at, across, i, dtype, repeats);
        x[i] = kind == BZ_LINK_LOAD       ? y
               : kind == BZ_LINK_ADD      ? multiply_add(y, factor, x[i])
               : kind == BZ_LINK_MULTIPLY ? x[i] * y
               : kind == BZ_LINK_LEAK_BY  ? choose(x[i] < 0, x[i] * y, x[i])
                                          : x[i] / y;
    }
}

// It may lie past the end of its array. Narrow rows share their cache lines with too many others.
INLINE void fetch_ahead(group at, const int across, const int64_t element_bytes,
                        const bool writes) {
    const int64_t row_bytes = across * LANES * element_bytes;
    if (row_bytes < 32 || !at.ahead) return;
    const int rows = BZ_LINK_VECTORS / across;
    UNROLLED(int row = 0; row < rows; row++) {
        UNROLLED(int64_t byte = 0; byte < row_bytes; byte += 64) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            const void *line =
                (const void *)((uintptr_t)at.data + (uintptr_t)(at.ahead + row * at.step + byte));
            if (writes) fetch_to_write(line);
            else __builtin_prefetch(line);
        }
    }
}

INLINE void combine(vec *x, const bz_cpu_link_kind kind, vec factor, const bz_cpu_place *place,
                    group at, const int across) {
    if (__builtin_expect(place->dtype == BRAZEN_F32, true)) {
        fetch_ahead(at, across, 4, false);
        if (place->column_bytes || place->is_slot)
            combine_with(x, kind, factor, at, across, BRAZEN_F32, false);
        else combine_with(x, kind, factor, at, across, BRAZEN_F32, true);
        return;
    }
    fetch_ahead(at, across, 1, false);
    if (place->dtype == BRAZEN_U8) combine_with(x, kind, factor, at, across, BRAZEN_U8, false);
    else if (place->dtype == BRAZEN_I8) combine_with(x, kind, factor, at, across, BRAZEN_I8, false);
    else combine_with(x, kind, factor, at, across, BRAZEN_BF16, false);
}

INLINE void call_singly(vec *x, bz_scalar function) {
    switch (function) {
#define CASE(id)                                                                                   \
    case BZ_##id: EACH_X x[i] = vector_##id(x[i], x[i]); break;
        BZ_LINK_FUNCTIONS(CASE)
#undef CASE
    default: EACH_X x[i] = nearest_f8(x[i]);
    }
}

// Out of line, or these would crowd x out of its registers in all the other links.
__attribute__((noinline)) static void call_on_stored(vec *x, const bz_cpu_link *link) {
#define ABREAST(id)                                                                                \
    UNROLLED(int i = 0; i < BZ_LINK_VECTORS; i += MOST_ABREAST) abreast_##id(x + i, MOST_ABREAST)
    if (link->kind == BZ_LINK_SILU) ABREAST(SILU);
    else if (link->function == BZ_GELU) ABREAST(GELU);
    else if (link->function == BZ_GELU_TANH) ABREAST(GELU_TANH);
    else call_singly(x, link->function);
#undef ABREAST
}

INLINE void call_function(vec *x, const bz_cpu_link *link) {
    vec stored[BZ_LINK_VECTORS];
    EACH_X stored[i] = x[i];
    call_on_stored(stored, link);
    EACH_X x[i] = stored[i];
}

// The highest of their bits, once `kept` and `flipped` are applied to each.
INLINE vec_mask highest_bits(const vec *x, const uint32_t kept, const uint32_t flipped) {
    vec_mask bits[BZ_LINK_VECTORS];
    EACH_X {
        bits[i] = (vec_mask)(((vec_bits)x[i] & kept) ^ flipped);
        if (i >= 2) bits[i % 2] = higher(bits[i % 2], bits[i]);
    }
    return higher(bits[0], bits[1]);
}

INLINE vec_mask exceed(const vec *x, float limit) {
    return highest_bits(x, INT32_MAX, 0) > (vec_mask)splat(limit);
}

INLINE void store_levels(const vec *x, const bz_cpu_link *link, brazen_dtype dtype, group at,
                         const int across) {
    const uint8_t *const table = link->table;
    vec_bytes bytes[BZ_LINK_VECTORS / 4];
    UNROLLED(int i = 0; i < BZ_LINK_VECTORS / 4; i++) bytes[i] = to_bytes(x + 4 * i, link->zero);
    if (table) bytes[0] = look_up(table, bytes[0]), bytes[1] = look_up(table, bytes[1]);
    else if (dtype == BRAZEN_I8) bytes[0] ^= 128, bytes[1] ^= 128;
    if (across == 4 || at.step == across * LANES) {
        memcpy(at.data, &bytes[0], sizeof *bytes);
        memcpy(at.data + 4 / across * at.step, &bytes[1], sizeof *bytes);
        return;
    }
    __asm__("" : "+m"(bytes)); // loading them again is cheaper than extracting them
    const int rows = BZ_LINK_VECTORS / across;
    UNROLLED(int row = 0; row < rows; row++)
    memcpy(at.data + row * at.step, (const char *)bytes + row * across * LANES,
           (size_t)across * LANES);
}

// For where x is needed afterwards, and out of line as above.
__attribute__((noinline)) static void store_stored_levels(const vec *x, const bz_cpu_link *link,
                                                          brazen_dtype dtype, group at,
                                                          int across) {
    if (across == 4) store_levels(x, link, dtype, at, 4);
    else if (across == 2) store_levels(x, link, dtype, at, 2);
    else store_levels(x, link, dtype, at, 1);
}

INLINE void store_levels_and_keep(vec *x, const bz_cpu_link *link, brazen_dtype dtype, group at,
                                  int across) {
    vec stored[BZ_LINK_VECTORS];
    EACH_X stored[i] = x[i];
    store_stored_levels(stored, link, dtype, at, across);
    __asm__("" : "+m"(stored)); // so that x lives through no call
    EACH_X x[i] = stored[i];
}

// Returns the lanes that overflowed. Numbers so large, and NaN, are rare and take the long way.
INLINE vec_mask store_as_bf16(const vec *x, group at, const int across) {
    vec_mask overflowed = {0};
    if (any_lane(exceed(x, 0x1p127F))) {
        EACH_X store_halves(vector_at(at, across, i, 2), narrowed(BRAZEN_BF16, x[i]));
        EACH_X overflowed |= overflows(BRAZEN_BF16, x[i]);
    } else {
        EACH_X store_halves(vector_at(at, across, i, 2), nearest_bf16(x[i]));
    }
    return overflowed;
}

// `place` is that of the sums. All rows share their scales and their bias.
INLINE void load_sums(vec *x, const bz_cpu_place *place, group at, int64_t column,
                      const int across) {
    const float *const scales = (const float *)place[1].data + column;
    const float *const bias = (const float *)place[2].data + column;
    UNROLLED(int j = 0; j < across; j++) {
        const vec scale = load(scales + j * LANES), shift = load(bias + j * LANES);
        UNROLLED(int i = j; i < BZ_LINK_VECTORS; i += across) {
            const vec sums = load((const float *)vector_at(at, across, i, 4));
            x[i] = multiply_add(to_floats((vec_mask)sums), scale, shift);
        }
    }
}

INLINE group group_in(const bz_cpu_place *place, group first, int64_t row, int64_t column) {
    first.data += row * place->row_bytes + column * place->column_bytes;
    return first;
}

// Takes the next link in with this one, if it is of that kind. The test costs less than the switch.
INLINE bool goes_on_with(const bz_cpu_link **link, const bz_cpu_link_kind kind) {
    if ((*link)[1].kind != kind) return false;
    ++*link;
    return true;
}

INLINE void run_links(const bz_cpu_chain_block *block, const group *firsts, int64_t row,
                      int64_t column, findings *found, const int across) {
    vec x[BZ_LINK_VECTORS];
    const bz_cpu_link *link = block->links;
#define PLACE (&block->places[link->place])
#define AT group_in(PLACE, firsts[link->place], row, column)
#define A splat(link->a)
#define B splat(link->b)
#define COMBINE(kind)                                                                              \
    case kind: combine(x, kind, A, PLACE, AT, across); break;
    if (link->kind == BZ_LINK_LOAD && PLACE->column_bytes == 4) {
        fetch_ahead(AT, across, 4, false);
        combine_with(x, BZ_LINK_LOAD, A, AT, across, BRAZEN_F32, false);
        link++;
    } else if (link->kind == BZ_LINK_LOAD_SUMS) {
        load_sums(x, PLACE, AT, column, across);
        link++;
    } else {
        EACH_X x[i] = splat(0);
    }
    for (;; link++) {
        switch (link->kind) {
            COMBINE(BZ_LINK_LOAD)
            COMBINE(BZ_LINK_ADD)
            COMBINE(BZ_LINK_MULTIPLY)
            COMBINE(BZ_LINK_DIVIDE)
            COMBINE(BZ_LINK_LEAK_BY)
        case BZ_LINK_LOAD_SUMS: load_sums(x, PLACE, AT, column, across); break;
        case BZ_LINK_AFFINE:
            EACH_X x[i] = multiply_add(x[i], A, B);
            if (!goes_on_with(&link, BZ_LINK_LEVEL)) break;
            __attribute__((fallthrough));
        case BZ_LINK_LEVEL:
            EACH_X x[i] = rounded(at_most(at_least(x[i], A), B));
            if (goes_on_with(&link, BZ_LINK_AFFINE)) EACH_X x[i] = multiply_add(x[i], A, B);
            break;
        case BZ_LINK_FLOOR: EACH_X x[i] = at_least(x[i], A); break;
        case BZ_LINK_CLAMP: EACH_X x[i] = at_most(at_least(x[i], A), B); break;
        case BZ_LINK_ROUND: EACH_X x[i] = rounded(x[i]); break;
        case BZ_LINK_LEAK: EACH_X x[i] = choose(x[i] < 0, x[i] * A, x[i]); break;
        case BZ_LINK_HARD_SWISH: EACH_X x[i] = vector_HARD_SWISH(x[i], x[i]); break;
        case BZ_LINK_SILU:
        case BZ_LINK_FUNCTION: call_function(x, link); break;
        case BZ_LINK_WATCH: found->overflowed |= exceed(x, link->a); break;
        case BZ_LINK_STORE: {
            const group at = AT;
            if (__builtin_expect(PLACE->dtype == BRAZEN_F32, true)) {
                fetch_ahead(at, across, 4, true);
                EACH_X store((float *)vector_at(at, across, i, 4), x[i]);
            } else {
                found->overflowed |= store_as_bf16(x, at, across) & -(int32_t)block->watches_bf16;
            }
            if (link[1].kind == BZ_LINK_END) return;
            if (!goes_on_with(&link, BZ_LINK_END_WITH_RANGE)) break;
        }
            __attribute__((fallthrough));
        case BZ_LINK_END_WITH_RANGE:
            found->highest = higher(found->highest, highest_bits(x, UINT32_MAX, 0));
            found->lowest = higher(found->lowest, highest_bits(x, UINT32_MAX, 1U << 31));
            return;
        case BZ_LINK_STORE_LEVELS: store_levels_and_keep(x, link, PLACE->dtype, AT, across); break;
        case BZ_LINK_END_WITH_LEVELS:
            fetch_ahead(AT, across, 1, true);
            store_levels(x, link, PLACE->dtype, AT, across);
            return;
        case BZ_LINK_END: return;
        default: __builtin_unreachable();
        }
#undef PLACE
#undef AT
#undef A
#undef B
#undef COMBINE
    }
}

// Takes the columns from `first` on, in as many whole groups as they have, and returns where those
// end. A last group that would stick out moves back over the one before.
INLINE int64_t run_strip(const bz_cpu_chain_block *block, int64_t first, findings *found,
                         const int across) {
    enum { AHEAD = 1024 }; // elements
    const int64_t rows = block->rows, columns = block->columns, left = columns - first + LANES - 1;
    if (columns < across * LANES || left < across * LANES) return first;
    // With too few rows, a group's rows lie side by side in one of the block's, or are all one.
    const bool is_folded = across == 4 && rows < 8 && rows % 2 && !block->has_sums &&
                           columns >= 8 * BZ_LINK_VECTORS * LANES;
    const bool is_flat = is_folded || rows < BZ_LINK_VECTORS / across;
    const int64_t height = is_flat ? 1 : BZ_LINK_VECTORS / across;
    const int64_t width = (is_folded ? BZ_LINK_VECTORS : across) * LANES;
    const int64_t end = is_folded ? columns : first + (left & -width);
    const int64_t rows_ahead = height + (uint32_t)AHEAD / (uint32_t)columns;
    group firsts[BZ_MAX_PLACES];
    for (int i = 0; i < block->place_count; i++) {
        const bz_cpu_place *place = &block->places[i];
        const int64_t step = place->is_slot ? across * LANES * bz_cpu_place_size(place->dtype)
                             : is_folded    ? across * LANES * place->column_bytes
                             : is_flat      ? 0
                                            : place->row_bytes;
        const int64_t ahead =
            is_folded ? AHEAD * place->column_bytes : rows_ahead * place->row_bytes;
        firsts[i] = (group){place->data, step, place->is_cold ? ahead : 0};
    }
    for (int64_t row = 0; row < rows; row += height)
        for (int64_t column = first; column < end; column += width)
            run_links(block, firsts, bz_min(row, rows - height), bz_min(column, columns - width),
                      found, across);
    return end;
}

INLINE int32_t highest_lane(vec_mask x) {
    int32_t highest = x[0];
    UNROLLED(int lane = 1; lane < LANES; lane++) highest = x[lane] > highest ? x[lane] : highest;
    return highest;
}

static bool run_chain(const bz_cpu_chain_block *block) {
    findings found = {0};
    __asm__("" : "+m"(found) : "r"(&found)); // x needs the registers more
    int64_t done = run_strip(block, 0, &found, 4);
    done = run_strip(block, done, &found, 2);
    run_strip(block, done, &found, 1);
    if (block->range)
        *block->range =
            (bz_cpu_range_bits){highest_lane(found.highest), highest_lane(found.lowest)};
    return any_lane(found.overflowed);
}
