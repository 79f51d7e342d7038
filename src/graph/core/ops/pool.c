#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:BHWC", err));
    BZ_TRY(bz_check_combine(node, 1U << BZ_COMBINE_MAX | 1U << BZ_COMBINE_MEAN, err));
    *shape = node->in[0].shape;
    *dtype = bz_result_dtype(node->in[0]);
    return bz_slide_window(node, shape, err);
}

static void pool_pixel(const bz_op_params *params, const bz_array *x, int64_t image, int64_t row,
                       int64_t column, bz_scalar_value *to) {
    const bz_window *window = &params->window;
    const int64_t height = x->shape.dims[1], width = x->shape.dims[2], channels = x->shape.dims[3];
    int64_t counted = 0;
    for (int64_t c = 0; c < channels; c++) to[c] = bz_identity(params->combine, x->is_float);
    for (int i = 0; i < window->size[0]; i++) {
        for (int j = 0; j < window->size[1]; j++) {
            const int64_t h = bz_tap_position(window, 0, row, i),
                          w = bz_tap_position(window, 1, column, j);
            const bool is_inside = h >= 0 && h < height && w >= 0 && w < width;
            counted += is_inside || (params->counts_padding && h < height + window->pad_after[0] &&
                                     w < width + window->pad_after[1]);
            if (!is_inside) continue;
            const bz_scalar_value *pixel =
                x->elements + ((image * height + h) * width + w) * channels;
            for (int64_t c = 0; c < channels; c++)
                to[c] = bz_combined(params->combine, x->is_float, to[c], pixel[c]);
        }
    }
    for (int64_t c = 0; params->combine == BZ_COMBINE_MEAN && c < channels; c++)
        to[c] = bz_mean(x->is_float, to[c], bz_max(counted, 1));
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *out = result->shape.dims;
    bz_scalar_value *to = result->elements;
    for (int64_t image = 0; image < out[0]; image++)
        for (int64_t row = 0; row < out[1]; row++)
            for (int64_t column = 0; column < out[2]; column++, to += out[3])
                pool_pixel(params, in, image, row, column, to);
}

const bz_op bz_op_pool = {.name = "Pool", .infer = infer, .reference = reference};
