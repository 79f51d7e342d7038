// The tactic for Attention: portable_attention.cu at a few block shapes.
#include "compile/cuda/portable/portable.h"

#include <math.h>

typedef struct {
    int warps, blocks; // a warp takes `blocks` of 16 queries
    int most_keys;     // in a tile
    bool staged;
} block_shape;

// As the kernel lays its tiles out.
static int staged_bytes(int64_t head_size, int64_t value_size, int keys, int64_t steps) {
    const int64_t pitches =
        (bz_round_up(2 * head_size, 64) | 64) + bz_round_up(2 * value_size, 64) + 16;
    return (int)(bz_min(steps, 2) * keys * pitches);
}

static void offer_shape(const bz_node *node, const bz_target *gpu, block_shape shape,
                        bz_candidates *candidates) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    while (shape.staged && staged_bytes(q[3], v[3], shape.most_keys, 2) > gpu->shared_bytes)
        shape.most_keys -= 16;
    const int64_t steps = bz_ceil_div(v[2], shape.most_keys);
    const int bn = (int)bz_round_up(bz_ceil_div(v[2], steps), 16);
    const int64_t tiles = bz_ceil_div(q[2], 16 * shape.blocks);
    const int64_t warps = q[0] * q[1] * (shape.staged ? bz_round_up(tiles, shape.warps) : tiles);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(warps, shape.warps),
                         32 * shape.warps, 1, "portable.attention %dx%dx%d%s", shape.warps,
                         16 * shape.blocks, bn, shape.staged ? " staged" : ""))
        return;
    const bool biased = node->main_count == 4;
    if (shape.staged) kernel.candidate.shared_bytes = (unsigned)staged_bytes(q[3], v[3], bn, steps);
    bz_define_attention(&kernel, node);
    BZ_DEFINE(kernel.source, {"MI", shape.blocks}, {"BN", bn}, {"STAGED", shape.staged},
              {"BIASED", biased}, {"SCALES_LATE", !biased && node->params.scale > 0},
              {"CONSTANT_BIAS", !biased || bz_is_constant(node->in[3])});
    static const char *const positions[] = {"q_at", "k_at", "v_at"};
    for (int i = 0; i < 3; i++)
        bz_cuda_write_position(kernel.source, positions[i], &node->in[i].layout,
                               node->in[i].shape.dims[3]);
    if (biased) bz_cuda_write_reader(kernel.source, node, 3, v[2], 1);
    bz_cuda_write_epilogue(kernel.source, node, v[3], 8);
    const double turns = fmax((double)bz_ceil_div(warps, 4 * gpu->multiprocessors), 1.5);
    const double cycles_per_key =
        (double)(q[3] + v[3]) / 16 * (shape.blocks + (shape.staged ? 1 : 2));
    bz_end_kernel(&kernel, "fragments.cuh portable.cuh portable_attention.cu",
                  bz_memory_estimate(node) + turns * (double)(steps * bn) * cycles_per_key / 1700);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    if (!bz_is_narrow_float(node->in[0].value->dtype) || !bz_gpu_multiplies(gpu, node)) return;
    for (int i = 0; i < 3; i++)
        if (!bz_lies_in_pieces(&node->in[i]) || node->in[i].shape.dims[3] > 128 ||
            node->in[i].value->dtype != node->in[0].value->dtype)
            return;
    // Hopper's own kernel, which is asked first, is far ahead on long sequences.
    if (candidates->has_rival && v[2] > 256) return;
    const bool is_narrow = q[3] + v[3] <= 128;
    if (v[2] <= 128) {
        offer_shape(node, gpu, (block_shape){4, 1, is_narrow ? 64 : 32, false}, candidates);
        offer_shape(node, gpu, (block_shape){2, 1, is_narrow ? 64 : 32, false}, candidates);
    }
    if (v[2] <= 32) return;
    offer_shape(node, gpu, (block_shape){4, 1, 64, true}, candidates);
    offer_shape(node, gpu, (block_shape){2, 1, 64, true}, candidates);
    if (q[2] > 64 && is_narrow && node->main_count == 3) {
        offer_shape(node, gpu, (block_shape){4, 2, 64, true}, candidates);
        offer_shape(node, gpu, (block_shape){4, 1, 112, true}, candidates);
        if (q[2] < 512) return;
        offer_shape(node, gpu, (block_shape){12, 1, 64, true}, candidates);
        offer_shape(node, gpu, (block_shape){4, 3, 48, true}, candidates);
        offer_shape(node, gpu, (block_shape){8, 2, 64, true}, candidates);
    }
}

const bz_tactic bz_portable_attention = {&bz_op_attention, false, offer};
