// Source ops that are translated as they are. Each returns NULL to take the general way.
#include "export/translate.h"

#include "graph/ops/sliding.h"

#include <string.h>

static bz_out_op *convolution(bz_out_translation *t, bz_lowering *op, bz_out_kind kind) {
    const bz_view x = op->in[0], w = op->in[1], bias = op->in[2];
    if (x.shape.rank != 4 || !bz_is_constant(w) || !bz_elements(w.shape) || !bz_elements(x.shape) ||
        (bias.value && !bz_is_constant(bias)))
        return NULL;
    bz_sliding sliding = bz_read_sliding(op, x.shape, w.shape.dims + 2);
    if (kind == BZ_OUT_CONV) bz_fit_sliding(op, &sliding);
    const brazen_shape shape = op->out[0].shape;
    for (int i = 0; kind == BZ_OUT_DECONV && i < 2; i++) {
        // Extra rows of output are so much less to crop.
        bz_slide *slide = &sliding.axes[i];
        slide->after =
            (slide->in - 1) * slide->stride + bz_reach(slide) - slide->before - shape.dims[2 + i];
        if (slide->after < 0 || bz_has_attr(op, "output_shape") || bz_auto_pad_attr(op))
            return NULL;
    }
    const bz_op_params params = {.window = bz_plane_window(&sliding),
                                 .groups = (int)bz_int_attr(op, "group", 1)};
    bz_out_op *in[] = {bz_out_read(t, x), bz_out_read(t, w),
                       bias.value ? bz_out_read(t, bias)
                                  : bz_out_filled(t->m, BRAZEN_F32, BZ_SHAPE(shape.dims[1]), 0)};
    return bz_out_add(t->m, (bz_out_op){kind, shape, .params = params}, in, 3);
}

// The core op has a single batch axis, and attention is recognised with two.
static bz_out_op *product(bz_out_translation *t, const bz_lowering *op) {
    const bz_view a = op->in[0], b = op->in[1];
    if (a.shape.rank < 2 || b.shape.rank < 2 || !bz_holds_floats(a) ||
        op->out[0].shape.rank > t->m->format->max_rank || (bz_is_constant(b) && b.shape.rank == 2))
        return NULL;
    bz_out_op *first = bz_out_read(t, a);
    return bz_out_matmul(t->m, first, bz_out_read(t, b));
}

bz_out_op *bz_out_source_op(bz_out_translation *t, bz_lowering *op) {
    const char *name = op->node->op;
    if (strcmp(name, "Conv") == 0) return convolution(t, op, BZ_OUT_CONV);
    if (strcmp(name, "ConvTranspose") == 0) return convolution(t, op, BZ_OUT_DECONV);
    return strcmp(name, "MatMul") == 0 ? product(t, op) : NULL;
}
