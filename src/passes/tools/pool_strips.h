// The Pools that a GPU's kernel takes across and then down by itself.
#pragma once

#include "graph/core/ops.h"

static inline bool bz_pools_in_strips(const bz_node *pool) {
    enum { MOST_SIDE = 15, LEAST_TAPS = 9 };
    const bz_window *window = &pool->params.window;
    const brazen_dtype dtype = bz_type_of(pool->in[0]);
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] > 1 || window->dilation[axis] > 1 ||
            window->size[axis] > MOST_SIDE)
            return false;
    return window->size[0] * window->size[1] >= LEAST_TAPS && bz_elements(pool->in[0].shape) > 0 &&
           (bz_is_narrow_float(dtype) || dtype == BRAZEN_F32) && !pool->params.in_double;
}
