// What the tactics of the kernels that are made of portable_rows.cuh share.
#pragma once

#include "compile/cuda/portable/portable.h"

#include <stdlib.h>

#define BZ_ATTENTION_FILES                                                                         \
    "fragments.cuh bias.cuh portable.cuh portable_heads.cuh portable_rows.cuh "

typedef struct {
    double estimate;
    int warps, blocks;  // in a team; a warp takes `blocks` of 16 queries
    int keys;           // in a tile
    int teams;          // 0 where keys and values are not staged in shared memory
    double more_cycles; // for each key and block, than plain attention takes
    int more_bytes;     // of shared memory, after the tiles
} bz_attention_shape;

// Whether those kernels can read the node's q, k and v.
bool bz_has_portable_heads(const bz_node *node, const bz_target *gpu);
// Shortens the tiles as far as that adds no step. Returns the steps.
int64_t bz_even_out_tiles(const bz_node *node, bz_attention_shape *shape);
// In microseconds; infinite if a block does not fit a multiprocessor.
double bz_attention_estimate(const bz_node *node, const bz_target *gpu,
                             const bz_attention_shape *shape);
// As bz_begin_kernel, with all that BZ_ATTENTION_FILES need.
bool bz_begin_attention(bz_kernel_writer *kernel, const bz_node *node, const bz_target *gpu,
                        const bz_attention_shape *shape, bz_candidates *candidates);
