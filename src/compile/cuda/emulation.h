// For checking a GPU's plan on a CPU.
#pragma once

#include "base/target.h"
#include "graph/core/graph.h"

// Rewrites the graph as the GPU's back end does, so that a CPU rounds wherever that one's steps do.
brazen_status bz_cuda_prepare_emulation(bz_graph *graph, const bz_target *gpu, brazen_error *err);
