#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:ANC", err));
    *shape = node->in[0].shape;
    *dtype = bz_result_dtype(node->in[0]);
    return bz_check_combine(node, 1U << BZ_COMBINE_SUM | 1U << BZ_COMBINE_PRODUCT, err);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t length = in->shape.dims[1], width = in->shape.dims[2];
    bz_scalar_value *to = result->elements;
    for (int64_t i = 0, end = bz_elements(in->shape); i < end; i++) {
        const bool is_first = i / width % length == 0;
        to[i] = is_first
                    ? in->elements[i]
                    : bz_combined(params->combine, in->is_float, to[i - width], in->elements[i]);
    }
}

const bz_op bz_op_scan = {.name = "Scan", .infer = infer, .reference = reference};
