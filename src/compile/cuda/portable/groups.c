// The tactic for a Conv in narrow groups: portable_groups.cu.
#include "compile/cuda/portable/product.h"

#include <math.h>

enum { MOST_CHANNELS = 64, MOST_TAPS = 25, WARPS = 4, COLUMNS = 16 * WARPS, MOST_SUMS = 96 };

typedef struct {
    double microseconds;
    int64_t rows, images, down, width; // of a strip; of a tile, whose `down` counts strips
    int64_t blocks, shared_bytes, resident;
} tiling;

// Rows of an odd number of 16-byte pieces are read without bank conflicts.
static int64_t pitch_of(int64_t elements) { return 16 * (elements / 8 | 1); }

static void estimate(const bz_node *node, const bz_target *gpu, tiling *t) {
    const bz_window *window = &node->params.window;
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t patch = t->images * bz_window_reach(window, 0, t->down * t->rows) *
                          bz_window_reach(window, 1, t->width);
    const int64_t loaded = sizes.n * pitch_of(sizes.k) + patch * pitch_of(sizes.k_run);
    const int64_t staged = WARPS * t->rows * (16 * sizes.n + 32) * (int64_t)sizeof(float);
    const int64_t registers = (t->rows + window->size[0]) * sizes.n / 2 + 10;
    t->shared_bytes = bz_max(loaded, staged);
    t->resident = bz_min(bz_min(gpu->shared_bytes / (t->shared_bytes + 768), 512 / registers), 6);
    t->microseconds = INFINITY;
    if (t->shared_bytes > bz_min(gpu->shared_bytes, 99 << 10) || t->resident == 0) return;
    // Shared memory serves 128 bytes a cycle, and the L2 cache about 40.
    const int64_t lines = bz_window_reach(window, 0, t->rows) * window->stride[1];
    const int64_t read = 2 * sizes.k * (COLUMNS * lines / window->size[0] + WARPS * sizes.n);
    const double moving = (double)(read + 3 * staged) / 128 + (double)loaded / 40;
    const double products = (double)(t->rows * sizes.n * sizes.k) / 128 * bz_mma_cycles(gpu);
    const int64_t each = bz_ceil_div(t->blocks, gpu->multiprocessors);
    const double waiting = (double)bz_ceil_div(each, t->resident) * (2000 + moving + products);
    const double busy = bz_overlapped((double)each * bz_overlapped(moving, products), waiting);
    t->microseconds = bz_launch_estimate(gpu, bz_overlapped(busy, bz_memory_cycles(node, gpu)));
}

static tiling choose_tile(const bz_node *node, const bz_target *gpu, int64_t most_sums) {
    const int64_t *out = node->shape.dims, groups = node->params.groups;
    const int64_t most_rows = bz_min(bz_max(2 * most_sums * groups / out[3], 1), 8);
    tiling best = {INFINITY};
    for (int64_t rows = 1; rows <= bz_min(most_rows, out[1]); rows++)
        for (int64_t width = bz_min(out[2], 7); width <= bz_min(out[2], COLUMNS); width++) {
            tiling t = {.rows = rows, .width = width};
            t.down = bz_min(COLUMNS / width, bz_ceil_div(out[1], rows));
            t.images = bz_min(COLUMNS / width / t.down, out[0]);
            t.blocks = groups * bz_ceil_div(out[0], t.images) * bz_ceil_div(out[1], t.down * rows) *
                       bz_ceil_div(out[2], width);
            estimate(node, gpu, &t);
            if (t.microseconds < best.microseconds) best = t;
        }
    return best;
}

static void offer_tile(const bz_node *node, const bz_target *gpu, tiling t,
                       bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    bz_kernel_writer kernel;
    if (isinf(t.microseconds) ||
        !bz_begin_kernel(&kernel, candidates, node, t.blocks, 32 * WARPS, 1,
                         "portable.groups %dx%dx%d strip%d", (int)t.images, (int)(t.down * t.rows),
                         (int)t.width, (int)t.rows))
        return;
    FILE *source = kernel.source;
    kernel.candidate.shared_bytes = (unsigned)t.shared_bytes;
    bz_define_portable(source, gpu, 1);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"IMAGES", node->shape.dims[0]}, {"GROUPS", sizes.batches},
              {"INPUTS", sizes.k_run}, {"OUTPUTS", sizes.n}, {"WIDTH", 8}, {"ROWS", t.rows},
              {"TILE_IMAGES", t.images}, {"DOWN", t.down}, {"TILE_W", t.width},
              {"WEIGHT_PITCH", pitch_of(sizes.k)}, {"PIXEL_PITCH", pitch_of(sizes.k_run)},
              {"PATCH_AT", sizes.n * pitch_of(sizes.k)}, {"RESIDENT", t.resident});
    bz_define_image_steps(source, &node->in[0]);
    bz_cuda_write_position(source, "weight_position", &node->in[1].layout, sizes.k);
    bz_cuda_write_reader(source, node, 2, node->shape.dims[3], 2);
    bz_define_redo(source, node, true);
    bz_cuda_write_epilogue(source, node, node->shape.dims[3], 8);
    bz_end_kernel(&kernel, "redo.cuh portable.cuh portable_groups.cu", t.microseconds);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_op_params *params = &node->params;
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int taps = params->window.size[0] * params->window.size[1];
    if (params->groups < 2 || taps < 2 || taps > MOST_TAPS || params->relu_input ||
        params->pad_mode != BZ_PAD_CONSTANT || !bz_is_narrow_float(bz_type_of(node->in[0])) ||
        !bz_gpu_multiplies(gpu, node) || !bz_is_constant(node->in[1]) ||
        !bz_is_constant(node->in[2]) || !bz_has_image_steps(&node->in[0]) ||
        !bz_lies_in_pieces(&node->in[1]) || sizes.n % 8 ||
        bz_max(sizes.n, sizes.k_run) > MOST_CHANNELS)
        return;
    offer_tile(node, gpu, choose_tile(node, gpu, MOST_SUMS), candidates);
    offer_tile(node, gpu, choose_tile(node, gpu, MOST_SUMS * 2 / 3), candidates);
    offer_tile(node, gpu, choose_tile(node, gpu, MOST_SUMS / 3), candidates);
}

const bz_tactic bz_portable_groups = {&bz_op_conv, false, offer};
