// The ops that pick places: Top, Compact and Nms. A long row of the first two is cut into chunks,
// and a helper goes over those first.
#pragma once

#include "compile/cuda/tactic.h"

// x[R,N] -> [R,chunks,count] (I32): Top within each chunk, and zeros after a short one's.
extern const bz_op bz_op_top_of_chunks;
// truths[R,N] -> [R,chunks] (I32): how many hold in each chunk.
extern const bz_op bz_op_counts_of_chunks;

// Gives the step of such a row its helper, whose result becomes its second operand.
bz_step_rewrite bz_split_long_rows;

enum { BZ_MOST_COMPACTED_AT_ONCE = 16384 };

// The most of a Top's entries that one block can sort.
int bz_most_sorted_at_once(const bz_node *top);

extern const bz_tactic bz_top_tactic, bz_top_of_chunks_tactic, bz_compact_tactic,
    bz_counts_of_chunks_tactic, bz_nms_tactic;
