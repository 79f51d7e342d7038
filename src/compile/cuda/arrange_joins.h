// Only a whole value can be made inside a Concat's result, and only inside one. This rearranges the
// Concats whose parts are slices, or are wanted by other Concats too, so that none is copied.
#pragma once

#include "graph/core/ops.h"

// Errors are left in the graph.
void bz_arrange_joins(bz_graph *graph);
