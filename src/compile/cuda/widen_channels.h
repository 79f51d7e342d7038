// Tensor cores take rows of whole 16-byte pieces. Where a product reads another number of channels,
// the nodes that make them get spare ones, so that no padded copy is needed.
#pragma once

#include "graph/core/ops.h"

// Errors are left in the graph.
void bz_widen_channels(bz_graph *graph);
