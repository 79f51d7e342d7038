#pragma once

#include "base/target.h"
#include "graph/core/ops.h"

// Where a Conv's groups are too narrow for the tensor cores, merges neighbours into one group whose
// weights are zero between them. Errors are left in the graph.
void bz_merge_narrow_groups(bz_graph *graph, bz_node *node, const bz_target *gpu);
