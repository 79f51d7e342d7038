// The step of a 3-D convolution: see passes/tools/volume.h.
#pragma once

#include "compile/cuda/steps.h"

// Gives the step a `depth`, and the volume as its first operand, where a kernel can read it so. The
// Pad along the depth then goes too.
bz_step_rewrite bz_read_volume;
