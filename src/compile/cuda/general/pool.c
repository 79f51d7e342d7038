// The tactic for Pool: pool.cuh for each result, or pool_strips.cu.
#include "compile/cuda/general/each.h"

#include "passes/tools/pool_strips.h"

static void define_pool(FILE *source, const bz_node *node) {
    const int64_t *in = node->in[0].shape.dims;
    const bz_op_params *params = &node->params;
    bz_define_window(source, node);
    BZ_DEFINE(source, {"CHANNELS", in[3]}, {"COMBINE", params->combine},
              {"COUNTS_PADDING", params->counts_padding},
              {"PADDED_H", in[1] + params->window.pad_after[0]},
              {"PADDED_W", in[2] + params->window.pad_after[1]});
}

static void write_pool(FILE *source, const bz_node *node, int part) {
    bz_cuda_write_reader(source, node, 0, node->shape.dims[3], part);
    define_pool(source, node);
}

// With strips so long that a multiprocessor gets `threads`.
static void offer_strips(const bz_node *node, const bz_target *gpu, const int64_t *steps,
                         int64_t threads, bz_candidates *candidates) {
    enum { THREADS = 128, MOST_OPEN_WORDS = 72 };
    const int *size = node->params.window.size;
    const int64_t *out = node->shape.dims;
    int width = bz_cuda_run_length(&node->in[0], bz_width_dividing(out[3], 8));
    const bool packs = node->params.combine == BZ_COMBINE_MAX && width > 1 && gpu->sm >= 80 &&
                       bz_is_narrow_float(bz_type_of(node->in[0]));
    const int pixels = (int)bz_min(bz_min(size[1], 4), out[2]);
    while (width > 4 || (width > 2 && size[0] * pixels * width > MOST_OPEN_WORDS << packs))
        width /= 2;
    const int64_t columns = out[0] * bz_ceil_div(out[2], pixels) * (out[3] / width);
    const int64_t strips = bz_min(bz_ceil_div(threads * gpu->multiprocessors, columns), out[1]);
    const int64_t rows = bz_ceil_div(out[1], strips);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node,
                         bz_ceil_div(columns * bz_ceil_div(out[1], rows), THREADS), THREADS, 1,
                         "general.pool %dx%d strip%d", pixels, width, (int)rows))
        return;
    define_pool(kernel.source, node);
    BZ_DEFINE(kernel.source, {"IMAGES", out[0]}, {"ROWS", rows}, {"PIXELS", pixels},
              {"SPACING_H", 1}, {"SPACING_W", 1}, {"WIDTH", width}, {"PACKED", packs},
              {"Y_STEP", steps[1]}, {"X_STEP", steps[2]});
    bz_cuda_write_position(kernel.source, "pixel_at", &node->in[0].layout, out[3]);
    bz_cuda_write_epilogue(kernel.source, node, out[3], width);
    // The other kernel starts sooner, and its estimate is memory's alone.
    const bool is_needed = rows >= (size[0] * size[1] > 9 ? 2 : 4);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh strips.cuh pool_strips.cu",
                  bz_memory_estimate(node) + (is_needed ? -0.1 : 0.1));
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int part = bz_width_dividing(node->shape.dims[3], bz_full_width(node));
    const bz_each_op op = {"general.pool", "cluster.cuh combine.cuh pool.cuh each.cu", part, 1, 1,
                           write_pool};
    bz_offer_each(node, gpu, &op, candidates);
    int64_t steps[4];
    if (!bz_pools_in_strips(node) ||
        !bz_layout_strides(&node->in[0].layout, node->in[0].shape, steps))
        return;
    offer_strips(node, gpu, steps, 600, candidates);
    offer_strips(node, gpu, steps, 1200, candidates);
}

const bz_tactic bz_general_pool = {&bz_op_pool, true, offer};
