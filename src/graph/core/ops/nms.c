#include "base/boxes.h"
#include "graph/core/ops/common.h"

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    BZ_TRY(bz_check_operands(node, "f:BNK f:BCN f:L", err));
    const int64_t *scores = node->in[1].shape.dims;
    if (node->in[0].shape.dims[2] != 4 || node->in[2].shape.dims[0] != 2 ||
        node->params.count < 0 || node->params.count > scores[2])
        return bz_fail(err, BRAZEN_BAD_MODEL, "Nms needs four numbers for a box, and two limits");
    *shape = BZ_SHAPE(scores[0], scores[1], node->params.count);
    *dtype = BRAZEN_I64;
    return BRAZEN_OK;
}

// In place, into the first half of the array. The second half is then free.
static float *narrow(const bz_array *array) {
    char *const bytes = (char *)array->elements;
    for (int64_t i = 0, end = bz_elements(array->shape); i < end; i++)
        bz_store_float(BRAZEN_F32, bytes, i, bz_load_float(BRAZEN_F64, bytes, i));
    return (float *)bytes;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *size = in[1].shape.dims;
    const float *boxes = narrow(&in[0]), *scores = narrow(&in[1]), *limits = narrow(&in[2]);
    int64_t *const order = (int64_t *)in[0].elements + bz_elements(in[0].shape) / 2;
    for (int64_t row = 0; row < size[0] * size[1]; row++) {
        const bz_candidate_boxes candidates = {boxes + row / size[1] * size[2] * 4,
                                               scores + row * size[2], size[2], limits[0],
                                               limits[1]};
        int64_t *const kept = (int64_t *)result->elements + row * params->count;
        for (int64_t i = bz_suppress_boxes(&candidates, order, kept, params->count);
             i < params->count; i++)
            kept[i] = -1;
    }
}

const bz_op bz_op_nms = {.name = "Nms", .infer = infer, .reference = reference};
