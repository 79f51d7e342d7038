// The tactics of the two steps, which share their shape: a block for each chunk.
#include "compile/cuda/candidate.h"
#include "compile/cuda/group_norm/group_norm.h"

static bool begin(bz_kernel_writer *kernel, const bz_node *node, const char *name,
                  bz_candidates *candidates) {
    const int64_t *x = node->in[0].shape.dims, chunks = bz_ceil_div(x[1], node->params.count);
    const int width = bz_group_norm_width(node->in[0]);
    if (!bz_begin_kernel(kernel, candidates, node, x[0] * chunks, BZ_GROUP_NORM_THREADS, 1, "%s",
                         name))
        return false;
    BZ_DEFINE(kernel->source, {"PIXELS", x[1]}, {"CHANNELS", x[2]}, {"GROUPS", node->params.groups},
              {"CHUNK_PIXELS", node->params.count}, {"CHUNKS", chunks}, {"WIDTH", width},
              {"CENTRED", node->params.centred});
    bz_cuda_write_reader(kernel->source, node, 0, x[2], width);
    return true;
}

static void offer_moments(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    bz_kernel_writer kernel;
    if (begin(&kernel, node, "general.moments", candidates))
        bz_end_kernel(&kernel, "group_norm.cuh moments.cu", bz_memory_estimate(node));
}

static void offer_norm(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    bz_kernel_writer kernel;
    if (!begin(&kernel, node, "general.group_norm", candidates)) return;
    bz_cuda_write_float(kernel.source, "EPSILON", node->params.epsilon);
    bz_cuda_write_epilogue(kernel.source, node, node->shape.dims[2],
                           bz_group_norm_width(node->in[0]));
    bz_end_kernel(&kernel, "group_norm.cuh group_norm.cu", bz_memory_estimate(node));
}

const bz_tactic bz_moments_tactic = {&bz_op_moments, false, offer_moments};
const bz_tactic bz_group_norm_tactic = {&bz_op_group_norm, false, offer_norm};
