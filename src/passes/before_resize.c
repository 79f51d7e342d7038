// Products move before an upsampling, where there are fewer pixels. A Linear simply changes places
// with it. A Conv becomes a Linear that gives each tap's share for each input pixel, and a Resize
// that gathers those shares.
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/resampling.h"

// Entries that stand for padding have no weight, but a NaN in the pixel that they name would still
// come through. So they name a pixel that the output reads anyway.
static void redirect_unweighted(int32_t *indices, const float *weights, int64_t count) {
    int64_t weighted = 0;
    while (weighted < count - 1 && weights[weighted] == 0) weighted++;
    for (int64_t i = 0; i < count; i++)
        if (weights[i] == 0) indices[i] = indices[weighted];
}

// Writes the index and weight tables of a Resize whose input has a pixel for each tap.
static void write_tables(bz_graph *graph, const bz_resampling *along, int64_t outputs,
                         bz_view *tables) {
    const int taps = along->conv->window.size[along->axis];
    const int64_t sources = bz_source_count(along);
    const brazen_shape shape = BZ_SHAPE(outputs, taps * sources);
    void *data;
    tables[0] = bz_new_constant(graph, BRAZEN_I32, shape, &data);
    const bz_matrix weights = bz_new_matrix(graph, shape);
    tables[1] = weights.view;
    for (int64_t i = 0; data && weights.data && i < bz_elements(shape); i++) {
        const int tap = (int)(i / sources % taps);
        int64_t index;
        weights.data[i] = bz_source_of_tap(along, i / sources / taps, tap, i % sources, &index);
        ((int32_t *)data)[i] = (int32_t)(index * taps + tap);
    }
    for (int64_t i = 0; data && weights.data && i < bz_elements(shape); i += weights.columns)
        redirect_unweighted((int32_t *)data + i, weights.data + i, weights.columns);
}

// `weights` are [O,kh,kw,C], and the result has the shape `output`.
static bz_view emit_swapped(bz_graph *graph, const bz_node *resize, const bz_op_params *conv,
                            bz_view weights, brazen_shape output) {
    const bz_view x = resize->in[0];
    const int64_t *dims = x.shape.dims, shares = bz_elements(weights.shape) / dims[3];
    weights = bz_transpose(graph, weights, (int[]){1, 2, 0, 3});
    const bz_view products =
        bz_emit_linear(graph, bz_reshape(graph, x, BZ_SHAPE(dims[0] * dims[1] * dims[2], dims[3])),
                       bz_reshape(graph, weights, BZ_SHAPE(shares, dims[3])), (bz_view){0});
    bz_view in[5] = {bz_shuffle_pixels(
        graph, bz_reshape(graph, products, BZ_SHAPE(dims[0], dims[1], dims[2], shares)),
        conv->window.size[0], conv->window.size[1])};
    for (int axis = 0; axis < 2; axis++)
        write_tables(graph, &(bz_resampling){resize, conv, axis}, output.dims[1 + axis],
                     &in[1 + 2 * axis]);
    const bz_view resized = bz_emit(graph, &bz_op_resize, &resize->params, in, BZ_COUNT(in));
    bz_inherit_modules(graph, resized, resize);
    return resized;
}

static bool swapping_pays(const bz_node *node, const bz_node *resize, int64_t taps, int64_t outputs,
                          const bz_pass_options *options) {
    const int64_t input = bz_elements(resize->in[0].shape), in_channels = resize->shape.dims[3];
    const int64_t shares = taps * bz_channels(node->shape), pixels = input / in_channels;
    const int64_t sources = resize->in[1].shape.dims[1] * resize->in[3].shape.dims[1];
    const double after = bz_product_cost(options, input, pixels, in_channels, shares) +
                         bz_resize_cost(options, pixels * shares, outputs, taps * sources);
    return pixels * taps < INT32_MAX &&
           bz_is_cheaper(after, bz_node_cost(options, node) + bz_node_cost(options, resize));
}

static bool has_window_in_padding(const bz_window *window) {
    for (int axis = 0; axis < 2; axis++)
        if (bz_max(window->pad_before[axis], window->pad_after[axis]) >
            (int64_t)(window->size[axis] - 1) * window->dilation[axis])
            return true;
    return false;
}

bool bz_multiply_before_resizing(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    static const bz_op_params pointwise = {.window = {{1, 1}, {1, 1}, {1, 1}}};
    const bool is_conv = node->op == &bz_op_conv;
    const bz_op_params *params = is_conv ? &node->params : &pointwise;
    const bz_view x = node->in[0];
    const bz_node *resize = bz_plain_producer(x, &bz_op_resize);
    const int64_t in_channels = bz_channels(x.shape), channels = bz_channels(node->shape);
    bz_layout rows;
    if (!resize || x.value->uses != 1 || params->groups > 1 || params->skips_zero_weights ||
        has_window_in_padding(&params->window) || resize->shape.dims[3] != in_channels ||
        !bz_is_float(x.value->dtype) || !bz_whole_rows(&x.layout, in_channels, &rows) ||
        (is_conv && !(bz_is_dense(x) && bz_same_shape(x.shape, resize->shape))) ||
        bz_widened_type(graph, x.value, options))
        return false;
    brazen_shape output = is_conv ? node->shape : resize->shape;
    output.dims[3] = channels;
    const int *size = params->window.size;
    if (!swapping_pays(node, resize, (int64_t)size[0] * size[1], bz_elements(output), options))
        return false;

    // The bias comes last, so it does not matter what the Resize's weights sum to.
    const bz_view weights =
        bz_reshape(graph, node->in[1], BZ_SHAPE(channels, size[0], size[1], in_channels));
    const bz_view result =
        bz_binary(graph, BZ_ADD, emit_swapped(graph, resize, params, weights, output), node->in[2]);
    bz_replace_result(graph, node,
                      is_conv ? result : bz_take_rows(graph, result, &rows, node->shape));
    return true;
}
