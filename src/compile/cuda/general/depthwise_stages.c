// The tiles of depthwise_stages.cuh.
#include "compile/cuda/general/depthwise.h"

#include "compile/cuda/portable/portable.h"

enum { WIDTH = 2, STAGES = 3, LEAST_THREADS = 96, MOST_THREADS = 256, MOST_COPIES = 12 };

typedef struct {
    double microseconds;
    bz_share own;
    int64_t slab, across, deep; // a block's channels, neighbouring strips and planes
    int64_t blocks, threads, stage_bytes, resident;
} tiling;

static void estimate(const bz_node *node, const bz_target *gpu, tiling *t) {
    const bz_window *window = &node->params.window;
    const bz_depth *depth = &node->params.depth;
    const int64_t *out = node->shape.dims, taps = depth->planes * window->size[0] * window->size[1];
    const int64_t patch = window->stride[0] * ((t->deep - 1) * depth->stride + depth->planes) *
                          bz_window_reach(window, 1, t->across * t->own.pixels);
    const int open = bz_open_rows(window), span = bz_span_of(window, t->own),
              results = WIDTH * t->own.pixels;
    t->threads = bz_round_up(t->slab / WIDTH * t->across * t->deep, 32);
    t->stage_bytes = 2 * patch * t->slab;
    t->blocks = out[0] / depth->windows * bz_ceil_div(depth->windows, t->deep) *
                bz_ceil_div(out[1], t->own.rows) * bz_ceil_div(out[2], t->across * t->own.pixels) *
                (out[3] / t->slab);
    const int64_t warps = t->threads / 32, copies = bz_ceil_div(t->stage_bytes / 16, t->threads);
    const int64_t registers = WIDTH * (taps + span) + open * results + copies + 8 +
                              (node->in_count - node->main_count) * results / 2;
    t->resident = bz_min(bz_resident_blocks((int)warps, (int)registers),
                         gpu->shared_bytes / (STAGES * t->stage_bytes + 1024));
    t->microseconds = INFINITY;
    if (t->threads < LEAST_THREADS || t->threads > MOST_THREADS || copies > MOST_COPIES ||
        t->resident == 0 || STAGES * t->stage_bytes > 99 << 10)
        return;
    const int turns = t->own.rows + open - 1;
    const double each_turn = (double)(results * (taps + 2 + node->epilogue.count) + 8 * copies +
                                      30 + depth->planes * window->stride[0] * span * (1 + WIDTH));
    const int64_t each = bz_ceil_div(t->blocks, gpu->multiprocessors);
    const double issuing = (double)(each * warps) / 4 * (turns * each_turn + 400) / 1350;
    const double waiting = (double)bz_ceil_div(each, t->resident) * (2 + turns * each_turn / 800);
    // The L2 cache gives a multiprocessor about 30 bytes a cycle.
    const double loading = (double)(each * turns * t->stage_bytes) / 50e3;
    // It is slow with short pixels, and slower with parts of sectors.
    const double narrowness =
        t->slab == out[3] ? 1 : (t->slab % 16 ? 1.5 : 1) + 12. / (double)t->slab;
    t->microseconds = 0.82 * bz_overlapped(bz_overlapped(issuing, waiting),
                                           narrowness * fmax(bz_memory_estimate(node), loading));
}

static tiling choose_rows(const bz_node *node, const bz_target *gpu, tiling t) {
    const int64_t height = node->shape.dims[1];
    tiling best = {INFINITY};
    for (int64_t strips = bz_ceil_div(height, 64); height >= 3 * strips; strips += 1 + strips / 4) {
        t.own.rows = (int)bz_ceil_div(height, strips);
        estimate(node, gpu, &t);
        if (t.microseconds < best.microseconds) best = t;
    }
    return best;
}

static tiling choose_tile(const bz_node *node, const bz_target *gpu, int pixels) {
    const int64_t channels = node->shape.dims[3];
    tiling best = {INFINITY}, t = {.own = {WIDTH, pixels}};
    for (t.slab = bz_min(channels, 24); t.slab <= bz_min(channels, 128); t.slab += 8)
        for (t.across = 1; t.across <= 8 && channels % t.slab == 0; t.across++)
            for (t.deep = 1; t.deep <= 8; t.deep *= 2) {
                const tiling own = choose_rows(node, gpu, t);
                if (own.microseconds < best.microseconds) best = own;
            }
    return best;
}

static void offer_tile(const bz_node *node, const bz_target *gpu, const int64_t *steps, tiling t,
                       bz_candidates *candidates) {
    bz_kernel_writer kernel;
    if (isinf(t.microseconds) ||
        !bz_begin_kernel(&kernel, candidates, node, t.blocks, (int)t.threads, 1,
                         "general.depthwise %dx%d strip%d staged %dx%dx%d", t.own.pixels,
                         t.own.width, t.own.rows, (int)t.deep, (int)t.across * t.own.pixels,
                         (int)t.slab))
        return;
    kernel.candidate.shared_bytes = (unsigned)(STAGES * t.stage_bytes);
    bz_define_portable(kernel.source, gpu, 1);
    bz_write_depthwise(kernel.source, node, t.own, steps);
    BZ_DEFINE(kernel.source, {"RESIDENT", t.resident}, {"STAGES", STAGES}, {"SLAB", t.slab},
              {"TILE_W", t.across}, {"TILE_D", t.deep});
    bz_end_kernel(&kernel,
                  "portable.cuh depthwise.cuh strips.cuh depthwise_stages.cuh depthwise_strips.cu",
                  t.microseconds);
}

void bz_offer_staged_strips(const bz_node *node, const bz_target *gpu, const int64_t *steps,
                            bz_candidates *candidates) {
    const int64_t across = node->shape.dims[2];
    const int *dilation = node->params.window.dilation;
    if (node->params.depth.planes < 2 || dilation[0] * dilation[1] > 1 ||
        !bz_is_narrow_float(bz_type_of(node->in[0])) || !bz_lies_in_pieces(&node->in[0]))
        return;
    for (int most = 7; most >= 4; most -= 3) {
        const int pixels = (int)bz_ceil_div(across, bz_ceil_div(across, most));
        offer_tile(node, gpu, steps, choose_tile(node, gpu, pixels), candidates);
    }
}
