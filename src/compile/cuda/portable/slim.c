// The tactic for a MatMul with a short side: portable_slim.cu.
#include "compile/cuda/general/each.h"
#include "compile/cuda/portable/portable.h"
#include "passes/tools/views.h"

enum { SHORT_SIDE = 64, WARPS = 4 };

// Then a block's warps share the sum. Otherwise they share the rows.
static bool has_few_rows(const bz_node *node) {
    enum { LONG_SUM = 512 };
    const int64_t *out = node->shape.dims;
    return out[1] <= SHORT_SIDE ||
           (bz_max(out[1], out[2]) <= 2 * SHORT_SIDE && node->in[0].shape.dims[2] >= LONG_SUM);
}

// How many tiles of 16 each block takes of a side, so that all take about as many.
static int64_t share_out(int64_t side, int64_t most) {
    const int64_t tiles = bz_ceil_div(side, 16);
    return bz_ceil_div(tiles, bz_ceil_div(tiles, most));
}

bool bz_is_slim_matmul(const bz_node *node, const bz_target *gpu) {
    const int64_t *out = node->shape.dims, k_size = node->in[0].shape.dims[2];
    const brazen_dtype dtype = bz_type_of(node->in[0]);
    return bz_is_narrow_float(dtype) && bz_type_of(node->in[1]) == dtype &&
           bz_gpu_multiplies(gpu, node) && bz_min(bz_min(out[1], out[2]), k_size) >= 8 &&
           (has_few_rows(node) || out[2] <= SHORT_SIDE || k_size <= SHORT_SIDE / 2);
}

// The index in [B,rows,columns] of each element of [B,columns,rows].
static bz_layout transposition(brazen_shape shape) {
    const int64_t *dims = shape.dims;
    return bz_layout_strided(3, (int64_t[]){dims[0], dims[2], dims[1]},
                             (int64_t[]){dims[1] * dims[2], 1, dims[2]}, 0);
}

static bool has_dense_rows(const bz_view *view) {
    return view->layout.digits > 0 && view->layout.strides[view->layout.digits - 1] == 1;
}

// Returns the length of its runs.
static int write_source(FILE *source, const char *name, const bz_node *node, int operand) {
    bz_view view = node->in[operand], turned;
    const int64_t *dims = node->in[operand].shape.dims;
    const bz_layout order = transposition(view.shape);
    const bool across = !has_dense_rows(&view) &&
                        bz_reindex(view, &order, BZ_SHAPE(dims[0], dims[2], dims[1]), &turned) &&
                        has_dense_rows(&turned);
    if (across) view = turned;
    const int run = bz_cuda_run_length(&view, bz_width_dividing(view.shape.dims[2], 8));
    fprintf(source, "struct %s {\n    static constexpr int ACROSS = %d, RUN = %d;\n", name, across,
            run);
    bz_cuda_write_position(source, "position", &view.layout, view.shape.dims[2]);
    fprintf(source,
            "    INLINE const In0 *at(const Buffers &buffers, index line, index column) {\n"
            "        return buffers.in%d + position(line, column);\n    }\n};\n",
            operand);
    return run;
}

// Heads lie side by side in memory, so their blocks should run at the same time.
static int64_t count_neighbours(const bz_view *view) {
    bz_layout batches, matrix;
    return bz_layout_split(&view->layout, bz_elements_between(view->shape, 1, 3), &batches,
                           &matrix) &&
                   batches.digits > 0 &&
                   batches.strides[batches.digits - 1] < bz_layout_elements(&matrix)
               ? batches.sizes[batches.digits - 1]
               : 1;
}

// `left` is the operand whose rows are those of the node's result. A warp takes up to `most` tiles
// of 16 along the side that the warps share.
static void offer_tile(const bz_node *node, const bz_target *gpu, int left, int64_t most,
                       bz_candidates *candidates) {
    const int64_t *out = node->shape.dims, k_size = node->in[0].shape.dims[2];
    const bool splits_sum = has_few_rows(node);
    const int64_t k_tiles = bz_ceil_div(k_size, 16), ni = share_out(out[2], 4);
    const int64_t warps_m = splits_sum ? 1 : WARPS,
                  warps_k = splits_sum ? bz_min(k_tiles, WARPS) : 1;
    const int64_t mi = share_out(bz_ceil_div(out[1], warps_m), splits_sum ? 4 : most);
    const int64_t deepest = !splits_sum ? 4 : bz_max(most * 3 / (mi + ni), 1);
    const int64_t ki = bz_min(bz_ceil_div(k_tiles, warps_k), deepest);
    const int64_t bm = 16 * mi * warps_m, bn = 16 * ni, bk = 16 * ki * warps_k;
    const int64_t blocks = out[0] * bz_ceil_div(out[1], bm) * bz_ceil_div(out[2], bn);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, (int)(32 * warps_m * warps_k), 1,
                         "portable.slim %dx%dx%d%s", (int)bm, (int)bn, (int)bk,
                         left ? " turned" : ""))
        return;
    FILE *source = kernel.source;
    const int64_t loaded = 2 * (bm + bn) * bk + 16 * (bz_max(bm, bk) + bz_max(bn, bk));
    kernel.candidate.shared_bytes = (unsigned)bz_max(loaded, 4 * bm * (bn + 8));
    const int width = bz_width_dividing(out[2], 8);
    bz_define_portable(source, gpu, 1);
    BZ_DEFINE(source, {"M", out[1]}, {"N", out[2]}, {"K", k_size}, {"MI", mi}, {"NI", ni},
              {"KI", ki}, {"WARPS_M", warps_m}, {"WARPS_K", warps_k}, {"WIDTH", width},
              {"TOGETHER", count_neighbours(&node->in[left])});
    const int left_run = write_source(source, "LeftSource", node, left);
    const int right_run = write_source(source, "RightSource", node, !left);
    bz_cuda_write_epilogue(source, node, out[2], width);
    const double steps = (double)bz_ceil_div(k_size, bk);
    const double loads = steps * (double)bk * ((double)bm / left_run + (double)bn / right_run) +
                         (double)(bm * bn) / width;
    const int64_t each = bz_ceil_div(blocks, gpu->multiprocessors);
    const double waiting = (double)bz_ceil_div(each, 4) * (steps + 1) * 1200;
    const double busy = bz_overlapped((double)each * loads / 4, waiting);
    bz_end_kernel(&kernel, "portable.cuh portable_slim.cu",
                  bz_launch_estimate(gpu, bz_overlapped(busy, 1.1 * bz_memory_cycles(node, gpu))));
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    if (!bz_is_slim_matmul(node, gpu)) return;
    const bz_layout order = transposition(node->shape);
    const int64_t *out = node->shape.dims;
    bz_reordered turned;
    const bool turns = !has_dense_rows(&node->out[0]) &&
                       bz_reorder_results(node, &order, &turned) &&
                       has_dense_rows(&turned.node.out[0]);
    turned.node.shape = BZ_SHAPE(out[0], out[2], out[1]);
    for (int64_t most = 1; most <= 2; most++)
        offer_tile(turns ? &turned.node : node, gpu, turns, most, candidates);
}

const bz_tactic bz_portable_slim = {&bz_op_matmul, false, offer};
