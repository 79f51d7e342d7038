#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "s:RN", err));
    const int64_t *x = node->in[0].shape.dims, count = node->params.count;
    if (count < 0 || count > x[1])
        return bz_fail(err, BRAZEN_BAD_MODEL, "cannot take the top %lld of %lld elements",
                       (long long)count, (long long)x[1]);
    *shape = BZ_SHAPE(x[0], count);
    *dtype = BRAZEN_I64;
    return bz_check_combine(node, 1U << BZ_COMBINE_MAX | 1U << BZ_COMBINE_MIN, err);
}

// NaN is the largest number, as in PyTorch.
static bool beats(bz_combine combine, bool is_float, bz_scalar_value a, bz_scalar_value b) {
    return combine == BZ_COMBINE_MAX ? bz_is_greater(is_float, a, b)
                                     : bz_is_greater(is_float, b, a);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t width = in->shape.dims[1], wanted = params->count;
    for (int64_t row = 0; wanted && row < in->shape.dims[0]; row++) {
        const bz_scalar_value *x = in->elements + row * width;
        bz_scalar_value *best = result->elements + row * wanted;
        for (int64_t n = 0; n < width; n++) {
            int64_t place = bz_min(n, wanted);
            for (; place > 0 &&
                   beats(params->combine, in->is_float, x[n], x[best[place - 1].integer]);
                 place--)
                if (place < wanted) best[place] = best[place - 1];
            if (place < wanted) best[place].integer = n;
        }
    }
}

const bz_op bz_op_top = {.name = "Top", .infer = infer, .reference = reference};
