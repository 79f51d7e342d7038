// The tactics for Linear, MatMul and Conv: portable_product.cu at the tiles that promise most.
#include "compile/cuda/portable/portable.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    int bm, bn, wm, wn, most_stages;
    double estimate;
} tile;

static int64_t block_count(bz_product_sizes sizes, const tile *t) {
    return sizes.batches * bz_ceil_div(sizes.m, t->bm) * bz_ceil_div(sizes.n, t->bn);
}

static int64_t step_count(const bz_node *node) {
    const int64_t row_bytes =
        bz_product_sizes_of(node).k * (int64_t)brazen_dtype_size(node->in[0].value->dtype);
    return bz_ceil_div(row_bytes, BZ_STEP_BYTES);
}

static int stage_bytes(const tile *t) { return BZ_STEP_BYTES * (t->bm + t->bn); }
static int warp_count(const tile *t) { return t->bm / t->wm * (t->bn / t->wn); }

// A step is bound by the tensor cores or by shared memory, and a lone block hides no latency.
static double estimate(const bz_node *node, const bz_target *gpu, const tile *t) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const double turns = (double)bz_ceil_div(block_count(sizes, t), gpu->multiprocessors);
    // Split operands take two products, and the instructions that split them.
    const double splitting = 2 + 24. / t->wm + 24. / t->wn;
    const double products = (node->params.splits_factors ? splitting : 1) * t->bm * t->bn / 20.0 *
                            fmax(1, 4 / (turns * warp_count(t)));
    const double shared = warp_count(t) * (t->wm + t->wn) + 1.5 * (t->bm + t->bn);
    const double step = turns * fmax(products, shared) + 150 / turns;
    const double cycles = (double)step_count(node) * step + turns * t->bm * t->bn / 12;
    return bz_memory_estimate(node) + 0.5 + cycles / 1700;
}

static int by_estimate(const void *a, const void *b) {
    const double difference = ((const tile *)a)->estimate - ((const tile *)b)->estimate;
    return (difference > 0) - (difference < 0);
}

static void offer_tile(const bz_node *node, const tile *t, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int stages = (int)bz_min(t->most_stages, step_count(node));
    const bz_view *x = &node->in[0];
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, block_count(sizes, t), 32 * warp_count(t), 1,
                         "portable.product %dx%d by %dx%d s%d", t->bm, t->bn, t->wm, t->wn, stages))
        return;
    kernel.candidate.shared_bytes = (unsigned)(stages * stage_bytes(t));
    BZ_DEFINE(kernel.source, {"BM", t->bm}, {"BN", t->bn}, {"WM", t->wm}, {"WN", t->wn},
              {"STAGES", stages});
    bz_write_product(kernel.source, node, bz_piece_elements(x->value->dtype),
                     bz_width_dividing(sizes.n, 8));
    bz_define_redo(kernel.source, node, true);
    bz_cuda_write_position(kernel.source, "left_at", &x->layout, x->shape.dims[x->shape.rank - 1]);
    bz_cuda_write_position(kernel.source, "right_at", &node->in[1].layout, sizes.k);
    bz_end_kernel(&kernel,
                  "cluster.cuh combine.cuh product.cuh redo.cuh split.cuh fragments.cuh "
                  "portable.cuh portable_product.cu",
                  t->estimate);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    if (!bz_mma_type(node) || !bz_lies_in_pieces(&node->in[0]) ||
        !bz_lies_in_pieces(&node->in[1]) || sizes.m <= 4 ||
        node->in[0].value->dtype != node->in[1].value->dtype || !bz_gpu_multiplies(gpu, node))
        return;
    // Beside Hopper's own kernel, which is asked first, only a quicker start can win.
    const bool has_rival = candidates->has_rival;
    if (has_rival && (bz_node_flops(node) > 3e8 || sizes.k > 640)) return;
    tile tiles[] = {{128, 128, 64, 64, 3}, {128, 128, 64, 32, 3}, {256, 64, 64, 64, 2},
                    {128, 256, 64, 64, 2}, {192, 128, 48, 64, 2}, {96, 128, 48, 64, 3},
                    {128, 64, 64, 32, 3},  {64, 128, 32, 64, 3},  {128, 96, 32, 96, 3},
                    {64, 64, 32, 32, 4},   {128, 32, 32, 32, 3},  {64, 32, 16, 32, 6},
                    {32, 64, 16, 32, 6},   {32, 32, 16, 32, 10}};
    for (int i = 0; i < BZ_COUNT(tiles); i++) {
        tile *t = &tiles[i];
        if (gpu->lacks_async_copies) t->most_stages = 2; // more would only keep other blocks out
        t->most_stages = (int)bz_min(t->most_stages, gpu->shared_bytes / stage_bytes(t));
        const bool lacks_registers = node->params.splits_factors && t->wm * t->wn > 2048;
        t->estimate = lacks_registers || t->most_stages < 2 ? INFINITY : estimate(node, gpu, t);
    }
    qsort(tiles, BZ_COUNT(tiles), sizeof *tiles, by_estimate);
    for (int i = 0; i < (has_rival ? 2 : 7); i++) offer_tile(node, &tiles[i], candidates);
}

const bz_tactic bz_portable_linear = {&bz_op_linear, false, offer};
const bz_tactic bz_portable_matmul = {&bz_op_matmul, false, offer};
const bz_tactic bz_portable_conv = {&bz_op_conv, false, offer};
