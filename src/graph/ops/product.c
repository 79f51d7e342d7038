// Matrix products.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

static bz_view swap_last_axes(bz_graph *g, bz_view x) {
    return bz_move_axis(g, x, x.shape.rank - 2, x.shape.rank - 1);
}

static brazen_shape batch_of(bz_view x) { return bz_sub_shape(x.shape, 0, x.shape.rank - 2); }

static bool is_weight(bz_view x) {
    return bz_is_constant(x) && bz_holds_floats(x) && bz_elements(batch_of(x)) == 1;
}

static bz_view as_matrix(bz_graph *g, bz_view x) {
    return bz_reshape(g, x, bz_sub_shape(x.shape, x.shape.rank - 2, x.shape.rank));
}

static bz_view as_batch(bz_lowering *op, bz_view x, brazen_shape batch) {
    const int rank = x.shape.rank;
    const brazen_shape flat =
        BZ_SHAPE(bz_elements(batch), x.shape.dims[rank - 2], x.shape.dims[rank - 1]);
    x = bz_broadcast(op->graph, x, bz_splice_shape(op, x.shape, 0, rank - 2, batch));
    return bz_reshape(op->graph, x, flat);
}

// a[...,M,K] times the transpose of b[...,N,K], with the result's elements in [...,M,N] order.
static bz_view multiply_rows(bz_lowering *op, bz_view a, bz_view b, brazen_shape batch) {
    bz_graph *g = op->graph;
    const bz_view none = {0};
    if (is_weight(b)) return bz_linear(g, a, as_matrix(g, b), none);
    if (is_weight(a)) return swap_last_axes(g, bz_linear(g, b, as_matrix(g, a), none));
    bz_view in[2];
    in[0] = as_batch(op, a, batch);
    in[1] = as_batch(op, b, batch);
    return bz_emit(g, &bz_op_matmul, &(bz_op_params){0}, in, 2);
}

bz_view bz_matmul(bz_lowering *op, bz_view a, bz_view b) {
    bz_graph *g = op->graph;
    BZ_REQUIRE(op, a.shape.rank && b.shape.rank, "a scalar cannot be multiplied as a matrix");
    BZ_REQUIRE(op, bz_holds_floats(a) == bz_holds_floats(b), "it mixes floats with integers");
    const bool a_is_row = a.shape.rank == 1, b_is_column = b.shape.rank == 1;
    if (a_is_row) a = bz_along_axis(g, a, 1, 2);
    b = b_is_column ? bz_along_axis(g, b, 1, 2) : swap_last_axes(g, b);
    BZ_STOP_IF_FAILED(op);
    const int64_t k_size = a.shape.dims[a.shape.rank - 1], other = b.shape.dims[b.shape.rank - 1];
    BZ_REQUIRE(op, k_size == other, "the inner sizes %" PRId64 " and %" PRId64 " differ%s", k_size,
               other, bz_is_constant(a) || bz_is_constant(b) ? bz_baked_size_advice(op) : "");
    brazen_shape batch;
    BZ_REQUIRE(op, bz_broadcast_shapes(batch_of(a), batch_of(b), &batch),
               "the batch sizes do not broadcast");
    brazen_shape shape = batch;
    if (!a_is_row) shape.dims[shape.rank++] = a.shape.dims[a.shape.rank - 2];
    if (!b_is_column) shape.dims[shape.rank++] = b.shape.dims[b.shape.rank - 2];
    if (!bz_valid_shape(op, shape)) return (bz_view){0};
    if (k_size == 0 || bz_elements(shape) == 0) return bz_filled(g, bz_type_of(a), shape, 0);
    return bz_reshape(g, multiply_rows(op, a, b, batch), shape);
}

static bz_view matmul(bz_lowering *op) { return bz_matmul(op, op->in[0], op->in[1]); }

static bz_view scaled(bz_graph *g, bz_view x, double factor) {
    return factor == 1 ? x : bz_with_number(g, BZ_MUL, x, factor);
}

static bz_view gemm(bz_lowering *op) {
    bz_graph *g = op->graph;
    bz_view a = op->in[0], b = op->in[1];
    const double alpha = bz_float_attr(op, "alpha", 1), beta = bz_float_attr(op, "beta", 1);
    const bz_view c = op->in[2].value && beta != 0 ? scaled(g, op->in[2], beta) : (bz_view){0};
    BZ_REQUIRE(op, a.shape.rank == 2 && b.shape.rank == 2, "both factors must have rank 2");
    if (bz_flag_attr(op, "transA", false)) a = swap_last_axes(g, a);
    if (bz_flag_attr(op, "transB", false)) b = swap_last_axes(g, b);
    const int64_t columns = b.shape.dims[1];
    const bool c_is_bias = bz_is_constant(c) && bz_elements(c.shape) == columns &&
                           c.shape.rank > 0 && c.shape.dims[c.shape.rank - 1] == columns;
    if (alpha == 1 && c_is_bias && bz_is_constant(b) && a.shape.dims[1] == b.shape.dims[0] &&
        bz_elements(a.shape) && columns)
        return bz_linear(g, a, swap_last_axes(g, b), bz_reshape(g, c, BZ_SHAPE(columns)));
    const bz_view y = scaled(g, bz_matmul(op, a, b), alpha);
    if (!c.value) return y;
    BZ_REQUIRE(op, bz_same_shape(bz_common_shape(op, y, c), y.shape),
               "C does not broadcast to the product");
    return bz_binary(g, BZ_ADD, y, c);
}

static const bz_source_op ops[] = {
    {"Gemm", 2, 3, BZ_TAKES_FLOATS, "alpha beta transA transB", gemm},
    {"MatMul", 2, 2, BZ_TAKES_ANY, "", matmul},
};
const bz_op_group bz_product_ops = {"Matrix products", ops, BZ_COUNT(ops)};
