#include "base/bilinear.cuh"
#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:BHWC f:BP f:BP f:K", err));
    const int64_t *x = node->in[0].shape.dims;
    if (node->in[3].shape.dims[0] != 4 || bz_min(x[1], x[2]) < 1 ||
        bz_max(x[1], x[2]) > BZ_LONGEST_SAMPLED_SIDE || node->params.pad_mode > BZ_PAD_EDGE)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "Sample needs sides from 1 to %d, a frame of four numbers, and zeros or the "
                       "edge outside",
                       BZ_LONGEST_SAMPLED_SIDE);
    *shape = BZ_SHAPE(x[0], node->in[1].shape.dims[1], x[3]);
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *x = in[0].shape.dims, points = result->shape.dims[1];
    const bz_scalar_value *frame = in[3].elements;
    for (int64_t point = 0; point < x[0] * points; point++) {
        bz_bilinear_taps taps[2];
        for (int axis = 0; axis < 2; axis++) {
            const double position = in[1 + axis].elements[point].number * frame[2 * axis].number +
                                    frame[2 * axis + 1].number;
            taps[axis] =
                bz_taps_around((float)position, (int)x[1 + axis], params->pad_mode == BZ_PAD_EDGE);
        }
        for (int corner = 0; corner < 4; corner++) {
            const int i = corner / 2, j = corner % 2;
            if (!taps[0].is_inside[i] || !taps[1].is_inside[j]) continue;
            const int64_t pixel =
                (point / points * x[1] + taps[0].places[i]) * x[2] + taps[1].places[j];
            const double weight = (double)taps[0].weights[i] * taps[1].weights[j];
            for (int64_t c = 0; c < x[3]; c++)
                result->elements[point * x[3] + c].number +=
                    weight * in[0].elements[pixel * x[3] + c].number;
        }
    }
}

const bz_op bz_op_sample = {.name = "Sample", .infer = infer, .reference = reference};
