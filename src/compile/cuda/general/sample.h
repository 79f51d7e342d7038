// The step of a Sample, which may work out its own points, as where a flow is added to a grid.
#pragma once

#include "compile/cuda/steps.h"

// Takes in the Maps that make the rows and the columns for it alone. The step's main operands are
// then x, the operands of the first Map, those of the second, and the frame.
bz_step_rewrite bz_take_maps_into_sample;
