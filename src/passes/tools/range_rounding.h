// DynamicQuantizeLinear and its dequantising as one Map of floats: each number becomes the nearest
// multiple of a 255th of the whole tensor's range, with 0 in it.
#pragma once

#include "graph/core/ops.h"

// Its operands are x, the range's upper end and, with `has_signs`, its lower end.
bz_view bz_round_to_own_range(bz_graph *graph, bz_view x, bool has_signs);
bool bz_is_range_rounding(const bz_node *node);

// Whether the node is a Reduce that finds such an end: the extreme of all of its operand and 0.
bool bz_finds_end_of_range(const bz_node *node);
