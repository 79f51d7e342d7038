// A chain is an epilogue as a list of links, each of which changes one number x. A kernel takes a
// few vectors through all the links in registers, where terms would each pass through memory.
#pragma once

#include "base/expr.h"

#define BZ_MAX_LINKS 64
#define BZ_MAX_PLACES 20
#define BZ_LINK_VECTORS 8 // that go through the links together

// `y` is the number at the link's place.
typedef enum {
    BZ_LINK_LOAD,            // x = y
    BZ_LINK_LOAD_SUMS,       // x = y * scale + bias: an I32, and the two places after it
    BZ_LINK_ADD,             // x += y * a
    BZ_LINK_MULTIPLY,        // x *= y
    BZ_LINK_DIVIDE,          // x /= y
    BZ_LINK_AFFINE,          // x = x * a + b
    BZ_LINK_FLOOR,           // x = max(x, a)
    BZ_LINK_CLAMP,           // to [a, b]
    BZ_LINK_ROUND,           // to the nearest integer
    BZ_LINK_LEVEL,           // the last two in one
    BZ_LINK_LEAK,            // x *= a, where x < 0
    BZ_LINK_LEAK_BY,         // x *= y, where x < 0
    BZ_LINK_HARD_SWISH,      // x *= clamp(x / 6 + 0.5, 0, 1)
    BZ_LINK_SILU,            // x *= sigmoid(x)
    BZ_LINK_FUNCTION,        // x = function(x)
    BZ_LINK_WATCH,           // notes an overflow unless |x| <= a
    BZ_LINK_STORE,           // y = x
    BZ_LINK_STORE_LEVELS,    // y = table[round(x) + zero], with the index saturated to a byte
    BZ_LINK_END_WITH_LEVELS, // the same, as the last link
    BZ_LINK_END_WITH_RANGE,  // notes x for the block's `range`
    BZ_LINK_END,
} bz_cpu_link_kind;

typedef struct {
    bz_cpu_link_kind kind;
    int place;
    float a, b;
    int zero;
    bz_scalar function;
    const uint8_t *table; // NULL stores the index itself, less 128 in a place of I8
} bz_cpu_link;

// A matrix of F32, BF16, I32, U8 or I8, whose columns touch or, for F32, may all be one number. A
// slot has room for the vectors in flight alone.
typedef struct {
    char *data;
    brazen_dtype dtype;
    bool is_slot;
    int64_t row_bytes, column_bytes;
    bool is_cold; // it is worth fetching ahead
} bz_cpu_place;

// The sizes of the highest and the lowest number, as the bits of floats: 0 where none has that
// sign. A NaN counts as the largest of its sign.
typedef struct {
    int32_t above, below;
} bz_cpu_range_bits;

// No place that it writes overlaps another, so an element may be computed twice.
typedef struct {
    const bz_cpu_link *links;
    int place_count;
    bz_cpu_place places[BZ_MAX_PLACES];
    int64_t rows, columns; // a row has a whole vector at least
    bool has_sums;
    bool watches_bf16;        // a finite number that is stored as infinite is an overflow
    bz_cpu_range_bits *range; // gets what the links noted, unless it is NULL
} bz_cpu_chain_block;

static inline int64_t bz_cpu_place_size(brazen_dtype dtype) {
    return dtype == BRAZEN_F32 || dtype == BRAZEN_I32 ? 4 : dtype == BRAZEN_BF16 ? 2 : 1;
}

#define BZ_LINK_FUNCTIONS(F)                                                                       \
    F(ABS)                                                                                         \
    F(SQRT)                                                                                        \
    F(EXP)                                                                                         \
    F(EXPM1) F(LOG) F(LOG1P) F(ERF) F(TANH) F(SIGMOID) F(GELU) F(GELU_TANH) F(ROUND_F16)

// The commonest chain of 8-bit products, which a drain can run too. Sums are scaled, may be rounded
// to a level, go through a line, gain an addend of levels, are clamped and watched, and are stored.
typedef struct {
    const float *scales, *bias; // for each column
    bool has_level, addend_is_signed;
    bool is_plain;   // it has no level, no line and no addend
    bool is_guarded; // else it has no clamp and no watch, and all its numbers fit 31 bits
    float low, high, factor, shift, addend_factor, floor, ceiling, limit;
    int zero;
    bool flip; // it stores I8
    const uint8_t *table;
} bz_cpu_requantizing;

// Some rows of sums, two vectors wide. `column` is theirs in the result and in the rows of the
// addend, and `position` in those of the output, where NULL drops a row.
typedef struct {
    const float *sums;
    int64_t sum_stride, row_count, column, position;
    char *const *rows;
    const char *const *addend_rows; // or NULL
} bz_cpu_level_block;
