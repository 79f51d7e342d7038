#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "i:RN", err));
    *shape = node->in[0].shape;
    *dtype = BRAZEN_I64;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params, (void)count;
    const int64_t width = result->shape.dims[1];
    for (int64_t row = 0; row < result->shape.dims[0]; row++) {
        bz_scalar_value *next = result->elements + row * width;
        for (int64_t i = 0; i < width; i++)
            if (in->elements[row * width + i].integer) (next++)->integer = i;
    }
}

const bz_op bz_op_compact = {.name = "Compact", .infer = infer, .reference = reference};
