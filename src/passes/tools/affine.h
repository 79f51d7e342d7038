// Maps that only scale and shift one operand, by constants that depend on the channel alone.
#pragma once

#include "passes/tools/weights.h"

// The Map's one computed operand if it is affine in that, and all its numbers are floats; else -1.
int bz_affine_operand(const bz_node *map);
// Whether its constants repeat every `channels` indices, where `to_map` leads to the Map's own.
bool bz_is_per_channel(const bz_node *map, const bz_layout *to_map, int64_t channels);
// For a Map that passes both tests: what it does to one channel.
void bz_channel_affine(const bz_node *map, const bz_layout *to_map, int64_t channel, double *scale,
                       double *shift);
