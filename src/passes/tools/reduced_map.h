// A Map whose result only a Reduce reads, as in a sum of squares or a weighted sum. The Reduce
// computes it on the way in.
#pragma once

#include "graph/core/ops.h"

#define BZ_MOST_REDUCED_OPERANDS 4

// NULL unless the node is such a Reduce. `operands` gets the Map's, as the Reduce indexes its own.
const bz_node *bz_find_reduced_map(const bz_node *node, bz_view *operands);

// Whether the node is a Reduce that adds up the columns of a dense value: the only kind that
// computes its Map on the CPU.
bool bz_sums_whole_columns(const bz_node *node);
