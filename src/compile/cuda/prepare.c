// Lays out the operands of products, convolutions and attention as tensor-core kernels load them:
// in rows of whole 16-byte pieces.
#include "compile/cuda/prepare_weights.h"

#include "base/number.h"
#include "compile/cuda/arrange_joins.h"
#include "compile/cuda/fill_pieces.h"
#include "compile/cuda/general/general.h"
#include "compile/cuda/hopper/product.h"
#include "compile/cuda/merge_groups.h"
#include "compile/cuda/portable/portable.h"
#include "compile/cuda/portable/rounded_attention.h"
#include "compile/cuda/shuffles.h"
#include "compile/cuda/tensor_cores.h"
#include "compile/cuda/widen_channels.h"
#include "passes/tools/draft.h"
#include "passes/tools/range_rounding.h"
#include "passes/tools/volume.h"

static int piece_of(bz_view view) { return bz_piece_elements(view.value->dtype); }

static bool is_port(const bz_graph *graph, const bz_value *value) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].view.value == value) return true;
    return value->is_input;
}

// Looks through a Map that only copies or narrows, since the copy that follows can do that too.
static bz_view before_copying(bz_view view) {
    const bz_node *copy = view.value->producer;
    if (!copy || copy->op != &bz_op_map || view.value->uses > 1 || copy->out_count > 1) return view;
    const bz_term *stored = &copy->epilogue.terms[copy->epilogue.outputs[0]];
    if (stored->function != BZ_OPERAND) return view;
    const bz_view source = copy->in[stored->integer];
    bz_layout layout;
    if (bz_layout_invert(&copy->out[0].layout, &layout) &&
        bz_layout_compose(&layout, &view.layout, &layout) &&
        bz_layout_compose(&source.layout, &layout, &layout))
        return (bz_view){source.value, view.shape, layout};
    return view;
}

// A padded copy of the view, in the view's own type, stored densely or through `layout`.
static bz_view padded_copy(bz_graph *graph, bz_view view, const bz_op_params *padding,
                           const bz_layout *layout) {
    const bz_view source = before_copying(view);
    bz_view padded = bz_emit(graph, &bz_op_pad, padding, &source, 1);
    if (!padded.value) return padded;
    if (bz_is_constant(padded)) return bz_materialize(graph, padded, view.value->dtype);
    bz_node *pad = padded.value->producer;
    padded.value = bz_new_value(graph, view.value->dtype, padded.value->elements);
    if (layout) padded.layout = *layout;
    bz_set_output(graph, pad, 0, padded, pad->epilogue.outputs[0]);
    return padded;
}

// The window's padding, which the window then no longer has.
static bz_op_params take_padding(bz_op_params *conv) {
    bz_op_params padding = {.pad_mode = conv->pad_mode};
    for (int axis = 0; axis < 2; axis++) {
        padding.pad_before[1 + axis] = conv->window.pad_before[axis];
        padding.pad_after[1 + axis] = conv->window.pad_after[axis];
        conv->window.pad_before[axis] = conv->window.pad_after[axis] = 0;
    }
    conv->pad_mode = BZ_PAD_CONSTANT;
    return padding;
}

// What a stem reads: pictures, or the planes of a video with their padding left out.
typedef struct {
    bz_view pictures;
    bz_depth depth;
} stem;

// Each plane's row of the window is loaded by itself, so it must be long enough.
static bool find_video(const bz_node *conv, stem *found) {
    enum { LEAST_ROW = 32 };
    const bz_window *window = &conv->params.window;
    if (bz_multiplies_levels(conv) || conv->params.pad_mode != BZ_PAD_CONSTANT ||
        !bz_find_volume(conv, &found->pictures, &found->depth))
        return false;
    const int64_t channels = found->pictures.shape.dims[3];
    bz_skip_depth_padding(&found->pictures, &found->depth);
    return channels <= 4 && channels * window->stride[0] * window->size[1] >= LEAST_ROW &&
           found->depth.stride < found->depth.planes && found->depth.windows > 1;
}

static bool find_stem(const bz_node *node, stem *found) {
    const bz_window *window = &node->params.window;
    if (node->op != &bz_op_conv || window->dilation[0] > 1 || window->dilation[1] > 1 ||
        window->stride[0] > 4 || window->stride[1] > 8)
        return false;
    if (find_video(node, found)) return true;
    const int64_t channels = node->in[0].shape.dims[3];
    *found = (stem){node->in[0], {1, 1, 1, 1}};
    return channels <= 4 || (channels < 16 && channels % 8);
}

// Gives a video's planes an axis of their own, along which they are padded too.
static bz_view pad_planes(const stem *input, bz_op_params *padding) {
    const bz_depth *depth = &input->depth;
    bz_view x = input->pictures;
    if (depth->planes == 1) return x;
    const int64_t *dims = input->pictures.shape.dims;
    x.shape = BZ_SHAPE(dims[0] / depth->size, depth->size, dims[1], dims[2], dims[3]);
    for (int axis = 4; axis > 1; axis--) {
        padding->pad_before[axis] = padding->pad_before[axis - 1];
        padding->pad_after[axis] = padding->pad_after[axis - 1];
    }
    padding->pad_before[1] = depth->before;
    padding->pad_after[1] = bz_planes_after(depth);
    return x;
}

// An image with a few channels would leave tensor cores nearly empty. Stored with each group of
// `stride` rows interleaved, a whole row of the window lies together, and can be read as the
// channels of one pixel that overlaps its neighbours. ResNet's 7x7 stem becomes 4 taps of 56.
static void widen_stem(bz_graph *graph, bz_node *node, const stem *input, bz_weight_order *order) {
    const bz_window window = node->params.window;
    const bz_depth *depth = &input->depth;
    const int64_t *in = input->pictures.shape.dims, *out = node->shape.dims;
    const int64_t down = window.stride[0], across = window.stride[1];
    const int piece = piece_of(node->in[0]);
    const bz_node *maker = node->in[0].value->producer;
    const bool may_meet_nan =
        !bz_multiplies_levels(node) && !(maker && bz_is_range_rounding(maker));
    int64_t channels = in[3];
    while (down * across * channels % piece) channels++;
    const int64_t pixel = down * channels, k_size = bz_round_up(window.size[1] * pixel, piece);
    const int64_t taps = bz_ceil_div(window.size[0], down), rows = out[1] - 1 + taps;
    const int64_t height = bz_round_up(bz_max(rows * down, window.pad_before[0] + in[1]), down);
    const int64_t width = bz_round_up(
        bz_max((out[2] - 1) * across + bz_ceil_div(k_size, pixel), window.pad_before[1] + in[2]),
        across);

    bz_op_params padding = take_padding(&node->params);
    padding.pad_after[1] = height - window.pad_before[0] - in[1];
    padding.pad_after[2] = width - window.pad_before[1] - in[2];
    padding.pad_after[3] = channels - in[3];
    const int64_t videos = out[0] / depth->windows, plane = height * width * channels;
    const int64_t planes = (depth->windows - 1) * depth->stride + depth->planes;
    const bz_layout interleaved =
        bz_layout_strided(4, (int64_t[]){videos * planes * height / down, down, width, channels},
                          (int64_t[]){width * pixel, channels, pixel, 1}, 0);
    const bz_view unpadded = pad_planes(input, &padding);
    bz_view x = padded_copy(graph, unpadded, &padding, &interleaved);
    x.shape = BZ_SHAPE(out[0], rows, out[2], depth->planes * k_size);
    x.layout = bz_layout_strided(
        6, (int64_t[]){videos, depth->windows, rows, out[2], depth->planes, k_size},
        (int64_t[]){planes * plane, depth->stride * plane, width * pixel, across * pixel, plane, 1},
        0);
    bz_set_operand(graph, node, 0, x);
    node->params.window = (bz_window){{(int)taps, 1}, {1, 1}, {1, 1}};
    // The wider window also reads pixels that the true one does not.
    if (may_meet_nan)
        node->params.skips_zero_weights |= k_size > window.size[1] * pixel || window.size[0] % down;
    *order = (bz_weight_order){.shape = BZ_SHAPE(out[3], taps, 1, depth->planes * k_size),
                               .planes = depth->planes,
                               .rows_together = down,
                               .strides = {depth->planes * k_size, channels, pixel, k_size}};
}

static void pad_channels(bz_graph *graph, bz_node *node, bz_weight_order *order) {
    const int last = node->in[0].shape.rank - 1;
    const int64_t channels = node->in[0].shape.dims[last],
                  padded = bz_round_up(channels, piece_of(node->in[0]));
    bz_op_params padding = {0};
    padding.pad_after[last] = padded - channels;
    bz_set_operand(graph, node, 0, padded_copy(graph, node->in[0], &padding, NULL));
    order->shape.dims[last] = padded;
    *order = bz_plain_weight_order(order->shape);
}

static void make_mappable(bz_graph *graph, bz_node *node, int operand) {
    const bz_view view = node->in[operand];
    if (!view.value || view.shape.dims[view.shape.rank - 1] % piece_of(view)) return;
    bz_tensor_map map;
    bz_depth depth;
    const bool mappable = view.shape.rank == 4
                              ? bz_map_of_view(view, &map) || bz_map_of_volume(node, &map, &depth)
                              : bz_hopper_can_map(view, view.shape.dims[1]);
    if (!mappable || is_port(graph, view.value))
        bz_set_operand(graph, node, operand,
                       bz_materialize(graph, before_copying(view), view.value->dtype));
}

static void lay_out_product(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    const bz_view x = node->in[0];
    const bool on_hopper = bz_hopper_wants_product(node, gpu);
    bz_weight_order order = bz_plain_weight_order(node->in[1].shape);
    if (bz_suits_tensor_cores(node)) {
        stem input;
        if (find_stem(node, &input)) widen_stem(graph, node, &input, &order);
        else if (x.shape.dims[x.shape.rank - 1] % piece_of(x) && !node->params.normalize_input)
            pad_channels(graph, node, &order);
        if (on_hopper && node->params.pad_mode == BZ_PAD_EDGE && graph->status == BRAZEN_OK &&
            !bz_window_allows_patches(&node->params.window)) {
            const bz_op_params padding = take_padding(&node->params);
            bz_set_operand(graph, node, 0, padded_copy(graph, node->in[0], &padding, NULL));
        }
        make_mappable(graph, node, 0);
    }
    order.for_hopper = bz_hopper_orders_weights(node, gpu) &&
                       order.shape.dims[order.shape.rank - 1] % piece_of(x) == 0;
    const brazen_dtype dtype = bz_type_of(node->in[bz_multiplies_levels(node)]);
    bz_prepare_weights(graph, node, dtype, &order);
    if (graph->status != BRAZEN_OK || !bz_is_depthwise(node)) return;
    const bz_view by_tap = bz_transpose(graph, node->in[1], (int[]){1, 2, 3, 0});
    const bz_view stored = bz_materialize(graph, by_tap, dtype);
    bz_set_operand(graph, node, 1, bz_transpose(graph, stored, (int[]){3, 0, 1, 2}));
}

static void prepare_product(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    bz_value *old_weights = node->in[1].value;
    bz_merge_narrow_groups(graph, node, gpu);
    lay_out_product(graph, node, gpu);
    bz_drop_if_unused(graph, old_weights); // so that only one layer's are held twice
    bz_remove_dead_near(graph, node);
}

// Where a few small results have very long sums, chunks of those become a batch, which fills the
// GPU, and a Reduce adds them.
static void split_long_sums(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    enum { TILE = 64, LEAST_CHUNK = 512 };
    const int64_t *out = node->shape.dims, k_size = node->in[0].shape.dims[2];
    const int64_t blocks = out[0] * bz_ceil_div(out[1], TILE) * bz_ceil_div(out[2], TILE);
    int64_t chunks = bz_min(3 * (int64_t)gpu->multiprocessors / blocks, k_size / LEAST_CHUNK);
    while (chunks > 1 && k_size % chunks) chunks--;
    if (chunks < 3) return;
    bz_view in[2];
    for (int i = 0; i < 2; i++) {
        in[i] =
            bz_reshape(graph, node->in[i], BZ_SHAPE(out[0], out[1 + i], chunks, k_size / chunks));
        in[i] = bz_reshape(graph, bz_transpose(graph, in[i], (int[]){0, 2, 1, 3}),
                           BZ_SHAPE(out[0] * chunks, out[1 + i], k_size / chunks));
        if (bz_type_of(in[i]) != bz_type_of(node->in[i])) return;
    }
    bz_view parts = bz_reshape(graph, bz_emit(graph, &bz_op_matmul, &node->params, in, 2),
                               BZ_SHAPE(out[0], chunks, out[1] * out[2]));
    const bz_node sum = {&bz_op_reduce,
                         {.combine = BZ_COMBINE_SUM},
                         BZ_SHAPE(out[0], out[1] * out[2]),
                         &parts,
                         .main_count = 1};
    bz_draft draft = {0};
    for (int i = 0; i < node->out_count; i++)
        bz_draft_output(&draft, node->out[i],
                        bz_draft_copy(&draft, node, node->epilogue.outputs[i], NULL));
    if (parts.value && bz_finish_draft(&draft)) bz_commit_draft(graph, &sum, &draft);
}

// A copy pays for itself once each element is used many times.
static void prepare_matmul(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    if (bz_is_in_rounded_attention(node, gpu)) return;
    if (bz_is_slim_matmul(node, gpu)) {
        split_long_sums(graph, node, gpu);
        return;
    }
    const int64_t *out = node->shape.dims, k_size = node->in[0].shape.dims[2];
    for (int i = 0; i < 2 && bz_min(out[1], out[2]) >= 16 && k_size >= 16; i++) {
        const bz_view view = node->in[i];
        if (!view.value || !bz_mma_type(node) || bz_lies_in_pieces(&view)) continue;
        const bz_op_params padding = {
            .pad_after = {0, 0, bz_round_up(k_size, piece_of(view)) - k_size}};
        bz_set_operand(graph, node, i, padded_copy(graph, view, &padding, NULL));
    }
}

static void prepare_attention(bz_graph *graph, bz_node *node, const bz_target *gpu) {
    (void)gpu;
    if (!bz_is_narrow_float(node->in[0].value->dtype)) return;
    for (int operand = 0; operand < 3; operand++) make_mappable(graph, node, operand);
}

static const struct {
    const bz_op *op;
    void (*prepare)(bz_graph *graph, bz_node *node, const bz_target *gpu);
} preparers[] = {{&bz_op_linear, prepare_product},
                 {&bz_op_conv, prepare_product},
                 {&bz_op_matmul, prepare_matmul},
                 {&bz_op_attention, prepare_attention}};

brazen_status bz_cuda_prepare(bz_graph *graph, const bz_target *gpu, brazen_error *err) {
    bz_shuffle_in_weights(graph);
    bz_fill_pieces(graph);
    bz_widen_channels(graph);
    bz_arrange_joins(graph);
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        graph->cursor = node;
        for (int i = 0; i < BZ_COUNT(preparers); i++)
            if (preparers[i].op == node->op) preparers[i].prepare(graph, node, gpu);
    }
    graph->cursor = NULL;
    bz_remove_dead(graph);
    BZ_TRY(bz_graph_status(graph, err));
    return bz_graph_verify(graph, err);
}
