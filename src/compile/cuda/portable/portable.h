// The tactics that use the tensor cores of any GPU from sm_80 on, through cp.async and mma.sync.
// Hopper uses them too, for what its own kernels do not take.
#pragma once

#include "compile/cuda/general/general.h"

extern const bz_tactic bz_portable_linear, bz_portable_matmul, bz_portable_conv,
    bz_portable_attention;

// Whether the view is of 16-bit floats whose last axis lies in whole 16-byte pieces.
bool bz_lies_in_pieces(const bz_view *view);
