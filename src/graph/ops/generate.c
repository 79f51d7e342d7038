// Ops whose results come from shapes and positions.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

static int clamp_axis(int64_t axis, int rank) {
    return (int)bz_min(bz_max(axis < 0 ? axis + rank : axis, 0), rank);
}

static bz_view shape_of(bz_lowering *op) {
    const brazen_shape shape = op->in[0].shape;
    const int start = clamp_axis(bz_int_attr(op, "start", 0), shape.rank);
    const int end = clamp_axis(bz_int_attr(op, "end", shape.rank), shape.rank);
    return bz_int_list(op->graph, shape.dims + start, end > start ? end - start : 0);
}

static bz_view size_of(bz_lowering *op) {
    return bz_int_constant(op->graph, bz_elements(op->in[0].shape));
}

static bz_view constant_of_shape(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_shape shape = bz_shape_input(op, 0);
    const brazen_attr *value = bz_find_attr(op->node, "value");
    if (!value) return bz_filled(g, BRAZEN_F32, shape, 0);
    BZ_REQUIRE(op, value->kind == BRAZEN_ATTR_TENSOR && bz_elements(value->tensor->shape) == 1,
               "'value' must be a tensor of one element");
    op->out_types[0] = value->tensor->dtype;
    return bz_broadcast(
        g, bz_borrow_constant(g, value->tensor->dtype, (brazen_shape){0}, value->tensor->data),
        shape);
}

static bz_view range(bz_lowering *op) {
    double bounds[3]; // start, limit, step
    for (int i = 0; i < 3; i++) {
        int count;
        const double *number = bz_floats_input(op, i, &count);
        BZ_REQUIRE(op, count == 1, "each input must be one number");
        bounds[i] = *number;
    }
    const bool floats = bz_holds_floats(op->in[0]);
    const double count = fmax(ceil((bounds[1] - bounds[0]) / bounds[2]), 0);
    BZ_REQUIRE(op, bounds[2] != 0 && count <= (double)BZ_MAX_ELEMENTS, "the range has no end");
    if (!floats && fmax(fabs(bounds[0]), fabs(bounds[1])) >= 0x1p53)
        return bz_unsupported(op, "integer bounds from 2^53 on are not supported");
    const brazen_dtype dtype = floats ? bz_float_type(op->graph) : bz_type_of(op->in[0]);
    void *data;
    const bz_view y = bz_new_constant(op->graph, dtype, BZ_SHAPE((int64_t)count), &data);
    for (int64_t i = 0; data && i < (int64_t)count; i++)
        bz_store_float(dtype, data, i, bounds[0] + (double)i * bounds[2]);
    return y;
}

// column - row, for a matrix that is the last two axes of `shape`.
static bz_view diagonals(bz_graph *g, brazen_shape shape) {
    const bz_view columns = bz_positions(g, shape.dims[shape.rank - 1], 1, 2);
    return bz_binary(g, BZ_SUB, columns, bz_positions(g, shape.dims[shape.rank - 2], 0, 2));
}

static bz_view eye_like(bz_lowering *op) {
    bz_graph *g = op->graph;
    BZ_REQUIRE(op, op->in[0].shape.rank == 2, "its input must have rank 2");
    op->out_types[0] = bz_type_attr(op, "dtype", op->in_types[0]);
    const bz_view chosen = bz_int_constant(g, bz_int_attr(op, "k", 0));
    return bz_cast(g, bz_binary(g, BZ_EQUAL, diagonals(g, op->in[0].shape), chosen),
                   op->out_types[0]);
}

static bz_view triangle(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], border = op->in[1].value ? op->in[1] : bz_int_constant(g, 0);
    BZ_REQUIRE(op, x.shape.rank >= 2 && bz_elements(border.shape) == 1,
               "it takes matrices and one diagonal");
    const bz_view all = diagonals(g, x.shape);
    const bz_view kept = bz_flag_attr(op, "upper", true) ? bz_binary(g, BZ_LESS_EQUAL, border, all)
                                                         : bz_binary(g, BZ_LESS_EQUAL, all, border);
    return bz_keep_where(g, kept, x, 0);
}

static bz_view one_hot(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view values = op->in[2];
    const int rank = op->in[0].shape.rank + 1, axis = bz_axis_attr(op, "axis", -1, rank);
    const int64_t depth = bz_int_input(op, 1, 0);
    const brazen_shape shape = bz_splice_shape(op, op->in[0].shape, axis, axis, BZ_SHAPE(1));
    BZ_REQUIRE(op,
               depth > 0 && depth <= BZ_MAX_ELEMENTS && bz_same_shape(values.shape, BZ_SHAPE(2)),
               "it needs a positive depth and two values");
    op->out_types[0] = op->in_types[2];
    const bz_view indices = bz_reshape(g, bz_wrap_indices(g, op->in[0], depth), shape);
    const bz_view is_hot = bz_binary(g, BZ_EQUAL, indices, bz_positions(g, depth, axis, rank));
    return bz_select(g, is_hot, bz_pick(g, values, 0, 1), bz_pick(g, values, 0, 0));
}

enum { HANN, HAMMING, BLACKMAN };

static bz_view cosine_window(bz_lowering *op) {
    static const double terms[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *term = terms[op->variant];
    const brazen_shape shape = BZ_SHAPE(bz_int_input(op, 0, 0));
    const double period = (double)shape.dims[0] - !bz_flag_attr(op, "periodic", true);
    op->out_types[0] = bz_type_attr(op, "output_datatype", BRAZEN_F32);
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    void *data;
    const brazen_dtype dtype = op->out_types[0] == BRAZEN_F64 ? BRAZEN_F64 : BRAZEN_F32;
    const bz_view y = bz_new_constant(op->graph, dtype, shape, &data);
    for (int64_t i = 0; data && i < shape.dims[0]; i++) {
        const double angle = 2 * M_PI * (double)i / period;
        bz_store_float(dtype, data, i, term[0] - term[1] * cos(angle) + term[2] * cos(2 * angle));
    }
    return bz_cast(op->graph, y, op->out_types[0]);
}

#define WINDOW(name, kind)                                                                         \
    { name, 1, 1, BZ_TAKES_INTEGERS, "output_datatype periodic", cosine_window, kind }

static const bz_source_op ops[] = {
    WINDOW("BlackmanWindow", BLACKMAN),
    {"ConstantOfShape", 1, 1, BZ_TAKES_INTEGERS, "value", constant_of_shape},
    {"EyeLike", 1, 1, BZ_TAKES_ANY, "dtype k", eye_like},
    WINDOW("HammingWindow", HAMMING),
    WINDOW("HannWindow", HANN),
    {"OneHot", 3, 3, BZ_TAKES_ANY, "axis", one_hot},
    {"Range", 3, 3, BZ_TAKES_ANY, "", range},
    {"Shape", 1, 1, BZ_TAKES_ANY, "end start", shape_of},
    {"Size", 1, 1, BZ_TAKES_ANY, "", size_of},
    {"Trilu", 1, 2, BZ_TAKES_ANY, "upper", triangle},
};
const bz_op_group bz_generate_ops = {"Shapes and generated tensors", ops, BZ_COUNT(ops)};
