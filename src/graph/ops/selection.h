// What the ops that select by data share.
#pragma once

#include "graph/counted/counted.h"

// Where a list of truths holds: the places first, in order, and then zeros.
typedef struct {
    bz_view places;
    bz_value *count;
} bz_selection;

bz_selection bz_select_places(bz_lowering *op, bz_view truths); // of any shape, taken as flat
bz_view bz_count_truths(bz_lowering *op, bz_view truths);       // an I64 scalar
// False, having failed the node, in an export.
bool bz_may_select(bz_lowering *op);
// The rows of x[N,...] at `places`, which are in range.
bz_view bz_rows_at(bz_lowering *op, bz_view x, bz_view places);
