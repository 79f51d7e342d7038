// Determinants, by elimination with partial pivoting, unrolled over the columns.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#define LARGEST_SIDE 64

// Takes the first column off x[B,N,N], and multiplies `*product`, which is [B,1,1], by its pivot.
static bz_view eliminate(bz_lowering *op, bz_view x, bz_view *product) {
    bz_graph *g = op->graph;
    const int64_t batch = x.shape.dims[0], side = x.shape.dims[1];
    const bz_view best = bz_reduce_any(op, bz_unary(g, BZ_ABS, bz_slice(g, x, 2, 0, 1, 1)), 1U << 1,
                                       BZ_COMBINE_ARGMAX);
    const bz_view row = bz_take_along(op, x, bz_broadcast(g, best, BZ_SHAPE(batch, 1, side)), 1);
    const bz_view pivot = bz_slice(g, row, 2, 0, 1, 1);
    const bz_view stays = bz_with_number(g, BZ_EQUAL, best, 0);
    *product =
        bz_binary(g, BZ_MUL, *product, bz_select(g, stays, pivot, bz_unary(g, BZ_NEG, pivot)));

    // The first row takes the pivot's place.
    const bz_view was_best = bz_binary(g, BZ_EQUAL, bz_positions(g, side, 1, 3), best);
    x = bz_slice(g, bz_select(g, was_best, bz_slice(g, x, 1, 0, 1, 1), x), 1, 1, side - 1, 1);
    const bz_view divisor = bz_keep_where(g, bz_with_number(g, BZ_NOT_EQUAL, pivot, 0), pivot, 1);
    const bz_view factors = bz_binary(g, BZ_DIV, bz_slice(g, x, 2, 0, 1, 1), divisor);
    x = bz_binary(g, BZ_SUB, x, bz_binary(g, BZ_MUL, factors, row));
    return bz_slice(g, x, 2, 1, side - 1, 1);
}

static bz_view determinant(bz_lowering *op) {
    bz_graph *g = op->graph;
    const brazen_shape shape = op->in[0].shape;
    const int64_t side = shape.rank < 2 ? 0 : shape.dims[shape.rank - 1];
    BZ_REQUIRE(op, side && shape.dims[shape.rank - 2] == side, "it takes square matrices");
    if (side > LARGEST_SIDE)
        return bz_unsupported(op, "its matrices are over %d wide", LARGEST_SIDE);
    const brazen_shape batch = bz_sub_shape(shape, 0, shape.rank - 2);
    bz_view x = bz_reshape(g, op->in[0], BZ_SHAPE(bz_elements(batch), side, side));
    bz_view product = bz_float_constant(g, 1);
    for (int64_t i = 1; i < side && !bz_failed(op); i++) x = eliminate(op, x, &product);
    return bz_reshape(g, bz_binary(g, BZ_MUL, product, x), batch);
}

static const bz_source_op ops[] = {
    {"Det", 1, 1, BZ_TAKES_FLOATS, "", determinant, 0, "Up to 64×64"}};
const bz_op_group bz_determinant_ops = {NULL, ops, BZ_COUNT(ops)};
