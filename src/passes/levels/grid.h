// Finds the 8-bit levels in float weights. A file's weights were dequantised when it was read, and
// may since have been transposed, stacked or scaled by a BatchNorm; each filter still lies on a
// grid.
#pragma once

#include "passes/tools/levels.h"

// Weights are (levels + offsets) * scales, to FP32's precision. `offsets` is the null view, or has
// a whole number for each filter. False if they are on no grid for inputs of that type.
bool bz_find_weight_grid(bz_graph *graph, bz_view weights, brazen_dtype input,
                         bz_level_weights *found, bz_view *offsets);
