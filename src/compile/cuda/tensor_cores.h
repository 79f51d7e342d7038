// What the tensor cores of any GPU take.
#pragma once

#include "base/target.h"
#include "graph/core/ops.h"

// Kernels move operands in pieces of this many bytes, and multiply a row of this many at a step.
enum { BZ_PIECE_BYTES = 16, BZ_STEP_BYTES = 128 };

// Whether an FP32 product is for the tensor cores, with its factors split or rounded.
static inline bool bz_multiplies_tf32(const bz_node *node) {
    return node->params.splits_factors || node->params.rounds_factors;
}
// PTX's name for the type that a product multiplies in, or NULL if it keeps off the tensor cores.
const char *bz_mma_type(const bz_node *node);
static inline bool bz_gpu_multiplies(const bz_target *gpu, const bz_node *node) {
    if (node->in[0].value->dtype == BRAZEN_F8) return gpu->has_fp8;
    return node->in[0].value->dtype != BRAZEN_BF16 || !gpu->lacks_bf16_products;
}
static inline int bz_piece_elements(brazen_dtype dtype) {
    return BZ_PIECE_BYTES / (int)brazen_dtype_size(dtype);
}

// For a Linear or a Conv: whether its operands are of the kind that they take, and whether it is
// also work for them.
bool bz_has_tensor_core_operands(const bz_node *node);
bool bz_suits_tensor_cores(const bz_node *node);
// Whether the view's last axis lies in whole pieces.
bool bz_lies_in_pieces(const bz_view *view);

// A float as kernels/split.cuh splits it on Hopper.
typedef struct {
    uint32_t high, correction;
} bz_split_float;
bz_split_float bz_split(float whole, bool is_left);
