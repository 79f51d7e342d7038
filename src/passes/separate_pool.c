#include "passes/rules.h"
#include "passes/tools/pool_strips.h"
#include "passes/tools/views.h"

static bz_op_params along(bz_op_params params, int axis) {
    bz_window *window = &params.window;
    const int other = 1 - axis;
    window->size[other] = window->stride[other] = window->dilation[other] = 1;
    window->pad_before[other] = window->pad_after[other] = 0;
    params.pad_after[other] = 0;
    return params;
}

// With fewer elements, a GPU's threads would each have too short a strip.
static bool is_left_to_strips(const bz_node *pool, const bz_pass_options *options) {
    int64_t strides[4];
    return bz_is_gpu(bz_target_of(options)) && bz_pools_in_strips(pool) &&
           bz_elements(pool->shape) >= 1 << 20 &&
           bz_layout_strides(&pool->in[0].layout, pool->in[0].shape, strides);
}

// A pooling with large windows that overlap is one across the rows, then one down the columns. That
// holds for a mean at the borders too, where the pixels that count still make a rectangle.
bool bz_separate_pool(bz_graph *graph, bz_node *pool, const bz_pass_options *options) {
    const int *size = pool->params.window.size;
    const double in_rows = (double)pool->in[0].shape.dims[1], rows = (double)pool->shape.dims[1];
    const double together = rows * size[0] * size[1], apart = in_rows * size[1] + rows * size[0];
    if (!bz_is_plain(pool) || !bz_holds_floats(pool->in[0]) || together <= 3 * apart ||
        is_left_to_strips(pool, options))
        return false;
    const bz_op_params across = along(pool->params, 1), down = along(pool->params, 0);
    const bz_view narrowed = bz_emit(graph, &bz_op_pool, &across, pool->in, 1);
    bz_replace_result(graph, pool, bz_emit(graph, &bz_op_pool, &down, &narrowed, 1));
    return true;
}
