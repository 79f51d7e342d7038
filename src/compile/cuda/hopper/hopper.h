// The tactics that use Hopper's tensor maps and warpgroup products.
#pragma once

#include "compile/cuda/fusion.h"
#include "compile/cuda/tactic.h"
#include "compile/cuda/tensor_cores.h"

extern const bz_tactic bz_hopper_linear, bz_hopper_conv, bz_hopper_fusion, bz_hopper_attention;
bz_fusion_finder bz_hopper_find_fusions;

// Whether a Linear or Conv is work for these kernels, once its operands are laid out for them.
bool bz_hopper_wants_product(const bz_node *node, const bz_target *gpu);
// Whether they offer anything for it as it is.
bool bz_hopper_takes_product(const bz_node *node, const bz_target *gpu);
// Whether the kernel that they like best for it could also leave sums in slots of that shape.
bool bz_hopper_can_sum(const bz_node *node, const bz_target *gpu, brazen_shape slots);
// Gives the step of an FP32 product that they take its weights as two planes of words.
bz_step_rewrite bz_hopper_split_weights;
// Gives the step of an FP32 Attention that they take a helper, which splits its operands.
bz_step_rewrite bz_hopper_split_attention;
// Whether its weights take these kernels' order. No size decides it, so plans share the weights.
bool bz_hopper_orders_weights(const bz_node *node, const bz_target *gpu);
// Whether a tensor map can address the view as rows of `columns` neighbours.
bool bz_hopper_can_map(bz_view view, int64_t columns);
// Where the kernels expect the node's weights, with `k_size` elements for each output.
bz_layout bz_hopper_weight_layout(const bz_node *node, int64_t k_size);
