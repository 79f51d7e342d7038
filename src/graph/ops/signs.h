// What the nodes that make a value show of its sign.
#pragma once

#include "graph/core/ops.h"

// True only if each element is 0 or more, or NaN.
bool bz_is_never_negative(bz_view view);
