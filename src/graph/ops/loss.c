// Classification losses.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

enum { MEAN, SUM, NONE };

static bz_view total(bz_lowering *op, bz_view x) {
    const bz_view sum = bz_reduce_any(op, x, bz_axes_from(0, x.shape.rank), BZ_COMBINE_SUM);
    return bz_reshape(op->graph, sum, (brazen_shape){0});
}

static bz_view loss_of(bz_lowering *op, bz_view log_probabilities) {
    bz_graph *g = op->graph;
    const brazen_shape shape = log_probabilities.shape;
    const int reduction = bz_choice_attr(op, "reduction", "mean sum none");
    bz_view labels = op->in[1];
    BZ_REQUIRE(op, shape.rank >= 2 && bz_same_shape(labels.shape, bz_without_axes(shape, 1U << 1)),
               "the labels do not fit the scores");
    BZ_REQUIRE(op, !op->in[2].value || bz_same_shape(op->in[2].shape, BZ_SHAPE(shape.dims[1])),
               "each class needs one weight");
    bz_view counts = bz_filled(g, BRAZEN_BOOL, labels.shape, 1);
    if (bz_has_attr(op, "ignore_index")) {
        counts = bz_binary(g, BZ_NOT_EQUAL, labels,
                           bz_int_constant(g, bz_int_attr(op, "ignore_index", 0)));
        labels = bz_keep_where(g, counts, labels, 0);
    }
    labels = bz_checked_indices(op, labels, shape.dims[1]);
    const bz_view weights =
        op->in[2].value ? bz_take(op, op->in[2], labels, 0) : bz_float_constant(g, 1);
    const bz_view places = bz_reshape(g, labels, bz_splice_shape(op, shape, 1, 2, BZ_SHAPE(1)));
    const bz_view chosen =
        bz_reshape(g, bz_take_along(op, log_probabilities, places, 1), labels.shape);
    const bz_view losses =
        bz_keep_where(g, counts, bz_binary(g, BZ_MUL, bz_unary(g, BZ_NEG, chosen), weights), 0);
    if (reduction == NONE) return losses;
    const bz_view sum = total(op, losses);
    return reduction == SUM
               ? sum
               : bz_binary(g, BZ_DIV, sum, total(op, bz_keep_where(g, counts, weights, 0)));
}

static bz_view negative_log_likelihood(bz_lowering *op) { return loss_of(op, op->in[0]); }

static bz_view cross_entropy(bz_lowering *op) {
    op->out[1] = bz_log_softmax(op, op->in[0], bz_axis(op, 1, op->in[0].shape.rank));
    return loss_of(op, op->out[1]);
}

static const bz_source_op ops[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, BZ_TAKES_FLOATS, "ignore_index reduction",
     negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 2, 3, BZ_TAKES_FLOATS, "ignore_index reduction", cross_entropy},
};
const bz_op_group bz_loss_ops = {"Losses", ops, BZ_COUNT(ops)};
