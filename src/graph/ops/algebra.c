#include "graph/ops/algebra.h"

#include <string.h>

// ---- Elementwise ----

bz_view bz_number_like(bz_graph *graph, bz_view like, double number) {
    if (bz_holds_floats(like)) return bz_float_constant(graph, number);
    return bz_filled(graph, bz_type_of(like), (brazen_shape){0}, number);
}

bz_view bz_with_number(bz_graph *graph, bz_scalar function, bz_view x, double number) {
    return bz_binary(graph, function, x,
                     bz_holds_floats(x) ? bz_float_constant(graph, number)
                                        : bz_int_constant(graph, (int64_t)number));
}

bz_view bz_clamp(bz_graph *graph, bz_view x, double lowest, double highest) {
    return bz_with_number(graph, BZ_MIN, bz_with_number(graph, BZ_MAX, x, lowest), highest);
}

bz_view bz_keep_where(bz_graph *graph, bz_view condition, bz_view x, double otherwise) {
    return bz_select(graph, condition, x, bz_number_like(graph, x, otherwise));
}

bz_view bz_guarded(bz_graph *graph, bz_view x, bz_view condition, bz_fault_kind fault) {
    if (!bz_holds_floats(x)) return bz_guard(graph, x, condition, fault);
    const bz_view checked = bz_guard(graph, condition, condition, fault);
    return checked.value == condition.value ? x : bz_keep_where(graph, checked, x, 0);
}

bz_view bz_scale_and_shift(bz_graph *graph, bz_view x, bz_view scale, bz_view shift) {
    if (scale.value) x = bz_binary(graph, BZ_MUL, x, scale);
    return shift.value ? bz_binary(graph, BZ_ADD, x, shift) : x;
}

bz_view bz_cast(bz_graph *graph, bz_view x, brazen_dtype to) {
    const brazen_dtype from = bz_type_of(x);
    if (from == to || (bz_is_float(from) && bz_is_float(to))) return x;
    if (to == BRAZEN_BOOL) return bz_with_number(graph, BZ_NOT_EQUAL, x, 0);
    if (bz_is_float(to)) {
        const bz_view number = bz_unary(graph, BZ_TO_FLOAT, x);
        if (from != BRAZEN_U64) return number;
        return bz_select(graph, bz_with_number(graph, BZ_LESS, x, 0),
                         bz_with_number(graph, BZ_ADD, number, 0x1p64), number);
    }
    if (bz_is_float(from) && to == BRAZEN_U64)
        x = bz_select(graph, bz_with_number(graph, BZ_LESS, x, 0x1p63), x,
                      bz_with_number(graph, BZ_SUB, x, 0x1p64));
    bz_expr expr = {0};
    const int operand = bz_expr_leaf(&expr, BZ_OPERAND, bz_is_float(from), 0);
    expr.outputs[0] =
        bz_is_float(from) ? bz_expr_call(&expr, BZ_TO_INTEGER, operand, 0, 0) : operand;
    return bz_map(graph, &expr, &x, 1, to);
}

bz_view bz_flip_unsigned(bz_graph *graph, bz_view x) {
    if (bz_type_of(x) != BRAZEN_U64) return x;
    return bz_binary(graph, BZ_XOR, x, bz_int_constant(graph, INT64_MIN));
}

bz_view bz_wrap_indices(bz_graph *graph, bz_view indices, int64_t size) {
    indices = bz_cast(graph, indices, BRAZEN_I64);
    return bz_select(graph, bz_with_number(graph, BZ_LESS, indices, 0),
                     bz_with_number(graph, BZ_ADD, indices, (double)size), indices);
}

// ---- Constants ----

bz_view bz_filled(bz_graph *graph, brazen_dtype dtype, brazen_shape shape, double number) {
    void *data;
    const bz_view one = bz_new_constant(graph, dtype, (brazen_shape){0}, &data);
    if (data) bz_store_float(dtype, data, 0, number);
    return bz_broadcast(graph, one, shape);
}

bz_view bz_int_list(bz_graph *graph, const int64_t *numbers, int count) {
    void *data;
    const bz_view list = bz_new_constant(graph, BRAZEN_I64, BZ_SHAPE(count), &data);
    if (data && count) memcpy(data, numbers, (size_t)count * sizeof *numbers);
    return list;
}

bz_view bz_positions(bz_graph *graph, int64_t count, int axis, int rank) {
    return bz_along_axis(graph, bz_iota(graph, count), axis, rank);
}

// ---- Views ----

bz_view bz_move_axis(bz_graph *graph, bz_view x, int from, int to) {
    int axes[BRAZEN_MAX_RANK] = {0};
    for (int axis = 0, next = 0; axis < x.shape.rank; axis++) {
        if (next == from) next++;
        axes[axis] = axis == to ? from : next++;
    }
    return bz_transpose(graph, x, axes);
}

bz_view bz_along_axis(bz_graph *graph, bz_view x, int axis, int rank) {
    if (!x.value) return x;
    brazen_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? bz_elements(x.shape) : 1;
    return bz_reshape(graph, x, shape);
}

bz_view bz_around_axis(bz_graph *graph, bz_view x, int axis) {
    return bz_reshape(graph, x,
                      BZ_SHAPE(bz_elements_between(x.shape, 0, axis), x.shape.dims[axis],
                               bz_axis_step(x.shape, axis)));
}

bz_view bz_flip(bz_graph *graph, bz_view x, int axis) {
    const int64_t size = x.shape.dims[axis];
    return size > 1 ? bz_slice(graph, x, axis, size - 1, size, -1) : x;
}

bz_view bz_pick(bz_graph *graph, bz_view x, int axis, int64_t position) {
    return bz_reshape(graph, bz_slice(graph, x, axis, position, 1, 1),
                      bz_without_axes(x.shape, 1U << axis));
}

bz_view bz_repeat_each(bz_graph *graph, bz_view x, int axis, int64_t times) {
    if (times == 1) return x;
    bz_walk walk = {0};
    bz_loop(&walk, bz_elements_between(x.shape, 0, axis + 1), bz_axis_step(x.shape, axis));
    bz_loop(&walk, times, 0);
    bz_loop(&walk, bz_axis_step(x.shape, axis), 1);
    brazen_shape shape = x.shape;
    if (__builtin_mul_overflow(shape.dims[axis], times, &shape.dims[axis]))
        shape.dims[axis] = INT64_MAX;
    return bz_walk_view(graph, x, &walk, shape);
}

bz_view bz_pad_axis(bz_graph *graph, bz_view x, int axis, int64_t before, int64_t after,
                    double fill) {
    int64_t befores[BRAZEN_MAX_RANK] = {0}, afters[BRAZEN_MAX_RANK] = {0};
    befores[axis] = bz_max(before, 0);
    afters[axis] = bz_max(after, 0);
    const int64_t size = x.shape.dims[axis] + before + after;
    if (before > 0 || after > 0) x = bz_pad(graph, x, befores, afters, BZ_PAD_CONSTANT, fill);
    return before < 0 || after < 0 ? bz_slice(graph, x, axis, bz_max(-before, 0), size, 1) : x;
}

bool bz_is_channels_last(bz_view x) {
    int order[BRAZEN_MAX_RANK] = {0};
    bz_memory_order(x, order);
    for (int i = x.shape.rank - 1; i >= 0; i--)
        if (x.shape.dims[order[i]] > 1) return order[i] == 1;
    return false;
}

void bz_loop(bz_walk *walk, int64_t count, int64_t step) {
    if (count == 1) return;
    if (walk->loops < BZ_COUNT(walk->counts)) {
        walk->counts[walk->loops] = count;
        walk->steps[walk->loops] = step;
    }
    walk->loops++;
}

bz_view bz_walk_view(bz_graph *graph, bz_view x, const bz_walk *walk, brazen_shape shape) {
    brazen_error why;
    const brazen_status status = bz_check_shape(shape, &why);
    if (status != BRAZEN_OK) return bz_graph_fail(graph, status, "%s", why.message);
    if (bz_elements(shape) == 0) return bz_filled(graph, bz_type_of(x), shape, 0);
    if (walk->loops > BZ_MAX_DIGITS)
        return bz_graph_fail(graph, BRAZEN_UNSUPPORTED, "it rearranges more than %d axes at once",
                             BZ_MAX_DIGITS);
    const bz_layout layout = bz_layout_strided(walk->loops, walk->counts, walk->steps, walk->start);
    return bz_restride(graph, x, shape, &layout);
}
