#include "graph/counted/counted.h"

bool bz_has_counts(const bz_counts *counts) {
    for (int axis = 0; axis < BRAZEN_MAX_RANK; axis++)
        if (counts->of[axis]) return true;
    return false;
}

bz_value *bz_as_count(bz_graph *graph, bz_view number) {
    if (!number.value) return NULL;
    const bool is_alone = number.value->elements == 1 && number.value->dtype == BRAZEN_I64;
    return is_alone ? number.value : bz_materialize(graph, number, BRAZEN_I64).value;
}

static bz_view view_of(bz_value *count) { return (bz_view){count, {0}, bz_layout_dense(1)}; }

bz_view bz_true_length(bz_graph *graph, bz_view x, const bz_counts *counts, int axis) {
    return counts->of[axis] ? view_of(counts->of[axis])
                            : bz_int_constant(graph, x.shape.dims[axis]);
}

bz_view bz_true_shape(bz_graph *graph, bz_view x, const bz_counts *counts) {
    if (!bz_has_counts(counts)) return bz_int_list(graph, x.shape.dims, x.shape.rank);
    bz_view lengths[BRAZEN_MAX_RANK];
    for (int axis = 0; axis < x.shape.rank; axis++)
        lengths[axis] = bz_reshape(graph, bz_true_length(graph, x, counts, axis), BZ_SHAPE(1));
    return x.shape.rank > 1 ? bz_concat(graph, lengths, x.shape.rank, 0) : x.value ? lengths[0] : x;
}

// Whether each of `bound` places is below `count`. A table of so many places would outweigh the
// model, but a short one leaves the passes more freedom.
static bz_view places_below(bz_graph *graph, int64_t bound, bz_value *count) {
    enum { LONGEST_TABLE = 1 << 14 };
    if (bound <= LONGEST_TABLE)
        return bz_binary(graph, BZ_LESS, bz_iota(graph, bound), view_of(count));
    bz_expr expr = {0};
    const int place = bz_expr_leaf(&expr, BZ_INDEX, false, 0);
    expr.outputs[0] =
        bz_expr_call(&expr, BZ_LESS, place, bz_expr_leaf(&expr, BZ_OPERAND, false, 0), 0);
    const bz_view counts = bz_broadcast(graph, view_of(count), BZ_SHAPE(bound));
    return bz_map(graph, &expr, &counts, 1, BRAZEN_BOOL);
}

// Whether each place is real along the counted ones among `axes`. It broadcasts to the shape of
// `x`, and is the null view if there are none.
static bz_view real_places(bz_graph *graph, bz_view x, const bz_counts *counts, unsigned axes) {
    bz_view all = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        if (!counts->of[axis] || !(axes >> axis & 1)) continue;
        const bz_view is_real = bz_along_axis(
            graph, places_below(graph, x.shape.dims[axis], counts->of[axis]), axis, x.shape.rank);
        all = all.value ? bz_binary(graph, BZ_AND, all, is_real) : is_real;
    }
    return all;
}

bz_view bz_fill_padding(bz_graph *graph, bz_view x, const bz_counts *counts, unsigned axes,
                        bz_view fill) {
    const bz_view is_real = real_places(graph, x, counts, axes);
    return is_real.value ? bz_select(graph, is_real, x, fill) : x;
}

bz_view bz_zero_padding(bz_graph *graph, bz_view x, const bz_counts *counts) {
    if (!bz_has_counts(counts)) return x;
    return bz_fill_padding(graph, x, counts, ~0U, bz_number_like(graph, x, 0));
}

bz_view bz_with_bound(bz_graph *graph, bz_view x, int axis, int64_t size) {
    brazen_shape shape = x.shape;
    shape.dims[axis] = size;
    if (x.value && !bz_elements(x.shape)) return bz_filled(graph, bz_type_of(x), shape, 0);
    return bz_pad_axis(graph, x, axis, 0, size - x.shape.dims[axis], 0);
}

void bz_fix_axis(bz_lowering *op, bz_input_axis which, int64_t size) {
    bz_graph *g = op->graph;
    bz_value **count = &op->in_counts[which.input].of[which.axis];
    if (!*count) return;
    const bz_view fits = bz_with_number(g, BZ_EQUAL, view_of(*count), (double)size);
    bz_view *x = &op->in[which.input];
    *x = bz_guarded(g, bz_with_bound(g, *x, which.axis, size), fits, BZ_FAULT_ASSERTION);
    *count = NULL;
}

bz_value *bz_unify_axes(bz_lowering *op, const bz_input_axis *axes, int count, bool broadcasts) {
    bz_graph *g = op->graph;
    int64_t bound = INT64_MAX, longest = 0, whole = -1;
    for (int i = 0; i < count; i++) {
        const int64_t size = op->in[axes[i].input].shape.dims[axes[i].axis];
        if (op->in_counts[axes[i].input].of[axes[i].axis]) longest = bz_max(longest, size);
        else if (size != 1 || !broadcasts) whole = size;
    }
    bz_value *first = NULL, *common = NULL;
    for (int i = 0; i < count; i++) {
        const int64_t size = op->in[axes[i].input].shape.dims[axes[i].axis];
        bz_value *own = op->in_counts[axes[i].input].of[axes[i].axis];
        if (!own) continue;
        if (broadcasts && size == 1 && bz_max(longest, whole) > 1) {
            bz_fix_axis(op, axes[i], 1);
        } else if (whole >= 0) {
            bz_fix_axis(op, axes[i], whole);
        } else {
            bound = bz_min(bound, size);
            if (!first) first = common = own;
            if (own == first) continue;
            const bz_view agree = bz_binary(g, BZ_EQUAL, view_of(first), view_of(own));
            common = bz_as_count(g, bz_guard(g, view_of(common), agree, BZ_FAULT_ASSERTION));
        }
    }
    for (int i = 0; i < count; i++) {
        bz_value **own = &op->in_counts[axes[i].input].of[axes[i].axis];
        if (!*own) continue;
        op->in[axes[i].input] = bz_with_bound(g, op->in[axes[i].input], axes[i].axis, bound);
        *own = common;
    }
    return common;
}

bz_counts bz_unify_broadcast(bz_lowering *op, int count) {
    bz_counts result = {0};
    bz_input_axis *axes = bz_scratch(op, count, sizeof *axes);
    int rank = 0;
    for (int i = 0; i < count; i++) rank = (int)bz_max(rank, op->in[i].shape.rank);
    for (int axis = 0; axes && axis < rank; axis++) {
        int found = 0;
        for (int i = 0; i < count; i++) {
            const int own = axis - (rank - op->in[i].shape.rank);
            if (own >= 0) axes[found++] = (bz_input_axis){i, own};
        }
        result.of[axis] = bz_unify_axes(op, axes, found, true);
    }
    return result;
}

void bz_refuse_counts(bz_lowering *op, const char *what) {
    bz_unsupported(op, "%s is not supported for a size that depends on data", what);
}

bool bz_only_counts_before(bz_lowering *op, int first) {
    for (int i = first; i < op->in_count; i++)
        if (bz_has_counts(&op->in_counts[i]))
            bz_unsupported(op, "the size of its input '%s' must not depend on data",
                           op->node->in[i]->name);
    return !bz_failed(op);
}
