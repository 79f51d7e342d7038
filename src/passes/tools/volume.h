// A 3-D convolution is a Conv whose channels are those of several planes of a volume. A GPU's
// kernels read the volume itself, and know which planes are padding.
#pragma once

#include "graph/core/ops.h"

// False unless the node is such a Conv. Its channels are plane after plane or, with one group for
// each filter, a channel's planes together. `volume` is [volumes * depth->size, H, W, channels].
bool bz_find_volume(const bz_node *conv, bz_view *volume, bz_depth *depth);
// If a Pad makes that volume by adding planes of zeros, and for nobody else: changes both to read
// its operand, and returns it. Else NULL.
const bz_node *bz_skip_depth_padding(bz_view *volume, bz_depth *depth);
