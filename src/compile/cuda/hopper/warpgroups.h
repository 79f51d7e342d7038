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

// Writes the constants, which end with a zeroed one, and hopper.cuh. They are ints whatever the
// node's size.
void bz_write_hopper_prelude(FILE *source, const bz_warpgroups *warpgroups,
                             const bz_definition *constants);

// Where wgmma finds its left operand, and how its right one lies in shared memory.
typedef enum { BZ_FROM_SHARED, BZ_FROM_REGISTERS, BZ_FROM_REGISTERS_BY_TRANSPOSED } bz_mma_form;
const char *bz_sum_type(const char *type); // "int" or "float"
//     INLINE void <name>(<that> (&sums)[columns / 2], left, u64 right, int add);
// for 64 x `columns` sums. A transposed operand is stored with the summed axis slowest.
void bz_write_mma(FILE *source, const char *name, const char *type, int columns, bz_mma_form form);

// The tiled map of a view of rank 4, whose axes it lists in reverse. False when there is none.
bool bz_map_of_view(bz_view view, bz_tensor_map *map);
