// The tactics that use the tensor cores of any GPU, through mma.sync.
// Hopper uses them too, for what its own kernels do not take.
#pragma once

#include "compile/cuda/bias.h"
#include "compile/cuda/general/general.h"
#include "compile/cuda/tensor_cores.h"

#include <math.h>

extern const bz_tactic bz_portable_linear, bz_portable_matmul, bz_portable_conv, bz_portable_groups,
    bz_portable_depthwise, bz_portable_slim, bz_portable_attention, bz_split_attention;

// Whether bz_portable_slim takes the MatMul, however its operands lie.
bool bz_is_slim_matmul(const bz_node *node, const bz_target *gpu);

// Whether bz_portable_groups takes the Conv, once its groups have whole pieces of channels.
bool bz_suits_groups_kernel(const bz_node *node, const bz_target *gpu);

// What portable.cuh needs.
static inline void bz_define_portable(FILE *source, const bz_target *gpu, int teams) {
    BZ_DEFINE(source, {"TEAMS", teams}, {"OVERLAPS", gpu->overlaps_kernels});
}

// Whether a picture lies in whole pieces, with one stride for each axis.
static inline bool bz_has_image_steps(const bz_view *x) {
    int64_t steps[4];
    return bz_lies_in_pieces(x) && bz_layout_strides(&x->layout, x->shape, steps);
}
static inline void bz_define_image_steps(FILE *source, const bz_view *x) {
    int64_t steps[4];
    bz_layout_strides(&x->layout, x->shape, steps);
    BZ_DEFINE(source, {"START", x->layout.offset}, {"IMAGE_STEP", steps[0]}, {"Y_STEP", steps[1]},
              {"X_STEP", steps[2]});
}

// The distance between the rows of each matrix, or 0 unless they lie evenly and their numbers
// densely.
static inline int64_t bz_row_pitch(const bz_view *view, int64_t rows, int64_t columns) {
    bz_layout batches, matrix;
    int64_t strides[2];
    const bool is_even = bz_layout_split(&view->layout, rows * columns, &batches, &matrix) &&
                         bz_layout_strides(&matrix, BZ_SHAPE(rows, columns), strides) &&
                         strides[1] == 1;
    return is_even ? strides[0] : 0;
}

// The registers of each thread when that many warps are on a multiprocessor, whose four quarters
// each have 512 for a lane.
static inline int bz_register_limit(int warps) {
    return (int)bz_min(512 / bz_ceil_div(warps, 4) / 8 * 8, 255);
}

// How many blocks have room for their registers on one multiprocessor, up to a useful number.
static inline int bz_resident_blocks(int warps, int registers) {
    int blocks = 0;
    while (blocks < 4 && bz_register_limit((blocks + 1) * warps) >= registers) blocks++;
    return blocks;
}

// For the models of time, which were fitted on an H100. Cards outside data centres have slower
// tensor cores and memory for each multiprocessor.
enum { BZ_CYCLES_PER_MICROSECOND = 1750 };
static inline double bz_mma_cycles(const bz_target *gpu) { return gpu->has_fast_tf32 ? 6 : 20; }
static inline double bz_memory_cycles(const bz_node *node, const bz_target *gpu) {
    return bz_node_bytes(node) / (gpu->has_fast_tf32 ? 12 : 5) / gpu->multiprocessors;
}
// The time of two kinds of work that overlap, though not perfectly.
static inline double bz_overlapped(double a, double b) { return cbrt(a * a * a + b * b * b); }
static inline double bz_launch_estimate(const bz_target *gpu, double cycles) {
    return (gpu->overlaps_kernels ? 0.7 : 1.3) + cycles / BZ_CYCLES_PER_MICROSECOND;
}

// For qsort, on structs that start with their estimate.
static inline int bz_by_estimate(const void *a, const void *b) {
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}
