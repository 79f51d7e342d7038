#include "graph/core/ops/common.h"

brazen_status bz_custom_call_of(const bz_view *in, int count, bz_custom_call *c,
                                brazen_error *err) {
    if (count < 1 || count > 1 + BZ_CUSTOM_MOST || !bz_is_constant(in[0]) ||
        bz_elements(in[0].shape) != sizeof c->node)
        return bz_fail(err, BRAZEN_BAD_MODEL, "the first operand of Custom must describe it");
    bz_read_constant(in[0], BRAZEN_U8, &c->node);
    for (int i = 1; i < count; i++)
        c->inputs[i - 1] = (brazen_tensor){NULL, in[i].value->dtype, in[i].shape};
    return bz_prepare_custom_call(c, count - 1, err);
}

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    bz_custom_call c;
    BZ_TRY(bz_custom_call_of(node->in, node->main_count, &c, err));
    *shape = BZ_SHAPE(c.elements);
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

// Floats are narrowed and widened where they lie, since a reference function cannot fail.
static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params;
    bz_custom_call c;
    void *inputs[BZ_CUSTOM_MOST];
    for (size_t i = 0; i < sizeof c.node; i++)
        ((uint8_t *)&c.node)[i] = (uint8_t)in->elements[i].integer;
    for (int k = 0; k < count - 1; k++) {
        const bz_array *x = &in[1 + k];
        c.inputs[k] = (brazen_tensor){NULL, x->is_float ? BRAZEN_F32 : BRAZEN_I64, x->shape};
        inputs[k] = x->elements;
        for (int64_t i = 0, end = x->is_float ? bz_elements(x->shape) : 0; i < end; i++)
            bz_store_float(BRAZEN_F32, x->elements, i, bz_load_float(BRAZEN_F64, x->elements, i));
    }
    if (bz_prepare_custom_call(&c, count - 1, NULL) != BRAZEN_OK) return;
    bz_run_custom_call(&c, inputs, (float *)result->elements);
    for (int64_t i = c.elements - 1; i >= 0; i--)
        bz_store_float(BRAZEN_F64, result->elements, i,
                       bz_load_float(BRAZEN_F32, result->elements, i));
}

const bz_op bz_op_custom = {.name = "Custom", .infer = infer, .reference = reference};
