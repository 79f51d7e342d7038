// Joins without copies, where the GPU's kernels lose nothing by it.
#pragma once

#include "compile/cuda/steps.h"

// As bz_join_in_place, and drops the steps that have nothing left to do.
brazen_status bz_place_joins(bz_graph *graph, bz_kernel_steps *steps, bz_placements *out,
                             brazen_error *err);
