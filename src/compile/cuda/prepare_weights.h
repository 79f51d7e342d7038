// Stores the weights of a Linear or a Conv as GPU kernels read them.
#pragma once

#include "graph/core/ops.h"

// Where each output's weights go. Channel c of plane p of the tap (y, x) lands at
// y / rows_together * strides[0] + y % rows_together * strides[1] + x * strides[2] + p * strides[3]
// + c, and the rest is zero.
typedef struct {
    brazen_shape shape;
    int64_t planes, rows_together, strides[4];
    bool for_hopper;
} bz_weight_order;

bz_weight_order bz_plain_weight_order(brazen_shape shape);
// Replaces the node's weights with ones of `dtype` in that order, and its bias and scales with
// dense F32 ones.
void bz_prepare_weights(bz_graph *graph, bz_node *node, brazen_dtype dtype,
                        const bz_weight_order *order);
