// The tactic for a Conv in narrow groups: portable_groups.cu.
#include "compile/cuda/portable/product.h"

#include <math.h>

enum { MOST_CHANNELS = 64, MOST_TAPS = 49, MOST_SUMS = 96, WARP_CHANNELS = 32 };

typedef struct {
    double microseconds;
    int64_t own_groups, sets,
        column_warps;                  // a warp's groups; a block has sets x column_warps warps
    int64_t rows, images, down, width; // of a strip; of a tile, whose `down` counts strips
    int64_t blocks, shared_bytes, resident;
} tiling;

// Rows of an odd number of 16-byte pieces are read without bank conflicts.
static int64_t pitch_of(int64_t elements) { return 16 * (elements / 8 | 1); }

static int64_t groups_of(const tiling *t) { return t->own_groups * t->sets; }
static int64_t warps_of(const tiling *t) { return t->sets * t->column_warps; }

// Whether so many groups of a pixel are short, and end within a 32-byte sector. The L2 cache then
// has more requests than it can look up.
static bool splits_sectors(const bz_node *node, int64_t groups) {
    const int64_t channels = groups * node->in[1].shape.dims[3];
    return channels % 16 && channels < 64;
}

static void estimate(const bz_node *node, const bz_target *gpu, tiling *t) {
    const bz_window *window = &node->params.window;
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t groups = groups_of(t), outputs = groups * sizes.n, columns = 16 * t->column_warps;
    const int64_t patch = t->images * bz_window_reach(window, 0, t->down * t->rows) *
                          bz_window_reach(window, 1, t->width);
    const int64_t loaded = outputs * pitch_of(sizes.k) + patch * pitch_of(groups * sizes.k_run);
    const int64_t staged = t->column_warps * t->rows * (16 * outputs + 32) * (int64_t)sizeof(float);
    const int64_t registers = (t->rows * t->own_groups + window->size[0]) * sizes.n / 2 + 30;
    t->shared_bytes = bz_max(loaded, staged);
    t->resident = bz_min(gpu->shared_bytes / (t->shared_bytes + 768),
                         bz_min(512 / registers, 6) * 4 / warps_of(t));
    t->microseconds = INFINITY;
    if (t->shared_bytes > bz_min(gpu->shared_bytes, 99 << 10) || t->resident == 0) return;
    // Shared memory serves 128 bytes a cycle, and the L2 cache about 40.
    const int64_t lines = bz_window_reach(window, 0, t->rows) * window->stride[1];
    const int64_t read =
        2 * groups * sizes.k * (columns * lines / window->size[0] + t->column_warps * sizes.n);
    const double moving = (double)(read + 3 * staged) / 128 + (double)loaded / 40;
    const double products =
        (double)(t->rows * outputs * sizes.k * t->column_warps) / 512 * bz_mma_cycles(gpu);
    const int64_t each = bz_ceil_div(t->blocks, gpu->multiprocessors);
    const double waiting = (double)bz_ceil_div(each, t->resident) * (2000 + moving + products);
    const double busy = bz_overlapped((double)each * bz_overlapped(moving, products), waiting);
    const double memory = bz_memory_cycles(node, gpu) * (splits_sectors(node, groups) ? 1.4 : 1);
    t->microseconds = bz_launch_estimate(gpu, bz_overlapped(busy, memory));
}

static tiling choose_tile(const bz_node *node, const bz_target *gpu, tiling warps,
                          int64_t most_sums) {
    const int64_t *out = node->shape.dims, groups = node->params.groups;
    const int64_t columns = 16 * warps.column_warps;
    const int64_t most_rows =
        bz_min(bz_max(2 * most_sums * groups / warps.own_groups / out[3], 1), 8);
    tiling best = {INFINITY};
    for (int64_t rows = 1; rows <= bz_min(most_rows, out[1]); rows++)
        for (int64_t width = bz_min(out[2], 7); width <= bz_min(out[2], columns); width++) {
            tiling t = warps;
            t.rows = rows, t.width = width;
            t.down = bz_min(columns / width, bz_ceil_div(out[1], rows));
            t.images = bz_min(columns / width / t.down, out[0]);
            t.blocks = groups / groups_of(&t) * bz_ceil_div(out[0], t.images) *
                       bz_ceil_div(out[1], t.down * rows) * bz_ceil_div(out[2], width);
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
        !bz_begin_kernel(&kernel, candidates, node, t.blocks, 32 * (int)warps_of(&t), 1,
                         "portable.groups %dx%dx%dx%d strip%d", (int)t.images,
                         (int)(t.down * t.rows), (int)t.width, (int)(groups_of(&t) * sizes.n),
                         (int)t.rows))
        return;
    FILE *source = kernel.source;
    kernel.candidate.shared_bytes = (unsigned)t.shared_bytes;
    bz_define_portable(source, gpu, 1);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"IMAGES", node->shape.dims[0]}, {"GROUPS", sizes.batches},
              {"INPUTS", sizes.k_run}, {"OUTPUTS", sizes.n}, {"WIDTH", 8}, {"ROWS", t.rows},
              {"TILE_IMAGES", t.images}, {"DOWN", t.down}, {"TILE_W", t.width},
              {"WEIGHT_PITCH", pitch_of(sizes.k)},
              {"PIXEL_PITCH", pitch_of(groups_of(&t) * sizes.k_run)}, {"OWN_GROUPS", t.own_groups},
              {"SETS", t.sets}, {"PATCH_AT", groups_of(&t) * sizes.n * pitch_of(sizes.k)},
              {"RESIDENT", t.resident});
    bz_define_image_steps(source, &node->in[0]);
    bz_cuda_write_position(source, "weight_position", &node->in[1].layout, sizes.k);
    bz_cuda_write_reader(source, node, 2, node->shape.dims[3], 2);
    bz_define_redo(source, node, true);
    bz_cuda_write_epilogue(source, node, node->shape.dims[3], 8);
    bz_end_kernel(&kernel, "redo.cuh portable.cuh portable_groups.cu", t.microseconds);
}

bool bz_suits_groups_kernel(const bz_node *node, const bz_target *gpu) {
    const bz_op_params *params = &node->params;
    const int taps = params->window.size[0] * params->window.size[1];
    return params->groups > 1 && taps > 1 && taps <= MOST_TAPS && !params->relu_input &&
           params->pad_mode == BZ_PAD_CONSTANT && bz_is_narrow_float(bz_type_of(node->in[0])) &&
           bz_gpu_multiplies(gpu, node) && bz_is_constant(node->in[1]) &&
           bz_is_constant(node->in[2]);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t channels = bz_max(sizes.n, sizes.k_run);
    if (!bz_suits_groups_kernel(node, gpu) || !bz_has_image_steps(&node->in[0]) ||
        !bz_lies_in_pieces(&node->in[1]) || sizes.n % 8 || channels > MOST_CHANNELS)
        return;
    tiling warps = {
        .own_groups = bz_max(WARP_CHANNELS / channels, 1), .sets = 1, .column_warps = 4};
    while (sizes.batches % warps.own_groups) warps.own_groups--;
    for (int thirds = 3; thirds > 0; thirds--)
        offer_tile(node, gpu, choose_tile(node, gpu, warps, MOST_SUMS * thirds / 3), candidates);
    warps.sets = sizes.batches / warps.own_groups % 2 ? 3 : 2;
    if (!splits_sectors(node, warps.own_groups) || sizes.batches % groups_of(&warps)) return;
    for (warps.column_warps = 1; warps.column_warps <= 2; warps.column_warps++)
        offer_tile(node, gpu, choose_tile(node, gpu, warps, MOST_SUMS), candidates);
}

const bz_tactic bz_portable_groups = {&bz_op_conv, false, offer};
