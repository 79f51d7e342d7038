// Makes a run fault on an input whose size is outside the range for which the plan is right.
#include "passes/rules.h"

#include <math.h>
#include <string.h>

// x[A,N] -> [A * N / length]
static bz_view extreme_of_runs(bz_graph *graph, bz_view x, int64_t length, bz_combine combine) {
    x = bz_reshape(graph, x, BZ_SHAPE(bz_elements(x.shape) / length, length, 1));
    return bz_emit(graph, &bz_op_reduce, &(bz_op_params){.combine = combine}, &x, 1);
}

// The largest magnitude in each picture of a batch, or else in the whole. Short runs come first,
// so that all of a GPU can share the work.
static bz_view peaks_of(bz_graph *graph, bz_view x) {
    enum { LONGEST_RUN = 4096 };
    const int64_t each = bz_elements_between(x.shape, x.shape.rank >= 4, x.shape.rank);
    int64_t run = bz_min(each, LONGEST_RUN);
    while (each % run) run--;
    const bz_view highest = extreme_of_runs(graph, x, run, BZ_COMBINE_MAX);
    const bz_view lowest = extreme_of_runs(graph, x, run, BZ_COMBINE_MIN);
    const bz_view peaks = bz_binary(graph, BZ_MAX, highest, bz_unary(graph, BZ_NEG, lowest));
    return run == each ? peaks : extreme_of_runs(graph, peaks, each / run, BZ_COMBINE_MAX);
}

static bz_view is_between(bz_graph *graph, double low, bz_view x, double high) {
    return bz_binary(graph, BZ_AND, bz_binary(graph, BZ_LESS, bz_float_constant(graph, low), x),
                     bz_binary(graph, BZ_LESS, x, bz_float_constant(graph, high)));
}

// Zeros, infinities and NaN lose nothing in a narrow type.
static void guard_input(bz_graph *graph, const bz_port *port, const bz_input_range *range) {
    graph->module = port->name;
    const bz_view peaks = peaks_of(graph, port->view), zero = bz_int_constant(graph, 0);
    const bz_view is_outside = bz_binary(graph, BZ_OR, is_between(graph, 0, peaks, range->least),
                                         is_between(graph, range->most, peaks, INFINITY));
    bz_keep_for_effect(graph, bz_guard(graph, zero, bz_binary(graph, BZ_EQUAL, is_outside, zero),
                                       BZ_FAULT_INPUT_RANGE));
}

void bz_guard_inputs(bz_graph *graph, const bz_pass_options *options) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        for (int k = 0; k < options->input_range_count && !bz_is_constant(port->view); k++)
            if (strcmp(options->input_ranges[k].name, port->name) == 0)
                guard_input(graph, port, &options->input_ranges[k]);
    }
}
