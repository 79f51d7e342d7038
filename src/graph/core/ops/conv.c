#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    const bool in_levels = bz_multiplies_levels(node);
    BZ_TRY(bz_check_operands(node, in_levels ? "s:BHWC s:OYXG f:O f:O" : "f:BHWC f:OYXG f:O", err));
    if (in_levels) BZ_TRY(bz_check_levels(node, err));
    const bz_op_params *params = &node->params;
    const int64_t *x = node->in[0].shape.dims, *w = node->in[1].shape.dims;
    if (params->groups < 1 || x[3] % params->groups || x[3] / params->groups != w[3] ||
        w[0] % params->groups)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "the input has %lld channels, but the weights are %lld filters of %lld "
                       "channels in %d groups",
                       (long long)x[3], (long long)w[0], (long long)w[3], params->groups);
    if (params->window.size[0] != w[1] || params->window.size[1] != w[2])
        return bz_fail(err, BRAZEN_BAD_MODEL, "the window is %dx%d, but the weights are %lldx%lld",
                       params->window.size[0], params->window.size[1], (long long)w[1],
                       (long long)w[2]);
    if (params->pad_mode != BZ_PAD_CONSTANT &&
        (params->pad_mode != BZ_PAD_EDGE || x[1] * x[2] == 0))
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "Conv pads with zeros, or with the edge of an image that has one");
    *shape = BZ_SHAPE(x[0], 0, 0, w[0]);
    *dtype = BRAZEN_F32;
    return bz_slide_window(node, shape, err);
}

// The row or column that a tap reads, or -1 for the padding.
static int64_t source(const bz_op_params *params, int axis, int64_t output, int tap, int64_t size) {
    const int64_t position = bz_tap_position(&params->window, axis, output, tap);
    if (params->pad_mode == BZ_PAD_EDGE) return bz_max(0, bz_min(position, size - 1));
    return position >= 0 && position < size ? position : -1;
}

static double dot_skipping_zeros(const bz_scalar_value *x, const bz_scalar_value *weights,
                                 int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        if (weights[i].number != 0) sum += x[i].number * weights[i].number;
    return sum;
}

static void add_tap(const bz_op_params *params, const bz_scalar_value *pixel,
                    const bz_array *weights, int i, int j, bz_scalar_value *to) {
    const int groups = params->groups;
    const int64_t *w = weights->shape.dims;
    const int64_t filters = w[0] / groups, channels = w[3], filter_size = w[1] * w[2] * w[3];
    const bz_scalar_value *tap = weights->elements + (i * w[2] + j) * channels;
    for (int group = 0; group < groups; group++)
        for (int64_t o = group * filters; o < (group + 1) * filters; o++)
            to[o].number += (params->skips_zero_weights ? dot_skipping_zeros : bz_dot)(
                pixel + group * channels, tap + o * filter_size, channels);
}

static void add_padding_tap(double fill, const bz_array *weights, int i, int j,
                            bz_scalar_value *to) {
    const int64_t *w = weights->shape.dims;
    for (int64_t o = 0; o < w[0]; o++) {
        const bz_scalar_value *tap = weights->elements + ((o * w[1] + i) * w[2] + j) * w[3];
        for (int64_t c = 0; c < w[3]; c++) to[o].number += fill * tap[c].number;
    }
}

static void reference_pixel(void *job, int64_t pixel) {
    const bz_reference_call *call = job;
    const bz_op_params *params = call->params;
    const bz_array *in = call->in;
    const int64_t *x = in[0].shape.dims, *out = call->result->shape.dims;
    const int64_t image = pixel / out[2] / out[1];
    bz_scalar_value *to = call->result->elements + pixel * out[3];
    for (int i = 0; i < params->window.size[0]; i++) {
        const int64_t row = source(params, 0, pixel / out[2] % out[1], i, x[1]);
        for (int j = 0; j < params->window.size[1]; j++) {
            const int64_t column = source(params, 1, pixel % out[2], j, x[2]);
            if (row >= 0 && column >= 0)
                add_tap(params, in[0].elements + ((image * x[1] + row) * x[2] + column) * x[3],
                        &in[1], i, j, to);
            else if (params->fill != 0) add_padding_tap(params->fill, &in[1], i, j, to);
        }
    }
    for (int64_t o = 0; o < out[3]; o++) to[o].number = bz_scale_sum(call, to[o].number, o);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    for (int64_t i = 0, end = bz_elements(in[0].shape); params->relu_input && i < end; i++)
        if (in[0].elements[i].number < 0) in[0].elements[i].number = 0;
    const int64_t pixels = bz_elements_between(result->shape, 0, 3);
    const double work = (double)pixels * (double)bz_elements(in[1].shape);
    bz_parallel_for(bz_threads_if(work > BZ_WORTH_THREADS), pixels, reference_pixel,
                    &(bz_reference_call){params, in, count, result});
}

static double flops(const bz_node *node) {
    return 2 * (double)bz_elements(node->shape) *
           (double)bz_elements_between(node->in[1].shape, 1, 4);
}

const bz_op bz_op_conv = {
    .name = "Conv", .infer = infer, .reference = reference, .flops = flops, .factors = 1};
