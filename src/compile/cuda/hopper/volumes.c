#include "compile/cuda/hopper/volumes.h"

#include "compile/cuda/hopper/warpgroups.h"
#include "compile/cuda/tensor_cores.h"

// With five axes, a map that gathers windows has five bits for each of these.
static bool window_fits(const bz_window *window, int64_t planes) {
    enum { MOST = 15 };
    for (int axis = 0; axis < 2; axis++)
        if (window->pad_before[axis] > MOST || window->pad_after[axis] > MOST ||
            (window->size[axis] - 1) * window->dilation[axis] > MOST)
            return false;
    return planes <= MOST;
}

bool bz_map_of_volume(const bz_node *node, bz_tensor_map *map, bz_depth *depth) {
    enum { MOST_STRIDE = 8 };
    if (node->op != &bz_op_conv || bz_elements(node->in[0].shape) == 0) return false;
    const bz_view x = node->in[0];
    const int64_t *dims = x.shape.dims;
    bz_layout pixels, stack, images, plane;
    if (!bz_layout_split(&x.layout, dims[3], &pixels, &stack) || stack.digits != 2 ||
        stack.strides[0] <= 0 || !bz_layout_split(&pixels, dims[1] * dims[2], &images, &plane) ||
        plane.digits == BZ_MAX_DIGITS || !window_fits(&node->params.window, stack.sizes[0]))
        return false;
    const int64_t pitch = stack.strides[0];
    *depth = (bz_depth){stack.sizes[0], 1, 1};
    const int64_t step = images.digits ? images.strides[images.digits - 1] : 0;
    if (step > 0 && step % pitch == 0 && step / pitch <= MOST_STRIDE)
        *depth = (bz_depth){stack.sizes[0], images.sizes[--images.digits], step / pitch};

    plane.sizes[plane.digits] = stack.sizes[1];
    plane.strides[plane.digits] = stack.strides[1];
    const bz_view first = {
        x.value, BZ_SHAPE(1, dims[1], dims[2], stack.sizes[1]),
        bz_layout_strided(plane.digits + 1, plane.sizes, plane.strides, x.layout.offset)};
    const int64_t volume = images.digits ? images.strides[0] : pitch;
    if (images.digits > 1 || volume <= 0 || (pitch | volume) % bz_piece_elements(x.value->dtype) ||
        !bz_map_of_view(first, map))
        return false;
    map->rank = 5;
    map->box[4] = 1;
    map->sizes[3] = (depth->windows - 1) * depth->stride + depth->planes;
    map->strides[3] = pitch * map->element_bytes;
    map->sizes[4] = dims[0] / depth->windows;
    map->strides[4] = (images.digits ? volume : map->sizes[3] * pitch) * map->element_bytes;
    return true;
}
