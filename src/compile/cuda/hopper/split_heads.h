// FP32 attention on Hopper. Its tensor cores read q, k and v from shared memory, so a step before
// it splits them (kernels/split.cuh), and transposes v, since they cannot transpose TF32.
#pragma once

#include "compile/cuda/tactic.h"

// A step's op: q, k, v -> words, in three parts.
//     [B*H, queries, 2, head_size] and [B*H, keys, 2, head_size]: the TF32 parts, then the
//     corrections; [B*H, 2, value size, keys]. Each 8 keys go as 0 2 4 6 1 3 5 7, the order of a
//     thread's scores.
extern const bz_op bz_op_split_heads;
extern const bz_tactic bz_split_heads_tactic;

typedef struct {
    int64_t head_size, keys; // padded with zeros
    int64_t starts[4];       // of the parts, and their end
} bz_split_heads;

bz_split_heads bz_split_heads_of(brazen_shape q, brazen_shape v);
// Gives the step that helper. Its first three operands then keep only their shapes.
brazen_status bz_add_split_heads(bz_kernel_step *step, bz_arena *arena, brazen_error *err);
