// Resizing. Its tables tell whether it is one of the three kinds that every runtime has. Any other
// is a product with a constant matrix on each axis, which keeps the maths.
#include "export/translate.h"
#include "graph/ops/resize_table.h"

#include <math.h>
#include <string.h>

static bool same_constant(bz_view a, bz_view b) {
    return a.value && b.value && bz_same_shape(a.shape, b.shape) &&
           memcmp(a.value->data, b.value->data, (size_t)bz_elements(a.shape) * 4) == 0;
}

// `table` is an axis's indices and weights.
static bool axis_is(bz_graph *g, const bz_view *table, int64_t in, bz_out_resizing kind) {
    static const bz_resize_method methods[] = {
        [BZ_REPEAT_PIXELS] = {BZ_FILTER_NEAREST, BZ_HALF_PIXEL},
        [BZ_BILINEAR_CENTRES] = {BZ_FILTER_LINEAR, BZ_HALF_PIXEL},
        [BZ_BILINEAR_CORNERS] = {BZ_FILTER_LINEAR, BZ_ALIGN_CORNERS}};
    const int64_t out = table[0].shape.dims[0];
    if (kind == BZ_REPEAT_PIXELS ? out % in != 0 : out == 1 && in > 1) return false;
    const bz_resized_axis axis = {in, out, (double)out / (double)in, 0, 1};
    const bz_resize_table own = bz_make_resize_table(g, &methods[kind], &axis);
    return same_constant(own.indices, table[0]) && same_constant(own.weights, table[1]);
}

static bz_out_op *resize_axis(bz_out_translation *t, bz_out_op *x, int axis, const bz_view *table) {
    bz_out_model *m = t->m;
    const int64_t in = x->shape.dims[axis], out = table[0].shape.dims[0];
    const int64_t taps = table[0].shape.dims[1];
    if (in == out && axis_is(m->graph, table, in, BZ_REPEAT_PIXELS)) return x;
    if (taps == 1) {
        bz_out_op prototype = {BZ_OUT_GATHER, x->shape, .axis = axis};
        prototype.shape.dims[axis] = out;
        bz_out_op *places = bz_out_read(t, bz_reshape(m->graph, table[0], BZ_SHAPE(out)));
        return bz_out_add(m, prototype, BZ_OUT_OPERANDS(x, places));
    }
    void *data;
    const bz_view view = bz_new_constant(m->graph, BRAZEN_F32, BZ_SHAPE(out, in), &data);
    const int32_t *indices = table[0].value->data;
    const float *weights = table[1].value->data;
    for (int64_t i = 0; data && i < out * taps; i++)
        ((float *)data)[i / taps * in + indices[i]] += weights[i];
    bz_out_op *matrix = bz_out_constant(m, view, NULL);
    return axis == 2 ? bz_out_matmul(m, matrix, x)
                     : bz_out_matmul(m, x, bz_out_swap_last_axes(m, matrix));
}

bz_out_op *bz_out_resize(bz_out_translation *t, const bz_node *node) {
    bz_out_model *m = t->m;
    const int64_t *size = node->in[0].shape.dims;
    bz_out_op *x = bz_out_read_as(t, node->in[0], (int[]){0, 3, 1, 2});
    // Channels-first planes come as a batch of images with one channel.
    const bz_out_op *before = x->kind == BZ_OUT_RESHAPE ? x->in[0] : x;
    if (before->shape.rank == 4 && before->shape.dims[2] == size[1] &&
        before->shape.dims[3] == size[2])
        x = bz_out_reshape(m, x, before->shape);
    for (bz_out_resizing kind = BZ_REPEAT_PIXELS; kind <= BZ_BILINEAR_CORNERS; kind++) {
        if (!axis_is(m->graph, node->in + 1, size[1], kind) ||
            !axis_is(m->graph, node->in + 3, size[2], kind))
            continue;
        const brazen_shape shape =
            BZ_SHAPE(x->shape.dims[0], x->shape.dims[1], node->shape.dims[1], node->shape.dims[2]);
        return bz_out_add(m, (bz_out_op){BZ_OUT_RESIZE, shape, .resizing = kind}, &x, 1);
    }
    return resize_axis(t, resize_axis(t, x, 3, node->in + 3), 2, node->in + 1);
}
