// GPU memory in which a graph can be run for timing. Constants are the real ones, as they may be
// indices. Other values start as noise, and take turns in memory as they would in a plan.
#pragma once

#include "graph/core/graph.h"
#include "runtime/cuda/launch.h"

typedef struct {
    bz_address memory;
    bz_address **buffers; // for each node in order: its operands', then its outputs'
    bz_hints *hints;      // for each node, as a plan would give them
} bz_scratch;

// The caller frees `memory`, on failure too.
brazen_status bz_make_scratch(const bz_graph *graph, int node_count, void *stream, bz_arena *arena,
                              bz_scratch *out, brazen_error *err);
