// Ops that work along one axis.
#include "compile/cuda/general/general.h"

#include <math.h>

#define COMBINING "cluster.cuh combine.cuh "

// How many blocks of a cluster should share the work of each of `blocks`, if it can be cut in
// `most`.
static int cluster_for(const bz_target *gpu, int64_t blocks, int64_t most) {
    int cluster = 1;
    while (gpu->has_clusters && cluster < 8 && 2 * cluster <= most &&
           blocks * cluster < gpu->multiprocessors)
        cluster *= 2;
    return cluster;
}

// ---- Norm and Softmax ----

static void offer_rows_with(const bz_node *node, const bz_target *gpu, int most_pieces,
                            bz_candidates *candidates) {
    const int64_t rows = node->shape.dims[0], columns = node->shape.dims[1];
    const int width = bz_width_dividing(columns, bz_full_width(node));
    const int64_t runs = columns / width;
    const int group = bz_power_reaching(bz_ceil_div(runs, most_pieces), 1, 512);
    const int threads = group > 128 ? group : 128;
    const int cluster = group == 512 ? cluster_for(gpu, rows, runs / 1024) : 1;
    const int64_t pieces = bz_ceil_div(runs, group * cluster);
    const bool is_softmax = node->op == &bz_op_softmax;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(rows, threads / group), threads,
                         cluster, "general.%s %dx%dx%d", is_softmax ? "softmax" : "norm",
                         group * cluster, (int)pieces, width))
        return;
    BZ_DEFINE(kernel.source, {"ROWS", rows}, {"COLUMNS", columns}, {"WIDTH", width},
              {"GROUP", group}, {"PIECES", pieces}, {"SOFTMAX", is_softmax},
              {"CENTRED", node->params.centred}, {"NARROW", bz_cuda_outputs_are_narrow(node)});
    bz_cuda_write_float(kernel.source, "EPSILON", node->params.epsilon);
    bz_cuda_write_reader(kernel.source, node, 0, columns, width);
    bz_cuda_write_epilogue(kernel.source, node, columns, width);
    bz_end_kernel(&kernel, COMBINING "rows.cu",
                  bz_memory_estimate(node) + 0.01 * fabs((double)pieces - 3));
}

static void offer_rows(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int pieces[] = {4, 2, 1};
    for (int i = 0; i < BZ_COUNT(pieces); i++) offer_rows_with(node, gpu, pieces[i], candidates);
}

// ---- Reduce ----

static void offer_reduce_with(const bz_node *node, const bz_target *gpu, int most_lanes, int steps,
                              bz_candidates *candidates) {
    const int64_t *x = node->in[0].shape.dims;
    const bool along = x[2] == 1;
    const int most_read = node->params.combine >= BZ_COMBINE_ARGMAX ? 4 : bz_full_width(node);
    const int read = bz_width_dividing(along ? x[1] : x[2], most_read), width = along ? 1 : read;
    const int64_t runs = x[0] * x[2] / width, length = along ? x[1] / read : x[1];
    const int fewest_lanes = along ? 1 : bz_power_reaching(x[2] / width, 1, most_lanes);
    const int slices = bz_power_reaching(bz_ceil_div(length, steps), 1, 512 / fewest_lanes);
    const int lanes = (int)bz_max(fewest_lanes, along || slices == 1 ? 128 / slices : 32 / slices);
    const int64_t blocks = bz_ceil_div(runs, lanes);
    const int cluster = lanes * slices == 512 ? cluster_for(gpu, blocks, length / slices / 4) : 1;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, lanes * slices, cluster,
                         "general.reduce %dx%d by %d", lanes, width, slices * cluster))
        return;
    BZ_DEFINE(kernel.source, {"LINES", x[0]}, {"LENGTH", x[1]}, {"CHANNELS", x[2]}, {"READ", read},
              {"WIDTH", width}, {"LANES", lanes}, {"SLICES", slices},
              {"COMBINE", node->params.combine});
    bz_cuda_write_reader(kernel.source, node, 0, along ? x[1] : x[2], read);
    bz_cuda_write_epilogue(kernel.source, node, x[2], width);
    const double busy = fmin(1, (double)(blocks * cluster) / gpu->multiprocessors);
    bz_end_kernel(&kernel, COMBINING "reduce.cu", 1.5 + (bz_memory_estimate(node) - 1.5) / busy);
}

static void offer_reduce(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    offer_reduce_with(node, gpu, 8, 8, candidates);
    offer_reduce_with(node, gpu, 4, 4, candidates);
    offer_reduce_with(node, gpu, 2, 4, candidates);
}

// ---- Scan and Scatter ----

static void offer_scan(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int64_t *x = node->shape.dims;
    const bool fills_gpu = x[2] >= 8 && x[0] * x[2] >= 128 * gpu->multiprocessors;
    const int lanes = x[1] < 16 || fills_gpu ? 1 : 32, threads = 128;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(x[0] * x[2] * lanes, threads),
                         threads, 1, "general.scan by %d", lanes))
        return;
    BZ_DEFINE(kernel.source, {"LINES", x[0]}, {"LENGTH", x[1]}, {"CHANNELS", x[2]},
              {"LANES", lanes}, {"COMBINE", node->params.combine});
    bz_cuda_write_reader(kernel.source, node, 0, x[2], 1);
    bz_cuda_write_epilogue(kernel.source, node, x[2], 1);
    bz_end_kernel(&kernel, COMBINING "scan.cu", bz_memory_estimate(node));
}

static void offer_scatter(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    const int64_t *x = node->shape.dims;
    const int64_t channels = bz_min(x[2], 16), length = bz_min(x[1], 3072 / channels);
    const int64_t blocks = x[0] * bz_ceil_div(x[1], length) * bz_ceil_div(x[2], channels);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, 512, 1, "general.scatter")) return;
    BZ_DEFINE(kernel.source, {"LENGTH", x[1]}, {"CHANNELS", x[2]},
              {"UPDATES", node->in[1].shape.dims[1]}, {"TILE_LENGTH", length},
              {"TILE_CHANNELS", channels}, {"COMBINE", node->params.combine});
    for (int i = 0; i < 3; i++) bz_cuda_write_reader(kernel.source, node, i, x[2], 1);
    bz_cuda_write_epilogue(kernel.source, node, x[2], 1);
    bz_end_kernel(&kernel, COMBINING "scatter.cu", 4 * bz_memory_estimate(node));
}

const bz_tactic bz_general_norm = {&bz_op_norm, true, offer_rows};
const bz_tactic bz_general_softmax = {&bz_op_softmax, true, offer_rows};
const bz_tactic bz_general_reduce = {&bz_op_reduce, true, offer_reduce};
const bz_tactic bz_general_scan = {&bz_op_scan, true, offer_scan};
const bz_tactic bz_general_scatter = {&bz_op_scatter, true, offer_scatter};
