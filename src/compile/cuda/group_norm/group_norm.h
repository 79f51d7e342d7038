// A Norm whose rows interleave in memory, as GroupNorm's and InstanceNorm's do on a channels-last
// picture. Two kernels walk whole pixels: one takes the moments of each chunk of them, and the
// other joins those and applies them.
#pragma once

#include "compile/cuda/tactic.h"
#include "passes/tools/channel_groups.h"

// Ops of steps. In both, `groups` divides C, and `count` is the pixels in a chunk.
// x[B,P,C] -> [B,chunks,groups,2]: the mean and the variance of each group in each chunk.
extern const bz_op bz_op_moments;
// x[B,P,C], those moments -> [B,P,C]. centred, epsilon.
extern const bz_op bz_op_group_norm;

enum { BZ_GROUP_NORM_THREADS = BZ_MAX_CHANNEL_GROUPS }; // at least one for each group
// The channels that a thread takes.
int bz_group_norm_width(bz_view x);

bz_step_rewrite bz_split_group_norm;
extern const bz_tactic bz_moments_tactic, bz_group_norm_tactic;
