// The tactic for a Conv with one channel in each group: depthwise.cu.
#include "compile/cuda/general/general.h"

#include <math.h>

bool bz_is_depthwise(const bz_node *node) {
    const bz_window *window = &node->params.window;
    return node->op == &bz_op_conv && node->params.groups == node->shape.dims[3] &&
           node->in[1].shape.dims[3] == 1 && bz_elements(node->in[0].shape) > 0 &&
           bz_is_constant(node->in[1]) && bz_is_constant(node->in[2]) &&
           window->size[1] * window->dilation[1] <= 40 && window->stride[1] <= 8;
}

static void offer_share(const bz_node *node, const bz_target *gpu, int most_channels,
                        int most_pixels, bz_candidates *candidates) {
    const int64_t *out = node->shape.dims;
    const bz_window *window = &node->params.window;
    const int width = bz_width_dividing(out[3], (int)bz_min(most_channels, bz_full_width(node)));
    const int pixels = (int)bz_min(most_pixels, out[2]), threads = 128;
    const int64_t workers = out[0] * out[1] * bz_ceil_div(out[2], pixels) * (out[3] / width);
    const int taps = window->size[0] * window->size[1];
    bz_view in[2];
    bz_node by_tap = *node;
    by_tap.in = in;
    in[1] = node->in[1];
    const bz_layout order =
        bz_layout_strided(2, (int64_t[]){taps, out[3]}, (int64_t[]){1, taps}, 0);
    bz_kernel_writer kernel;
    if (!bz_layout_compose(&node->in[1].layout, &order, &in[1].layout) ||
        !bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(workers, threads), threads, 1,
                         "general.depthwise %dx%d", pixels, width))
        return;
    bz_define_window(kernel.source, node);
    BZ_DEFINE(kernel.source, {"IMAGES", out[0]}, {"CHANNELS", out[3]}, {"WIDTH", width},
              {"PIXELS", pixels}, {"EDGE", node->params.pad_mode == BZ_PAD_EDGE},
              {"RELU_INPUT", node->params.relu_input});
    for (int i = 0; i < 3; i++)
        bz_cuda_write_reader(kernel.source, i == 1 ? &by_tap : node, i, out[3], width);
    bz_cuda_write_float(kernel.source, "EPSILON", 0);
    bz_define_redo(kernel.source, node, false);
    bz_cuda_write_epilogue(kernel.source, node, out[3], width);
    const double loads =
        taps + window->size[0] * (window->size[1] + (pixels - 1) * window->stride[1]);
    const double per_thread = taps * width * pixels + loads * (4 + 1.5 * width);
    const double turns = fmax((double)workers / (128. * gpu->multiprocessors), 2);
    bz_end_kernel(&kernel, "redo.cuh depthwise.cu",
                  bz_memory_estimate(node) + turns * per_thread / 1700);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    static const int shares[][2] = {{8, 1}, {8, 4}, {4, 2}, {4, 4}, {2, 1}, {2, 2}, {2, 7}};
    for (int i = 0; i < BZ_COUNT(shares) && bz_is_depthwise(node); i++)
        if (shares[i][0] * node->params.window.size[1] <= 64)
            offer_share(node, gpu, shares[i][0], shares[i][1], candidates);
}

const bz_tactic bz_depthwise_conv = {&bz_op_conv, false, offer};
