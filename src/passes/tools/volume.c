#include "passes/tools/volume.h"

#include "passes/tools/views.h"

bool bz_find_volume(const bz_node *conv, bz_view *volume, bz_depth *depth) {
    if (conv->op != &bz_op_conv || bz_elements(conv->in[0].shape) == 0) return false;
    const bz_view x = conv->in[0];
    const int64_t *dims = x.shape.dims;
    const int64_t groups = conv->params.groups;
    const int planes = groups > 1; // the digit of the stack that counts them
    bz_layout pixels, stack, all, plane;
    if (!bz_layout_split(&x.layout, dims[3], &pixels, &stack) || stack.digits != 2 ||
        stack.strides[planes] <= 0 || stack.sizes[planes] > INT16_MAX ||
        (groups > 1 && (groups != stack.sizes[0] || groups != conv->shape.dims[3])) ||
        !bz_layout_split(&pixels, dims[1] * dims[2], &all, &plane) ||
        all.digits + plane.digits + 2 > BZ_MAX_DIGITS)
        return false;
    const int64_t pitch = stack.strides[planes];
    const int64_t step = all.digits ? all.strides[all.digits - 1] : 0;
    *depth = (bz_depth){.planes = stack.sizes[planes], .windows = 1, .stride = 1};
    if (step > 0 && step % pitch == 0 && step / pitch <= BZ_MOST_DEPTH_STRIDE) {
        depth->windows = all.sizes[--all.digits];
        depth->stride = step / pitch;
    }
    depth->size = (depth->windows - 1) * depth->stride + depth->planes;

    bz_add_digit(&all, depth->size, pitch);
    for (int i = 0; i < plane.digits; i++) bz_add_digit(&all, plane.sizes[i], plane.strides[i]);
    bz_add_digit(&all, stack.sizes[!planes], stack.strides[!planes]);
    *volume = (bz_view){
        x.value,
        BZ_SHAPE(dims[0] / depth->windows * depth->size, dims[1], dims[2], stack.sizes[!planes]),
        bz_layout_strided(all.digits, all.sizes, all.strides, x.layout.offset)};
    return true;
}

// The only axis that it pads with zeros, or -1.
static int find_padded_axis(const bz_node *pad) {
    const bz_op_params *params = &pad->params;
    if (pad->op != &bz_op_pad || pad->out_count > 1 || bz_stored_term(pad)->function != BZ_RESULT ||
        params->pad_mode != BZ_PAD_CONSTANT || params->fill != 0 || !bz_holds_floats(pad->in[0]) ||
        bz_type_of(pad->in[0]) != bz_type_of(pad->out[0]))
        return -1;
    int axis = -1;
    for (int i = 0; i < pad->shape.rank; i++) {
        if (!params->pad_before[i] && !params->pad_after[i]) continue;
        if (axis >= 0) return -1;
        axis = i;
    }
    return axis;
}

const bz_node *bz_skip_depth_padding(bz_view *volume, bz_depth *depth) {
    bz_origin origin;
    if (volume->value->uses != 1 || !bz_find_origin(*volume, &origin)) return NULL;
    const bz_node *pad = origin.node;
    const int axis = find_padded_axis(pad);
    if (axis < 0) return NULL;
    const int64_t inner = bz_elements_between(pad->shape, axis + 1, pad->shape.rank);
    const int64_t padded[] = {bz_elements_between(pad->shape, 0, axis), pad->shape.dims[axis],
                              inner};
    const int64_t plane = bz_elements_between(volume->shape, 1, 4);
    const int64_t read[] = {volume->shape.dims[0] / depth->size, depth->size, plane};
    const int64_t before = pad->params.pad_before[axis], real = pad->in[0].shape.dims[axis];
    const int64_t size = bz_min(real, depth->size - before);
    if (size < 1) return NULL;

    // The volume's planes must be the places along that axis.
    const bz_layout place = bz_layout_strided(3, padded, (int64_t[]){0, 1, 0}, 0);
    const bz_layout wanted = bz_layout_strided(3, read, (int64_t[]){0, 1, 0}, 0);
    const bz_layout kept = bz_layout_strided(3, (int64_t[]){read[0], size, plane},
                                             (int64_t[]){depth->size * plane, plane, 1}, 0);
    const bz_layout to_operand =
        bz_layout_strided(3, padded, (int64_t[]){real * inner, inner, 1}, 0);
    brazen_shape shape = volume->shape;
    shape.dims[0] = read[0] * size;
    bz_layout at;
    bz_view source;
    if (!bz_layout_compose(&place, &origin.at, &at) || !bz_same_layout(&at, &wanted) ||
        !bz_layout_compose(&origin.at, &kept, &at) || !bz_layout_compose(&to_operand, &at, &at) ||
        !bz_reindex(pad->in[0], &at, shape, &source))
        return NULL;
    *volume = source;
    depth->size = size;
    depth->before = before;
    return pad;
}
