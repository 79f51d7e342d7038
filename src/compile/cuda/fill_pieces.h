// A product with 126 columns stores narrow runs. Where Concats always follow them with a small
// value that completes the last piece, as RAFT's do with the flow, its epilogue stores that too.
#pragma once

#include "graph/core/ops.h"

// Errors are left in the graph.
void bz_fill_pieces(bz_graph *graph);
