// A fusion is one step that could run in the place of several, its parts. Timing decides which way
// is faster or, without a GPU, the estimates do.
#pragma once

#include "compile/cuda/joins.h"
#include "compile/cuda/tactic.h"

#define BZ_MAX_PARTS 4

typedef struct {
    int step;                // in the list, or -1 for a part that this fusion lacks
    bz_node node;            // as the fused kernel runs it
    uint32_t inner_operands; // bit i: operand i comes from another part, within the kernel
    int unstored_output;     // one that only such an operand reads, or -1
    // bz_add_fusion sets these: each of the node's buffers among the fusion's, or -1; its scalars.
    int *buffers;
    int first_scalar, scalar_count;
} bz_part;

struct bz_fusion {
    bz_part parts[BZ_MAX_PARTS];
    const bz_tactic *tactic;
    int last_step; // the fusion runs where this part would
};

// Of a fusion's node, whose `params.count` is its parts' FLOPs.
extern const bz_op bz_op_fusion;

// What a family of kernels needs to find its fusions.
typedef struct {
    bz_kernel_steps *steps;
    const bz_target *gpu;
    bz_arena *arena;
    int *readers, *writers; // by value: how many steps and ports read it, and the last to write it
    const bz_graph *graph;
    bool out_of_memory;
} bz_fusion_search;

// Offers the fusions that end with that step, the largest first.
typedef void bz_fusion_finder(bz_fusion_search *search, int step);

bz_part bz_part_of(const bz_fusion_search *search, int step);
// Appends it to the steps, unless a part would read from memory what another writes.
void bz_add_fusion(bz_fusion_search *search, const bz_fusion *fusion);
// Appends all fusions to the steps.
brazen_status bz_list_fusions(bz_graph *graph, const bz_target *gpu,
                              const bz_placements *placements, bz_kernel_steps *steps,
                              brazen_error *err);

// The list may stay empty. The caller frees it, on failure too.
brazen_status bz_list_fused_candidates(const bz_kernel_step *step, const bz_target *gpu,
                                       bz_candidates *out, brazen_error *err);

// `struct Parameters`, which a fused kernel takes in the place of Buffers.
void bz_write_fusion_parameters(FILE *source, const bz_kernel_step *step);
//     INLINE Buffers buffers_of(const Parameters &); // where the part's Buffers is in scope
void bz_write_part_buffers(FILE *source, const bz_part *part);
