// Conv(x) + Conv(x) -> one Conv whose window holds both, as RepVGG's blocks are meant to be run.
// On a GPU, the window of a depthwise one may also hold several planes of a volume.
#include "passes/rules.h"
#include "passes/tools/site.h"
#include "passes/tools/volume.h"
#include "passes/tools/weights.h"

// The plain Linear or Conv that makes all of an addend for nobody else.
static const bz_node *find_branch(const bz_graph *graph, const bz_site *sum, int side,
                                  const bz_pass_options *options, bz_view *result) {
    *result = bz_argument(sum, side).view;
    const bz_node *node = result->value ? result->value->producer : NULL;
    return node && bz_has_weights(node) && bz_is_plain(node) && !node->params.in_double &&
                   result->value->uses == 1 && !bz_widened_type(graph, result->value, options)
               ? node
               : NULL;
}

// The tap of `large` under the first of `small`, along one axis; or -1 if its window sticks out.
static int find_first_tap(const bz_window *large, const bz_window *small, int axis) {
    const int shift = large->pad_before[axis] - small->pad_before[axis];
    const int dilation = large->dilation[axis];
    const bool fits = shift >= 0 && shift % dilation == 0 &&
                      shift / dilation + small->size[axis] <= large->size[axis] &&
                      large->stride[axis] == small->stride[axis] &&
                      (small->size[axis] == 1 || small->dilation[axis] == dilation);
    return fits ? shift / dilation : -1;
}

static bool absorb(bz_graph *graph, bz_node *map, const bz_node *large, const bz_node *small,
                   const bz_layout *order, const bz_pass_options *options) {
    const bool is_linear = small->op == &bz_op_linear;
    const bz_op_params *params = &large->params;
    const bz_window *outer = &params->window;
    const bz_window inner = is_linear ? (bz_window){{1, 1}, {1, 1}, {1, 1}} : small->params.window;
    if (large->op != &bz_op_conv || !bz_same_view(large->in[0], small->in[0]) ||
        params->groups != bz_max(small->params.groups, 1) || params->skips_zero_weights ||
        small->params.skips_zero_weights || params->pad_mode != BZ_PAD_CONSTANT ||
        small->params.pad_mode != BZ_PAD_CONSTANT ||
        bz_channels(large->shape) != bz_channels(small->shape) ||
        bz_channels(large->in[0].shape) != bz_channels(small->in[0].shape))
        return false;
    // A Linear's pixels are the input's own.
    const brazen_shape x = large->in[0].shape, y = is_linear ? x : small->shape;
    const int top = find_first_tap(outer, &inner, 0), left = find_first_tap(outer, &inner, 1);
    if (top < 0 || left < 0 || y.dims[1] != large->shape.dims[1] ||
        y.dims[2] != large->shape.dims[2] || (!is_linear && !bz_same_shape(small->in[0].shape, x)))
        return false;

    const bz_matrix weights = bz_load_matrix(graph, large->in[1]);
    const bz_matrix added = bz_load_matrix(graph, small->in[1]);
    const int taps = inner.size[0] * inner.size[1];
    for (int64_t row = 0; weights.data && added.data && row < added.rows; row++) {
        const int64_t tap_y = top + row % taps / inner.size[1], tap_x = left + row % inner.size[1];
        const int64_t to = (row / taps * outer->size[0] + tap_y) * outer->size[1] + tap_x;
        for (int64_t c = 0; c < added.columns; c++)
            weights.data[to * added.columns + c] += added.data[row * added.columns + c];
    }
    if (!bz_survives_rounding(&weights, options->precision)) return false;
    const bz_view bias = bz_binary(graph, BZ_ADD, large->in[2], small->in[2]);
    const bz_view merged = bz_emit_like(graph, large, large->in[0], weights.view, bias);
    bz_inherit_modules(graph, merged, small);
    bz_replace_result(graph, map, bz_restride(graph, merged, map->shape, order));
    return true;
}

// The input of `front`, and behind each of its channels' planes the input of `back`, if that is
// where a next plane would lie.
static bool stack_inputs(const bz_node *front, const bz_node *back, bz_view *stacked) {
    const int64_t planes = front->in[1].shape.dims[3];
    const bz_view next = back->in[0];
    const int64_t distance = next.layout.offset - front->in[0].layout.offset;
    bz_layout layout = next.layout;
    if (next.value != front->in[0].value || distance <= 0 || distance % planes ||
        layout.digits == BZ_MAX_DIGITS)
        return false;
    layout.offset -= distance;
    layout.sizes[layout.digits] = planes;
    layout.strides[layout.digits] = distance / planes;
    const bz_layout earlier =
        bz_layout_strided(layout.digits + 1, layout.sizes, layout.strides, layout.offset);
    layout.sizes[layout.digits]++;
    *stacked = (bz_view){
        next.value, next.shape,
        bz_layout_strided(layout.digits + 1, layout.sizes, layout.strides, layout.offset)};
    stacked->shape.dims[3] *= planes + 1;
    return bz_same_layout(&earlier, &front->in[0].layout);
}

static bool add_plane(bz_graph *graph, bz_node *map, const bz_node *front, const bz_node *back,
                      const bz_layout *order, const bz_pass_options *options) {
    if (!bz_is_gpu(bz_target_of(options)) || front->op != &bz_op_conv || back->op != &bz_op_conv ||
        back->params.groups < 2 || back->in[1].shape.dims[3] != 1 ||
        back->params.skips_zero_weights || !bz_same_params(&front->params, &back->params) ||
        !bz_same_shape(front->shape, back->shape) ||
        bz_elements_between(front->in[0].shape, 0, 2) !=
            bz_elements_between(back->in[0].shape, 0, 2))
        return false;
    bz_view x, volume;
    bz_depth depth;
    bz_node trial = *front;
    trial.in = &x;
    if (!stack_inputs(front, back, &x) || !bz_find_volume(&trial, &volume, &depth)) return false;
    const bz_view weights = bz_concat(graph, (bz_view[]){front->in[1], back->in[1]}, 2, 3);
    const bz_view bias = bz_binary(graph, BZ_ADD, front->in[2], back->in[2]);
    const bz_view merged = bz_emit_like(graph, front, x, weights, bias);
    bz_replace_result(graph, map, bz_restride(graph, merged, map->shape, order));
    return true;
}

bool bz_merge_branches(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    const bz_site sum = bz_site_of(bz_result_view(map));
    if (sum.map != map || bz_function_of(&sum) != BZ_ADD) return false;
    bz_view results[2];
    const bz_node *a = find_branch(graph, &sum, 0, options, &results[0]);
    const bz_node *b = find_branch(graph, &sum, 1, options, &results[1]);
    const bz_layout *order = &results[0].layout;
    return a && b && bz_same_layout(order, &results[1].layout) &&
           (absorb(graph, map, a, b, order, options) || absorb(graph, map, b, a, order, options) ||
            add_plane(graph, map, b, a, order, options));
}
