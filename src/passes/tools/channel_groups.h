// A Norm whose rows are groups of a channels-last picture's channels, as in GroupNorm.
#pragma once

#include "base/target.h"
#include "graph/core/ops.h"

#define BZ_MAX_CHANNEL_GROUPS 512

typedef struct {
    brazen_shape shape; // [images, pixels, channels]
    int groups;
    bz_layout order; // the Norm's index for each element of that shape
} bz_channel_groups;

// False unless the node is such a Norm, and the target would rather walk it pixel by pixel.
bool bz_find_channel_groups(const bz_node *node, const bz_target *target, bz_channel_groups *out);
