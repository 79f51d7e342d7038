// Conv(x) + Conv(x) -> one Conv whose window holds both, as RepVGG's blocks are meant to be run.
// A branch that only scales and shifts x joins the tap that lies over each output.
// On a GPU, the window of a depthwise one may also hold several planes of a volume.
#include "passes/rules.h"
#include "passes/tools/affine.h"
#include "passes/tools/draft.h"
#include "passes/tools/site.h"
#include "passes/tools/volume.h"
#include "passes/tools/weights.h"

#include <math.h>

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

// Whether `branch`, indexed as the product's result is, comes from the product's input through Maps
// that scale and shift each channel. If so, and unless they are NULL, `scales` and `shifts` go from
// what is then done to the branch to what is done to that input.
static bool follow_affines(bz_view branch, const bz_node *product, float *scales, float *shifts) {
    const int64_t channels = bz_channels(product->shape);
    bz_origin origin;
    while (!bz_same_view(branch, product->in[0])) {
        if (branch.value->uses != 1 || !bz_find_origin(branch, &origin)) return false;
        const bz_node *map = origin.node;
        const int operand = bz_affine_operand(map);
        if (operand < 0 || !bz_stores_unchanged(map, 0) ||
            !bz_is_per_channel(map, &origin.at, channels) ||
            !bz_reindex(map->in[operand], &origin.at, product->shape, &branch))
            return false;
        for (int64_t c = 0; scales && c < channels; c++) {
            double scale, shift;
            bz_channel_affine(map, &origin.at, c, &scale, &shift);
            shifts[c] = (float)(shifts[c] + scales[c] * shift);
            scales[c] = (float)(scales[c] * scale);
        }
    }
    return true;
}

// The tap over each output, counted through the window; or -1.
static int find_own_tap(const bz_node *product) {
    if (!bz_same_shape(product->shape, product->in[0].shape) ||
        product->params.skips_zero_weights || product->params.relu_input)
        return -1;
    if (product->op == &bz_op_linear) return 0;
    const bz_window *window = &product->params.window, point = {{1, 1}, {1, 1}, {1, 1}};
    const int top = find_first_tap(window, &point, 0), left = find_first_tap(window, &point, 1);
    return top < 0 || left < 0 ? -1 : top * window->size[1] + left;
}

// A bare skip is left to the epilogue, which keeps all its digits. But a CPU's depthwise kernel
// stores straight to its output only where it has none.
static bool absorbs_bare_skip(const bz_node *product, const bz_pass_options *options) {
    return product->params.groups > 1 && options->precision == BRAZEN_F32 &&
           !options->rounds_to_tf32 && !bz_is_gpu(bz_target_of(options));
}

// Not for 8 bits, where that tap would dwarf the filter's others.
static bool absorb_affine(bz_graph *graph, bz_node *map, const bz_node *product, bz_view branch,
                          const bz_layout *order, const bz_pass_options *options) {
    const int tap = find_own_tap(product);
    bz_layout to_map;
    if (tap < 0 || !branch.value || options->keeps_weights || options->level_rules ||
        options->instrument || options->merging ||
        bz_elements(map->shape) != bz_elements(product->shape) ||
        !bz_layout_invert(order, &to_map) ||
        !bz_reindex(branch, &to_map, product->shape, &branch) ||
        !follow_affines(branch, product, NULL, NULL) ||
        (bz_same_view(branch, product->in[0]) && !absorbs_bare_skip(product, options)))
        return false;
    const bz_matrix weights = bz_load_matrix(graph, product->in[1]);
    const bz_matrix bias = bz_load_matrix(graph, product->in[2]);
    const bz_matrix scales = bz_new_matrix(graph, product->in[2].shape);
    if (!weights.data || !bias.data || !scales.data) return false;
    for (int64_t c = 0; c < scales.columns; c++) scales.data[c] = 1;
    follow_affines(branch, product, scales.data, bias.data);
    const int64_t taps = weights.rows / scales.columns;
    for (int64_t c = 0; c < scales.columns; c++) {
        weights.data[(c * taps + tap) * weights.columns + c % weights.columns] += scales.data[c];
        if (!isfinite(bias.data[c])) return false;
    }
    if (!bz_survives_rounding(&weights, options->precision)) return false;
    const bz_view merged = bz_emit_like(graph, product, product->in[0], weights.view, bias.view);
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
    if (!a != !b) {
        const int side = b != NULL;
        return absorb_affine(graph, map, side ? b : a, results[!side], &results[side].layout,
                             options);
    }
    return a && bz_same_layout(order, &results[1].layout) &&
           (absorb(graph, map, a, b, order, options) || absorb(graph, map, b, a, order, options) ||
            add_plane(graph, map, b, a, order, options));
}
