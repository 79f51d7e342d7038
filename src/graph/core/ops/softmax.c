#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:RN", err));
    *shape = node->in[0].shape;
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params, (void)count;
    const int64_t width = result->shape.dims[1];
    for (int64_t row = 0; row < result->shape.dims[0]; row++) {
        const bz_scalar_value *x = in->elements + row * width;
        bz_scalar_value *to = result->elements + row * width;
        double highest = -HUGE_VAL, total = 0;
        for (int64_t i = 0; i < width; i++) highest = fmax(highest, x[i].number);
        for (int64_t i = 0; i < width; i++) total += to[i].number = exp(x[i].number - highest);
        for (int64_t i = 0; i < width; i++) to[i].number /= total;
    }
}

const bz_op bz_op_softmax = {.name = "Softmax", .infer = infer, .reference = reference};

bz_view bz_softmax(bz_graph *graph, bz_view x, unsigned axes) {
    return bz_along_rows(graph, &bz_op_softmax, NULL, x, axes);
}
