// The step of a Norm whose rows come from two places, as a class token's and the patches' do.
#pragma once

#include "compile/cuda/steps.h"

// Takes in the Concat before it, if that would have to copy a part. The step's main operands are
// then both parts, as rows, and `params.count` is how many times they alternate.
bz_step_rewrite bz_take_join_into_norm;
