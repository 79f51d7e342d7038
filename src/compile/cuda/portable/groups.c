// The tactic for a Conv in narrow groups: portable_groups.cu.
#include "compile/cuda/portable/product.h"

#include <math.h>

enum { MOST_CHANNELS = 64, MOST_TAPS = 25, WARPS = 4 };

typedef struct {
    int row_blocks;
    int64_t images, height, width, count; // of a tile, and how many cover the result
    int64_t patch_pixels;
} tiling;

// The shape that loads and multiplies least.
static tiling choose_tile(const bz_node *node, int row_blocks) {
    const int64_t *out = node->shape.dims, pixels = 16 * WARPS * (int64_t)row_blocks;
    const bz_window *window = &node->params.window;
    tiling best = {0};
    for (int64_t width = 1; width <= bz_min(out[2], pixels); width++) {
        tiling t = {row_blocks, 1, bz_ceil_div(out[1], bz_ceil_div(out[1], pixels / width)), width};
        if (t.height == out[1] && width == out[2])
            t.images = bz_min(pixels / (out[1] * out[2]), out[0]);
        t.count = bz_ceil_div(out[0], t.images) * bz_ceil_div(out[1], t.height) *
                  bz_ceil_div(out[2], width);
        t.patch_pixels =
            t.images * bz_window_reach(window, 0, t.height) * bz_window_reach(window, 1, width);
        if (!best.count || t.count * (t.patch_pixels + 3 * pixels) <=
                               best.count * (best.patch_pixels + 3 * pixels))
            best = t;
    }
    return best;
}

// Rows of an odd number of 16-byte pieces are read without bank conflicts.
static int64_t pitch_of(int64_t elements) { return 16 * (elements / 8 | 1); }

static void offer_tile(const bz_node *node, const bz_target *gpu, tiling t,
                       bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t pixels = 16 * WARPS * (int64_t)t.row_blocks, blocks = t.count * sizes.batches;
    const int64_t patch_at = sizes.n * pitch_of(sizes.k), staged_pitch = sizes.n | 8;
    const int64_t loaded = patch_at + t.patch_pixels * pitch_of(sizes.k_run);
    const int64_t shared_bytes = bz_max(loaded, pixels * staged_pitch * (int64_t)sizeof(float));
    bz_kernel_writer kernel;
    if (shared_bytes > bz_min(gpu->shared_bytes, 99 << 10) ||
        !bz_begin_kernel(&kernel, candidates, node, blocks, 32 * WARPS, 1,
                         "portable.groups %dx%dx%d", (int)t.images, (int)t.height, (int)t.width))
        return;
    FILE *source = kernel.source;
    kernel.candidate.shared_bytes = (unsigned)shared_bytes;
    bz_define_portable(source, gpu, 1);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"IMAGES", node->shape.dims[0]}, {"GROUPS", sizes.batches},
              {"INPUTS", sizes.k_run}, {"OUTPUTS", sizes.n}, {"WIDTH", 8},
              {"ROW_BLOCKS", t.row_blocks}, {"TILE_IMAGES", t.images}, {"TILE_H", t.height},
              {"TILE_W", t.width}, {"WEIGHT_PITCH", pitch_of(sizes.k)},
              {"PIXEL_PITCH", pitch_of(sizes.k_run)}, {"PATCH_AT", patch_at},
              {"STAGED_PITCH", staged_pitch});
    bz_cuda_write_position(source, "input_position", &node->in[0].layout,
                           node->in[0].shape.dims[3]);
    bz_cuda_write_position(source, "weight_position", &node->in[1].layout, sizes.k);
    bz_cuda_write_reader(source, node, 2, node->shape.dims[3], 2);
    bz_define_input_norm(source, node);
    bz_define_redo(source, node, true);
    bz_cuda_write_epilogue(source, node, node->shape.dims[3], 8);
    // Shared memory serves 128 bytes a cycle, and the L2 cache about 40.
    const double read =
        2. * (double)(sizes.k * (pixels + WARPS * sizes.n)) + 8. * (double)(pixels * sizes.n);
    const double cycles = read / 128 + (double)loaded / 40;
    const double busy = (double)bz_ceil_div(blocks, gpu->multiprocessors) * cycles / 1700;
    bz_end_kernel(&kernel, "redo.cuh portable.cuh portable_groups.cu",
                  1 + hypot(bz_memory_estimate(node), busy));
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_op_params *params = &node->params;
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int taps = params->window.size[0] * params->window.size[1];
    if (params->groups < 2 || taps < 2 || taps > MOST_TAPS || params->relu_input ||
        params->pad_mode != BZ_PAD_CONSTANT || !bz_is_narrow_float(bz_type_of(node->in[0])) ||
        !bz_gpu_multiplies(gpu, node) || !bz_is_constant(node->in[1]) ||
        !bz_is_constant(node->in[2]) || !bz_lies_in_pieces(&node->in[0]) ||
        !bz_lies_in_pieces(&node->in[1]) || sizes.n % 8 ||
        bz_max(sizes.n, sizes.k_run) > MOST_CHANNELS)
        return;
    for (int row_blocks = 4; row_blocks > 0; row_blocks /= 2)
        offer_tile(node, gpu, choose_tile(node, row_blocks), candidates);
}

const bz_tactic bz_portable_groups = {&bz_op_conv, false, offer};
