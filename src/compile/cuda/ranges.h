// The ranges of dynamic quantisation, without passes or launches of their own. The step that makes
// a tensor notes its range as it stores it, and a product that wants it rounded to that range does
// so as it loads it. Extremes are exact in any order, so atomics give the same bits in every run.
//
// All ranges lie in one F32 value, which a first step clears. A range has 8 slots, so that atomics
// spread over the L2 cache. kernels/common.cuh fills them, and kernels/rounding.cuh reads them.
#pragma once

#include "compile/cuda/steps.h"

// In numbers. A slot is the upper end and then the lower.
enum { BZ_RANGE_SLOTS = 8, BZ_RANGE_PITCH = 1056, BZ_RANGE_SIZE = 2 };

// Rewrites the list, and sets the steps' `params.ranges`. It comes before joins and fusions.
brazen_status bz_note_ranges(bz_graph *graph, const bz_target *gpu, bz_kernel_steps *steps,
                             brazen_error *err);
