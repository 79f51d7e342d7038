#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:RN", err));
    *shape = node->in[0].shape;
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t width = result->shape.dims[1];
    for (int64_t row = 0; row < result->shape.dims[0]; row++)
        bz_normalize_row(in->elements + row * width, width, params->centred, params->epsilon,
                         result->elements + row * width);
}

const bz_op bz_op_norm = {.name = "Norm", .infer = infer, .reference = reference};

bz_view bz_norm(bz_graph *graph, bz_view x, unsigned axes, bool centred, double epsilon) {
    const bz_op_params params = {.centred = centred, .epsilon = epsilon};
    return bz_along_rows(graph, &bz_op_norm, &params, x, axes);
}
