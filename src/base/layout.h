// Layouts: where the elements of a tensor lie in a buffer.
//
// A layout maps an element's row-major index to a position. The index is written in digits with
// the given sizes (last digit fastest), and the position is offset + sum(digit * stride). It knows
// nothing of the tensor's shape, so reshaping changes no layout; transposing, slicing, flipping and
// broadcasting compose it with another. Every function returns layouts in their shortest form,
// with no digit of size 1 and no two neighbours that could be one, so equal maps compare equal.
#pragma once

#include "base/shape.h"

#define BZ_MAX_DIGITS 12

typedef struct {
    int digits;
    int64_t offset, sizes[BZ_MAX_DIGITS], strides[BZ_MAX_DIGITS]; // in elements
} bz_layout;

bz_layout bz_layout_dense(int64_t elements);
bz_layout bz_layout_strided(int rank, const int64_t *sizes, const int64_t *strides, int64_t offset);

int64_t bz_layout_elements(const bz_layout *layout);
int64_t bz_layout_at(const bz_layout *layout, int64_t index);
bool bz_same_layout(const bz_layout *a, const bz_layout *b);
// Position = offset + index.
bool bz_layout_is_contiguous(const bz_layout *layout);
// Whether every position lies in [0, elements). Safe on numbers from a file.
bool bz_layout_fits(const bz_layout *layout, int64_t elements);

// out(i) = inner(outer(i)). False when no layout can express that.
bool bz_layout_compose(const bz_layout *inner, const bz_layout *outer, bz_layout *out);
// False unless the layout visits each of the positions [0, its element count) exactly once.
bool bz_layout_invert(const bz_layout *layout, bz_layout *out);
// layout(row * columns + column) = rows(row) + within(column), where `within` has offset 0.
// False when a digit straddles the rows.
bool bz_layout_split(const bz_layout *layout, int64_t columns, bz_layout *rows, bz_layout *within);
// One stride for each axis of `shape` (0 for an axis of size 1). False when some axis needs more.
bool bz_layout_strides(const bz_layout *layout, brazen_shape shape, int64_t *strides);

// to[i] = from[layout(first + i)] for `count` elements, converting the type.
void bz_layout_read(brazen_dtype to_type, void *to, brazen_dtype from_type, const void *from,
                    const bz_layout *layout, int64_t first, int64_t count);
// to[layout(first + i)] = from[i].
void bz_layout_write(brazen_dtype to_type, void *to, const bz_layout *layout, int64_t first,
                     brazen_dtype from_type, const void *from, int64_t count);
