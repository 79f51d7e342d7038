// Rules for gathers and scatters. An index in the padding must neither fail a guard nor write.
#include "graph/counted/counted.h"
#include "graph/ops/table.h"

enum { DATA, INDICES, UPDATES };

// Makes the indices safe for the ordinary op, which knows only the bounds. They address `lengths`,
// which broadcasts, and is the null view where those are the bounds.
static void prepare_indices(bz_lowering *op, bz_view lengths) {
    bz_graph *g = op->graph;
    bz_view *indices = &op->in[INDICES];
    const bz_counts *counts = &op->in_counts[INDICES];
    if (bz_holds_floats(*indices)) bz_invalid(op, "its indices must be integers");
    if (lengths.value) {
        const bz_view given = bz_cast(g, *indices, BRAZEN_I64);
        double number;
        const bool is_from_start = bz_is_uniform(given, &number) && number >= 0;
        const bz_view place = is_from_start
                                  ? given
                                  : bz_select(g, bz_with_number(g, BZ_LESS, given, 0),
                                              bz_binary(g, BZ_ADD, given, lengths), given);
        bz_view fits = bz_binary(g, BZ_LESS, place, lengths);
        if (!is_from_start)
            fits = bz_binary(g, BZ_AND, bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), place),
                             fits);
        fits = bz_fill_padding(g, fits, counts, ~0U, bz_number_like(g, fits, 1));
        *indices = bz_guard(g, place, fits, BZ_FAULT_BAD_INDEX);
    }
    *indices = bz_zero_padding(g, *indices, counts);
}

static void prepare_indices_along(bz_lowering *op, int axis) {
    const bz_counts *counts = &op->in_counts[DATA];
    prepare_indices(op, counts->of[axis] ? bz_true_length(op->graph, op->in[DATA], counts, axis)
                                         : (bz_view){0});
}

// Returns how many of the data's axes a tuple addresses.
static int prepare_tuples(bz_lowering *op, bool always_wraps) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[DATA];
    const int last = op->in[INDICES].shape.rank - 1;
    const int64_t width = last < 0 ? 0 : op->in[INDICES].shape.dims[last];
    if (last < 0 || width > x.shape.rank) bz_invalid(op, "the indices do not fit the data");
    else if (op->in_counts[INDICES].of[last] || bz_int_attr(op, "batch_dims", 0))
        bz_refuse_counts(op, "a tuple's length, or 'batch_dims',");
    if (bz_failed(op)) return 0;
    bool any = always_wraps;
    for (int axis = 0; axis < width; axis++) any |= op->in_counts[DATA].of[axis] != NULL;
    prepare_indices(op, any ? bz_slice(g, bz_true_shape(g, x, &op->in_counts[DATA]), 0, 0, width, 1)
                            : (bz_view){0});
    return (int)width;
}

// The result's counts are the data's, with its axes [first, end) replaced by `taken` of the
// indices'.
static void splice_counts(bz_lowering *op, int first, int end, int taken) {
    for (int axis = 0; axis < op->out[0].shape.rank; axis++) {
        const int past = axis - first - taken;
        op->out_counts[0].of[axis] = axis < first ? op->in_counts[DATA].of[axis]
                                     : past < 0   ? op->in_counts[INDICES].of[axis - first]
                                                  : op->in_counts[DATA].of[end + past];
    }
}

void bz_counted_gather(bz_lowering *op) {
    const int axis = bz_axis_attr(op, "axis", 0, op->in[DATA].shape.rank);
    prepare_indices_along(op, axis);
    if (!bz_failed(op)) bz_lower_node(op);
    splice_counts(op, axis, axis + 1, op->in[INDICES].shape.rank);
}

// Off the axis, the indices may be shorter than the data but not longer.
static void fit_indices_to_data(bz_lowering *op, int axis) {
    for (int other = 0; other < op->in[INDICES].shape.rank; other++) {
        const int64_t size = op->in[DATA].shape.dims[other];
        for (int i = INDICES; other != axis && i < op->in_count && i <= UPDATES; i++)
            if (op->in_counts[i].of[other] && op->in[i].shape.dims[other] > size)
                op->in[i] = bz_with_bound(op->graph, op->in[i], other, size);
    }
}

void bz_counted_gather_elements(bz_lowering *op) {
    const int axis = bz_axis_attr(op, "axis", 0, op->in[DATA].shape.rank);
    fit_indices_to_data(op, axis);
    prepare_indices_along(op, axis);
    if (!bz_failed(op)) bz_lower_node(op);
    op->out_counts[0] = op->in_counts[INDICES];
}

void bz_counted_gather_tuples(bz_lowering *op) {
    const int width = prepare_tuples(op, false);
    if (!bz_failed(op)) bz_lower_node(op);
    splice_counts(op, 0, width, op->in[INDICES].shape.rank - 1);
}

// The padding's updates go to one more place on `axis`, which is then cut off. `spare_index` names
// it, and broadcasts to the indices.
static void scatter_with_spare(bz_lowering *op, int axis, bz_view spare_index) {
    bz_graph *g = op->graph;
    const int64_t size = op->in[DATA].shape.dims[axis];
    const bool needs_spare = bz_has_counts(&op->in_counts[INDICES]);
    if (needs_spare) {
        op->in[INDICES] =
            bz_fill_padding(g, op->in[INDICES], &op->in_counts[INDICES], ~0U, spare_index);
        op->in[DATA] = bz_with_bound(g, op->in[DATA], axis, size + 1);
    }
    if (!bz_failed(op)) bz_lower_node(op);
    if (needs_spare) op->out[0] = bz_slice(g, op->out[0], axis, 0, size, 1);
    op->out_counts[0] = op->in_counts[DATA];
}

// Both scatters check and wrap their indices here, since the spare place would pass as a real one.
static void scatter_elements(bz_lowering *op, int axis) {
    bz_graph *g = op->graph;
    prepare_indices(op, bz_true_length(g, op->in[DATA], &op->in_counts[DATA], axis));
    scatter_with_spare(op, axis, bz_int_constant(g, op->in[DATA].shape.dims[axis]));
}

// Whether each index replaces a whole slice of the data, as when a pyramid's levels are merged.
static bool replaces_slices(bz_lowering *op, int axis) {
    const bz_view indices = op->in[INDICES];
    int64_t strides[BRAZEN_MAX_RANK];
    bool does = bz_choice_attr(op, "reduction", "none add mul max min") == BZ_COMBINE_REPLACE &&
                indices.shape.rank == op->in[DATA].shape.rank &&
                bz_same_shape(indices.shape, op->in[UPDATES].shape) &&
                bz_elements(indices.shape) > indices.shape.dims[axis] &&
                bz_layout_strides(&indices.layout, indices.shape, strides);
    for (int other = 0; does && other < indices.shape.rank; other++)
        does = other == axis || (!strides[other] && !op->in_counts[INDICES].of[other] &&
                                 indices.shape.dims[other] == op->in[DATA].shape.dims[other]);
    return does;
}

// Only the updates' numbers are scattered, and each slice then fetches the update that it got.
static void scatter_slices(bz_lowering *op, int axis) {
    bz_graph *g = op->graph;
    const bz_view data = op->in[DATA], updates = op->in[UPDATES];
    const int rank = data.shape.rank;
    for (int other = 0; other < rank; other++)
        if (other != axis) op->in[INDICES] = bz_slice(g, op->in[INDICES], other, 0, 1, 1);
    op->in[DATA] =
        bz_along_axis(g, bz_filled(g, BRAZEN_I64, BZ_SHAPE(data.shape.dims[axis]), -1), axis, rank);
    op->in[UPDATES] = bz_positions(g, updates.shape.dims[axis], axis, rank);
    scatter_elements(op, axis);
    if (bz_failed(op)) return;
    const bz_view got = op->out[0];
    const bz_view fetched = bz_take_along(op, updates, bz_broadcast(g, got, data.shape), axis);
    op->out[0] = bz_select(g, bz_with_number(g, BZ_LESS, got, 0), data, fetched);
}

void bz_counted_scatter_elements(bz_lowering *op) {
    const int rank = op->in[DATA].shape.rank, axis = bz_axis_attr(op, "axis", 0, rank);
    for (int other = 0; other < rank; other++)
        bz_unify_axes(op, (bz_input_axis[]){{INDICES, other}, {UPDATES, other}}, 2, false);
    fit_indices_to_data(op, axis);
    if (!bz_failed(op) && replaces_slices(op, axis)) scatter_slices(op, axis);
    else scatter_elements(op, axis);
}

void bz_counted_scatter_tuples(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int places = op->in[INDICES].shape.rank - 1;
    const int64_t width = places < 0 ? 0 : op->in[INDICES].shape.dims[places];
    if (width < 1 || op->in[UPDATES].shape.rank != places + op->in[DATA].shape.rank - width) {
        bz_invalid(op, "the indices do not fit the data and the updates");
        return;
    }
    for (int axis = 0; axis < op->in[UPDATES].shape.rank; axis++) {
        const bz_input_axis other = axis < places
                                        ? (bz_input_axis){INDICES, axis}
                                        : (bz_input_axis){DATA, (int)width + axis - places};
        bz_unify_axes(op, (bz_input_axis[]){other, {UPDATES, axis}}, 2, false);
    }
    prepare_tuples(op, true);
    if (bz_failed(op)) return;
    const int64_t spare[BRAZEN_MAX_RANK] = {op->in[DATA].shape.dims[0]};
    scatter_with_spare(op, 0, bz_int_list(g, spare, (int)width));
}
