// Steps of a Resize.
#pragma once

#include "compile/cuda/steps.h"

// Where a Resize shrinks with many taps, as antialiasing does, and has too few channels together
// for wide loads, a helper resizes down the columns, in whole rows. The step then resizes across.
bz_step_rewrite bz_split_resize;

// The index in [B,H,W,C] of each element of [B*C,H,W,1].
bz_layout bz_plane_by_plane(brazen_shape shape);
