// Rules for ops that read, change or make shapes.
#include "graph/counted/counted.h"
#include "graph/ops/table.h"

// ---- Reading ----

void bz_counted_shape(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const bz_counts *counts = &op->in_counts[0];
    bz_lower_node(op);
    const int64_t start = bz_int_attr(op, "start", 0), length = bz_elements(op->out[0].shape);
    const int64_t first = bz_max(start < 0 ? start + x.shape.rank : start, 0);
    if (bz_failed(op) || length == 0) return;
    int64_t least[BRAZEN_MAX_RANK], ids[BRAZEN_MAX_RANK];
    bool varies = false;
    for (int i = 0; i < length; i++) {
        const bz_value *count = counts->of[first + i];
        least[i] = count ? 0 : x.shape.dims[first + i];
        ids[i] = count ? count->id + 1 : 0;
        varies |= count != NULL;
    }
    if (!varies) return;
    op->out_range = bz_new_range(op, (bz_range){bz_int_list(g, least, (int)length), op->out[0],
                                                bz_int_list(g, ids, (int)length)});
    op->out[0] = bz_slice(g, bz_true_shape(g, x, counts), 0, first, length, 1);
}

void bz_counted_size(bz_lowering *op) {
    bz_graph *g = op->graph;
    bz_lower_node(op);
    if (!bz_has_counts(&op->in_counts[0])) return;
    op->out_range = bz_new_range(op, (bz_range){bz_int_constant(g, 0), op->out[0]});
    const bz_view lengths = bz_true_shape(g, op->in[0], &op->in_counts[0]);
    op->out[0] = bz_pick(g, bz_reduce_any(op, lengths, 1, BZ_COMBINE_PRODUCT), 0, 0);
}

// ---- Reshaping ----

// The real elements stay first only if the counted axis is the slowest part of a flexible new one.
static void carry_counts(bz_lowering *op, bz_view x, unsigned flexible) {
    bz_graph *g = op->graph;
    const brazen_shape to = op->out[0].shape;
    for (int axis = 0, next = 0; axis < x.shape.rank && !bz_failed(op); axis++) {
        if (!op->in_counts[0].of[axis]) continue;
        const int64_t before = bz_elements_between(x.shape, 0, axis);
        while (next < to.rank &&
               !(flexible >> next & 1 && bz_elements_between(to, 0, next) == before))
            next++;
        if (next == to.rank) {
            bz_refuse_counts(op, "joining an axis to those before it");
            return;
        }
        bz_view count = bz_true_length(g, x, &op->in_counts[0], axis);
        const int64_t old_bound = x.shape.dims[axis], new_bound = to.dims[next];
        const int64_t common = bz_gcd(old_bound, new_bound);
        if (new_bound != common)
            count = bz_binary(g, BZ_MUL, count, bz_int_constant(g, new_bound / common));
        if (old_bound != common)
            count = bz_binary(g, BZ_DIV, count, bz_int_constant(g, old_bound / common));
        op->out_counts[0].of[next++] = bz_as_count(g, count);
    }
}

static int only_counted_axis(const bz_counts *counts) {
    int found = -1;
    for (int axis = 0; axis < BRAZEN_MAX_RANK; axis++)
        if (counts->of[axis]) found = found == -1 ? axis : -2;
    return found;
}

// A shape with no room for the count says what the count must be.
static void fix_to_fit(bz_lowering *op, const int64_t *sizes, int rank) {
    const brazen_shape from = op->in[0].shape;
    const int axis = only_counted_axis(&op->in_counts[0]);
    brazen_shape to = {rank};
    for (int i = 0; i < rank; i++)
        to.dims[i] = sizes[i] || i >= from.rank ? sizes[i] : from.dims[i];
    const int64_t others = axis < 0 ? 0 : bz_elements(bz_without_axes(from, 1U << axis));
    if (others && bz_valid_shape(op, to))
        bz_fix_axis(op, (bz_input_axis){0, axis}, bz_elements(to) / others);
}

// The bound for a size that varies: that of the input's axis which has this count, or else -1 if
// that is still free, or else its most.
static int64_t bound_for(const bz_lowering *op, bz_size size, bool *infers) {
    for (int axis = 0; axis < op->in[0].shape.rank; axis++)
        if (op->in_counts[0].of[axis] == size.value.value) return op->in[0].shape.dims[axis];
    if (*infers) return size.most;
    *infers = true;
    return -1;
}

void bz_counted_reshape(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int rank = (int)bz_min(bz_elements(op->in[1].shape), BRAZEN_MAX_RANK + 1);
    if (!bz_only_counts_before(op, 1) || !bz_valid_shape(op, (brazen_shape){rank})) return;
    bz_size sizes[BRAZEN_MAX_RANK];
    int64_t bounds[BRAZEN_MAX_RANK];
    bool infers = false;
    for (int i = 0; i < rank; i++) {
        sizes[i] = bz_size_input(op, 1, i);
        infers |= sizes[i].most == -1;
    }
    const bool copies_zeros = !bz_flag_attr(op, "allowzero", false);
    unsigned flexible = 0;
    for (int i = 0; i < rank; i++) {
        const bool varies = bz_size_varies(sizes[i]);
        bounds[i] = varies ? bound_for(op, sizes[i], &infers) : sizes[i].most;
        if (varies || bounds[i] == -1 || (bounds[i] == 0 && copies_zeros && op->in_counts[0].of[i]))
            flexible |= 1U << i;
    }
    if (!flexible) fix_to_fit(op, bounds, rank);
    op->in[1] = bz_int_list(g, bounds, rank);
    bz_lower_node(op);
    carry_counts(op, op->in[0], flexible);
    // A bound that was guessed may have divided the elements otherwise than the run's sizes do.
    for (int i = 0; i < rank && !bz_failed(op); i++) {
        const bz_view length = bz_true_length(g, op->out[0], &op->out_counts[0], i);
        if (!bz_size_varies(sizes[i]) || length.value == sizes[i].value.value) continue;
        const bz_view agree = bz_binary(g, BZ_EQUAL, length, sizes[i].value);
        op->out[0] = bz_guarded(g, op->out[0], agree, BZ_FAULT_ASSERTION);
    }
}

void bz_counted_flatten(bz_lowering *op) {
    const bz_view x = op->in[0];
    const int64_t given = bz_int_attr(op, "axis", 1);
    const int64_t split = given < 0 ? given + x.shape.rank : given;
    unsigned flexible = 0;
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (op->in_counts[0].of[axis]) flexible |= axis < split ? 1U : 2U;
    bz_lower_node(op);
    carry_counts(op, x, flexible);
}

// With no axes named, a counted axis stays, even in a run in which its count is 1.
void bz_counted_squeeze(bz_lowering *op) {
    const int rank = op->in[0].shape.rank;
    const bz_counts *counts = &op->in_counts[0];
    const bz_ints given = bz_ints_input(op, 1);
    const unsigned named = bz_axis_set(op, given, rank);
    int64_t dropped[BRAZEN_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (named >> axis & 1) bz_fix_axis(op, (bz_input_axis){0, axis}, 1);
        if (given.count ? named >> axis & 1 : op->in[0].shape.dims[axis] == 1 && !counts->of[axis])
            dropped[count++] = axis;
        else op->out_counts[0].of[axis - count] = counts->of[axis];
    }
    op->in[1] = bz_int_list(op->graph, dropped, count);
    if (count) bz_lower_node(op);
    else op->out[0] = op->in[0];
}

void bz_counted_unsqueeze(bz_lowering *op) {
    bz_lower_node(op);
    const int rank = op->out[0].shape.rank;
    const unsigned added = bz_axis_set(op, bz_ints_input(op, 1), rank);
    for (int axis = 0, old = 0; axis < rank && !bz_failed(op); axis++)
        if (!(added >> axis & 1)) op->out_counts[0].of[axis] = op->in_counts[0].of[old++];
}

void bz_counted_transpose(bz_lowering *op) {
    bz_lower_node(op);
    const int rank = op->in[0].shape.rank;
    const bz_ints order = bz_ints_attr(op, "perm");
    for (int i = 0; i < rank && !bz_failed(op); i++)
        op->out_counts[0].of[i] =
            op->in_counts[0].of[order.count ? bz_axis(op, order.items[i], rank) : rank - 1 - i];
}

// ---- Making ----

brazen_shape bz_take_bounds(bz_lowering *op, int input, bz_counts *counts) {
    bz_graph *g = op->graph;
    brazen_shape shape = {(int)bz_min(bz_elements(op->in[input].shape), BRAZEN_MAX_RANK + 1)};
    if (!bz_only_counts_before(op, input) || !bz_valid_shape(op, shape)) return (brazen_shape){0};
    for (int axis = 0; axis < shape.rank; axis++) {
        const bz_size size = bz_size_input(op, input, axis);
        shape.dims[axis] = size.most;
        if (!bz_size_varies(size)) continue;
        const bz_view is_valid =
            size.least < 0 ? bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), size.value)
                           : bz_int_constant(g, 1);
        counts->of[axis] = bz_as_count(g, bz_guard(g, size.value, is_valid, BZ_FAULT_ASSERTION));
    }
    op->in[input] = bz_int_list(g, shape.dims, shape.rank);
    return bz_valid_shape(op, shape) ? shape : (brazen_shape){0};
}

void bz_counted_filling(bz_lowering *op) {
    bz_take_bounds(op, 0, &op->out_counts[0]);
    if (!bz_failed(op)) bz_lower_node(op);
}

// The sizes stand in as a tensor of that shape, with which the input broadcasts.
void bz_counted_expand(bz_lowering *op) {
    bz_graph *g = op->graph;
    bz_counts counts = {0};
    op->in[1] = bz_filled(g, BRAZEN_BOOL, bz_take_bounds(op, 1, &counts), 0);
    op->in_counts[1] = counts;
    op->out_counts[0] = bz_unify_broadcast(op, 2);
    op->in[1] = bz_int_list(g, op->in[1].shape.dims, op->in[1].shape.rank);
    if (!bz_failed(op)) bz_lower_node(op);
}

void bz_counted_tile(bz_lowering *op) {
    bz_counts *counts = &op->out_counts[0];
    const brazen_shape repeats = bz_take_bounds(op, 1, counts), shape = op->in[0].shape;
    for (int axis = 0; axis < repeats.rank && axis < shape.rank; axis++) {
        bz_value *own = op->in_counts[0].of[axis];
        if (own && (counts->of[axis] || repeats.dims[axis] != 1))
            bz_refuse_counts(op, "repeating an axis");
        const bz_view times = bz_true_length(op->graph, (bz_view){.shape = repeats}, counts, axis);
        if (own) counts->of[axis] = own;
        else if (counts->of[axis] && shape.dims[axis] != 1)
            counts->of[axis] = bz_as_count(
                op->graph, bz_with_number(op->graph, BZ_MUL, times, (double)shape.dims[axis]));
    }
    if (!bz_failed(op)) bz_lower_node(op);
}

void bz_counted_range(bz_lowering *op) {
    bz_graph *g = op->graph;
    if (!bz_only_counts_before(op, 0)) return;
    const bz_size start = bz_size_input(op, 0, 0), limit = bz_size_input(op, 1, 0);
    const bz_size step = bz_size_input(op, 2, 0);
    if (bz_size_varies(start) || bz_size_varies(step) || step.most < 1)
        bz_refuse_counts(op, "a start that varies, or a step that varies or falls,");
    op->in[1] = op->in_ranges[1] ? op->in_ranges[1]->most : op->in[1];
    if (bz_failed(op)) return;
    bz_lower_node(op);
    bz_view count = limit.value;
    if (start.most != 0 || step.most != 1 || limit.least < 0) {
        const bz_view span = bz_with_number(g, BZ_MAX, bz_binary(g, BZ_SUB, count, start.value), 0);
        count = bz_binary(g, BZ_DIV, bz_with_number(g, BZ_ADD, span, (double)(step.most - 1)),
                          step.value);
    }
    op->out_counts[0].of[0] = bz_as_count(g, count);
}
