// A GroupNorm's moments from the product that makes its input, so that nothing reads that input
// only to measure it.
//
// Each warp of each tile leaves a slot of FP32 numbers: the sum and the sum of squares of its rows,
// for each run of `summed` columns. How many slots there are depends on the tiling, so the header
// before them says. Each image has as many, and they lie together.
#pragma once

#include "compile/cuda/tactic.h"

enum { BZ_SUMS_HEADER = 32 }; // in numbers

// slots[B,capacity,runs,2] -> the result of bz_op_moments, but that its chunks are of slots.
extern const bz_op bz_op_moments_of_sums;
extern const bz_tactic bz_moments_of_sums_tactic;

// Gives such products their slots as a second output, and has the moments' steps read those.
// Fusions must be listed already: their parts stay as they are.
brazen_status bz_take_sums_from_products(bz_graph *graph, const bz_target *gpu,
                                         bz_kernel_steps *steps, brazen_error *err);
