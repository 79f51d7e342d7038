// Ops that keep some elements, so that their results' sizes depend on data.
#include "graph/ops/selection.h"

#include "graph/ops/table.h"

#define MOST_SORTED_COLUMNS 64
#define LONGEST_COUNTED_AT_ONCE (1 << 18)
#define COUNTED_ROW 4096

bool bz_may_select(bz_lowering *op) {
    if (op->graph->is_for_export) bz_unsupported(op, "an export cannot select by data");
    op->selects = true;
    return !bz_failed(op);
}

// A long list is first counted in rows, which can be done side by side.
bz_view bz_count_truths(bz_lowering *op, bz_view truths) {
    bz_graph *g = op->graph;
    const bz_view ones = bz_along_axis(g, truths, 0, 1);
    const int64_t length = ones.shape.dims[0], rows = length / COUNTED_ROW;
    if (length > LONGEST_COUNTED_AT_ONCE) {
        const int64_t whole = rows * COUNTED_ROW;
        const bz_view table =
            bz_reshape(g, bz_slice(g, ones, 0, 0, whole, 1), BZ_SHAPE(rows, COUNTED_ROW));
        const bz_view in_rows =
            bz_along_axis(g, bz_reduce(g, table, 1U << 1, BZ_COMBINE_SUM), 0, 1);
        const bz_view in_rest = bz_count_truths(op, bz_slice(g, ones, 0, whole, length - whole, 1));
        return bz_binary(g, BZ_ADD, bz_pick(g, bz_reduce(g, in_rows, 1, BZ_COMBINE_SUM), 0, 0),
                         in_rest);
    }
    return bz_cast(g, bz_pick(g, bz_reduce_any(op, ones, 1, BZ_COMBINE_SUM), 0, 0), BRAZEN_I64);
}

bz_selection bz_select_places(bz_lowering *op, bz_view truths) {
    bz_graph *g = op->graph;
    const bz_view row = bz_along_axis(g, truths, 1, 2);
    const bz_view places = bz_emit(g, &bz_op_compact, NULL, &row, 1);
    return (bz_selection){bz_along_axis(g, places, 0, 1), bz_as_count(g, bz_count_truths(op, row))};
}

bz_view bz_rows_at(bz_lowering *op, bz_view x, bz_view places) {
    bz_graph *g = op->graph;
    brazen_shape shape = x.shape;
    shape.dims[0] = bz_elements(places.shape);
    BZ_STOP_IF_FAILED(op);
    return bz_take_along(op, x, bz_broadcast(g, bz_along_axis(g, places, 0, shape.rank), shape), 0);
}

static bz_view real_truths(bz_lowering *op, int input) {
    bz_graph *g = op->graph;
    return bz_zero_padding(g, bz_cast(g, op->in[input], BRAZEN_BOOL), &op->in_counts[input]);
}

// Padding lies after the real places of every axis, so it changes neither order nor coordinates.
static bz_view non_zero(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_shape shape = op->in[0].shape;
    const int rank = (int)bz_max(shape.rank, 1);
    if (!bz_may_select(op)) return (bz_view){0};
    if (bz_elements(shape) == 0) return bz_filled(g, BRAZEN_I64, BZ_SHAPE(rank, 0), 0);
    const bz_selection found = bz_select_places(op, real_truths(op, 0));
    op->out_counts[0].of[1] = found.count;
    const bz_view places = bz_along_axis(g, found.places, 1, 2);
    if (rank == 1) return places;
    int64_t steps[BRAZEN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) steps[axis] = bz_axis_step(shape, axis);
    const bz_view passed =
        bz_binary(g, BZ_DIV, places, bz_along_axis(g, bz_int_list(g, steps, rank), 0, 2));
    return bz_binary(g, BZ_REM, passed, bz_along_axis(g, bz_int_list(g, shape.dims, rank), 0, 2));
}

// The first input with the axis that the op works along first. With no axis it is flattened.
static bz_view as_rows(bz_lowering *op, int *axis, bz_counts *counts) {
    const bz_view x = op->in[0];
    *counts = op->in_counts[0];
    *axis = bz_has_attr(op, "axis") ? bz_axis_attr(op, "axis", 0, x.shape.rank) : 0;
    if (bz_has_attr(op, "axis")) return bz_move_axis(op->graph, x, *axis, 0);
    if (x.shape.rank > 1 && bz_has_counts(counts)) bz_refuse_counts(op, "flattening");
    return bz_along_axis(op->graph, x, 0, 1);
}

static bz_view compress(bz_lowering *op) {
    bz_graph *g = op->graph;
    int axis;
    const bz_view rows = as_rows(op, &axis, &op->out_counts[0]);
    BZ_REQUIRE(op, op->in[1].shape.rank == 1, "its condition must have rank 1");
    if (!bz_may_select(op)) return (bz_view){0};
    const int64_t length = bz_min(rows.shape.dims[0], op->in[1].shape.dims[0]);
    if (length == 0) return bz_move_axis(g, bz_with_bound(g, rows, 0, 0), 0, axis);
    const bz_counts of_rows = {{op->in_counts[0].of[axis]}};
    const bz_view truths =
        bz_zero_padding(g, bz_with_bound(g, real_truths(op, 1), 0, length), &of_rows);
    const bz_selection found = bz_select_places(op, truths);
    op->out_counts[0].of[axis] = found.count;
    return bz_move_axis(g, bz_rows_at(op, rows, found.places), 0, axis);
}

// ---- Unique ----

// The places of keys[N], the least first, with equals in their own order.
static bz_view sorting_order(bz_graph *g, bz_view keys) {
    const bz_op_params params = {.count = bz_elements(keys.shape), .combine = BZ_COMBINE_MIN};
    const bz_view row = bz_along_axis(g, bz_flip_unsigned(g, keys), 1, 2);
    return bz_along_axis(g, bz_emit(g, &bz_op_top, &params, &row, 1), 0, 1);
}

// `order` sorted further by keys[N], which count for more than those that it was sorted by.
static bz_view sort_by(bz_lowering *op, bz_view order, bz_view keys) {
    return bz_rows_at(op, order, sorting_order(op->graph, bz_rows_at(op, keys, order)));
}

static bz_view inverse_of(bz_graph *g, bz_view permutation) {
    return sorting_order(g, permutation);
}

// The rows[N,M] are sorted, the padding last, and each run of equal ones is a group.
static bz_view unique(bz_lowering *op) {
    bz_graph *g = op->graph;
    int axis;
    bz_counts counts;
    const bz_view x = as_rows(op, &axis, &counts);
    const bz_counts of_rows = {{counts.of[axis]}};
    counts.of[axis] = NULL;
    if (bz_has_counts(&counts)) bz_refuse_counts(op, "comparing slices");
    BZ_REQUIRE(op, bz_elements(x.shape), "its input is empty");
    const int64_t length = x.shape.dims[0], columns = bz_axis_step(x.shape, 0);
    if (columns > MOST_SORTED_COLUMNS)
        return bz_unsupported(op, "it compares slices of at most %d elements", MOST_SORTED_COLUMNS);
    if (!bz_may_select(op)) return (bz_view){0};

    const bz_view rows = bz_reshape(g, x, BZ_SHAPE(length, columns)),
                  positions = bz_iota(g, length);
    const bz_view total = bz_true_length(g, positions, &of_rows, 0);
    bz_view order = positions;
    for (int64_t column = columns - 1; column >= 0; column--)
        order = sort_by(op, order, bz_pick(g, rows, 1, column));
    if (of_rows.of[0]) order = sort_by(op, order, bz_binary(g, BZ_LESS_EQUAL, total, positions));
    const bz_view sorted = bz_rows_at(op, rows, order);
    const bz_view differs = bz_binary(g, BZ_NOT_EQUAL, sorted, bz_pad_axis(g, sorted, 0, 1, -1, 0));
    bz_view begins = bz_pick(g, bz_reduce_any(op, differs, 1U << 1, BZ_COMBINE_MAX), 1, 0);
    begins = bz_binary(g, BZ_OR, begins, bz_with_number(g, BZ_EQUAL, positions, 0));
    begins = bz_zero_padding(g, begins, &of_rows);

    const bz_selection groups = bz_select_places(op, begins);
    const bz_counts of_groups = {{groups.count}};
    const bz_view starts = bz_fill_padding(g, groups.places, &of_groups, ~0U, total);
    const bz_view ends =
        bz_binary(g, BZ_MIN, bz_pad_axis(g, starts, 0, -1, 1, (double)length), total);
    bz_view sizes = bz_binary(g, BZ_SUB, ends, starts),
            firsts = bz_rows_at(op, order, groups.places);
    const bz_view ones = bz_around_axis(g, bz_cast(g, begins, BRAZEN_I64), 0);
    const bz_view begun =
        bz_emit(g, &bz_op_scan, &(bz_op_params){.combine = BZ_COMBINE_SUM}, &ones, 1);
    bz_view group_of = bz_with_number(g, BZ_SUB, bz_along_axis(g, begun, 0, 1), 1);
    group_of = bz_rows_at(op, group_of, inverse_of(g, order));
    if (!bz_flag_attr(op, "sorted", true)) {
        const bz_view as_met = sorting_order(g, bz_fill_padding(g, firsts, &of_groups, ~0U, total));
        firsts = bz_rows_at(op, firsts, as_met);
        sizes = bz_rows_at(op, sizes, as_met);
        group_of = bz_rows_at(op, inverse_of(g, as_met), group_of);
    }
    op->out_counts[0].of[axis] = groups.count;
    op->out_counts[1] = op->out_counts[3] = of_groups;
    op->out_counts[2] = of_rows;
    op->out[1] = firsts;
    op->out[2] = group_of;
    op->out[3] = sizes;
    return bz_move_axis(g, bz_rows_at(op, x, firsts), 0, axis);
}

static const bz_source_op ops[] = {
    {"Compress", 2, 2, BZ_TAKES_ANY, "axis", compress},
    {"NonZero", 1, 1, BZ_TAKES_ANY, "", non_zero},
    {"Unique", 1, 1, BZ_TAKES_ANY, "axis sorted", unique, 0,
     "With `axis`, slices of at most 64 elements"},
};
const bz_op_group bz_selection_ops = {"Selecting by data", ops, BZ_COUNT(ops)};
