// One tensor map of five axes reads a 3-D convolution's volume (passes/tools/volume.h).
#pragma once

#include "graph/core/ops.h"
#include "runtime/cuda/tensor_map.h"

// False unless the node is such a Conv. The map's axes are channel, column, row, plane and volume.
bool bz_map_of_volume(const bz_node *node, bz_tensor_map *map, bz_depth *depth);

// Of padding, under the last window.
static inline int64_t bz_planes_after(const bz_depth *depth) {
    return (depth->windows - 1) * depth->stride + depth->planes - depth->before - depth->size;
}
