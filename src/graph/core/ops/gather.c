#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:ANC i:AMC", err));
    *shape = node->in[1].shape;
    *dtype = bz_result_dtype(node->in[0]);
    if (node->in[0].shape.dims[1] == 0 && bz_elements(*shape))
        return bz_fail(err, BRAZEN_BAD_MODEL, "cannot gather from an empty axis");
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params, (void)count;
    const int64_t length = in[0].shape.dims[1], picks = in[1].shape.dims[1],
                  width = in[0].shape.dims[2];
    for (int64_t i = 0, end = bz_elements(result->shape); i < end; i++) {
        const int64_t n = bz_clamp_index(in[1].elements[i].integer, length);
        result->elements[i] = in[0].elements[(i / width / picks * length + n) * width + i % width];
    }
}

const bz_op bz_op_gather = {.name = "Gather", .infer = infer, .reference = reference};
