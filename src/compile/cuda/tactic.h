// A tactic says how it could run a step; timing decides what does run. Each step is one kernel,
// whose source has its node's shapes, layouts, types and epilogue written into it.
#pragma once

#include "compile/cuda/steps.h"
#include "runtime/cuda/tensor_map.h"

// The kernel is `extern "C" __global__ void kernel(maps..., Buffers, Hints, Exchange *)`. Its
// tensor maps come first, as __grid_constant__ parameters, and it may leave the last out.
// `Buffers` (compile/cuda/codegen.h) points to the start of the value of each of the node's
// operands and outputs; every pointer is 16-byte aligned. Kernels are launched with programmatic
// dependence where the GPU has it: every block starts with an Overlap (kernels/hints.cuh), and must
// call wait_for_previous_kernel() before it touches anything but constants, and before it ends.
typedef struct {
    char name[64]; // with its variant, such as "hopper.product 128x192 s4"; unique for the node
    char *source;  // from malloc; the list's owner frees it
    unsigned grid[3], threads, shared_bytes;
    // What it can do with, if `shared_bytes` is more than every GPU that runs its code has; or 0.
    unsigned least_shared_bytes;
    size_t exchange_bytes; // see runtime/cuda/launch.h
    unsigned cluster;      // blocks per cluster, along the grid's z; 0 means none
    struct {
        int operand; // a constant or a value in the arena, never a port
        bz_tensor_map recipe;
    } maps[BZ_MAX_TENSOR_MAPS];
    int map_count;
    bool can_relay;  // it calls Hints::relay
    double estimate; // microseconds; the lowest wins when nothing can be timed
} bz_candidate;

typedef struct {
    const bz_kernel_step *step;
    bz_arena arena;
    BZ_LIST(bz_candidate) list;
    // A tactic that comes earlier has offered something, so the one being asked may hold back
    // whatever cannot beat that.
    bool has_rival;
    bool out_of_memory;
} bz_candidates;

void bz_free_candidates(bz_candidates *candidates);

typedef struct {
    const bz_op *op;
    bool is_fallback; // asked only when no other tactic offered anything
    // Offers nothing for a node that it cannot run.
    void (*offer)(const bz_node *node, const bz_target *gpu, bz_candidates *candidates);
    bool reads_volumes;    // it knows a step's `depth`
    bool reads_short_rows; // and a product's `count` (spare_zeros.h)
    bool knows_sums;       // that a step leaves or reads
} bz_tactic;

// Asks the tactics of the step's op, and its fallbacks if nothing else offers. Fails when the list
// stays empty. The caller frees the list in either case.
brazen_status bz_cuda_list_candidates(const bz_kernel_step *step, const bz_target *gpu,
                                      bz_candidates *out, brazen_error *err);

// Rewrites the optimised graph for the GPU's kernels: narrows and lays out weights, and adds the
// copies that tensor maps need. Afterwards the weights of every Linear and Conv are of the type of
// its first operand, their bias is F32, and every constant that a node reads is aligned.
brazen_status bz_cuda_prepare(bz_graph *graph, const bz_target *gpu, brazen_error *err);
