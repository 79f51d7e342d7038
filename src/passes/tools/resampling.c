#include "passes/tools/resampling.h"

float bz_source_of_tap(const bz_resampling *along, int64_t output, int tap, int64_t which,
                       int64_t *index) {
    const int axis = along->axis;
    const bz_window *window = &along->conv->window;
    const bz_view *indices = &along->resize->in[1 + 2 * axis], *weights = indices + 1;
    const int64_t pixel = output * window->stride[axis] + (int64_t)tap * window->dilation[axis] -
                          window->pad_before[axis];
    const int64_t nearest = bz_max(0, bz_min(pixel, indices->shape.dims[0] - 1));
    const int64_t entry = nearest * bz_source_count(along) + which;
    *index = bz_load_int(indices->value->dtype, indices->value->data,
                         bz_layout_at(&indices->layout, entry));
    if (pixel != nearest && along->conv->pad_mode != BZ_PAD_EDGE) return 0;
    return (float)bz_load_float(weights->value->dtype, weights->value->data,
                                bz_layout_at(&weights->layout, entry));
}
