#include "base/boxes.cuh"
#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:BHWC f:RK i:R", err));
    const int64_t *x = node->in[0].shape.dims;
    const int *bins = node->params.window.size;
    if (node->in[1].shape.dims[1] != 4 || x[0] * x[1] * x[2] == 0 ||
        bz_max(x[1], x[2]) > INT32_MAX / 4 || bins[0] < 1 || bins[1] < 1 ||
        node->params.count < 0 || node->params.count > BZ_MOST_ROI_SAMPLES)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "RoiAlign needs images, boxes of four numbers, bins, and at most %d samples "
                       "a side",
                       BZ_MOST_ROI_SAMPLES);
    *shape = BZ_SHAPE(node->in[1].shape.dims[0], bins[0], bins[1], x[3]);
    *dtype = BRAZEN_F32;
    return bz_check_combine(node, 1U << BZ_COMBINE_MEAN | 1U << BZ_COMBINE_MAX, err);
}

typedef struct {
    const bz_scalar_value *image;
    int64_t width, channels;
    bz_combine combine;
    bz_scalar_value *sums;
} bin;

static void add_pixel(void *user, int row, int column, float weight) {
    const bin *to = user;
    const bz_scalar_value *pixel = to->image + (row * to->width + column) * to->channels;
    for (int64_t c = 0; c < to->channels; c++)
        to->sums[c] = bz_combined(to->combine, true, to->sums[c],
                                  (bz_scalar_value){weight * pixel[c].number});
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *x = in[0].shape.dims;
    const int *bins = params->window.size;
    bin to = {
        .width = x[2], .channels = x[3], .combine = params->combine, .sums = result->elements};
    for (int64_t i = 0; i < bz_elements(result->shape); i++)
        result->elements[i] = bz_identity(params->combine, true);
    for (int64_t r = 0; r < result->shape.dims[0]; r++) {
        float box[4];
        bz_convert(BRAZEN_F32, box, BRAZEN_F64, in[1].elements + 4 * r, 4);
        const bz_pooled_box pooled = {box,
                                      {bins[0], bins[1]},
                                      {(int)x[1], (int)x[2]},
                                      (int)params->count,
                                      params->combine == BZ_COMBINE_MAX};
        to.image =
            in[0].elements + bz_clamp_index(in[2].elements[r].integer, x[0]) * x[1] * x[2] * x[3];
        for (int row = 0; row < bins[0]; row++)
            for (int column = 0; column < bins[1]; column++, to.sums += x[3])
                bz_each_tap_of_bin(&pooled, row, column, add_pixel, &to);
    }
}

const bz_op bz_op_roi_align = {.name = "RoiAlign", .infer = infer, .reference = reference};
