// The tactic for squeeze-and-excite: excite.cu, with the two layers' own activations.
#include "compile/cuda/candidate.h"
#include "compile/cuda/excite/excite.h"

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    const bz_kernel_step *step = candidates->step;
    const int64_t *x = node->shape.dims, hidden = node->in[1].shape.dims[0];
    const int64_t runs = bz_ceil_div(x[2] / 8, BZ_EXCITE_CLUSTER);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, x[0], 512, (int)bz_ceil_div(x[2] / 8, runs),
                         "general.excite"))
        return;
    BZ_DEFINE(kernel.source, {"PIXELS", x[1]}, {"CHANNELS", x[2]}, {"HIDDEN", hidden},
              {"RUNS", runs});
    static const char *const names[] = {"of_mean", "inner", "outer"};
    for (int i = 0, scalar = step->first_extra; i < BZ_COUNT(names); i++)
        scalar =
            bz_cuda_write_function(kernel.source, names[i], &step->members[i]->epilogue, scalar);
    for (int i = 0; i < 5; i++)
        bz_cuda_write_reader(kernel.source, node, i, i == 2 || i == 3 ? hidden : x[2],
                             i < 2 ? 8 : 1);
    bz_cuda_write_epilogue(kernel.source, node, x[2], 8);
    bz_end_kernel(&kernel, "cluster.cuh excite.cu", 2 + bz_memory_estimate(node));
}

const bz_tactic bz_excite_tactic = {&bz_op_excite, false, offer};
