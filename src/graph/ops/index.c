// Gathers and scatters.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

// ---- Indices ----

static int64_t index_at(bz_view indices, int64_t i) {
    return bz_load_int(indices.value->dtype, indices.value->data, bz_layout_at(&indices.layout, i));
}

// Places that Top or ArgMax found along an axis no longer than this one need no check.
static bool are_places_within(bz_view indices, int64_t size) {
    const bz_node *node = indices.value ? indices.value->producer : NULL;
    if (!node) return false;
    const bool finds_places = node->op == &bz_op_top || (node->op == &bz_op_reduce &&
                                                         node->params.combine >= BZ_COMBINE_ARGMAX);
    return finds_places && node->in[0].shape.dims[1] <= size;
}

bz_view bz_checked_indices(bz_lowering *op, bz_view indices, int64_t size) {
    bz_graph *g = op->graph;
    const int64_t count = bz_elements(indices.shape);
    if (bz_holds_floats(indices)) bz_invalid(op, "its indices must be integers");
    if (size == 0 && count) bz_invalid(op, "it indexes an empty axis");
    for (int64_t i = 0; bz_is_constant(indices) && !bz_failed(op) && i < count; i++)
        if (index_at(indices, i) < -size || index_at(indices, i) >= size)
            bz_invalid(op, "the index %" PRId64 " is out of range for a size of %" PRId64 "%s",
                       index_at(indices, i), size, bz_baked_size_advice(op));
    if (bz_is_constant(indices) || are_places_within(indices, size)) return indices;
    const int64_t lowest = bz_type_of(indices) == BRAZEN_U64 ? 0 : -size;
    const bz_view not_below = bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, lowest), indices);
    const bz_view not_above = bz_with_number(g, BZ_LESS, indices, (double)size);
    const bz_view is_valid = bz_binary(g, BZ_AND, not_below, not_above);
    indices = bz_guard(g, indices, is_valid, BZ_FAULT_BAD_INDEX);
    if (!g->is_for_export) return indices;
    // The other runtime must still see a bad index once it has been wrapped, or joined with others.
    return bz_keep_where(g, is_valid, bz_cast(g, indices, BRAZEN_I64), INT32_MAX / 2);
}

// Whether checked indices are start, start + step, start + 2 * step, ...
static bool is_progression(bz_view indices, int64_t size, int64_t *start, int64_t *step) {
    if (!bz_is_constant(indices)) return false;
    *start = *step = 0;
    for (int64_t i = 0; i < bz_elements(indices.shape); i++) {
        const int64_t index = (index_at(indices, i) + size) % size;
        if (i == 0) *start = index;
        if (i == 1) *step = index - *start;
        if (index != *start + i * *step) return false;
    }
    return true;
}

// ---- Gathers ----

static bz_view gather(bz_graph *g, bz_view x, bz_view indices, int axis) {
    bz_view in[2];
    in[0] = bz_around_axis(g, x, axis);
    in[1] = indices;
    return bz_emit(g, &bz_op_gather, &(bz_op_params){0}, in, 2);
}

// [A,M] indices, for every one of `inner` elements.
static bz_view spread_indices(bz_graph *g, bz_view indices, int64_t outer, int64_t inner) {
    const int64_t *size = indices.shape.dims;
    return bz_broadcast(g, bz_reshape(g, indices, BZ_SHAPE(size[0], size[1], 1)),
                        BZ_SHAPE(outer, size[1], inner));
}

bz_view bz_take(bz_lowering *op, bz_view x, bz_view indices, int axis) {
    bz_graph *g = op->graph;
    BZ_REQUIRE(op, axis < x.shape.rank, "it cannot index a scalar");
    const brazen_shape shape = bz_splice_shape(op, x.shape, axis, axis + 1, indices.shape);
    const int64_t size = x.shape.dims[axis], count = bz_elements(indices.shape);
    indices = bz_checked_indices(op, indices, size);
    BZ_STOP_IF_FAILED(op);
    if (bz_elements(shape) == 0) return bz_filled(g, bz_type_of(x), shape, 0);
    int64_t start, step;
    if (is_progression(indices, size, &start, &step))
        return bz_reshape(g,
                          step ? bz_slice(g, x, axis, start, count, step)
                               : bz_repeat_each(g, bz_slice(g, x, axis, start, 1, 1), axis, count),
                          shape);
    indices = spread_indices(g, bz_along_axis(g, indices, 1, 2),
                             bz_elements_between(x.shape, 0, axis), bz_axis_step(x.shape, axis));
    return bz_reshape(g, gather(g, x, indices, axis), shape);
}

bz_view bz_take_along(bz_lowering *op, bz_view x, bz_view indices, int axis) {
    bz_graph *g = op->graph;
    if (bz_elements(indices.shape) == 0) return bz_filled(g, bz_type_of(x), indices.shape, 0);
    return bz_reshape(g, gather(g, x, bz_around_axis(g, indices, axis), axis), indices.shape);
}

static bz_view gather_slices(bz_lowering *op) {
    return bz_take(op, op->in[0], op->in[1], bz_axis_attr(op, "axis", 0, op->in[0].shape.rank));
}

// The axis of GatherElements or ScatterElements, once the indices' shape is known to fit.
static int elementwise_axis(bz_lowering *op) {
    const brazen_shape x = op->in[0].shape, indices = op->in[1].shape;
    const int axis = bz_axis_attr(op, "axis", 0, x.rank);
    if (indices.rank != x.rank) bz_invalid(op, "the data and the indices differ in rank");
    for (int i = 0; i < x.rank; i++)
        if (i != axis && indices.dims[i] > x.dims[i])
            bz_invalid(op, "the indices are larger than the data on axis %d%s", i,
                       bz_baked_size_advice(op));
    return axis;
}

static bz_view gather_elements(bz_lowering *op) {
    bz_view x = op->in[0];
    const int axis = elementwise_axis(op);
    for (int i = 0; i < x.shape.rank; i++)
        if (i != axis) x = bz_slice(op->graph, x, i, 0, op->in[1].shape.dims[i], 1);
    return bz_take_along(op, x, bz_checked_indices(op, op->in[1], x.shape.dims[axis]), axis);
}

// GatherND's and ScatterND's data as [A,N,C], the indices into it as [A,M,C], and the shape of the
// elements that they address.
typedef struct {
    bz_view x, indices;
    brazen_shape shape;
} addressed;

// One member of each of the tuples, which lie along the last axis of the indices.
static bz_view tuple_member(bz_lowering *op, int member) {
    const int last = op->in[1].shape.rank - 1;
    return op->tuple_members ? bz_pick(op->graph, op->tuple_members->items[member], last, 0)
                             : bz_pick(op->graph, op->in[1], last, member);
}

static addressed address_by_tuples(bz_lowering *op, int64_t batch_axes) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], tuples = op->in[1];
    const int last = tuples.shape.rank - 1;
    if (batch_axes < 0 || batch_axes > last ||
        batch_axes + tuples.shape.dims[last] > x.shape.rank ||
        !bz_same_shape(bz_sub_shape(x.shape, 0, (int)batch_axes),
                       bz_sub_shape(tuples.shape, 0, (int)batch_axes))) {
        bz_invalid(op, "the indices do not fit the data");
        return (addressed){0};
    }
    const int first = (int)batch_axes, end = first + (int)tuples.shape.dims[last];
    const brazen_shape places = bz_sub_shape(tuples.shape, 0, last);
    bz_view flat = bz_filled(g, BRAZEN_I64, places, 0);
    for (int axis = first; axis < end; axis++) {
        const int64_t size = x.shape.dims[axis];
        const bz_view given = bz_checked_indices(op, tuple_member(op, axis - first), size);
        const bz_view index = bz_wrap_indices(g, given, size);
        flat = axis == first
                   ? index
                   : bz_binary(g, BZ_ADD, index, bz_with_number(g, BZ_MUL, flat, (double)size));
    }
    const int64_t outer = bz_elements_between(x.shape, 0, first),
                  inner = bz_axis_step(x.shape, end - 1);
    flat = bz_reshape(g, flat, BZ_SHAPE(outer, bz_axis_step(places, first - 1)));
    addressed result = {.indices = spread_indices(g, flat, outer, inner)};
    result.x = bz_reshape(g, x, BZ_SHAPE(outer, bz_elements_between(x.shape, first, end), inner));
    result.shape = bz_splice_shape(op, x.shape, 0, end, places);
    return result;
}

static bz_view gather_tuples(bz_lowering *op) {
    const addressed at = address_by_tuples(op, bz_int_attr(op, "batch_dims", 0));
    return bz_reshape(op->graph, bz_take_along(op, at.x, at.indices, 1), at.shape);
}

static bz_view reverse_sequence(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int rank = x.shape.rank, batch = bz_axis_attr(op, "batch_axis", 1, rank);
    const int time = bz_axis_attr(op, "time_axis", 0, rank);
    BZ_REQUIRE(op, batch != time && bz_elements(op->in[1].shape) == x.shape.dims[batch],
               "it needs one length for each sequence");
    const bz_view lengths = bz_along_axis(g, op->in[1], batch, rank);
    const bz_view steps = bz_positions(g, x.shape.dims[time], time, rank);
    const bz_view mirrored = bz_binary(g, BZ_SUB, bz_with_number(g, BZ_SUB, lengths, 1), steps);
    const bz_view source = bz_select(g, bz_binary(g, BZ_LESS, steps, lengths), mirrored, steps);
    const bz_view checked = bz_checked_indices(op, source, x.shape.dims[time]);
    return bz_take_along(op, x, bz_broadcast(g, checked, x.shape), time);
}

// ---- Scatters ----

// Constant indices that name neighbours in order, as `x[i] = ...` gives, need only a Concat. It is
// the null view for any others.
static bz_view replace_run(bz_graph *g, bz_view x, bz_view indices, bz_view updates) {
    const int64_t *size = indices.shape.dims, length = x.shape.dims[1];
    int64_t strides[3], start, step;
    if (!bz_layout_strides(&indices.layout, indices.shape, strides) || strides[0] || strides[2] ||
        !is_progression(bz_pick(g, bz_pick(g, indices, 2, 0), 0, 0), length, &start, &step) ||
        (step != 1 && size[1] > 1) || bz_type_of(updates) != bz_type_of(x))
        return (bz_view){0};
    if (size[1] == length) return updates;
    const int64_t end = start + size[1];
    const bz_view parts[] = {bz_slice(g, x, 1, 0, start, 1), updates,
                             bz_slice(g, x, 1, end, length - end, 1)};
    return bz_concat(g, parts, BZ_COUNT(parts), 1);
}

static bz_combine reduction_of(bz_lowering *op) {
    return bz_choice_attr(op, "reduction", "none add mul max min");
}

// `x` and `indices` are [A,N,C] and [A,M,C]. The result has that shape.
static bz_view scatter(bz_lowering *op, bz_view x, bz_view indices, bz_view updates,
                       brazen_shape shape) {
    bz_graph *g = op->graph;
    const bz_op_params params = {.combine = reduction_of(op)};
    const bool compares = params.combine >= BZ_COMBINE_MAX;
    if (bz_elements(indices.shape) == 0) return bz_reshape(g, x, shape);
    bz_view in[] = {x, indices, bz_reshape(g, updates, indices.shape)};
    if (params.combine == BZ_COMBINE_REPLACE && !bz_failed(op)) {
        const bz_view joined = replace_run(g, x, indices, in[2]);
        if (joined.value) return bz_reshape(g, joined, shape);
    }
    for (int i = 0; compares && i < 3; i += 2) in[i] = bz_flip_unsigned(g, in[i]);
    const bz_view y = bz_reshape(g, bz_emit(g, &bz_op_scatter, &params, in, 3), shape);
    return compares ? bz_flip_unsigned(g, y) : y;
}

static bz_view scatter_along(bz_lowering *op, bz_view indices, bz_view updates, int axis) {
    const bz_view x = bz_around_axis(op->graph, op->in[0], axis);
    return scatter(op, x, bz_around_axis(op->graph, indices, axis), updates, op->in[0].shape);
}

static bz_view scatter_elements(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int axis = elementwise_axis(op), rank = x.shape.rank;
    const bz_view indices = bz_checked_indices(op, op->in[1], x.shape.dims[axis]);
    BZ_REQUIRE(op, bz_same_shape(indices.shape, op->in[2].shape), "each update needs one index");
    if (bz_same_shape(bz_without_axes(x.shape, 1U << axis),
                      bz_without_axes(indices.shape, 1U << axis)))
        return scatter_along(op, indices, op->in[2], axis);
    // The indices cover only a corner of the data, so each becomes a place in all of it.
    bz_view flat = bz_int_constant(g, 0);
    for (int i = 0; i < rank; i++) {
        const bz_view index = i == axis ? bz_wrap_indices(g, indices, x.shape.dims[i])
                                        : bz_positions(g, indices.shape.dims[i], i, rank);
        flat =
            bz_binary(g, BZ_ADD, index, bz_with_number(g, BZ_MUL, flat, (double)x.shape.dims[i]));
    }
    flat = bz_along_axis(g, flat, 1, 3);
    return scatter(op, bz_along_axis(g, x, 1, 3), flat, op->in[2], x.shape);
}

// Constant tuples that are every combination of one list of places for each axis, as the assignment
// to a slice gives.
typedef struct {
    int axes;
    bz_view places[BRAZEN_MAX_RANK];
} grid;

// Whether the constant is the same all along every axis but `along`, which may be -1.
static bool varies_only_along(bz_view member, int along) {
    int64_t strides[BRAZEN_MAX_RANK];
    brazen_shape *shape = &member.shape;
    if (bz_layout_strides(&member.layout, *shape, strides)) {
        for (int axis = 0; axis < shape->rank; axis++)
            if (!strides[axis]) shape->dims[axis] = 1;
        member.layout = bz_layout_strided(shape->rank, shape->dims, strides, member.layout.offset);
    }
    const int64_t size = along < 0 ? 1 : shape->dims[along], step = bz_axis_step(*shape, along);
    for (int64_t i = 0; i < bz_elements(*shape); i++)
        if (index_at(member, i) != index_at(member, i / step % size * step)) return false;
    return true;
}

static int next_long_axis(brazen_shape shape, int axis) {
    while (axis < shape.rank && shape.dims[axis] == 1) axis++;
    return axis;
}

// The axes of the tuples' table belong to the members that vary, in order.
static bool find_grid(bz_lowering *op, grid *found) {
    const bz_view tuples = op->in[1];
    if (!bz_is_constant(tuples) || tuples.shape.rank == 0 || bz_elements(tuples.shape) == 0 ||
        bz_holds_floats(tuples) || tuples.shape.dims[tuples.shape.rank - 1] > op->in[0].shape.rank)
        return false;
    const brazen_shape table = bz_sub_shape(tuples.shape, 0, tuples.shape.rank - 1);
    int along = next_long_axis(table, 0);
    found->axes = (int)tuples.shape.dims[table.rank];
    for (int axis = 0; axis < found->axes; axis++) {
        const bz_view member = tuple_member(op, axis);
        if (bz_failed(op)) return false;
        const bool varies = !varies_only_along(member, -1);
        if (varies && (along == table.rank || !varies_only_along(member, along))) return false;
        const int64_t count = varies ? table.dims[along] : 1;
        const bz_layout line =
            bz_layout_strided(1, &count, (int64_t[]){varies ? bz_axis_step(table, along) : 1}, 0);
        found->places[axis] = bz_restride(op->graph, member, BZ_SHAPE(count), &line);
        if (varies) along = next_long_axis(table, along + 1);
    }
    return along == table.rank &&
           bz_same_shape(bz_splice_shape(op, op->in[0].shape, 0, found->axes, table),
                         op->in[2].shape);
}

// x[..., places[axis], places[axis + 1], ...] = updates
static bz_view assign_to_grid(bz_lowering *op, const grid *at, int axis, bz_view x) {
    bz_graph *g = op->graph;
    if (axis == at->axes) return bz_reshape(g, op->in[2], x.shape);
    const bz_view taken = bz_take(op, x, at->places[axis], axis);
    BZ_STOP_IF_FAILED(op);
    const bz_view updates = assign_to_grid(op, at, axis + 1, taken);
    const bz_view indices =
        spread_indices(g, bz_along_axis(g, at->places[axis], 1, 2),
                       bz_elements_between(x.shape, 0, axis), bz_axis_step(x.shape, axis));
    return scatter(op, bz_around_axis(g, x, axis), indices, updates, x.shape);
}

static bz_view scatter_tuples(bz_lowering *op) {
    grid places = {0};
    if (reduction_of(op) == BZ_COMBINE_REPLACE && bz_elements(op->in[2].shape) &&
        find_grid(op, &places))
        return assign_to_grid(op, &places, 0, op->in[0]);
    const addressed at = address_by_tuples(op, 0);
    BZ_REQUIRE(op, bz_same_shape(at.shape, op->in[2].shape), "the updates must have the shape %s%s",
               bz_shape_text(at.shape).text, bz_baked_size_advice(op));
    return scatter(op, at.x, at.indices, op->in[2], op->in[0].shape);
}

static bz_view scatter_into_cache(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view cache = op->in[0], update = op->in[1];
    const int rank = cache.shape.rank, axis = bz_axis_attr(op, "axis", -2, rank);
    const bool circular = bz_choice_attr(op, "mode", "linear circular");
    BZ_REQUIRE(op, axis > 0 && update.shape.rank == rank, "the update does not fit the cache");
    bz_view places = bz_positions(g, update.shape.dims[axis], axis, rank);
    if (op->in[2].value)
        places = bz_binary(g, BZ_ADD, places, bz_along_axis(g, op->in[2], 0, rank));
    if (circular) places = bz_with_number(g, BZ_REM, places, (double)cache.shape.dims[axis]);
    places = bz_checked_indices(op, places, cache.shape.dims[axis]);
    return scatter_along(op, bz_broadcast(g, places, update.shape), update, axis);
}

static const bz_source_op ops[] = {
    {"Gather", 2, 2, BZ_TAKES_ANY, "axis", gather_slices, 0, "An index out of range fails the run"},
    {"GatherElements", 2, 2, BZ_TAKES_ANY, "axis", gather_elements, 0, "As Gather"},
    {"GatherND", 2, 2, BZ_TAKES_ANY, "batch_dims", gather_tuples, 0, "As Gather"},
    {"ReverseSequence", 2, 2, BZ_TAKES_ANY, "batch_axis time_axis", reverse_sequence},
    {"ScatterElements", 3, 3, BZ_TAKES_ANY, "axis reduction", scatter_elements, 0, "As Gather"},
    {"ScatterND", 3, 3, BZ_TAKES_ANY, "reduction", scatter_tuples, 0, "As Gather"},
    {"TensorScatter", 2, 3, BZ_TAKES_ANY, "axis mode", scatter_into_cache, 0, "As Gather"},
};
const bz_op_group bz_index_ops = {"Gathers and scatters", ops, BZ_COUNT(ops)};
