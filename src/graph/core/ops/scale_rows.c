#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:RN f:N f:N", err));
    *shape = node->in[0].shape;
    shape->dims[1] += BZ_EXPONENT_COLUMNS;
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t width = in->shape.dims[1];
    for (int64_t row = 0; row < result->shape.dims[0]; row++) {
        bz_scalar_value *x = in->elements + row * width;
        bz_scalar_value *to = result->elements + row * result->shape.dims[1];
        if (params->normalize_input)
            bz_normalize_row(x, width, params->centred, params->epsilon, x);
        double peak = 0;
        for (int64_t i = 0; i < width; i++) {
            x[i].number = (x[i].number - in[1].elements[i].number) * in[2].elements[i].number;
            peak = fmax(peak, fabs(x[i].number));
        }
        const double exponent = bz_row_exponent((float)peak);
        for (int64_t i = 0; i < result->shape.dims[1]; i++)
            to[i].number = i < width ? x[i].number * exp2(-exponent / BZ_EXPONENT_STEPS) : exponent;
    }
}

const bz_op bz_op_scale_rows = {.name = "ScaleRows", .infer = infer, .reference = reference};
