// Rules for slicing, splitting, joining and padding.
#include "graph/counted/counted.h"
#include "graph/ops/table.h"

#include <math.h>

bz_view bz_rearranged(bz_lowering *op, bz_view x, int axis, bz_view places) {
    bz_graph *g = op->graph;
    brazen_shape shape = x.shape;
    shape.dims[axis] = bz_elements(places.shape);
    places =
        bz_along_axis(g, bz_clamp(g, places, 0, (double)x.shape.dims[axis] - 1), axis, shape.rank);
    return bz_take_along(op, x, bz_broadcast(g, places, shape), axis);
}

// ---- Slicing ----

// An end of a slice, counted from the start and within [0, length].
static bz_view place_within(bz_graph *g, bz_size place, bz_view length) {
    bz_view at = place.value;
    if (place.least < 0) {
        const bz_view from_end = bz_with_number(g, BZ_MAX, bz_binary(g, BZ_ADD, at, length), 0);
        at = bz_select(g, bz_with_number(g, BZ_LESS, at, 0), from_end, at);
    }
    return bz_binary(g, BZ_MIN, at, length);
}

static bz_view cut(bz_lowering *op, bz_view x, bz_counts *counts, int axis, bz_size start,
                   bz_size end, int64_t step) {
    bz_graph *g = op->graph;
    const int64_t size = x.shape.dims[axis];
    const bz_view length = bz_true_length(g, x, counts, axis);
    const bool starts_first = start.least == 0 && start.most == 0;
    const bool ends_last = end.least >= size || end.value.value == length.value;
    if ((starts_first && ends_last && step == 1) || size == 0) return x;
    const bz_view first = starts_first ? start.value : place_within(g, start, length);
    bz_view count = ends_last ? length : place_within(g, end, length);
    if (!starts_first) count = bz_with_number(g, BZ_MAX, bz_binary(g, BZ_SUB, count, first), 0);
    step = bz_min(step, size);
    if (step > 1)
        count = bz_with_number(g, BZ_DIV, bz_with_number(g, BZ_ADD, count, (double)step - 1),
                               (double)step);
    counts->of[axis] = bz_as_count(g, count);

    const int64_t furthest = end.least < 0 ? size : bz_min(end.most, size);
    int64_t span = bz_max(furthest - bz_max(start.least, 0), 0);
    if (start.most < 0 && start.least > -size) span = bz_min(span, -start.least);
    const int64_t bound = bz_ceil_div(span, step);
    if (!bz_size_varies(start) && start.most >= 0)
        return bz_slice(g, x, axis, bound ? start.most : 0, bound, bound > 1 ? step : 1);
    const bz_view steps = bz_with_number(g, BZ_MUL, bz_iota(g, bound), (double)step);
    return bz_rearranged(op, x, axis, bz_binary(g, BZ_ADD, steps, first));
}

// The ordinary Slice cuts the other axes first, and leaves these whole.
void bz_counted_slice(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_ints named = bz_ints_input(op, 3), given_steps = bz_ints_input(op, 4);
    const int64_t count = bz_elements(op->in[1].shape);
    const int rank = op->in[0].shape.rank;
    if (count > rank || (named.count && named.count != count) ||
        (given_steps.count && given_steps.count != count))
        bz_invalid(op, "its lists do not have one number for each axis");
    if (!bz_only_counts_before(op, 1)) return;
    bz_size starts[BRAZEN_MAX_RANK], ends[BRAZEN_MAX_RANK];
    int64_t plain[3][BRAZEN_MAX_RANK];
    int axes[BRAZEN_MAX_RANK]; // -1 where nothing depends on data
    for (int i = 0; i < count; i++) {
        starts[i] = bz_size_input(op, 1, i);
        ends[i] = bz_size_input(op, 2, i);
        const int axis = named.count ? bz_axis(op, named.items[i], rank) : i;
        const bool varies =
            op->in_counts[0].of[axis] || bz_size_varies(starts[i]) || bz_size_varies(ends[i]);
        const int64_t step = given_steps.count ? given_steps.items[i] : 1;
        if (varies && step < 1) bz_refuse_counts(op, "a step that falls");
        axes[i] = varies ? axis : -1;
        plain[0][i] = varies ? 0 : starts[i].most;
        plain[1][i] = varies ? INT64_MAX : ends[i].most;
        plain[2][i] = varies ? 1 : step;
    }
    op->in[1] = bz_int_list(g, plain[0], (int)count);
    op->in[2] = bz_int_list(g, plain[1], (int)count);
    if (given_steps.count) op->in[4] = bz_int_list(g, plain[2], (int)count);
    if (!bz_failed(op)) bz_lower_node(op);
    op->out_counts[0] = op->in_counts[0];
    for (int i = 0; i < count && !bz_failed(op); i++)
        if (axes[i] >= 0)
            op->out[0] = cut(op, op->out[0], &op->out_counts[0], axes[i], starts[i], ends[i],
                             given_steps.count ? given_steps.items[i] : 1);
}

static bz_size sum_of(bz_graph *g, bz_size a, bz_size b) {
    if (a.least == 0 && a.most == 0) return b;
    return (bz_size){bz_min(a.least, BZ_MAX_ELEMENTS) + bz_min(b.least, BZ_MAX_ELEMENTS),
                     bz_min(a.most, BZ_MAX_ELEMENTS) + bz_min(b.most, BZ_MAX_ELEMENTS),
                     bz_binary(g, BZ_ADD, a.value, b.value)};
}

void bz_counted_split(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int axis = bz_axis_attr(op, "axis", 0, op->in[0].shape.rank);
    if (!bz_only_counts_before(op, 1)) return;
    for (int i = 0; i < op->out_count; i++) op->out_counts[i] = op->in_counts[0];
    if (!op->in_counts[0].of[axis] && !op->in_ranges[1]) {
        bz_lower_node(op);
        return;
    }
    op->out[0] = op->in[0];
    if (op->out_count > 1 && !op->in[1].value) bz_refuse_counts(op, "splitting into equal parts");
    bz_size start = {.value = bz_int_constant(g, 0)};
    for (int i = 0; op->out_count > 1 && i < op->out_count && !bz_failed(op); i++) {
        bz_size size = bz_size_input(op, 1, i);
        size.least = bz_max(size.least, 0);
        size.most = bz_max(size.most, 0);
        const bz_size end = sum_of(g, start, size);
        op->out[i] = cut(op, op->in[0], &op->out_counts[i], axis, start, end, 1);
        op->out[i] =
            bz_with_bound(g, op->out[i], axis, bz_min(op->out[i].shape.dims[axis], size.most));
        start = end;
    }
}

// ---- Joining ----

// Where each place of the result lies among the parts at their bounds, and how many are real.
typedef struct {
    bz_view places, total;
} joined_places;

static bz_view length_of_part(bz_lowering *op, int part, int axis) {
    return bz_true_length(op->graph, op->in[part], &op->in_counts[part], axis);
}

// Its `places` is the null view if only the last part has padding.
static joined_places close_gaps_in_turn(bz_lowering *op, int axis, bz_view wanted) {
    bz_graph *g = op->graph;
    joined_places joined = {0};
    bool has_gaps = false;
    for (int64_t i = 0, stored_at = 0; i < op->in_count; i++) {
        if (has_gaps) {
            const bz_view gap = bz_binary(g, BZ_SUB, bz_int_constant(g, stored_at), joined.total);
            joined.places = bz_select(g, bz_binary(g, BZ_LESS, wanted, joined.total),
                                      joined.places.value ? joined.places : wanted,
                                      bz_binary(g, BZ_ADD, wanted, gap));
        }
        const bz_view length = length_of_part(op, (int)i, axis);
        joined.total = i ? bz_binary(g, BZ_ADD, joined.total, length) : length;
        stored_at += op->in[i].shape.dims[axis];
        has_gaps |= op->in_counts[i].of[axis] != NULL;
    }
    return joined;
}

// A place moves on by the padding of all the parts that end before it. That takes a few nodes,
// however many parts there are.
static joined_places close_gaps_at_once(bz_lowering *op, int axis, bz_view wanted) {
    bz_graph *g = op->graph;
    bz_view *each = bz_scratch(op, op->in_count, sizeof *each);
    int64_t *bounds = bz_scratch(op, op->in_count, sizeof *bounds);
    if (!each || !bounds) return (joined_places){0};
    for (int i = 0; i < op->in_count; i++) {
        each[i] = bz_reshape(g, length_of_part(op, i, axis), BZ_SHAPE(1));
        bounds[i] = op->in[i].shape.dims[axis];
    }
    const bz_view lengths = bz_concat(g, each, op->in_count, 0),
                  line = bz_along_axis(g, lengths, 1, 3);
    const bz_view ends = bz_along_axis(
        g, bz_emit(g, &bz_op_scan, &(bz_op_params){.combine = BZ_COMBINE_SUM}, &line, 1), 0, 1);
    const bz_view gaps = bz_binary(g, BZ_SUB, bz_int_list(g, bounds, op->in_count), lengths);
    const bz_view has_ended = bz_binary(g, BZ_LESS_EQUAL, ends, bz_along_axis(g, wanted, 0, 2));
    const bz_view moves =
        bz_reduce_any(op, bz_keep_where(g, has_ended, gaps, 0), 1U << 1, BZ_COMBINE_SUM);
    return (joined_places){bz_binary(g, BZ_ADD, wanted, bz_along_axis(g, moves, 0, 1)),
                           bz_pick(g, ends, 0, op->in_count - 1)};
}

// The one part that is not filled with `*fill`, or -1 if there is no such pair.
static int find_framed_part(const bz_lowering *op, double *fill) {
    int framed = -1, fillers = 0;
    for (int i = 0; i < op->in_count; i++) {
        double number = 0;
        if (!bz_is_uniform(op->in[i], &number)) framed = i;
        else if (!fillers) *fill = number;
        fillers += framed != i && number == *fill && signbit(number) == signbit(*fill);
    }
    const bool is_framed = framed >= 0 && fillers && fillers == op->in_count - 1 &&
                           bz_holds_floats(op->in[framed]) && bz_elements(op->in[framed].shape);
    return is_framed ? framed : -1;
}

// As when a mask is pasted into a picture of zeros. Nothing need be joined at the bounds.
static bz_view frame_part(bz_lowering *op, int axis, int framed, double fill, bz_view wanted) {
    bz_graph *g = op->graph;
    bz_view places = wanted;
    for (int i = 0; i < framed; i++)
        places = bz_binary(g, BZ_SUB, places, length_of_part(op, i, axis));
    const bz_view has_begun = bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), places);
    const bz_view is_inside = bz_binary(
        g, BZ_AND, has_begun, bz_binary(g, BZ_LESS, places, length_of_part(op, framed, axis)));
    const bz_view x = op->in[framed];
    return bz_keep_where(g, bz_along_axis(g, is_inside, axis, x.shape.rank),
                         bz_rearranged(op, x, axis, places), fill);
}

// The parts are joined at their bounds, and a gather then closes the gaps between them.
void bz_counted_concat(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int rank = op->in[0].shape.rank, axis = bz_axis_attr(op, "axis", 0, rank);
    if (!bz_has_attr(op, "axis")) bz_invalid(op, "the attribute 'axis' is missing");
    bz_input_axis *axes = bz_scratch(op, op->in_count, sizeof *axes);
    for (int i = 0; i < op->in_count; i++)
        if (!op->in[i].value || op->in[i].shape.rank != rank)
            bz_invalid(op, "its inputs differ in rank");
    for (int other = 0; other < rank && !bz_failed(op); other++) {
        for (int i = 0; i < op->in_count; i++) axes[i] = (bz_input_axis){i, other};
        if (other != axis)
            op->out_counts[0].of[other] = bz_unify_axes(op, axes, op->in_count, false);
    }
    int64_t bound = 0;
    bool is_counted = false;
    for (int i = 0; i < op->in_count; i++) {
        bound += op->in[i].shape.dims[axis];
        is_counted |= op->in_counts[i].of[axis] != NULL;
    }
    if (!bz_valid_shape(op, BZ_SHAPE(bound))) return;
    enum { MOST_PARTS_IN_TURN = 8, MOST_PAIRS_AT_ONCE = 1 << 24 };
    const bool at_once =
        op->in_count > MOST_PARTS_IN_TURN && bound <= MOST_PAIRS_AT_ONCE / op->in_count;
    joined_places joined = {0};
    const bz_view wanted = is_counted && bound ? bz_iota(g, bound) : (bz_view){0};
    if (wanted.value)
        joined = (at_once ? close_gaps_at_once : close_gaps_in_turn)(op, axis, wanted);
    if (!bz_failed(op)) op->out[0] = bz_concat(g, op->in, op->in_count, axis);
    if (joined.places.value && !bz_failed(op)) {
        double fill = 0;
        const int framed = find_framed_part(op, &fill);
        op->out[0] = framed >= 0 ? frame_part(op, axis, framed, fill, wanted)
                                 : bz_rearranged(op, op->out[0], axis, joined.places);
    }
    op->out_counts[0].of[axis] = bz_as_count(g, joined.total);
}

// ---- Padding ----

// The old padding takes the fill, and then serves as the start of the new.
void bz_counted_pad(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const bz_ints named = bz_ints_input(op, 3);
    const int count = named.count ? named.count : x.shape.rank;
    if (count > x.shape.rank) bz_invalid(op, "it names more axes than there are");
    if (!bz_only_counts_before(op, 1)) return;
    int64_t pads[2 * BRAZEN_MAX_RANK];
    unsigned grown = 0;
    op->out_counts[0] = op->in_counts[0];
    for (int i = 0; i < count && !bz_failed(op); i++) {
        const int axis = named.count ? bz_axis(op, named.items[i], x.shape.rank) : i;
        const bz_size before = bz_size_input(op, 1, i), after = bz_size_input(op, 1, count + i);
        pads[i] = before.most;
        pads[count + i] = after.most;
        if (bz_size_varies(before)) bz_refuse_counts(op, "padding at the start");
        const bool is_padded = before.most != 0 || after.least != 0 || after.most != 0;
        if (!is_padded || (!op->in_counts[0].of[axis] && !bz_size_varies(after))) continue;
        if (bz_choice_attr(op, "mode", "constant edge reflect wrap"))
            bz_refuse_counts(op, "this mode");
        grown |= 1U << axis;
        const bz_view added = bz_binary(g, BZ_ADD, before.value, after.value);
        const bz_view length =
            bz_binary(g, BZ_ADD, bz_true_length(g, x, &op->in_counts[0], axis), added);
        op->out_counts[0].of[axis] = bz_as_count(g, bz_with_number(g, BZ_MAX, length, 0));
    }
    if (bz_failed(op)) return;
    const bool has_fill = op->in[2].value && bz_elements(op->in[2].shape) == 1;
    op->in[0] = bz_fill_padding(g, x, &op->in_counts[0], grown,
                                has_fill ? bz_reshape(g, op->in[2], (brazen_shape){0})
                                         : bz_number_like(g, x, 0));
    op->in[1] = bz_int_list(g, pads, 2 * count);
    bz_lower_node(op);
}
