// The tactic for a depthwise Conv with a large window: portable_depthwise.cu.
#include "compile/cuda/portable/portable.h"

enum { UNITS = 8, UNIT_WIDTH = 8, MOST_ROWS = 8, LEAST_TAPS = 10, BANKS = 32 };
enum { TALL_WINDOW = 16, MOST_TALL_ROWS = 28 };

// Pitches are in words, each of which is a pixel of a pair of channels.
typedef struct {
    double cycles;
    int pieces, threads, rows;
    int64_t images, down, across; // units
    int64_t blocks, quads, patch_h, patch_w, line_pitch, image_pitch, plane_pitch;
    int64_t weights_at, shared_bytes;
    int resident;
} tiling;

// How many of the units start in the same banks.
static int count_conflicts(const bz_window *window, const tiling *t) {
    int starts[BANKS / 4] = {0}, most = 0;
    for (int unit = 0; unit < t->images * t->down * t->across; unit++) {
        const int64_t word =
            unit / (t->across * t->down) * t->image_pitch +
            unit / t->across % t->down * t->rows * window->stride[0] * t->line_pitch +
            unit % t->across * UNIT_WIDTH * window->stride[1];
        most = (int)bz_max(most, ++starts[word % BANKS / 4]);
    }
    return most;
}

static void lay_out_planes(const bz_window *window, tiling *t) {
    t->quads = bz_ceil_div(bz_window_reach(window, 1, 4), 4);
    t->patch_h = bz_window_reach(window, 0, t->down * t->rows);
    t->patch_w = 4 * ((2 * t->across - 1) * window->stride[1] + t->quads);
    tiling other = *t;
    for (other.line_pitch = t->patch_w; other.line_pitch <= t->patch_w + 4; other.line_pitch += 4)
        for (int gap = 0; gap < BANKS; gap += 4) {
            other.image_pitch = t->patch_h * other.line_pitch + gap;
            if (!t->line_pitch || count_conflicts(window, &other) < count_conflicts(window, t))
                *t = other;
        }
    const int64_t sums = 4 * 32 * (int64_t)t->rows;
    t->plane_pitch = bz_round_up(bz_max(t->images * t->image_pitch, sums), BANKS / 4);
    t->weights_at = 4 * t->pieces * t->plane_pitch + BANKS;
    t->shared_bytes =
        4 * (t->weights_at + 4L * t->pieces * (window->size[0] * window->size[1] + 2));
}

static void estimate(const bz_node *node, const bz_target *gpu, tiling *t) {
    const bz_window *window = &node->params.window;
    t->resident = (int)bz_min(gpu->shared_bytes / (t->shared_bytes + 768), 768 / t->threads);
    if (t->rows > MOST_ROWS) t->resident = (int)bz_min(t->resident, 1);
    if (t->resident == 0) {
        t->cycles = INFINITY;
        return;
    }
    // For one plane. Shared memory serves 32 words a cycle.
    const double loads =
        (double)(t->images * t->patch_h * bz_round_up(t->patch_w, 32 / t->pieces)) / 32;
    const double passes = (double)bz_ceil_div(t->quads, t->quads % 3 ? 2 : 3);
    const double reads =
        passes * 4 * count_conflicts(window, t) * (double)bz_window_reach(window, 0, t->rows);
    const double products = (double)(t->quads * t->rows * window->size[0]) / 2;
    const double plane = 3 * loads + reads + (double)t->quads * window->size[0] + 14 * t->rows +
                         products * bz_mma_cycles(gpu) / 8;
    const int64_t each = bz_ceil_div(t->blocks, gpu->multiprocessors);
    const double busy = (double)each * 4 * t->pieces * plane;
    const double waiting = (double)bz_ceil_div(each, t->resident) * (2500 + 6 * plane);
    t->cycles = bz_overlapped(bz_overlapped(busy, waiting), 1.15 * bz_memory_cycles(node, gpu));
    if (t->pieces < 4) t->cycles *= 1.2; // its pixels are single sectors
}

static tiling choose_tile(const bz_node *node, const bz_target *gpu, int pieces,
                          int least_resident) {
    const int64_t *out = node->shape.dims;
    // Such a window's patch leaves room for one block, whose warps then have many registers.
    const bool is_tall =
        node->params.window.size[0] > TALL_WINDOW && least_resident == 1 && pieces == 2;
    tiling best = {INFINITY};
    for (int rows = 1; rows <= bz_min(out[1], is_tall ? MOST_TALL_ROWS : MOST_ROWS); rows++)
        for (int64_t across = 1; across <= UNITS; across++) {
            tiling t = {0, pieces, (is_tall ? 128 : 64) * pieces, rows, .across = across};
            t.down = bz_min(UNITS / across, bz_ceil_div(out[1], rows));
            t.images = bz_max(bz_min(UNITS / across / t.down, out[0]), 1);
            t.blocks = bz_ceil_div(out[0], t.images) * bz_ceil_div(out[1], t.down * rows) *
                       bz_ceil_div(out[2], across * UNIT_WIDTH) * bz_ceil_div(out[3] / 8, pieces);
            lay_out_planes(&node->params.window, &t);
            estimate(node, gpu, &t);
            if (t.cycles < best.cycles && t.resident >= least_resident) best = t;
        }
    return best;
}

static void offer_tile(const bz_node *node, const bz_target *gpu, tiling t,
                       bz_candidates *candidates) {
    const int64_t channels = node->shape.dims[3];
    if (isinf(t.cycles)) return;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, t.blocks, t.threads, 1,
                         "portable.depthwise %dx%dx%dx%d strip%d", (int)t.images,
                         (int)t.down * t.rows, (int)t.across * UNIT_WIDTH, 8 * t.pieces, t.rows))
        return;
    FILE *source = kernel.source;
    kernel.candidate.shared_bytes = (unsigned)t.shared_bytes;
    bz_define_portable(source, gpu, 1);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"IMAGES", node->shape.dims[0]}, {"CHANNELS", channels}, {"WIDTH", 8},
              {"PIECES", t.pieces}, {"ROWS", t.rows}, {"TILE_IMAGES", t.images}, {"DOWN", t.down},
              {"ACROSS", t.across}, {"QUADS", t.quads}, {"PATCH_H", t.patch_h},
              {"PATCH_W", t.patch_w}, {"LINE_PITCH", t.line_pitch}, {"IMAGE_PITCH", t.image_pitch},
              {"PLANE_PITCH", t.plane_pitch}, {"WEIGHTS_AT", t.weights_at},
              {"RESIDENT", t.resident}, {"WAVE", (int64_t)t.resident * gpu->multiprocessors},
              {"RELU_INPUT", node->params.relu_input});
    const bz_view weights = bz_weights_by_tap(node);
    bz_define_image_steps(source, &node->in[0]);
    bz_cuda_write_position(source, "weight_position", &weights.layout, channels);
    bz_cuda_write_reader(source, node, 2, channels, 1);
    bz_node banded = *node;
    banded.params.skips_zero_weights = true;
    bz_define_redo(source, &banded, true);
    bz_cuda_write_epilogue(source, node, channels, 8);
    bz_end_kernel(&kernel, "redo.cuh fragments.cuh portable.cuh portable_depthwise.cu",
                  bz_launch_estimate(gpu, 1.1 * t.cycles));
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_window *window = &node->params.window;
    if (!bz_is_depthwise(node) || node->in[1].shape.dims[3] > 1 ||
        window->size[0] * window->size[1] < LEAST_TAPS || window->size[0] > 40 ||
        node->params.pad_mode != BZ_PAD_CONSTANT || !bz_is_narrow_float(bz_type_of(node->in[0])) ||
        !bz_gpu_multiplies(gpu, node) || !bz_has_image_steps(&node->in[0]))
        return;
    const bz_view weights = bz_weights_by_tap(node);
    if (!weights.value || bz_cuda_run_length(&weights, 8) < 8) return;
    // Blocks in different phases keep the memory and the tensor cores busy together.
    for (int least_resident = 3; least_resident > 0; least_resident -= 2) {
        const tiling wide = choose_tile(node, gpu, 4, least_resident);
        const tiling narrow = choose_tile(node, gpu, 2, least_resident);
        offer_tile(node, gpu, narrow.cycles < wide.cycles ? narrow : wide, candidates);
    }
}

const bz_tactic bz_portable_depthwise = {&bz_op_conv, false, offer};
