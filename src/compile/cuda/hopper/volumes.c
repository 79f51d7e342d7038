#include "compile/cuda/hopper/volumes.h"

#include "compile/cuda/hopper/warpgroups.h"
#include "compile/cuda/tensor_cores.h"
#include "passes/tools/volume.h"

// With five axes, a map that gathers windows has five bits for each of these.
static bool window_fits(const bz_window *window, const bz_depth *depth) {
    enum { MOST = 15 };
    for (int axis = 0; axis < 2; axis++)
        if (window->pad_before[axis] > MOST || window->pad_after[axis] > MOST ||
            (window->size[axis] - 1) * window->dilation[axis] > MOST)
            return false;
    return depth->planes <= MOST && depth->before <= MOST && bz_planes_after(depth) <= MOST;
}

bool bz_map_of_volume(const bz_node *node, bz_tensor_map *map, bz_depth *depth) {
    bz_view x = node->in[0];
    *depth = node->params.depth;
    if (!depth->planes && !bz_find_volume(node, &x, depth)) return false;
    const int64_t *dims = x.shape.dims;
    const brazen_shape outer = BZ_SHAPE(dims[0] / depth->size, depth->size);
    bz_layout planes;
    bz_view first = {x.value, BZ_SHAPE(1, dims[1], dims[2], dims[3])};
    int64_t steps[2];
    if (!window_fits(&node->params.window, depth) ||
        !bz_layout_split(&x.layout, bz_elements(first.shape), &planes, &first.layout) ||
        !bz_layout_strides(&planes, outer, steps))
        return false;
    first.layout.offset = x.layout.offset;
    if (!bz_map_of_view(first, map)) return false;
    map->rank = 5;
    map->box[4] = 1;
    for (int axis = 3; axis < 5; axis++) {
        const int64_t size = outer.dims[4 - axis], step = steps[4 - axis] * map->element_bytes;
        map->sizes[axis] = size;
        map->strides[axis] = size > 1 ? step : map->sizes[axis - 1] * map->strides[axis - 1];
        if (map->strides[axis] <= 0 || map->strides[axis] % BZ_PIECE_BYTES) return false;
    }
    return true;
}
