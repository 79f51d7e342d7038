// A Linear before a Conv moves into the Conv's weights. The Linear's bias reaches each tap, but
// not through zero padding, so at the borders it becomes a table.
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/weights.h"

#include <math.h>

// Each plan has its own border tables, so only a device's first plan may have larger ones.
#define SMALL_TABLE_ELEMENTS 32768

static bool pads_with_zeros(const bz_op_params *params) {
    const bz_window *window = &params->window;
    return params->pad_mode == BZ_PAD_CONSTANT && (window->pad_before[0] || window->pad_before[1] ||
                                                   window->pad_after[0] || window->pad_after[1]);
}

static bool is_inside(const bz_window *window, int axis, int64_t output, int tap, int64_t size) {
    const int64_t at = output * window->stride[axis] + (int64_t)tap * window->dilation[axis] -
                       window->pad_before[axis];
    return at >= 0 && at < size;
}

// Takes from each pixel the biases [kh,kw,O] of the taps that fall in the padding.
static bz_view border_table(bz_graph *graph, const bz_window *window, brazen_shape input,
                            brazen_shape output, const float *tap_biases) {
    const int64_t channels = output.dims[3];
    const bz_matrix table =
        bz_new_matrix(graph, BZ_SHAPE(output.dims[1], output.dims[2], channels));
    for (int64_t pixel = 0; table.data && pixel < table.rows; pixel++) {
        for (int tap = 0; tap < window->size[0] * window->size[1]; tap++) {
            if (is_inside(window, 0, pixel / output.dims[2], tap / window->size[1],
                          input.dims[1]) &&
                is_inside(window, 1, pixel % output.dims[2], tap % window->size[1], input.dims[2]))
                continue;
            for (int64_t channel = 0; channel < channels; channel++)
                table.data[pixel * channels + channel] -= tap_biases[tap * channels + channel];
        }
    }
    return table.view;
}

static bz_view emit_merged(bz_graph *graph, const bz_op_params *params, bz_view x, bz_view weights,
                           bz_matrix bias, bz_matrix tap_biases) {
    if (!bias.data || !tap_biases.data) return (bz_view){0};
    for (int64_t tap = 0; tap < tap_biases.rows; tap++)
        for (int64_t channel = 0; channel < bias.columns; channel++)
            bias.data[channel] += tap_biases.data[tap * bias.columns + channel];
    const bz_view conv = bz_emit(graph, &bz_op_conv, params, (bz_view[]){x, weights, bias.view}, 3);
    double number;
    if (!conv.value || !pads_with_zeros(params) ||
        (bz_is_uniform(tap_biases.view, &number) && number == 0))
        return conv;
    return bz_binary(graph, BZ_ADD, conv,
                     border_table(graph, &params->window, x.shape, conv.shape, tap_biases.data));
}

// The Linear that alone feeds the Conv, if the Conv's pixels are `*rows` of its result.
static const bz_node *find_linear(const bz_graph *graph, const bz_node *conv,
                                  const bz_pass_options *options, bz_layout *rows) {
    const bz_view x = conv->in[0];
    const bz_node *linear = bz_plain_producer(x, &bz_op_linear);
    return linear && x.value->uses == 1 && conv->params.groups == 1 &&
                   bz_whole_rows(&x.layout, x.shape.dims[3], rows) &&
                   !bz_widened_type(graph, x.value, options)
               ? linear
               : NULL;
}

// `merged` is the cost of a Conv that reads what the Linear reads, and makes `outputs` elements.
static bool merging_pays(const bz_graph *graph, const bz_node *linear, const bz_node *conv,
                         double merged, int64_t outputs, const bz_pass_options *options) {
    const bz_view x = linear->in[0];
    if (pads_with_zeros(&conv->params)) {
        double bias;
        const bool has_table = !bz_is_uniform(linear->in[2], &bias) || bias != 0;
        if (has_table && graph->keeps_resized_tables &&
            outputs / conv->shape.dims[0] > SMALL_TABLE_ELEMENTS)
            return false;
        merged += bz_traffic_cost(options, outputs);
    }
    // A Linear takes a Norm in, but a Conv leaves it a node of its own.
    if (bz_target_of(options)->normalizes_in_products && bz_plain_producer(x, &bz_op_norm))
        merged += bz_step_cost(options, 2 * bz_elements(x.shape));
    return bz_is_cheaper(merged, bz_node_cost(options, linear) + bz_node_cost(options, conv));
}

// The Conv's weights as one [O,C] matrix for each tap.
static bz_matrix load_taps(bz_graph *graph, const bz_node *conv) {
    return bz_load_matrix(graph, bz_transpose(graph, conv->in[1], (int[]){1, 2, 0, 3}));
}

// Conv(1x1(x)) -> Conv(x).
bool bz_merge_pointwise_into_conv(bz_graph *graph, bz_node *conv, const bz_pass_options *options) {
    bz_layout rows;
    const bz_node *linear = find_linear(graph, conv, options, &rows);
    brazen_shape input = conv->in[0].shape;
    if (!linear || linear->shape.dims[1] != input.dims[3]) return false;
    const int *size = conv->params.window.size;
    const int64_t middle = input.dims[3], in_channels = linear->in[0].shape.dims[1];
    const int64_t channels = conv->shape.dims[3], outputs = bz_elements(conv->shape);
    input.dims[3] = in_channels;
    const double cost = bz_product_cost(options, bz_elements(input), outputs / channels,
                                        in_channels * size[0] * size[1], channels);
    if (!merging_pays(graph, linear, conv, cost, outputs, options)) return false;

    const bz_matrix taps = load_taps(graph, conv);
    const bz_matrix merged =
        bz_new_matrix(graph, BZ_SHAPE(size[0], size[1], channels, in_channels));
    const bz_matrix tap_biases = bz_new_matrix(graph, BZ_SHAPE(size[0], size[1], channels));
    bz_multiply_add(taps.rows, middle, in_channels, taps.data,
                    bz_load_matrix(graph, linear->in[1]).data, merged.data);
    bz_multiply_add(taps.rows, middle, 1, taps.data, bz_load_matrix(graph, linear->in[2]).data,
                    tap_biases.data);
    if (!bz_survives_rounding(&merged, options->precision)) return false;
    const bz_view result =
        emit_merged(graph, &conv->params, bz_take_rows(graph, linear->in[0], &rows, input),
                    bz_transpose(graph, merged.view, (int[]){2, 0, 1, 3}),
                    bz_load_matrix(graph, conv->in[2]), tap_biases);
    bz_inherit_modules(graph, result, linear);
    bz_replace_result(graph, conv, result);
    return true;
}

// The stride of the transposed convolution that the Linear stands for, or 0. The Conv's window
// must fit in two of its cells.
static int64_t find_stride(const bz_node *linear, const bz_node *conv, const bz_layout *rows) {
    const int64_t *dims = conv->in[0].shape.dims;
    const int64_t pieces = linear->shape.dims[1] / dims[3], stride = llround(sqrt((double)pieces));
    const bz_window *window = &conv->params.window;
    if (stride < 2 || stride * stride * dims[3] != linear->shape.dims[1] ||
        bz_elements(conv->in[0].shape) != bz_elements(linear->shape))
        return 0;
    for (int axis = 0; axis < 2; axis++)
        if (dims[1 + axis] % stride || window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            window->size[axis] > stride + 1 || window->pad_before[axis] > stride ||
            window->pad_after[axis] >= window->size[axis])
            return 0;
    const int64_t width = dims[2] / stride;
    const bz_layout shuffle =
        bz_layout_strided(4, (int64_t[]){dims[0] * dims[1] / stride, stride, width, stride},
                          (int64_t[]){width * pieces, stride, pieces, 1}, 0);
    return bz_same_layout(rows, &shuffle) ? stride : 0;
}

// Fills weights [2,2,s*s*O,K] and biases [2,2,s*s*O]. The output at phase p takes its tap t from
// position p + t of the two cells.
static void merge_phases(bz_graph *graph, const bz_node *linear, const bz_node *conv,
                         int64_t stride, bz_matrix merged, bz_matrix tap_biases) {
    const bz_matrix taps = load_taps(graph, conv);
    const bz_matrix first = bz_load_matrix(graph, linear->in[1]);
    const bz_matrix first_bias = bz_load_matrix(graph, linear->in[2]);
    if (graph->status != BRAZEN_OK) return;
    const int *size = conv->params.window.size;
    const int64_t channels = conv->shape.dims[3], middle = taps.columns,
                  in_channels = first.columns;
    for (int64_t phase = 0; phase < stride * stride; phase++) {
        for (int tap = 0; tap < size[0] * size[1]; tap++) {
            const int64_t y = phase / stride + tap / size[1], x = phase % stride + tap % size[1];
            const int64_t piece = (y % stride * stride + x % stride) * middle;
            const int64_t row =
                ((y / stride * 2 + x / stride) * stride * stride + phase) * channels;
            const float *weights = taps.data + tap * channels * middle;
            bz_multiply_add(channels, middle, in_channels, weights,
                            first.data + piece * in_channels, merged.data + row * in_channels);
            bz_multiply_add(channels, middle, 1, weights, first_bias.data + piece,
                            tap_biases.data + row);
        }
    }
}

// A zero-padded Conv after a transposed convolution whose kernel is its stride -> one 2x2 Conv at
// the low resolution, whose pixels are shuffled and cropped. Edge padding would repeat a phase
// where the low resolution can only repeat a whole cell, so it is left alone.
bool bz_merge_transposed_into_conv(bz_graph *graph, bz_node *conv, const bz_pass_options *options) {
    bz_layout rows;
    const bz_node *linear = find_linear(graph, conv, options, &rows);
    const int64_t stride =
        linear && pads_with_zeros(&conv->params) ? find_stride(linear, conv, &rows) : 0;
    if (!stride) return false;
    const int64_t *dims = conv->in[0].shape.dims, in_channels = linear->in[0].shape.dims[1];
    const brazen_shape input = BZ_SHAPE(dims[0], dims[1] / stride, dims[2] / stride, in_channels);
    const int64_t cells = dims[0] * (input.dims[1] + 1) * (input.dims[2] + 1);
    const int64_t phases = stride * stride, channels = phases * conv->shape.dims[3];
    const double cost =
        bz_product_cost(options, bz_elements(input), cells, 4 * in_channels, channels);
    if (!merging_pays(graph, linear, conv, cost, cells * channels, options)) return false;

    const bz_matrix merged = bz_new_matrix(graph, BZ_SHAPE(2, 2, channels, in_channels));
    const bz_matrix tap_biases = bz_new_matrix(graph, BZ_SHAPE(2, 2, channels));
    merge_phases(graph, linear, conv, stride, merged, tap_biases);
    if (!bz_survives_rounding(&merged, options->precision)) return false;
    const bz_view biases = bz_broadcast(graph, conv->in[2], BZ_SHAPE(phases, channels / phases));
    const bz_op_params params = {.window = {{2, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
                                 .groups = 1,
                                 .skips_zero_weights = true};
    bz_view result = emit_merged(
        graph, &params, bz_reshape(graph, linear->in[0], input),
        bz_transpose(graph, merged.view, (int[]){2, 0, 1, 3}),
        bz_load_matrix(graph, bz_reshape(graph, biases, BZ_SHAPE(channels))), tap_biases);
    bz_inherit_modules(graph, result, linear);
    const int *before = conv->params.window.pad_before;
    result = bz_crop_shuffled(graph, bz_shuffle_pixels(graph, result, stride, stride),
                              stride - before[0], stride - before[1], conv->shape);
    bz_replace_result(graph, conv, result);
    return true;
}
