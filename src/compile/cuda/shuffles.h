// A channel shuffle is a Concat whose parts' channels alternate, so they cannot be made in place.
// Where a pointwise product makes a part, its weights make all of the result instead.
#pragma once

#include "graph/core/ops.h"

// Errors are left in the graph.
void bz_shuffle_in_weights(bz_graph *graph);
