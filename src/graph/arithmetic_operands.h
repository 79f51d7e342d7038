// Tells a cast that prepares arithmetic in a narrow type from one that is there to round.
#pragma once

#include "graph/source.h"

// By value id, whether a node computes with the value, at once or after it was only rearranged.
// Casting it to a wide type or to integers, and giving it as an output, do not count. NULL when
// memory runs out.
bool *bz_find_arithmetic_operands(const brazen_graph *source, bz_arena *arena);
