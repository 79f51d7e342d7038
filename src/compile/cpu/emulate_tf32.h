#pragma once

#include "graph/core/ops.h"

// Rounds the factors of every product that `rounds_factors`, so that a CPU shows what a GPU would
// give. Errors are left in the graph.
void bz_emulate_tf32(bz_graph *graph);
