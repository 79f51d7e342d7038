#include "passes/rules.h"
#include "passes/tools/views.h"

#include <limits.h>

static bool has_padding(const bz_window *window) {
    return window->pad_before[0] || window->pad_before[1] || window->pad_after[0] ||
           window->pad_after[1];
}

// Moves one axis's padding to the window, and shrinks the convolution's view to match. `strides`
// are those of the view in the padded tensor; `inner_strides` become those in the unpadded one.
static bool move_padding(const bz_node *pad, int axis, const int64_t *strides, bz_window *window,
                         brazen_shape *shape, int64_t *inner_strides) {
    const int64_t before = pad->params.pad_before[axis], after = pad->params.pad_after[axis];
    const int64_t padded = pad->shape.dims[axis], size = padded - before - after;
    const int64_t stride = bz_elements_between(pad->shape, axis + 1, pad->shape.rank);
    if (size == padded) return true;
    const int side = strides[1] == stride ? 0 : 1;
    if (strides[1 + side] != stride || shape->dims[1 + side] != padded || size == 0 ||
        padded > INT_MAX / 4)
        return false;
    window->pad_before[side] += (int)before;
    window->pad_after[side] += (int)after;
    shape->dims[1 + side] = size;
    for (int i = 0; i < 4; i++)
        if (strides[i] > stride) inner_strides[i] = inner_strides[i] / padded * size;
    return true;
}

// Conv(Pad(x)) -> Conv(x), for padding with zeros or with the edge.
bool bz_fold_pad(bz_graph *graph, bz_node *conv, const bz_pass_options *options) {
    (void)options;
    const bz_view padded = conv->in[0];
    const bz_node *pad = bz_plain_producer(padded, &bz_op_pad);
    if (!pad) return false;
    const bz_pad_mode mode = pad->params.pad_mode;
    bz_op_params params = conv->params;
    bz_layout inverse;
    int64_t strides[4];
    if ((mode != BZ_PAD_EDGE && (mode != BZ_PAD_CONSTANT || pad->params.fill != 0)) ||
        (has_padding(&params.window) && params.pad_mode != mode) ||
        bz_elements(padded.shape) != padded.value->elements ||
        !bz_layout_invert(&padded.layout, &inverse) ||
        !bz_layout_strides(&padded.layout, padded.shape, strides))
        return false;

    brazen_shape shape = padded.shape;
    int64_t inner_strides[4] = {strides[0], strides[1], strides[2], strides[3]};
    for (int axis = 0; axis < pad->shape.rank; axis++)
        if (!move_padding(pad, axis, strides, &params.window, &shape, inner_strides)) return false;
    const bz_layout inner = bz_layout_strided(4, shape.dims, inner_strides, 0);
    params.pad_mode = mode;
    conv->params = params;
    bz_cover_modules(graph, conv, pad);
    bz_set_operand(graph, conv, 0, bz_restride(graph, pad->in[0], shape, &inner));
    return true;
}
