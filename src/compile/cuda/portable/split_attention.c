// The tactic for FP32 Attention on tensor cores: split_attention.cu at a few block shapes.
#include "compile/cuda/portable/portable.h"

#include <math.h>

static void offer_shape(const bz_node *node, const bz_target *gpu, int warps, int most_keys,
                        bz_candidates *candidates) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    const int bn = (int)bz_min(most_keys, bz_round_up(v[2], 8));
    const int64_t blocks = q[0] * q[1] * bz_ceil_div(q[2], 16 * warps);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, 32 * warps, 1,
                         "portable.attention fp32 %dx16x%d", warps, bn))
        return;
    const int64_t k_pitch = 4 * bz_ceil_div(q[3], 16) | 4, v_pitch = 8 * bz_ceil_div(v[3], 32) + 1;
    kernel.candidate.shared_bytes = (unsigned)(2 * bn * (k_pitch + v_pitch) * BZ_PIECE_BYTES);
    bz_define_attention(&kernel, node);
    bz_define_portable(kernel.source, gpu, 1);
    BZ_DEFINE(kernel.source, {"BN", bn}, {"CORRECTS", node->params.splits_factors},
              {"K_PITCH", k_pitch}, {"V_PITCH", v_pitch});
    for (int i = 0; i < 3; i++)
        bz_cuda_write_reader(kernel.source, node, i, node->in[i].shape.dims[3], 4);
    bz_write_bias_reader(kernel.source, node);
    bz_cuda_write_epilogue(kernel.source, node, v[3], 4);
    // A quarter of a multiprocessor takes 16 cycles for a product of 16 x 8 x 8.
    const double turns = (double)bz_ceil_div(blocks * warps, 4 * gpu->multiprocessors);
    const double cycles_per_key = (double)(q[3] + v[3]) * (0.6 + 0.4 / warps);
    bz_end_kernel(&kernel, "fragments.cuh split.cuh portable.cuh split_attention.cu",
                  bz_memory_estimate(node) +
                      turns * (double)bz_round_up(v[2], bn) * cycles_per_key / 1700);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    if (!bz_multiplies_tf32(node) || candidates->step->helper) return;
    for (int i = 0; i < 3; i++) {
        const int64_t size = node->in[i].shape.dims[3];
        if (size % 4 || size > 128 || bz_elements(node->in[i].shape) == 0) return;
    }
    const int64_t *q = node->in[0].shape.dims;
    // Wide heads leave few registers for a tile on its way in.
    const int keys = q[3] + node->in[2].shape.dims[3] > 160 ? 16 : 32;
    const int warps = bz_power_reaching(bz_ceil_div(q[2], 16), 1, 4);
    offer_shape(node, gpu, warps, (int)bz_max(keys * warps / 4, 8), candidates);
    if (q[2] > 64) offer_shape(node, gpu, 8, keys, candidates);
}

const bz_tactic bz_split_attention = {&bz_op_attention, false, offer};
