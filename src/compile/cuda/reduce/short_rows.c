// The kernels around short_rows.cuh.
#include "compile/cuda/candidate.h"
#include "compile/cuda/reduce/reduce.h"
#include "compile/cuda/tensor_cores.h"

enum { THREADS = 128, MOST_ROW_BYTES = 320 };

static int piece_of(bz_view x) { return BZ_PIECE_BYTES / (int)brazen_dtype_size(x.value->dtype); }

// For the rows along the second axis of the first operand. False where they do not suit.
static bool begin(bz_kernel_writer *kernel, const bz_node *node, const bz_target *gpu,
                  const char *op, bz_candidates *candidates) {
    const bz_view x = node->in[0];
    const int64_t lines = x.shape.dims[0], length = x.shape.dims[1];
    const int piece = piece_of(x);
    if (length % piece == 0 || length * BZ_PIECE_BYTES > (int64_t)MOST_ROW_BYTES * piece ||
        lines < THREADS * (int64_t)gpu->multiprocessors || !bz_layout_is_contiguous(&x.layout) ||
        (x.layout.offset | lines * length) % piece ||
        !bz_begin_kernel(kernel, candidates, node, bz_ceil_div(lines, THREADS), THREADS, 1,
                         "general.%s short", op))
        return false;
    BZ_DEFINE(kernel->source, {"LINES", lines}, {"LENGTH", length}, {"START", x.layout.offset},
              {"READ", bz_width_dividing(length, piece)});
    return true;
}

void bz_offer_short_reduce(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_kernel_writer kernel;
    if (node->in[0].shape.dims[2] > 1 || node->params.count || candidates->step->member_count > 1 ||
        !begin(&kernel, node, gpu, "reduce", candidates))
        return;
    BZ_DEFINE(kernel.source, {"COMBINE", node->params.combine});
    bz_cuda_write_epilogue(kernel.source, node, 1, 1);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh short_rows.cuh short_rows.cu",
                  0.9 * bz_memory_estimate(node));
}

void bz_offer_short_softmax(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_kernel_writer kernel;
    const bool is_one_load =
        node->shape.dims[1] > 0 && piece_of(node->in[0]) % node->shape.dims[1] == 0;
    if (is_one_load || !bz_holds_floats(node->in[0]) || node->params.in_double ||
        !bz_is_dense(node->out[0]) || !begin(&kernel, node, gpu, "softmax", candidates))
        return;
    const int width = (int)bz_min(bz_full_width(node), piece_of(node->in[0]));
    BZ_DEFINE(kernel.source, {"WIDTH", width}, {"NARROW", bz_cuda_outputs_are_narrow(node)});
    bz_cuda_write_epilogue(kernel.source, node, bz_elements(node->shape), width);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh short_rows.cuh short_softmax.cu",
                  0.85 * bz_memory_estimate(node));
}
