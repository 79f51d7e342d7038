// Which shapes one check speaks for.
//
// Most kernels give numbers of the same size at any shape: a convolution, a mean or attention has
// no larger or finer results for more pixels. What does change them is the length of a plain sum,
// the side of a picture that is normalised as a whole, and a number worked out from the shape, such
// as a grid of coordinates. Plans for the same outputs are in one size class when all of those
// agree to within a factor of two, which the check's margins cover.
#pragma once

#include "base/hash.h"
#include "graph/core/graph.h"

// The graph must have met no pass, as passes fold numbers into weights and decide by size.
bz_hash bz_find_size_class(const bz_graph *graph);
