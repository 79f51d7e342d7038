// The tactic for a Conv with one channel in each group: depthwise.cu, which is quickest to start,
// and depthwise_strips.cu, which does least work.
#include "compile/cuda/general/depthwise.h"

#include "passes/tools/views.h"
#include "passes/tools/volume.h"

#include <math.h>

static bool has_one_channel_in_groups(const bz_node *node) {
    bz_view volume;
    bz_depth depth;
    return node->in[1].shape.dims[3] == 1 || node->params.depth.planes ||
           (node->params.groups > 1 && !node->params.skips_zero_weights &&
            bz_find_volume(node, &volume, &depth));
}

bool bz_is_depthwise(const bz_node *node) {
    const bz_window *window = &node->params.window;
    return node->op == &bz_op_conv && node->params.groups == node->shape.dims[3] &&
           has_one_channel_in_groups(node) && bz_elements(node->in[0].shape) > 0 &&
           bz_is_constant(node->in[1]) && bz_is_constant(node->in[2]) &&
           window->size[1] * window->dilation[1] / bz_strip_spacing(window, 1) <= 40 &&
           window->size[1] * window->dilation[1] <= 160 && window->stride[1] <= 8;
}

bz_view bz_weights_by_tap(const bz_node *node) {
    const int64_t channels = node->shape.dims[3], taps = bz_elements(node->in[1].shape) / channels;
    const bz_layout order =
        bz_layout_strided(2, (int64_t[]){taps, channels}, (int64_t[]){1, taps}, 0);
    bz_view by_tap;
    return bz_reindex(node->in[1], &order, BZ_SHAPE(taps, channels), &by_tap) ? by_tap
                                                                              : (bz_view){0};
}

enum { THREADS = 128 };

// Under the window: several for a 3-D convolution.
static int planes_of(const bz_node *node) { return (int)node->in[1].shape.dims[3]; }

static int64_t count_along(int64_t size, int64_t length, int64_t spacing) {
    return bz_ceil_div(size, length * spacing) * spacing;
}

static int64_t count_workers(const bz_node *node, bz_share own, bool in_strips) {
    const bz_window *window = &node->params.window;
    const int64_t *out = node->shape.dims;
    return out[0] * count_along(out[1], own.rows, in_strips ? bz_strip_spacing(window, 0) : 1) *
           count_along(out[2], own.pixels, in_strips ? bz_strip_spacing(window, 1) : 1) *
           (out[3] / own.width);
}

void bz_write_depthwise(FILE *source, const bz_node *node, bz_share own, const int64_t *steps) {
    const int64_t *out = node->shape.dims;
    const bz_window *window = &node->params.window;
    bz_view in[] = {node->in[0], bz_weights_by_tap(node)};
    bz_node by_tap = *node;
    by_tap.in = in;
    bz_define_window(source, node);
    BZ_DEFINE(source, {"IMAGES", out[0]}, {"CHANNELS", out[3]}, {"WIDTH", own.width},
              {"PIXELS", own.pixels}, {"EDGE", node->params.pad_mode == BZ_PAD_EDGE},
              {"RELU_INPUT", node->params.relu_input});
    const bz_depth depth = node->params.depth.planes ? node->params.depth : (bz_depth){1, 1, 1, 1};
    BZ_DEFINE(source, {"PLANES", depth.planes}, {"OUT_D", depth.windows},
              {"STRIDE_D", depth.stride}, {"IN_D", depth.size}, {"PAD_D", depth.before});
    if (bz_multiplies_levels(node)) fputs("#define HAS_SCALES\n", source);
    for (int i = 0; i < node->main_count; i++)
        bz_cuda_write_reader(source, i == 1 ? &by_tap : node, i, out[3], own.width);
    bz_cuda_write_epilogue(source, node, out[3], own.width);
    if (!steps) return;
    BZ_DEFINE(source, {"ROWS", own.rows}, {"SPAN", bz_span_of(window, own)},
              {"OPEN", bz_open_rows(window)}, {"TURNS", own.rows + bz_open_rows(window) - 1},
              {"SPACING_H", bz_strip_spacing(window, 0)},
              {"SPACING_W", bz_strip_spacing(window, 1)}, {"Y_STEP", steps[1]},
              {"X_STEP", steps[2]});
    bz_cuda_write_position(source, "pixel_at", &node->in[0].layout, out[3]);
}

static bool begin(bz_kernel_writer *kernel, const bz_node *node, bz_share own, const int64_t *steps,
                  bz_candidates *candidates) {
    char strip[24] = "";
    if (own.rows > 1) snprintf(strip, sizeof strip, " strip%d", own.rows);
    if (!bz_begin_kernel(kernel, candidates, node,
                         bz_ceil_div(count_workers(node, own, steps), THREADS), THREADS, 1,
                         "general.depthwise %dx%d%s", own.pixels, own.width, strip))
        return false;
    bz_write_depthwise(kernel->source, node, own, steps);
    return true;
}

static int width_for(const bz_node *node, int most) {
    return bz_width_dividing(node->shape.dims[3], (int)bz_min(most, bz_full_width(node)));
}

// ---- One row for each thread ----

static void offer_row(const bz_node *node, const bz_target *gpu, bz_share own,
                      bz_candidates *candidates) {
    const bz_window *window = &node->params.window;
    bz_kernel_writer kernel;
    if (!begin(&kernel, node, own, NULL, candidates)) return;
    bz_define_redo(kernel.source, node, false);
    const int lines = planes_of(node) * window->size[0], taps = lines * window->size[1];
    const double loads = taps + lines * (window->size[1] + (own.pixels - 1) * window->stride[1]);
    const double per_thread = taps * own.width * own.pixels + loads * (4 + 1.5 * own.width);
    const double waiting =
        0.07 * fmax(taps - 9, 0); // for loads, of which only so many are in flight
    const double turns =
        fmax((double)count_workers(node, own, false) / (128. * gpu->multiprocessors), 2);
    bz_end_kernel(&kernel, "redo.cuh depthwise.cuh depthwise.cu",
                  bz_memory_estimate(node) + turns * per_thread / 1200 + waiting);
}

static void offer_rows(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    static const bz_share shares[] = {{8, 1}, {8, 4}, {4, 2}, {4, 4}, {2, 1}, {2, 2}, {2, 7}};
    for (const bz_share *most = shares; most < shares + BZ_COUNT(shares); most++) {
        const bz_share own = {width_for(node, most->width),
                              (int)bz_min(most->pixels, node->shape.dims[2]), 1};
        if (most->width * node->params.window.size[1] <= 64) offer_row(node, gpu, own, candidates);
    }
}

// ---- Strips ----

typedef struct {
    int resident; // blocks on a multiprocessor; 0 if a thread's registers do not suffice
    double microseconds;
} strip_cost;

static strip_cost cost_of_strips(const bz_node *node, const bz_target *gpu, bz_share own) {
    const bz_window *window = &node->params.window;
    const int taps = planes_of(node) * window->size[0] * window->size[1],
              results = own.pixels * own.width;
    const int open = bz_open_rows(window), span = bz_span_of(window, own);
    const int loads = planes_of(node) * window->stride[0] * span;
    const int words =
        (int)bz_ceil_div(own.width * (int64_t)brazen_dtype_size(node->in[0].value->dtype), 4);
    const int registers = (taps + span) * own.width + open * results + loads * words +
                          (node->in_count - node->main_count) * results / 2 + 36 +
                          2 * own.width * bz_multiplies_levels(node);
    if (registers > 240) return (strip_cost){0};
    const int resident = (int)bz_min(65536 / (THREADS * registers), 6);

    const int turns = own.rows + open - 1;
    const double instructions = (open > 3 ? own.rows : turns) * results * taps +
                                own.rows * results * (2 + node->epilogue.count) +
                                turns * (loads * (own.width + 3) + 25) + taps * (own.width + 1);
    const int64_t blocks =
        bz_ceil_div(count_workers(node, own, true), THREADS * gpu->multiprocessors);
    const double issuing = (double)blocks * instructions / 1350;
    const double moving = bz_memory_estimate(node) * (words == 1 ? 1.15 : 1);
    const double waiting = (double)bz_ceil_div(blocks, resident) * (turns + 2) * 0.33;
    return (strip_cost){resident, cbrt(pow(moving, 3) + pow(issuing, 3) + pow(waiting, 3))};
}

// With the number of rows that is expected to be best.
static void offer_strip(const bz_node *node, const bz_target *gpu, bz_share own,
                        const int64_t *steps, bz_candidates *candidates) {
    const int64_t height =
        bz_ceil_div(node->shape.dims[1], bz_strip_spacing(&node->params.window, 0));
    strip_cost best = {0, INFINITY};
    for (int64_t strips = bz_ceil_div(height, 64); height >= 3 * strips; strips += 1 + strips / 4) {
        const bz_share other = {own.width, own.pixels, (int)bz_ceil_div(height, strips)};
        const strip_cost cost = cost_of_strips(node, gpu, other);
        if (cost.resident == 0 || cost.microseconds >= best.microseconds) continue;
        best = cost;
        own = other;
    }
    bz_kernel_writer kernel;
    if (best.resident == 0 || bz_cuda_run_length(&node->in[0], own.width) < own.width ||
        !begin(&kernel, node, own, steps, candidates))
        return;
    BZ_DEFINE(kernel.source, {"RESIDENT", best.resident});
    bz_end_kernel(&kernel, "depthwise.cuh strips.cuh depthwise_lines.cuh depthwise_strips.cu",
                  best.microseconds);
}

static void offer_strips(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    static const bz_share shares[] = {{8, 2}, {4, 4}, {4, 2}, {2, 7}, {2, 4}};
    const bz_op_params *params = &node->params;
    const int64_t across = bz_ceil_div(node->shape.dims[2], bz_strip_spacing(&params->window, 1));
    brazen_shape image = node->in[0].shape;
    image.dims[0] = 1;
    bz_layout images, within;
    int64_t steps[4];
    if (params->pad_mode == BZ_PAD_EDGE || params->skips_zero_weights ||
        params->window.dilation[0] > bz_strip_spacing(&params->window, 0) ||
        params->window.stride[0] > params->window.size[0] || params->window.size[0] > 15 ||
        !bz_layout_split(&node->in[0].layout, bz_elements(image), &images, &within) ||
        !bz_layout_strides(&within, image, steps))
        return;
    for (const bz_share *most = shares; most < shares + BZ_COUNT(shares); most++) {
        const int pixels = (int)bz_ceil_div(across, bz_ceil_div(across, most->pixels));
        offer_strip(node, gpu, (bz_share){width_for(node, most->width), pixels}, steps, candidates);
    }
    bz_offer_staged_strips(node, gpu, steps, candidates);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    if (!bz_is_depthwise(node) || planes_of(node) != bz_max(node->params.depth.planes, 1) ||
        !bz_weights_by_tap(node).value)
        return;
    offer_rows(node, gpu, candidates);
    offer_strips(node, gpu, candidates);
}

const bz_tactic bz_depthwise_conv = {&bz_op_conv, false, offer, .reads_volumes = true};
