// Reductions, running totals and ranking.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

static bz_view integer_limit(bz_graph *g, brazen_dtype dtype, bool highest) {
    const bool is_signed = bz_type_row(dtype)->kind == BZ_KIND_SIGNED;
    const uint64_t most = UINT64_MAX >> (64 - 8 * brazen_dtype_size(dtype) + is_signed);
    const uint64_t least = is_signed ? ~most : 0;
    return bz_cast(g, bz_int_constant(g, (int64_t)(highest ? most : least)), dtype);
}

static bz_view reduce_nothing(bz_lowering *op, brazen_dtype dtype, bz_combine combine) {
    bz_graph *g = op->graph;
    const brazen_shape scalar = {0};
    BZ_REQUIRE(op, combine < BZ_COMBINE_ARGMAX, "an empty axis has no best element");
    if (combine == BZ_COMBINE_MEAN) return bz_filled(g, dtype, scalar, NAN);
    if (combine < BZ_COMBINE_MAX) return bz_filled(g, dtype, scalar, combine == BZ_COMBINE_PRODUCT);
    if (!bz_is_float(dtype)) return integer_limit(g, dtype, combine == BZ_COMBINE_MIN);
    return bz_float_constant(g, combine == BZ_COMBINE_MIN ? INFINITY : -INFINITY);
}

bz_view bz_reduce_any(bz_lowering *op, bz_view x, unsigned axes, bz_combine combine) {
    bz_graph *g = op->graph;
    const brazen_dtype dtype = bz_type_of(x);
    const bool finds_place = combine >= BZ_COMBINE_ARGMAX;
    brazen_shape shape = x.shape;
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!(axes >> axis & 1)) continue;
        count *= shape.dims[axis];
        shape.dims[axis] = 1;
    }
    BZ_STOP_IF_FAILED(op);
    if (count == 0) return bz_broadcast(g, reduce_nothing(op, dtype, combine), shape);
    if (count == 1 && !finds_place) return x;
    if (count == 1 || bz_elements(shape) == 0)
        return bz_filled(g, finds_place ? BRAZEN_I64 : dtype, shape, 0);
    if (bz_is_float(dtype) || combine < BZ_COMBINE_MAX) return bz_reduce(g, x, axes, combine);
    if (combine == BZ_COMBINE_MEAN) {
        const bz_view sum = bz_reduce(g, bz_cast(g, x, BRAZEN_I64), axes, BZ_COMBINE_SUM);
        return bz_cast(g, bz_with_number(g, BZ_DIV, sum, (double)count), dtype);
    }
    return bz_flip_unsigned(g, bz_reduce(g, bz_flip_unsigned(g, x), axes, combine));
}

static unsigned axes_to_reduce(bz_lowering *op) {
    const int rank = op->in[0].shape.rank;
    const bz_ints axes = bz_ints_input(op, 1);
    const bool none_means_none = bz_flag_attr(op, "noop_with_empty_axes", false);
    return axes.count || none_means_none ? bz_axis_set(op, axes, rank) : bz_axes_from(0, rank);
}

static bz_view keep_or_drop(bz_lowering *op, bz_view y, unsigned axes) {
    if (bz_flag_attr(op, "keepdims", true)) return y;
    return bz_reshape(op->graph, y, bz_without_axes(y.shape, axes));
}

static bz_view reduce_by_attrs(bz_lowering *op, bz_view x, bz_combine combine) {
    const unsigned axes = axes_to_reduce(op);
    return keep_or_drop(op, bz_reduce_any(op, x, axes, combine), axes);
}

static bz_view reduce(bz_lowering *op) { return reduce_by_attrs(op, op->in[0], op->variant); }

static bz_view through_floats(bz_graph *g, bz_scalar function, bz_view x) {
    return bz_cast(g, bz_unary(g, function, bz_cast(g, x, BRAZEN_F32)), bz_type_of(x));
}

static bz_view sum_of_sizes(bz_lowering *op) {
    return reduce_by_attrs(op, bz_unary(op->graph, BZ_ABS, op->in[0]), BZ_COMBINE_SUM);
}

static bz_view sum_of_squares(bz_lowering *op) {
    return reduce_by_attrs(op, bz_binary(op->graph, BZ_MUL, op->in[0], op->in[0]), BZ_COMBINE_SUM);
}

static bz_view length(bz_lowering *op) {
    return through_floats(op->graph, BZ_SQRT, sum_of_squares(op));
}

static bz_view log_sum(bz_lowering *op) {
    return through_floats(op->graph, BZ_LOG, reduce_by_attrs(op, op->in[0], BZ_COMBINE_SUM));
}

static bz_view log_sum_exp(bz_lowering *op) {
    bz_graph *g = op->graph;
    const unsigned axes = axes_to_reduce(op);
    const bz_view x = bz_cast(g, op->in[0], BRAZEN_F32);
    const bz_view largest = bz_reduce_any(op, x, axes, BZ_COMBINE_MAX);
    const bz_view is_finite = bz_with_number(g, BZ_LESS, bz_unary(g, BZ_ABS, largest), INFINITY);
    const bz_view base = bz_keep_where(g, is_finite, largest, 0);
    const bz_view powers = bz_unary(g, BZ_EXP, bz_binary(g, BZ_SUB, x, base));
    const bz_view log = bz_unary(g, BZ_LOG, bz_reduce_any(op, powers, axes, BZ_COMBINE_SUM));
    return keep_or_drop(op, bz_cast(g, bz_binary(g, BZ_ADD, log, base), bz_type_of(op->in[0])),
                        axes);
}

static bz_view place_of_best(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int axis = bz_axis_attr(op, "axis", 0, x.shape.rank);
    const bool last = bz_flag_attr(op, "select_last_index", false);
    bz_view y = bz_reduce_any(op, last ? bz_flip(g, x, axis) : x, 1U << axis, op->variant);
    if (last) y = bz_binary(g, BZ_SUB, bz_int_constant(g, x.shape.dims[axis] - 1), y);
    return keep_or_drop(op, y, 1U << axis);
}

static bz_view running(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_shape shape = op->in[0].shape;
    const int axis = bz_axis(op, bz_int_input(op, 1, 0), shape.rank);
    const bool reverse = bz_flag_attr(op, "reverse", false);
    const bool exclusive = bz_flag_attr(op, "exclusive", false);
    if (bz_elements(shape) == 0) return op->in[0];
    bz_view x = bz_around_axis(g, op->in[0], axis);
    if (reverse) x = bz_flip(g, x, 1);
    if (exclusive) x = bz_pad_axis(g, x, 1, 1, -1, op->variant == BZ_COMBINE_PRODUCT);
    x = bz_emit(g, &bz_op_scan, &(bz_op_params){.combine = op->variant}, &x, 1);
    return bz_reshape(g, reverse ? bz_flip(g, x, 1) : x, shape);
}

// The results are always sorted, which `sorted=0` allows.
static bz_view top_k(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int rank = op->in[0].shape.rank, axis = bz_axis_attr(op, "axis", -1, rank);
    const bz_op_params params = {.count = bz_int_input(op, 1, 0),
                                 .combine = bz_flag_attr(op, "largest", true) ? BZ_COMBINE_MAX
                                                                              : BZ_COMBINE_MIN};
    const int64_t size = op->in[0].shape.dims[axis];
    BZ_REQUIRE(op, params.count >= 0 && params.count <= size,
               "it cannot take the best %" PRId64 " of %" PRId64, params.count, size);
    const bz_view x = bz_move_axis(g, op->in[0], axis, rank - 1);
    brazen_shape shape = x.shape;
    shape.dims[rank - 1] = params.count;
    const bz_view rows = bz_reshape(g, bz_flip_unsigned(g, x),
                                    BZ_SHAPE(bz_elements_between(shape, 0, rank - 1), size));
    const bz_view places = bz_elements(shape)
                               ? bz_reshape(g, bz_emit(g, &bz_op_top, &params, &rows, 1), shape)
                               : bz_filled(g, BRAZEN_I64, shape, 0);
    op->out[1] = bz_move_axis(g, places, rank - 1, axis);
    return bz_move_axis(g, bz_take_along(op, x, places, rank - 1), rank - 1, axis);
}

#define REDUCTION(name, ...)                                                                       \
    { name, 1, 2, BZ_TAKES_ANY, "keepdims noop_with_empty_axes", __VA_ARGS__ }

static const bz_source_op ops[] = {
    {"ArgMax", 1, 1, BZ_TAKES_ANY, "axis keepdims select_last_index", place_of_best,
     BZ_COMBINE_ARGMAX},
    {"ArgMin", 1, 1, BZ_TAKES_ANY, "axis keepdims select_last_index", place_of_best,
     BZ_COMBINE_ARGMIN},
    {"CumProd", 2, 2, BZ_TAKES_ANY, "exclusive reverse", running, BZ_COMBINE_PRODUCT},
    {"CumSum", 2, 2, BZ_TAKES_ANY, "exclusive reverse", running, BZ_COMBINE_SUM},
    REDUCTION("ReduceL1", sum_of_sizes),
    REDUCTION("ReduceL2", length),
    REDUCTION("ReduceLogSum", log_sum),
    REDUCTION("ReduceLogSumExp", log_sum_exp),
    REDUCTION("ReduceMax", reduce, BZ_COMBINE_MAX),
    REDUCTION("ReduceMean", reduce, BZ_COMBINE_MEAN),
    REDUCTION("ReduceMin", reduce, BZ_COMBINE_MIN),
    REDUCTION("ReduceProd", reduce, BZ_COMBINE_PRODUCT),
    REDUCTION("ReduceSum", reduce, BZ_COMBINE_SUM),
    REDUCTION("ReduceSumSquare", sum_of_squares),
    {"TopK", 2, 2, BZ_TAKES_ANY, "axis largest sorted", top_k},
};
const bz_op_group bz_reduce_ops = {"Reductions", ops, BZ_COUNT(ops)};
