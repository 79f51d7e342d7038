// Makes a run fault on an input whose size is outside the range for which the plan is right.
#include "base/image_layout.h"
#include "passes/rules.h"

#include <math.h>
#include <string.h>

// x[A,N] -> [A * N / length]
static bz_view extreme_of_runs(bz_graph *graph, bz_view x, int64_t length, bz_combine combine) {
    x = bz_reshape(graph, x, BZ_SHAPE(bz_elements(x.shape) / length, length, 1));
    return bz_emit(graph, &bz_op_reduce, &(bz_op_params){.combine = combine}, &x, 1);
}

// That divides `count`.
static int64_t longest_run(int64_t count, int64_t most) {
    int64_t run = bz_min(count, most);
    while (count % run) run--;
    return run;
}

// The largest magnitude in each picture of a batch, or else in the whole. Short runs come first,
// so that all of a GPU can share the work.
static bz_view peaks_of(bz_graph *graph, bz_view x) {
    enum { LONGEST_RUN = 4096 };
    const int64_t each = bz_elements_between(x.shape, x.shape.rank >= 4, x.shape.rank);
    const int64_t run = longest_run(each, LONGEST_RUN);
    const bz_view highest = extreme_of_runs(graph, x, run, BZ_COMBINE_MAX);
    const bz_view lowest = extreme_of_runs(graph, x, run, BZ_COMBINE_MIN);
    const bz_view peaks = bz_binary(graph, BZ_MAX, highest, bz_unary(graph, BZ_NEG, lowest));
    return run == each ? peaks : extreme_of_runs(graph, peaks, each / run, BZ_COMBINE_MAX);
}

// Evenly spaced lines across half of the axis, which begin an eighth in, or three if `is_far`.
static bz_view lines_of(bz_graph *graph, bz_view x, int axis, int64_t most, bool is_far) {
    const int64_t size = x.shape.dims[axis], step = bz_ceil_div(size / 2, most);
    return bz_slice(graph, x, axis, size / 8 + (is_far ? size / 4 : 0), size / 2 / step, step);
}

// The largest a - b - c + d over the corners of a few thousand rectangles. A tint, the bars of a
// letterbox and a thin frame all drop out of that.
static bz_view contrasts_of(bz_graph *graph, bz_view x, int down, int across) {
    enum { RECTANGLES = 3072, FEWEST_LINES = 2, FEW_LOADS = 4 };
    const double trace = 0x1p-20; // of a flat picture, which is faint unless it is 0
    const bool is_batch = x.shape.rank >= 4;
    const int64_t planes = bz_elements_between(x.shape, is_batch, x.shape.rank) /
                           x.shape.dims[down] / x.shape.dims[across];
    const int64_t lines = bz_max(FEWEST_LINES, (int64_t)sqrt((double)RECTANGLES / (double)planes));
    bz_expr expr = {0};
    bz_view corners[4];
    int terms[4];
    for (int i = 0; i < 4; i++) {
        corners[i] = lines_of(graph, lines_of(graph, x, down, lines, i / 2), across, lines, i % 2);
        terms[i] = bz_expr_leaf(&expr, BZ_OPERAND, bz_holds_floats(x), i);
        if (!bz_holds_floats(x)) terms[i] = bz_expr_call(&expr, BZ_TO_FLOAT, terms[i], 0, 0);
    }
    const int upper = bz_expr_call(&expr, BZ_SUB, terms[0], terms[1], 0);
    const int lower = bz_expr_call(&expr, BZ_SUB, terms[2], terms[3], 0);
    const int twist = bz_expr_call(&expr, BZ_SUB, upper, lower, 0);
    const int level = bz_expr_call(&expr, BZ_MUL, terms[0], bz_expr_float(&expr, trace), 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_MAX, bz_expr_call(&expr, BZ_ABS, twist, 0, 0),
                                   bz_expr_call(&expr, BZ_ABS, level, 0, 0), 0);
    const bz_view sizes = bz_map(graph, &expr, corners, BZ_COUNT(corners), BRAZEN_F32);
    if (!sizes.value) return sizes;
    // A few at a time first, or a GPU's threads would wait for one scattered load after another.
    const int64_t each = bz_elements_between(sizes.shape, is_batch, sizes.shape.rank);
    const int64_t run = longest_run(sizes.shape.dims[sizes.shape.rank - 1], FEW_LOADS);
    const bz_view of_runs = extreme_of_runs(graph, sizes, run, BZ_COMBINE_MAX);
    return extreme_of_runs(graph, of_runs, each / run, BZ_COMBINE_MAX);
}

bz_view bz_swings_of(bz_graph *graph, bz_view input) {
    enum { SHORTEST_SIDE = 8 };
    const brazen_shape shape = input.shape;
    const char *layout = bz_image_layout(shape);
    if (layout && (shape.rank > 3 || bz_looks_like_pictures(shape)) &&
        bz_image_size(layout, shape, 'h') >= SHORTEST_SIDE &&
        bz_image_size(layout, shape, 'w') >= SHORTEST_SIDE)
        return contrasts_of(graph, input, bz_image_axis(layout, 'h'), bz_image_axis(layout, 'w'));
    return peaks_of(graph, bz_holds_floats(input) ? input : bz_unary(graph, BZ_TO_FLOAT, input));
}

static bz_view is_between(bz_graph *graph, double low, bz_view x, double high) {
    return bz_binary(graph, BZ_AND, bz_binary(graph, BZ_LESS, bz_float_constant(graph, low), x),
                     bz_binary(graph, BZ_LESS, x, bz_float_constant(graph, high)));
}

// Zeros, infinities and NaN lose nothing in a narrow type.
static void guard_sizes(bz_graph *graph, bz_view sizes, const bz_input_range *range) {
    const bz_view zero = bz_int_constant(graph, 0);
    const bz_view is_outside = bz_binary(graph, BZ_OR, is_between(graph, 0, sizes, range->least),
                                         is_between(graph, range->most, sizes, INFINITY));
    bz_keep_for_effect(graph, bz_guard(graph, zero, bz_binary(graph, BZ_EQUAL, is_outside, zero),
                                       BZ_FAULT_INPUT_RANGE));
}

static void guard_all(bz_graph *graph, const bz_input_range *ranges, int count,
                      bz_view (*measure)(bz_graph *, bz_view)) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        if (bz_is_constant(port->view) || !bz_elements(port->view.shape)) continue;
        for (int k = 0; k < count; k++) {
            if (strcmp(ranges[k].name, port->name) != 0) continue;
            graph->module = port->name;
            guard_sizes(graph, measure(graph, port->view), &ranges[k]);
        }
    }
}

void bz_guard_inputs(bz_graph *graph, const bz_pass_options *options) {
    guard_all(graph, options->input_ranges, options->input_range_count, peaks_of);
    guard_all(graph, options->swing_ranges, options->swing_range_count, bz_swings_of);
}
