#include "passes/tools/levels.h"

#include "base/extremes.h"

#include "base/threads.h"
#include "passes/tools/weights.h"

#include <math.h>

bz_view bz_quantize(bz_graph *graph, bz_view x, bz_view factors, bz_coding coding) {
    bz_expr expr = {0};
    int factor;
    if (factors.value) {
        factors = bz_binary(graph, BZ_DIV, factors, bz_float_constant(graph, coding.scale));
        factor = bz_expr_leaf(&expr, BZ_OPERAND, true, 1);
    } else {
        factor = bz_expr_float(&expr, (float)(1 / coding.scale));
    }
    int term = bz_expr_call(&expr, BZ_MUL, bz_expr_leaf(&expr, BZ_OPERAND, true, 0), factor, 0);
    if (coding.zero_point)
        term = bz_expr_call(&expr, BZ_ADD, term, bz_expr_float(&expr, coding.zero_point), 0);
    expr.outputs[0] = bz_expr_call(&expr, bz_quantizer_of(coding.dtype), term,
                                   bz_expr_float(&expr, (float)coding.limit), 0);
    return bz_map(graph, &expr, (bz_view[]){x, factors}, factors.value ? 2 : 1, coding.dtype);
}

int bz_dequantized_term(bz_expr *expr, int levels, bz_coding coding) {
    if (coding.zero_point)
        levels = bz_expr_call(expr, BZ_SUB, levels, bz_expr_float(expr, coding.zero_point), 0);
    return bz_expr_call(expr, BZ_MUL, levels, bz_expr_float(expr, (float)coding.scale), 0);
}

void bz_move_marks_to_levels(bz_graph *graph, const bz_value *floats, bz_value *levels,
                             bz_coding coding) {
    for (int at = floats->last_mark; at; at = graph->marks.items[at - 1].previous) {
        const bz_mark old = graph->marks.items[at - 1];
        bz_add_mark(graph, old.name, old.module,
                    (bz_view){levels, old.view.shape, old.view.layout});
        if (graph->status != BRAZEN_OK) return;
        bz_mark *added = &graph->marks.items[graph->marks.count - 1];
        added->scale = coding.scale;
        added->zero_point = coding.zero_point;
    }
}

typedef struct {
    const float *numbers;
    int64_t width; // of one output channel
    brazen_dtype dtype;
    uint8_t *levels;
    float *scales;
} rounding;

static void round_channel(void *job, int64_t channel) {
    const rounding r = *(const rounding *)job;
    const float *numbers = r.numbers + channel * r.width;
    uint8_t *levels = r.levels + channel * r.width;
    const float peak = bz_peak(numbers, r.width);
    const float scale = peak / (float)bz_type_row(r.dtype)->largest;
    const float inverse = isnormal(scale) ? 1 / scale : 0;
    r.scales[channel] = scale;
    if (r.dtype == BRAZEN_F8) {
        for (int64_t i = 0; i < r.width; i++) levels[i] = bz_float_to_f8(numbers[i] * inverse);
        return;
    }
    const float rounder = 0x1.8p23F; // a sum with it has no fraction
#pragma omp simd
    for (int64_t i = 0; i < r.width; i++)
        levels[i] = (uint8_t)(int)(numbers[i] * inverse + rounder - rounder);
}

bz_level_weights bz_quantize_weights(bz_graph *graph, bz_view weights, brazen_dtype input) {
    const int64_t channels = weights.shape.dims[0];
    const brazen_dtype dtype = input == BRAZEN_F8 ? BRAZEN_F8 : BRAZEN_I8;
    const bz_matrix numbers = bz_load_matrix(graph, weights);
    const bz_matrix scales = bz_new_matrix(graph, BZ_SHAPE(channels));
    void *data;
    const bz_view levels = bz_new_constant(graph, dtype, weights.shape, &data);
    if (!data || !numbers.data || !scales.data) return (bz_level_weights){0};
    const int64_t count = bz_elements(weights.shape);
    bz_parallel_for(bz_threads_if(count > 1 << 18), channels, round_channel,
                    &(rounding){numbers.data, count / channels, dtype, data, scales.data});
    bz_drop_if_unused(graph, numbers.view.value);
    return (bz_level_weights){levels, scales.view};
}

// [N, taps]: each filter's levels, summed over its input channels.
static bz_matrix sum_taps(bz_graph *graph, bz_view levels) {
    const int64_t filters = levels.shape.dims[0], depth = bz_channels(levels.shape);
    const int64_t taps = bz_elements(levels.shape) / filters / depth;
    const bz_matrix sums = bz_new_matrix(graph, BZ_SHAPE(filters, taps));
    const int8_t *bytes = (const int8_t *)levels.value->data + levels.layout.offset;
    const int16_t *shorts = (const int16_t *)levels.value->data + levels.layout.offset;
    const bool is_wide = bz_type_of(levels) == BRAZEN_I16;
    for (int64_t i = 0; sums.data && i < filters * taps; i++) {
        int32_t sum = 0;
        for (int64_t at = i * depth; at < (i + 1) * depth; at++)
            sum += is_wide ? shorts[at] : bytes[at];
        sums.data[i] = (float)sum;
    }
    return sums;
}

static bool reads_padding(const bz_node *conv, int axis, int64_t output, int tap) {
    const bz_window *window = &conv->params.window;
    const int64_t position = output * window->stride[axis] + (int64_t)tap * window->dilation[axis] -
                             window->pad_before[axis];
    return position < 0 || position >= conv->in[0].shape.dims[1 + axis];
}

// [OH,OW,N]: what padding with the zero point adds to the result of padding with zeros.
static bz_view border_term(bz_graph *graph, const bz_node *conv, bz_matrix tap_sums,
                           const float *scales, int zero_point) {
    const int64_t *out = conv->shape.dims;
    const int width = conv->params.window.size[1];
    const bz_matrix border = bz_new_matrix(graph, BZ_SHAPE(out[1], out[2], out[3]));
    for (int64_t pixel = 0; border.data && pixel < border.rows; pixel++) {
        for (int tap = 0; tap < tap_sums.columns; tap++) {
            if (!reads_padding(conv, 0, pixel / out[2], tap / width) &&
                !reads_padding(conv, 1, pixel % out[2], tap % width))
                continue;
            for (int64_t n = 0; n < out[3]; n++)
                border.data[pixel * out[3] + n] +=
                    (float)zero_point * tap_sums.data[n * tap_sums.columns + tap] * scales[n];
        }
    }
    return border.view;
}

bool bz_pads_with_constant(const bz_node *product) {
    const bz_window *window = &product->params.window;
    return product->op == &bz_op_conv && product->params.pad_mode == BZ_PAD_CONSTANT &&
           (window->pad_before[0] | window->pad_before[1] | window->pad_after[0] |
            window->pad_after[1]);
}

bz_view bz_multiply_levels(bz_graph *graph, const bz_node *product, bz_view x, bz_coding coding,
                           bz_level_weights weights, const bz_target *target) {
    if (graph->status != BRAZEN_OK) return (bz_view){0};
    const bz_matrix scales = bz_load_matrix(graph, weights.scales);
    const bz_matrix bias = bz_load_matrix(graph, product->in[2]);
    const bz_matrix sums = coding.zero_point ? sum_taps(graph, weights.levels) : (bz_matrix){0};
    if (graph->status != BRAZEN_OK) return (bz_view){0};
    for (int64_t n = 0; n < scales.columns; n++) {
        double sum = 0;
        for (int64_t tap = 0; tap < sums.columns; tap++) sum += sums.data[n * sums.columns + tap];
        scales.data[n] = (float)(scales.data[n] * coding.scale);
        bias.data[n] = (float)(bias.data[n] - coding.zero_point * sum * scales.data[n]);
    }
    const bool pads = coding.zero_point && bz_pads_with_constant(product);
    bz_op_params params = product->params;
    params.fill = pads && !bz_is_gpu(target) ? coding.zero_point : 0;
    params.skips_zero_weights = false; // levels are never NaN
    const bz_view in[] = {x, weights.levels, bias.view, scales.view};
    const bz_view result = bz_emit(graph, product->op, &params, in, BZ_COUNT(in));
    if (!pads || params.fill != 0) return result;
    return bz_binary(graph, BZ_ADD, result,
                     border_term(graph, product, sums, scales.data, coding.zero_point));
}
