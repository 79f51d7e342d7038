// Ops that work along one axis.
#include "compile/cuda/general/general.h"

#include "compile/cuda/reduce/reduce.h"

#include <math.h>

#define COMBINING "cluster.cuh combine.cuh "

// ---- Norm, Softmax and ScaleRows ----

static int width_of_rows(const bz_node *node) {
    return bz_width_dividing(node->in[0].shape.dims[1], bz_full_width(node));
}

// For a Norm of two operands: see joined_rows.h.
static void define_joined_rows(FILE *source, const bz_node *node, int width) {
    const int64_t turns = node->params.count, columns = node->shape.dims[1];
    fputs("#define JOINS_ROWS\n", source);
    BZ_DEFINE(source, {"FIRST_ROWS", node->in[0].shape.dims[0] / turns},
              {"SECOND_ROWS", node->in[1].shape.dims[0] / turns},
              {"RUN", bz_cuda_run_length(&node->in[0], bz_cuda_run_length(&node->in[1], width))});
    bz_cuda_write_position(source, "in_first", &node->in[0].layout, columns);
    bz_cuda_write_position(source, "in_second", &node->in[1].layout, columns);
}

// `lanes` neighbouring threads take neighbouring rows.
static void offer_rows_with(const bz_node *node, const bz_target *gpu, int most_pieces, int lanes,
                            double gain, bz_candidates *candidates) {
    const int64_t rows = node->shape.dims[0], columns = node->in[0].shape.dims[1];
    const int width = width_of_rows(node);
    const bool scales = node->op == &bz_op_scale_rows;
    const int64_t runs = columns / width;
    const int group = bz_power_reaching(bz_ceil_div(runs, most_pieces), 1, 512 / lanes);
    const int threads = (int)bz_max((int64_t)group * lanes, 128);
    const int cluster = group == 512 ? bz_cluster_for(gpu, rows, runs / 1024) : 1;
    const int64_t pieces = bz_ceil_div(runs, group * cluster);
    const bool is_softmax = node->op == &bz_op_softmax;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(rows, threads / group), threads,
                         cluster, "general.%s %dx%dx%d%s",
                         is_softmax ? "softmax"
                         : scales   ? "scale_rows"
                                    : "norm",
                         group * cluster, (int)pieces, width, lanes > 1 ? " planar" : ""))
        return;
    BZ_DEFINE(kernel.source, {"ROWS", rows}, {"COLUMNS", columns}, {"WIDTH", width},
              {"GROUP", group}, {"LANES", lanes}, {"PIECES", pieces}, {"SOFTMAX", is_softmax},
              {"CENTRED", node->params.centred}, {"NARROW", bz_cuda_outputs_are_narrow(node)});
    if (scales) fputs("#define SCALES_ROWS\n", kernel.source);
    BZ_DEFINE(kernel.source, {"EXPONENT_COLUMNS", BZ_EXPONENT_COLUMNS},
              {"EXPONENT_STEPS", BZ_EXPONENT_STEPS},
              {"NORMALIZES", !scales || node->params.normalize_input});
    bz_cuda_write_float(kernel.source, "EPSILON", node->params.epsilon);
    const bool joins_rows = !scales && node->main_count == 2;
    if (joins_rows) define_joined_rows(kernel.source, node, width);
    for (int i = 0; i < node->main_count && !joins_rows; i++)
        bz_cuda_write_reader(kernel.source, node, i, columns, width);
    bz_cuda_write_epilogue(kernel.source, node, node->shape.dims[1], width);
    bz_end_kernel(&kernel, COMBINING "rows.cu",
                  bz_memory_estimate(node) / gain + 0.01 * fabs((double)pieces - 3));
}

// As where channels come first.
static bool has_rows_side_by_side(const bz_view *view) {
    const bz_layout *layout = &view->layout;
    return layout->digits > 1 && layout->strides[layout->digits - 1] >= 32;
}

static void offer_rows(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    for (int pieces = 4; pieces > 0; pieces /= 2)
        offer_rows_with(node, gpu, pieces, 1, 1, candidates);
    if (bz_elements(node->shape) < 4096 * (int64_t)gpu->multiprocessors) return;
    if (node->op == &bz_op_softmax) bz_offer_short_softmax(node, gpu, candidates);
    // However narrow its loads, a thread then needs this many numbers to outweigh the combining.
    const int width = width_of_rows(node), pieces = 32 / width;
    if (width < 4 && node->in[0].shape.dims[1] > 16)
        offer_rows_with(node, gpu, pieces / 2, 1, 1.1, candidates);
    if (has_rows_side_by_side(&node->in[0]) || has_rows_side_by_side(&node->out[0]))
        offer_rows_with(node, gpu, pieces, 32, 1.2, candidates);
}

// ---- Scatter ----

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
const bz_tactic bz_general_scale_rows = {&bz_op_scale_rows, true, offer_rows};
const bz_tactic bz_general_softmax = {&bz_op_softmax, true, offer_rows};
const bz_tactic bz_general_scatter = {&bz_op_scatter, true, offer_scatter};
