// Products and attention without tensor cores.
#include "compile/cuda/general/general.h"

#include "compile/cuda/bias.h"

#include <math.h>

#define PRODUCT "cluster.cuh combine.cuh product.cuh redo.cuh "

bz_product_sizes bz_product_sizes_of(const bz_node *node) {
    const int64_t *out = node->shape.dims, *w = node->in[1].shape.dims;
    if (node->op == &bz_op_linear) return (bz_product_sizes){1, out[0], out[1], w[1], w[1]};
    if (node->op == &bz_op_matmul) return (bz_product_sizes){out[0], out[1], out[2], w[2], w[2]};
    const int groups = node->params.groups;
    return (bz_product_sizes){groups, out[0] * out[1] * out[2], out[3] / groups, w[1] * w[2] * w[3],
                              w[3]};
}

// Other integers than levels, and FP64, have one small tile.
static bool sums_in_32_bits(const bz_node *node) {
    return bz_multiplies_levels(node) ||
           (bz_is_float(node->in[0].value->dtype) && !node->params.in_double);
}

static int64_t last_size(brazen_shape shape) { return shape.dims[shape.rank - 1]; }

void bz_write_product(FILE *source, const bz_node *node, int read, int width) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const bz_op_params *params = &node->params;
    const int *before = params->window.pad_before, *after = params->window.pad_after;
    const bool has_bias = node->main_count >= 3;
    bz_define_window(source, node);
    BZ_DEFINE(source, {"BATCHES", sizes.batches}, {"M", sizes.m}, {"N", sizes.n}, {"K", sizes.k},
              {"READ", read}, {"WIDTH", width}, {"CONVOLVES", node->op == &bz_op_conv},
              {"PADDED", (before[0] | before[1] | after[0] | after[1]) != 0},
              {"EDGE", params->pad_mode == BZ_PAD_EDGE}, {"RELU_INPUT", params->relu_input},
              {"NORMALIZE", params->normalize_input},
              {"HAS_INPUT", bz_elements(node->in[0].shape) > 0},
              {"CONSTANT_WEIGHTS",
               bz_is_constant(node->in[1]) && (!has_bias || bz_is_constant(node->in[2]))});
    bz_cuda_write_reader(source, node, 0, last_size(node->in[0].shape), read);
    bz_cuda_write_reader(source, node, 1, sizes.k, read);
    if (has_bias) {
        fputs("#define HAS_BIAS\n", source);
        bz_cuda_write_reader(source, node, 2, last_size(node->shape), width);
    }
    if (bz_multiplies_levels(node)) {
        fputs("#define HAS_SCALES\n", source);
        bz_cuda_write_reader(source, node, 3, last_size(node->shape), width);
    }
    bz_cuda_write_epilogue(source, node, last_size(node->shape), width);
}

// ---- Few rows or columns ----

static void offer_thin_with(const bz_node *node, const bz_target *gpu, int tm, int tn,
                            int most_pieces, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int read =
        bz_width_dividing(sizes.k_run, brazen_dtype_size(node->in[0].value->dtype) <= 2 ? 8 : 4);
    const int64_t runs = bz_max(sizes.k / read, 1);
    const int group = bz_power_reaching(bz_ceil_div(runs, most_pieces), 1, 256);
    const int threads = group > 128 ? group : 128;
    const int64_t pieces = bz_ceil_div(runs, group);
    const int64_t tiles = sizes.batches * bz_ceil_div(sizes.m, tm) * bz_ceil_div(sizes.n, tn);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(tiles, threads / group), threads, 1,
                         "thin.product %dx%d by %d", tm, tn, group))
        return;
    BZ_DEFINE(kernel.source, {"TM", tm}, {"TN", tn}, {"GROUP", group}, {"PIECES", pieces});
    bz_write_product(kernel.source, node, read, 1);
    bz_define_redo(kernel.source, node, false);
    const double per_thread =
        (double)(pieces * read) * (tm * tn + 2 * (tm + tn)) + 2 * tm * tn * log2(group) + 50;
    const double instructions = per_thread * (double)tiles * group / gpu->multiprocessors;
    bz_end_kernel(&kernel, PRODUCT "thin_product.cu",
                  bz_memory_estimate(node) + instructions / 1.5e5 + per_thread / 1000);
}

static void offer_few_rows(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int tm = (int)bz_min(sizes.m, 4), tn = (int)bz_min(sizes.n, tm > 1 ? 4 : 2);
    offer_thin_with(node, gpu, tm, 1, 4, candidates);
    offer_thin_with(node, gpu, tm, tn, 2, candidates);
    offer_thin_with(node, gpu, tm, 1, 1, candidates);
}

static void offer_thin(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    if (!sums_in_32_bits(node)) return;
    if (sizes.m <= 8) {
        offer_few_rows(node, gpu, candidates);
    } else if (sizes.n <= 4 && !(sizes.batches > 1 && bz_is_depthwise(node))) {
        offer_thin_with(node, gpu, 4, (int)sizes.n, 1, candidates);
        offer_thin_with(node, gpu, 2, (int)sizes.n, 2, candidates);
        offer_thin_with(node, gpu, 1, (int)sizes.n, 4, candidates);
    }
}

// ---- Tiles ----

typedef struct {
    int bm, bn, tm, tn, teams;
} tile;

static void offer_tile(const bz_node *node, const bz_target *gpu, tile t,
                       bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t blocks = sizes.batches * bz_ceil_div(sizes.m, t.bm) * bz_ceil_div(sizes.n, t.bn);
    const int threads = t.bm / t.tm * (t.bn / t.tn) * t.teams;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, threads, 1,
                         "general.product %dx%d by %d", t.bm, t.bn, t.teams))
        return;
    BZ_DEFINE(kernel.source, {"BM", t.bm}, {"BN", t.bn}, {"TM", t.tm}, {"TN", t.tn},
              {"TEAMS", t.teams});
    bz_write_product(kernel.source, node, bz_width_dividing(sizes.k_run, 4),
                     bz_width_dividing(sizes.n, 4));
    bz_define_redo(kernel.source, node, false);
    const double turns = (double)bz_ceil_div(blocks, gpu->multiprocessors);
    const double per_cycle = t.tm * t.tn > 16 ? 85 : t.teams > 1 ? 40 : 55; // products
    const double cycles_per_step = 16 * fmax(turns * t.bm * t.bn * t.teams / per_cycle, 45);
    const double steps = (double)bz_ceil_div(sizes.k, 16 * t.teams);
    bz_end_kernel(&kernel, PRODUCT "tiled_product.cu", 3 + steps * cycles_per_step / 1700);
}

static void offer_tiled(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t results = bz_elements(node->shape) / gpu->multiprocessors;
    if (!sums_in_32_bits(node)) {
        offer_tile(node, gpu, (tile){32, 32, 4, 4, 1}, candidates);
        return;
    }
    if (sizes.n <= 16) offer_tile(node, gpu, (tile){128, 16, 4, 4, 1}, candidates);
    else if (sizes.n <= 32 || results < 8192)
        offer_tile(node, gpu, (tile){32, 32, 4, 4, 1}, candidates);
    if (sizes.n > 32 && results > 512) offer_tile(node, gpu, (tile){64, 64, 4, 4, 1}, candidates);
    if (sizes.n > 32 && results > 3000) offer_tile(node, gpu, (tile){128, 64, 8, 8, 1}, candidates);
    if (sizes.k < 64 || results > 3000) return;
    offer_tile(node, gpu, (tile){32, 32, 4, 4, bz_power_reaching(sizes.k / 64, 4, 8)}, candidates);
    if (results < 1024)
        offer_tile(node, gpu, (tile){16, 16, 4, 4, bz_power_reaching(sizes.k / 24, 4, 16)},
                   candidates);
    if (sizes.m <= 32 && sizes.k >= 256) offer_few_rows(node, gpu, candidates);
}

// ---- Attention ----

void bz_define_attention(const bz_kernel_writer *kernel, const bz_node *node) {
    FILE *source = kernel->source;
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    BZ_DEFINE(source, {"BATCH", q[0]}, {"HEADS", q[1]}, {"QUERIES", q[2]}, {"KEYS", v[2]},
              {"HEAD_SIZE", q[3]}, {"VALUE_SIZE", v[3]});
    bz_define_scale(kernel);
}

static void offer_attention(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int64_t *q = node->in[0].shape.dims, columns = node->shape.dims[3];
    const int threads = q[2] <= 8 ? 32 : 128, runs = (int)bz_min(bz_ceil_div(columns, 32), 4);
    const int64_t blocks =
        q[0] * q[1] * bz_ceil_div(q[2], threads / 4) * bz_ceil_div(columns, 32 * runs);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, threads, 1, "general.attention"))
        return;
    bz_define_attention(&kernel, node);
    BZ_DEFINE(kernel.source, {"RUNS", runs});
    for (int i = 0; i < 3; i++)
        bz_cuda_write_reader(kernel.source, node, i, node->in[i].shape.dims[3], 1);
    bz_write_bias_reader(kernel.source, node);
    bz_cuda_write_epilogue(kernel.source, node, columns, 1);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh general_attention.cu",
                  5 + bz_node_flops(node) / (1e5 * gpu->multiprocessors));
}

const bz_tactic bz_thin_linear = {&bz_op_linear, false, offer_thin};
const bz_tactic bz_thin_matmul = {&bz_op_matmul, false, offer_thin};
const bz_tactic bz_thin_conv = {&bz_op_conv, false, offer_thin};
const bz_tactic bz_general_linear = {&bz_op_linear, true, offer_tiled};
const bz_tactic bz_general_matmul = {&bz_op_matmul, true, offer_tiled};
const bz_tactic bz_general_conv = {&bz_op_conv, true, offer_tiled};
const bz_tactic bz_general_attention = {&bz_op_attention, true, offer_attention};
