// The tactics that use the tensor cores of any GPU, through mma.sync.
// Hopper uses them too, for what its own kernels do not take.
#pragma once

#include "compile/cuda/general/general.h"
#include "compile/cuda/tensor_cores.h"

extern const bz_tactic bz_portable_linear, bz_portable_matmul, bz_portable_conv,
    bz_portable_attention, bz_split_attention;
