#include "graph/core/ops/common.h"

static bool indices_fit(const bz_value *table, int64_t size) {
    for (int64_t i = 0; i < table->elements; i++) {
        const int64_t index = bz_load_int(table->dtype, table->data, i);
        if (index < 0 || index >= size) return false;
    }
    return table->dtype == BRAZEN_I32;
}

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:BHWC i:YS f:YS i:XT f:XT", err));
    const int64_t *x = node->in[0].shape.dims;
    for (int i = 1; i < 5; i++)
        if (!bz_is_constant(node->in[i]) || !bz_is_dense(node->in[i]) ||
            (i % 2 && !indices_fit(node->in[i].value, x[1 + i / 2])))
            return bz_fail(
                err, BRAZEN_BAD_MODEL,
                "the tables of Resize must be dense constants, with I32 indices in range");
    *shape = BZ_SHAPE(x[0], node->in[1].shape.dims[0], node->in[3].shape.dims[0], x[3]);
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params, (void)count;
    const int64_t *x = in[0].shape.dims, *out = result->shape.dims;
    const int64_t row_taps = in[1].shape.dims[1], column_taps = in[3].shape.dims[1];
    for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; pixel++) {
        const int64_t column = pixel % out[2], row = pixel / out[2] % out[1],
                      image = pixel / out[2] / out[1];
        bz_scalar_value *to = result->elements + pixel * x[3];
        for (int64_t s = row * row_taps; s < (row + 1) * row_taps; s++) {
            const int64_t line = (image * x[1] + in[1].elements[s].integer) * x[2];
            for (int64_t t = column * column_taps; t < (column + 1) * column_taps; t++) {
                const double weight = in[2].elements[s].number * in[4].elements[t].number;
                const bz_scalar_value *from =
                    in[0].elements + (line + in[3].elements[t].integer) * x[3];
                for (int64_t c = 0; c < x[3]; c++) to[c].number += weight * from[c].number;
            }
        }
    }
}

const bz_op bz_op_resize = {.name = "Resize", .infer = infer, .reference = reference};
