// The ops whose kernels have no FP64, in terms of those whose kernels do. It is slow, and right.
#include "graph/core/internal.h"

#include <math.h>

#define LAST_OF_TWO (1U << 1) // as a set of axes

static bz_view with_number(bz_graph *graph, bz_scalar function, bz_view x, double number) {
    return bz_binary(graph, function, x, bz_float_constant(graph, number));
}

// a[...,M,K] times the transpose of b[...,N,K], whose leading axes are the same, as [B,M,N].
static bz_view multiply(bz_graph *graph, bz_view a, bz_view b) {
    bz_view in[] = {a, b};
    for (int i = 0; i < 2 && in[i].value; i++) {
        const brazen_shape shape = in[i].shape;
        in[i] = bz_reshape(graph, in[i],
                           BZ_SHAPE(bz_elements_between(shape, 0, shape.rank - 2),
                                    shape.dims[shape.rank - 2], shape.dims[shape.rank - 1]));
    }
    return bz_emit(graph, &bz_op_matmul, NULL, in, 2);
}

static bz_view linear(bz_graph *graph, const bz_node *node) {
    return bz_binary(graph, BZ_ADD, multiply(graph, node->in[0], node->in[1]), node->in[2]);
}

// x[B,H,W,C], padded by `before` and `after` on its two spatial axes.
static bz_view pad_image(bz_graph *graph, bz_view x, const int *before, const int *after,
                         bz_pad_mode mode, double fill) {
    return bz_pad(graph, x, (int64_t[]){0, before[0], before[1], 0},
                  (int64_t[]){0, after[0], after[1], 0}, mode, fill);
}

// The node's windows on a padded x[B,H,W,C], as [B,OH,OW,kh,kw,C].
static bz_view windows_of(bz_graph *graph, const bz_node *node, bz_view x) {
    const bz_window *window = &node->params.window;
    const int64_t *in = x.shape.dims, pixel = in[3], line = in[2] * pixel;
    const brazen_shape shape = BZ_SHAPE(in[0], node->shape.dims[1], node->shape.dims[2],
                                        window->size[0], window->size[1], pixel);
    const int64_t strides[] = {in[1] * line,
                               window->stride[0] * line,
                               window->stride[1] * pixel,
                               window->dilation[0] * line,
                               window->dilation[1] * pixel,
                               1};
    if (!x.value || !bz_graph_check_shape(graph, shape)) return (bz_view){0};
    const bz_layout layout = bz_layout_strided(shape.rank, shape.dims, strides, 0);
    return bz_restride(graph, x, shape, &layout);
}

static bz_view conv(bz_graph *graph, const bz_node *node) {
    const bz_op_params *params = &node->params;
    const int64_t *w = node->in[1].shape.dims, groups = params->groups, taps = w[1] * w[2];
    const int64_t pixels = bz_elements_between(node->shape, 0, 3);
    const bz_view padded = pad_image(graph, node->in[0], params->window.pad_before,
                                     params->window.pad_after, params->pad_mode, 0);
    bz_view rows =
        bz_reshape(graph, windows_of(graph, node, padded), BZ_SHAPE(pixels, taps, groups, w[3]));
    rows = bz_transpose(graph, rows, (int[]){2, 0, 1, 3});
    rows = bz_reshape(graph, rows, BZ_SHAPE(groups, pixels, taps * w[3]));
    const bz_view filters =
        bz_reshape(graph, node->in[1], BZ_SHAPE(groups, w[0] / groups, taps * w[3]));
    const bz_view sums = bz_transpose(graph, multiply(graph, rows, filters), (int[]){1, 0, 2});
    return bz_binary(graph, BZ_ADD, bz_reshape(graph, sums, node->shape), node->in[2]);
}

// `fill` pads as the window says, and `further_fill` beyond that.
static bz_view combine_windows(bz_graph *graph, const bz_node *node, bz_view x, double fill,
                               double further_fill, bz_combine combine) {
    const bz_op_params *params = &node->params;
    const int none[2] = {0}, further[] = {(int)params->pad_after[0], (int)params->pad_after[1]};
    x = pad_image(graph, x, params->window.pad_before, params->window.pad_after, BZ_PAD_CONSTANT,
                  fill);
    x = pad_image(graph, x, none, further, BZ_PAD_CONSTANT, further_fill);
    return bz_reduce(graph, windows_of(graph, node, x), 1U << 3 | 1U << 4, combine);
}

static bz_view pool(bz_graph *graph, const bz_node *node) {
    const bz_view x = node->in[0];
    if (node->params.combine == BZ_COMBINE_MAX)
        return combine_windows(graph, node, x, -INFINITY, -INFINITY, BZ_COMBINE_MAX);
    const bz_view ones = bz_broadcast(graph, bz_float_constant(graph, 1),
                                      BZ_SHAPE(1, x.shape.dims[1], x.shape.dims[2], 1));
    const bz_view counts =
        combine_windows(graph, node, ones, node->params.counts_padding, 0, BZ_COMBINE_SUM);
    const bz_view sums = combine_windows(graph, node, x, 0, 0, BZ_COMBINE_SUM);
    return bz_binary(graph, BZ_DIV, sums, with_number(graph, BZ_MAX, counts, 1));
}

// The middle axis of x[A,N,C], by `table`: its indices and its weights.
static bz_view resize_axis(bz_graph *graph, bz_view x, const bz_view *table) {
    const int64_t outputs = table[0].shape.dims[0], taps = table[0].shape.dims[1];
    const int64_t outer = x.shape.dims[0], inner = x.shape.dims[2];
    const bz_view column = bz_reshape(graph, table[0], BZ_SHAPE(outputs * taps, 1));
    const bz_view in[] = {x, bz_broadcast(graph, column, BZ_SHAPE(outer, outputs * taps, inner))};
    const bz_view sources = bz_reshape(graph, bz_emit(graph, &bz_op_gather, NULL, in, 2),
                                       BZ_SHAPE(outer, outputs, taps, inner));
    const bz_view weights = bz_reshape(graph, table[1], BZ_SHAPE(outputs, taps, 1));
    return bz_reduce(graph, bz_binary(graph, BZ_MUL, sources, weights), 1U << 2, BZ_COMBINE_SUM);
}

static bz_view resize(bz_graph *graph, const bz_node *node) {
    const int64_t *in = node->in[0].shape.dims, height = node->shape.dims[1];
    bz_view x = bz_reshape(graph, node->in[0], BZ_SHAPE(in[0], in[1], in[2] * in[3]));
    x = resize_axis(graph, x, node->in + 1);
    x = bz_reshape(graph, x, BZ_SHAPE(in[0] * height, in[2], in[3]));
    return resize_axis(graph, x, node->in + 3);
}

static bz_view norm(bz_graph *graph, const bz_node *node) {
    bz_view x = node->in[0];
    if (node->params.centred)
        x = bz_binary(graph, BZ_SUB, x, bz_reduce(graph, x, LAST_OF_TWO, BZ_COMBINE_MEAN));
    const bz_view variance =
        bz_reduce(graph, bz_binary(graph, BZ_MUL, x, x), LAST_OF_TWO, BZ_COMBINE_MEAN);
    const bz_view deviation =
        bz_unary(graph, BZ_SQRT, with_number(graph, BZ_ADD, variance, node->params.epsilon));
    return bz_binary(graph, BZ_DIV, x, deviation);
}

static bz_view softmax_of_rows(bz_graph *graph, bz_view x, bz_view highest) {
    const bz_view powers = bz_unary(graph, BZ_EXP, bz_binary(graph, BZ_SUB, x, highest));
    return bz_binary(graph, BZ_DIV, powers, bz_reduce(graph, powers, LAST_OF_TWO, BZ_COMBINE_SUM));
}

static bz_view softmax(bz_graph *graph, const bz_node *node) {
    const bz_view x = node->in[0];
    return softmax_of_rows(graph, x, bz_reduce(graph, x, LAST_OF_TWO, BZ_COMBINE_MAX));
}

static bz_view attention(bz_graph *graph, const bz_node *node) {
    const int64_t *q = node->in[0].shape.dims, keys = node->in[1].shape.dims[2];
    const brazen_shape rows = BZ_SHAPE(q[0] * q[1] * q[2], keys);
    bz_view scores = bz_reshape(graph, multiply(graph, node->in[0], node->in[1]), rows);
    scores = with_number(graph, BZ_MUL, scores, node->params.scale);
    if (node->main_count > 3) {
        bz_view bias = bz_reshape(graph, node->in[3], rows);
        if (node->main_count > 4)
            bias = bz_binary(graph, BZ_ADD, bias, bz_reshape(graph, node->in[4], rows));
        scores = bz_binary(graph, BZ_ADD, scores, bias);
        if (node->params.bias_masks)
            scores = bz_select(graph, with_number(graph, BZ_LESS_EQUAL, bias, BZ_MASKING_BIAS),
                               bias, scores);
    }
    const bz_view highest = bz_reduce(graph, scores, LAST_OF_TWO, BZ_COMBINE_MAX);
    const bz_view sees_nothing = with_number(graph, BZ_EQUAL, highest, -INFINITY);
    const bz_view zero = bz_float_constant(graph, 0);
    bz_view weights = bz_select(graph, sees_nothing, zero, softmax_of_rows(graph, scores, highest));
    weights = bz_reshape(graph, weights, BZ_SHAPE(q[0], q[1], q[2], keys));
    const bz_view values = bz_transpose(graph, node->in[2], (int[]){0, 1, 3, 2});
    const bz_view mixed = bz_reshape(graph, multiply(graph, weights, values),
                                     BZ_SHAPE(q[0], q[1], q[2], node->shape.dims[3]));
    return bz_transpose(graph, mixed, (int[]){0, 2, 1, 3});
}

bz_decomposition *bz_decomposition_of(const bz_op *op) {
    static const struct {
        const bz_op *op;
        bz_decomposition *decompose;
    } rows[] = {{&bz_op_linear, linear},      {&bz_op_conv, conv}, {&bz_op_pool, pool},
                {&bz_op_resize, resize},      {&bz_op_norm, norm}, {&bz_op_softmax, softmax},
                {&bz_op_attention, attention}};
    for (int i = 0; i < BZ_COUNT(rows); i++)
        if (rows[i].op == op) return rows[i].decompose;
    return NULL;
}
