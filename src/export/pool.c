// Pooling, of channels-first images.
#include "export/translate.h"

#include <math.h>

// The window's own padding, and after it `further`.
static bz_out_op *pad_planes(bz_out_model *m, bz_out_op *x, const bz_window *window,
                             const int64_t *further, double fill) {
    bz_out_op border = {BZ_OUT_PAD, x->shape, .params.fill = fill};
    for (int i = 0; i < 2; i++) {
        border.params.pad_before[2 + i] = window->pad_before[i];
        border.params.pad_after[2 + i] = window->pad_after[i] + further[i];
        border.shape.dims[2 + i] += window->pad_before[i] + border.params.pad_after[2 + i];
    }
    return bz_same_shape(border.shape, x->shape) ? x : bz_out_add(m, border, &x, 1);
}

// How many taps of each window along an axis count towards a mean, in a shape that broadcasts.
static bz_out_op *count_taps(bz_out_model *m, const bz_node *node, int axis) {
    const bz_window *window = &node->params.window;
    const int64_t outputs = node->shape.dims[1 + axis], size = node->in[0].shape.dims[1 + axis];
    const int64_t first = node->params.counts_padding ? -window->pad_before[axis] : 0;
    const int64_t end = size + (node->params.counts_padding ? window->pad_after[axis] : 0);
    void *data;
    const bz_view counts = bz_new_constant(m->graph, BRAZEN_F32,
                                           axis ? BZ_SHAPE(outputs) : BZ_SHAPE(outputs, 1), &data);
    for (int64_t i = 0; data && i < outputs; i++) {
        int64_t count = 0, at = i * window->stride[axis] - window->pad_before[axis];
        for (int tap = 0; tap < window->size[axis]; tap++, at += window->dilation[axis])
            count += at >= first && at < end;
        ((float *)data)[i] = (float)bz_max(count, 1);
    }
    return bz_out_constant(m, counts, NULL);
}

// Combines one strided slice for each tap, an axis at a time.
static bz_out_op *pool_by_slices(bz_out_model *m, const bz_node *node, bz_out_op *x) {
    const bz_window *window = &node->params.window;
    const bool is_max = node->params.combine == BZ_COMBINE_MAX;
    x = pad_planes(m, x, window, node->params.pad_after, is_max ? -INFINITY : 0);
    for (int axis = 0; axis < 2; axis++) {
        bz_out_op *all = NULL;
        for (int64_t tap = 0; tap < window->size[axis]; tap++) {
            bz_out_op *slice = bz_out_slice(m, x, 2 + axis, tap * window->dilation[axis],
                                            node->shape.dims[1 + axis], window->stride[axis]);
            all = all ? bz_out_map(m, is_max ? BZ_MAX : BZ_ADD, all, slice, NULL) : slice;
        }
        x = is_max ? all : bz_out_map(m, BZ_DIV, all, count_taps(m, node, axis), NULL);
    }
    return x;
}

bz_out_op *bz_out_pool(bz_out_translation *t, const bz_node *node) {
    bz_out_op *x = bz_out_read_as(t, node->in[0], (int[]){0, 3, 1, 2});
    const int64_t *out = node->shape.dims, *further = node->params.pad_after;
    bz_out_op prototype = {BZ_OUT_POOL, BZ_SHAPE(out[0], out[3], out[1], out[2]),
                           .params = node->params};
    bz_window *window = &prototype.params.window;
    // Neither TensorRT nor Core ML dilates a pool, and ONNX Runtime refuses padding as wide as one.
    for (int i = 0; i < 2; i++)
        if (window->dilation[i] > 1 ||
            bz_max(window->pad_before[i], window->pad_after[i] + further[i]) >= window->size[i])
            return pool_by_slices(t->m, node, x);
    // The rounded-up last window becomes more padding. Where the rest of that counts, it is added
    // first.
    if (prototype.params.counts_padding && (further[0] || further[1])) {
        x = pad_planes(t->m, x, window, (int64_t[]){0, 0}, 0);
        for (int i = 0; i < 2; i++) window->pad_before[i] = window->pad_after[i] = 0;
        prototype.params.counts_padding = false;
    }
    for (int i = 0; i < 2; i++) window->pad_after[i] += (int)further[i];
    return bz_out_add(t->m, prototype, &x, 1);
}
