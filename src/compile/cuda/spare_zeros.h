// A tensor map reads zeros past the end of a row. So where only Hopper's products read a Concat of
// a value and a few zeros (widen_channels.c), nobody needs to write those.
#pragma once

#include "compile/cuda/steps.h"

// Leaves such a Concat its first part alone, and gives each reader that part's width as its
// `count`.
void bz_skip_spare_zeros(bz_kernel_steps *steps, const bz_graph *graph, const bz_target *gpu);
