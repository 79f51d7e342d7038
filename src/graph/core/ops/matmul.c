#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    const bool in_levels = bz_multiplies_levels(node);
    BZ_TRY(bz_check_operands(node, in_levels ? "i:BMK i:BNK f:N f:N f:Z" : "s:BMK s:BNK", err));
    if (in_levels && node->in[4].shape.dims[0] != 2)
        return bz_fail(err, BRAZEN_BAD_MODEL, "a MatMul of levels has two zero points");
    *shape = node->in[0].shape;
    shape->dims[2] = node->in[1].shape.dims[1];
    *dtype = in_levels ? BRAZEN_F32 : bz_result_dtype(node->in[0]);
    return BRAZEN_OK;
}

static int64_t integer_dot(const bz_scalar_value *a, const bz_scalar_value *b, int64_t count) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (uint64_t)a[i].integer * (uint64_t)b[i].integer;
    return (int64_t)sum;
}

static void reference_row(void *job, int64_t row) {
    const bz_reference_call *call = job;
    const bz_array *in = call->in, *result = call->result;
    const int64_t rows = result->shape.dims[1], columns = result->shape.dims[2];
    const int64_t k_size = in[0].shape.dims[2];
    const bz_scalar_value *a = in[0].elements + row * k_size;
    for (int64_t n = 0; n < columns; n++) {
        const bz_scalar_value *b = in[1].elements + (row / rows * columns + n) * k_size;
        bz_scalar_value *to = &result->elements[row * columns + n];
        if (call->count > 2)
            to->number = bz_dot(a, b, k_size) * in[3].elements[n].number + in[2].elements[n].number;
        else if (result->is_float) to->number = bz_dot(a, b, k_size);
        else to->integer = integer_dot(a, b, k_size);
    }
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    for (int side = 0; count > 2 && side < 2; side++)
        for (int64_t i = 0; i < bz_elements(in[side].shape); i++)
            in[side].elements[i].number -= in[4].elements[side].number;
    const double work = (double)bz_elements(result->shape) * (double)in[0].shape.dims[2];
    bz_parallel_for(bz_threads_if(work > BZ_WORTH_THREADS),
                    bz_elements_between(result->shape, 0, 2), reference_row,
                    &(bz_reference_call){params, in, count, result});
}

static double flops(const bz_node *node) {
    return 2 * (double)bz_elements(node->shape) * (double)node->in[0].shape.dims[2];
}

const bz_op bz_op_matmul = {
    .name = "MatMul", .infer = infer, .reference = reference, .flops = flops, .factors = 2};
