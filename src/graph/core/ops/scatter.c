#include "graph/core/ops/common.h"

#include <string.h>

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:ANC i:AMC s:AMC", err));
    *shape = node->in[0].shape;
    *dtype = bz_result_dtype(node->in[0]);
    return bz_check_combine(node, (1U << BZ_COMBINE_MEAN) - 1, err);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t length = in[0].shape.dims[1], updates = in[1].shape.dims[1],
                  width = in[0].shape.dims[2];
    memcpy(result->elements, in[0].elements,
           (size_t)bz_elements(result->shape) * sizeof *result->elements);
    for (int64_t i = 0, end = bz_elements(in[1].shape); length && i < end; i++) {
        const int64_t n = bz_clamp_index(in[1].elements[i].integer, length);
        bz_scalar_value *to =
            &result->elements[(i / width / updates * length + n) * width + i % width];
        *to = bz_combined(params->combine, result->is_float, *to, in[2].elements[i]);
    }
}

const bz_op bz_op_scatter = {.name = "Scatter", .infer = infer, .reference = reference};
