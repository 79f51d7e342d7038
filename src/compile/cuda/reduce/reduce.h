// Reduce and Scan, which walk along the lines of x[A,N,C].
#pragma once

#include "compile/cuda/tactic.h"

// A step's op: x[A,N,C] -> [A,chunks,C], the totals of each `count` places. combine; for MEAN they
// are the chunks' shares of it.
extern const bz_op bz_op_chunk_totals;

// Where lines are too few to fill the GPU, a helper takes the totals of their chunks. A Reduce then
// reads those in place of x, and a Scan as its second operand.
bz_step_rewrite bz_split_long_lines;
// A Reduce computes the Map that makes its input, whose operands become its main ones.
bz_step_rewrite bz_take_map_into_reduce;

// For many rows that are too short or too odd for wide loads.
void bz_offer_short_reduce(const bz_node *node, const bz_target *gpu, bz_candidates *candidates);
void bz_offer_short_softmax(const bz_node *node, const bz_target *gpu, bz_candidates *candidates);

extern const bz_tactic bz_general_reduce, bz_general_scan, bz_chunk_totals_tactic;
