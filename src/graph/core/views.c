// Views: other ways to read a value's elements.
#include "graph/core/internal.h"

#include <inttypes.h>
#include <stdlib.h>

static void row_major_strides(brazen_shape shape, int64_t *strides) {
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = bz_elements_between(shape, axis + 1, shape.rank);
}

brazen_dtype bz_copy_dtype(bz_view view) {
    return view.value->is_input ? bz_result_dtype(view) : view.value->dtype;
}

int64_t bz_distinct_elements(bz_view view) {
    int64_t elements = 1;
    for (int digit = 0; digit < view.layout.digits; digit++)
        if (view.layout.strides[digit]) elements *= view.layout.sizes[digit];
    return bz_min(elements, view.value->elements);
}

bool bz_is_dense(bz_view view) {
    return view.value && view.layout.offset == 0 && bz_layout_is_contiguous(&view.layout) &&
           bz_layout_elements(&view.layout) == view.value->elements;
}

bz_view bz_restride(bz_graph *graph, bz_view view, brazen_shape shape, const bz_layout *layout) {
    if (bz_cannot_use(graph, &view, 1) || !view.value || !bz_graph_check_shape(graph, shape))
        return (bz_view){0};
    if (bz_elements(shape) == 0) return bz_empty_constant(graph, view.value->dtype, shape);
    if (!bz_layout_fits(layout, bz_elements(view.shape)) ||
        bz_layout_elements(layout) != bz_elements(shape))
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "a view of %s reaches outside %s",
                             bz_shape_text(shape).text, bz_shape_text(view.shape).text);
    bz_view result = {view.value, shape, *layout};
    if (!bz_layout_compose(&view.layout, layout, &result.layout))
        result.value = bz_materialize(graph, view, bz_copy_dtype(view)).value;
    return result;
}

static bz_view with_strides(bz_graph *graph, bz_view view, brazen_shape shape,
                            const int64_t *strides, int64_t offset) {
    const bz_layout layout = bz_layout_strided(shape.rank, shape.dims, strides, offset);
    return bz_restride(graph, view, shape, &layout);
}

bz_view bz_reshape(bz_graph *graph, bz_view view, brazen_shape shape) {
    if (bz_cannot_use(graph, &view, 1) || !bz_graph_check_shape(graph, shape)) return (bz_view){0};
    if (bz_elements(shape) != bz_elements(view.shape))
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "cannot reshape %s to %s",
                             bz_shape_text(view.shape).text, bz_shape_text(shape).text);
    view.shape = shape;
    return view;
}

bz_view bz_transpose(bz_graph *graph, bz_view view, const int *axes) {
    if (bz_cannot_use(graph, &view, 1)) return (bz_view){0};
    int64_t old_strides[BRAZEN_MAX_RANK], strides[BRAZEN_MAX_RANK];
    row_major_strides(view.shape, old_strides);
    brazen_shape shape = {.rank = view.shape.rank};
    unsigned seen = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axes[axis] < 0 || axes[axis] >= shape.rank || seen >> axes[axis] & 1)
            return bz_graph_fail(graph, BRAZEN_BAD_MODEL,
                                 "a permutation must name each of the %d axes once", shape.rank);
        seen |= 1U << axes[axis];
        shape.dims[axis] = view.shape.dims[axes[axis]];
        strides[axis] = old_strides[axes[axis]];
    }
    return with_strides(graph, view, shape, strides, 0);
}

static bool slice_fits(int64_t size, int64_t start, int64_t count, int64_t step) {
    int64_t last;
    if (count <= 0) return count == 0;
    return start >= 0 && start < size && !__builtin_mul_overflow(count - 1, step, &last) &&
           !__builtin_add_overflow(last, start, &last) && last >= 0 && last < size;
}

bz_view bz_slice(bz_graph *graph, bz_view view, int axis, int64_t start, int64_t count,
                 int64_t step) {
    if (bz_cannot_use(graph, &view, 1)) return (bz_view){0};
    if (axis < 0 || axis >= view.shape.rank ||
        !slice_fits(view.shape.dims[axis], start, count, step))
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL,
                             "axis %d of %s has no %" PRId64 " elements from %" PRId64
                             " in steps of %" PRId64,
                             axis, bz_shape_text(view.shape).text, count, start, step);
    int64_t strides[BRAZEN_MAX_RANK];
    row_major_strides(view.shape, strides);
    const int64_t offset = count ? start * strides[axis] : 0;
    if (count > 1) strides[axis] *= step;
    brazen_shape shape = view.shape;
    shape.dims[axis] = count;
    if (!bz_graph_check_shape(graph, shape)) return (bz_view){0};
    return with_strides(graph, view, shape, strides, offset);
}

bz_view bz_broadcast(bz_graph *graph, bz_view view, brazen_shape shape) {
    if (bz_cannot_use(graph, &view, 1) || !bz_graph_check_shape(graph, shape)) return (bz_view){0};
    if (bz_same_shape(view.shape, shape)) return view;
    brazen_shape both;
    if (!bz_broadcast_shapes(view.shape, shape, &both) || !bz_same_shape(both, shape))
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "cannot broadcast %s to %s",
                             bz_shape_text(view.shape).text, bz_shape_text(shape).text);
    int64_t strides[BRAZEN_MAX_RANK] = {0};
    const int added = shape.rank - view.shape.rank;
    row_major_strides(view.shape, strides + added);
    for (int axis = 0; axis < view.shape.rank; axis++)
        if (view.shape.dims[axis] == 1) strides[added + axis] = 0;
    return with_strides(graph, view, shape, strides, 0);
}

// How far in memory the first step along `axis` goes, or 0 when it takes none.
static int64_t axis_distance(bz_view view, int axis) {
    if (view.shape.dims[axis] == 1 || bz_elements(view.shape) == 0) return 0;
    const int64_t step = bz_elements_between(view.shape, axis + 1, view.shape.rank);
    return llabs(bz_layout_at(&view.layout, step) - view.layout.offset);
}

// Axes that take no step (of size 1, or broadcast) stay where they are.
void bz_memory_order(bz_view view, int *axes) {
    int64_t distances[BRAZEN_MAX_RANK];
    for (int axis = 0; axis < view.shape.rank; axis++) {
        axes[axis] = axis;
        distances[axis] = view.value ? axis_distance(view, axis) : 0;
    }
    for (int slow = 0; slow < view.shape.rank; slow++) {
        for (int fast = slow + 1; distances[slow] && fast < view.shape.rank; fast++) {
            if (distances[axes[fast]] <= distances[axes[slow]]) continue;
            const int other = axes[slow];
            axes[slow] = axes[fast];
            axes[fast] = other;
        }
    }
}

bz_arrangement bz_arrange(bz_view view, unsigned chosen, bool last) {
    const int rank = view.shape.rank;
    int order[BRAZEN_MAX_RANK], split = rank, placed = 0;
    bz_memory_order(view, order);
    // Rows that were cut up, as into windows, are read next in the order that they were given.
    int64_t strides[BRAZEN_MAX_RANK];
    if (last && rank > 0 && chosen == 1U << (rank - 1) &&
        !bz_layout_strides(&view.layout, view.shape, strides))
        for (int i = 0; i < rank; i++) order[i] = i;
    // A chosen axis of size 1 has no place in memory, so it decides only when all of them are.
    for (int i = 0, longest = 0; !last && i < rank; i++) {
        const int is_long = view.shape.dims[order[i]] != 1;
        if (!(chosen >> order[i] & 1) || is_long < longest) continue;
        longest = is_long;
        split = i;
    }
    bz_arrangement arrangement = {.shape.rank = rank};
    for (int i = 0; i < split; i++)
        if (!(chosen >> order[i] & 1)) arrangement.axes[placed++] = order[i];
    arrangement.first = placed;
    for (int i = 0; i < rank; i++)
        if (chosen >> order[i] & 1) arrangement.axes[placed++] = order[i];
    arrangement.end = placed;
    for (int i = split; i < rank; i++)
        if (!(chosen >> order[i] & 1)) arrangement.axes[placed++] = order[i];
    for (int i = 0; i < rank; i++) arrangement.shape.dims[i] = view.shape.dims[arrangement.axes[i]];
    return arrangement;
}

bz_view bz_restore_axes(bz_graph *graph, bz_view result, const bz_arrangement *arrangement) {
    int inverse[BRAZEN_MAX_RANK] = {0};
    for (int i = 0; i < arrangement->shape.rank; i++) inverse[arrangement->axes[i]] = i;
    return bz_transpose(graph, bz_reshape(graph, result, arrangement->shape), inverse);
}
