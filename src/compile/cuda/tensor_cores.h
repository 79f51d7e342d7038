// What the tensor cores of any GPU take.
#pragma once

#include "graph/core/ops.h"

// Kernels move operands in pieces of this many bytes, and multiply a row of this many at a step.
enum { BZ_PIECE_BYTES = 16, BZ_STEP_BYTES = 128 };

// PTX's name for the type, or NULL for one that they do not multiply as it is.
const char *bz_mma_type(brazen_dtype dtype);
static inline int bz_piece_elements(brazen_dtype dtype) {
    return BZ_PIECE_BYTES / (int)brazen_dtype_size(dtype);
}

// For a Linear or a Conv: whether its operands are of the kind that they take, and whether it is
// also work for them.
bool bz_has_tensor_core_operands(const bz_node *node);
bool bz_suits_tensor_cores(const bz_node *node);
// Whether they multiply the view's type, and its last axis lies in whole pieces.
bool bz_lies_in_pieces(const bz_view *view);
