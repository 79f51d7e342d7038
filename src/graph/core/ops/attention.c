#include "base/key_pattern.h"
#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    const char *operands = node->main_count == 5   ? "f:BHQD f:BHKD f:BHKE f:BHQK f:BHQK"
                           : node->main_count == 4 ? "f:BHQD f:BHKD f:BHKE f:BHQK"
                                                   : "f:BHQD f:BHKD f:BHKE";
    BZ_TRY(bz_check_operands(node, operands, err));
    const int64_t *q = node->in[0].shape.dims;
    *shape = BZ_SHAPE(q[0], q[2], q[1], node->in[2].shape.dims[3]);
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

// One row of q[B*H*Q,D]. The sum so far is rescaled whenever a higher score turns up.
static void attend(const bz_array *in, int count, const bz_op_params *params, int64_t row,
                   bz_scalar_value *to) {
    const int64_t head_size = in[0].shape.dims[3], keys = in[1].shape.dims[2],
                  width = in[2].shape.dims[3];
    const int64_t first_key = row / in[0].shape.dims[2] * keys;
    double highest = -HUGE_VAL, total = 0;
    for (int64_t k = 0; k < keys; k++) {
        const bz_scalar_value *key = in[1].elements + (first_key + k) * head_size;
        const bz_scalar_value *value = in[2].elements + (first_key + k) * width;
        double addend = 0;
        for (int term = BZ_FIRST_BIAS; term < count; term++)
            addend += in[term].elements[row * keys + k].number;
        const bool is_masked = params->bias_masks && addend <= BZ_MASKING_BIAS;
        const double score =
            is_masked
                ? addend
                : params->scale * bz_dot(in[0].elements + row * head_size, key, head_size) + addend;
        const double fade = score > highest ? exp(highest - score) : 1;
        highest = fmax(highest, score);
        const double weight = score == -HUGE_VAL ? 0 : exp(score - highest);
        total = total * fade + weight;
        for (int64_t e = 0; e < width; e++)
            to[e].number = to[e].number * fade + weight * value[e].number;
    }
    for (int64_t e = 0; total != 0 && e < width; e++) to[e].number /= total;
}

static void reference_row(void *job, int64_t row) {
    const bz_reference_call *call = job;
    const bz_array *in = call->in;
    const int64_t heads = in[0].shape.dims[1], queries = in[0].shape.dims[2];
    const int64_t width = call->result->shape.dims[3];
    const int64_t query = row % queries, head = row / queries % heads,
                  image = row / queries / heads;
    attend(in, call->count, call->params, row,
           call->result->elements + ((image * queries + query) * heads + head) * width);
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    const double work = (double)bz_elements(in[0].shape) * (double)in[1].shape.dims[2];
    bz_parallel_for(bz_threads_if(work > BZ_WORTH_THREADS), bz_elements_between(in[0].shape, 0, 3),
                    reference_row, &(bz_reference_call){params, in, count, result});
}

static double flops(const bz_node *node) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    return 2 * (double)(q[0] * q[1] * q[2]) * (double)v[2] * (double)(q[3] + v[3]);
}

const bz_op bz_op_attention = {
    .name = "Attention", .infer = infer, .reference = reference, .flops = flops, .factors = 3};
