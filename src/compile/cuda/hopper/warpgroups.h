// What the Hopper kernels have in common: their threads and registers, and the start of their
// source.
#pragma once

#include "compile/cuda/candidate.h"
#include "compile/cuda/hopper/hopper.h"

// A block is some warpgroups that compute, and two warps that load.
typedef struct {
    int threads, occupancy; // blocks on one multiprocessor
    int registers;          // that a computing thread may use
    int given;              // what the loading warps keep when they give theirs up; else 0
} bz_warpgroups;

// False when `groups` warpgroups cannot have `needed` registers a thread at this occupancy.
bool bz_plan_warpgroups(int groups, int occupancy, int needed, bz_warpgroups *out);
int bz_shared_bytes_at(const bz_target *gpu, int occupancy); // the most for each block

// Writes the constants, hopper.cuh, and mma() for 64 x `columns` sums of the node's first type.
// mma_correction() is the same in BF16, for kernels/split.cuh.
// mma_transposed() is for 64 columns, of an operand that is stored with the summed axis slowest.
// The constants end with a zeroed one, and are ints whatever the node's size.
void bz_write_hopper_prelude(FILE *source, const bz_node *node, const bz_warpgroups *warpgroups,
                             int columns, const bz_definition *constants);

// The tiled map of a view of rank 4, whose axes it lists in reverse. False when there is none.
bool bz_map_of_view(bz_view view, bz_tensor_map *map);
