// Products of two dequantised activations, as in a quantised file's attention.
#pragma once

#include "passes/pass.h"

bool bz_find_level_matmul(bz_graph *graph, bz_node *matmul, const bz_target *target);
