// Lets a Map over all of a tensor treat one slice of it differently.
#pragma once

#include "graph/core/ops.h"

// Truths of the shape [A,N,C], which hold at `count` places along N from `first` on.
bz_view bz_slice_mask(bz_graph *graph, brazen_shape whole, int64_t first, int64_t count);
