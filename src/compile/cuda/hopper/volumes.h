// A 3-D convolution is a Conv whose channels are those of several planes of a volume. One tensor
// map of five axes reads them where they lie.
#pragma once

#include "graph/core/ops.h"
#include "runtime/cuda/tensor_map.h"

// Image i of the Conv is window `i % windows` of volume `i / windows`.
typedef struct {
    int64_t planes, windows, stride; // in a window; in a volume; in planes, between windows
} bz_depth;

// False unless the node is such a Conv. The map's axes are channel, column, row, plane and volume.
bool bz_map_of_volume(const bz_node *node, bz_tensor_map *map, bz_depth *depth);
