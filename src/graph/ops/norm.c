// Normalisation. `stash_type` asks for no more than the FP32 that statistics always have.
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

#include <math.h>

static double epsilon_of(bz_lowering *op) { return bz_float_attr(op, "epsilon", 1e-5); }

static bz_view mean_of(bz_lowering *op, bz_view x, unsigned axes) {
    return bz_reduce_any(op, x, axes, BZ_COMBINE_MEAN);
}

static bz_view mean_square(bz_lowering *op, bz_view x, unsigned axes) {
    return mean_of(op, bz_binary(op->graph, BZ_MUL, x, x), axes);
}

// The variant says whether the mean is taken off.
static bz_view layer_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const unsigned axes = bz_axes_from(bz_axis_attr(op, "axis", -1, x.shape.rank), x.shape.rank);
    for (int i = 1; i <= 2; i++)
        BZ_REQUIRE(op, bz_same_shape(bz_common_shape(op, x, op->in[i]), x.shape),
                   "the scale and the bias must broadcast to the input");
    if (op->variant && (op->wanted[1] || op->wanted[2])) {
        op->out[1] = mean_of(op, x, axes);
        const bz_view variance = mean_square(op, bz_binary(g, BZ_SUB, x, op->out[1]), axes);
        op->out[2] =
            bz_with_number(g, BZ_POW, bz_with_number(g, BZ_ADD, variance, epsilon_of(op)), -0.5);
        op->out_types[1] = op->out_types[2] = BRAZEN_F32;
    }
    const bz_view y = bz_norm(g, x, axes, op->variant, epsilon_of(op));
    return bz_scale_and_shift(g, y, op->in[1], op->in[2]);
}

static bz_view per_channel(bz_lowering *op, int input) {
    const brazen_shape x = op->in[0].shape;
    BZ_REQUIRE(op, x.rank >= 2, "its input needs a batch and channels");
    BZ_REQUIRE(op, bz_elements(op->in[input].shape) == x.dims[1],
               "'%s' must have a number for each of the %" PRId64 " channels",
               op->node->in[input]->name, x.dims[1]);
    return bz_along_axis(op->graph, op->in[input], 1, x.rank);
}

// A Norm's result lies row after row. Until the passes drop it, this copy makes the ops that follow
// keep to the picture's own order.
static bz_view in_order_of(bz_graph *g, bz_view picture, bz_view normed) {
    if (g->is_for_export || g->in_double || bz_is_constant(picture) || bz_is_dense(picture))
        return normed;
    bz_expr copy = {0};
    copy.outputs[0] = bz_expr_leaf(&copy, BZ_OPERAND, true, 1);
    return bz_map(g, &copy, (bz_view[]){picture, normed}, 2, BRAZEN_F32);
}

static bz_view instance_norm(bz_lowering *op) {
    const bz_view x = op->in[0], scale = per_channel(op, 1), bias = per_channel(op, 2);
    BZ_STOP_IF_FAILED(op);
    const bz_view y = bz_norm(op->graph, x, bz_axes_from(2, x.shape.rank), true, epsilon_of(op));
    return bz_scale_and_shift(op->graph, in_order_of(op->graph, x, y), scale, bias);
}

static bz_view group_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int64_t groups = bz_int_attr(op, "num_groups", 0), channels = x.shape.dims[1];
    BZ_REQUIRE(op, x.shape.rank >= 2 && groups > 0 && channels % groups == 0,
               "'num_groups' must divide the channels");
    for (int i = 1; i <= 2; i++) // opset 18 has one number for each group
        if (bz_same_shape(op->in[i].shape, BZ_SHAPE(groups)))
            op->in[i] = bz_repeat_each(g, op->in[i], 0, channels / groups);
    const bz_view scale = per_channel(op, 1), bias = per_channel(op, 2);
    const brazen_shape grouped =
        bz_splice_shape(op, x.shape, 1, 2, BZ_SHAPE(groups, channels / groups));
    BZ_STOP_IF_FAILED(op);
    const bz_view y =
        bz_norm(g, bz_reshape(g, x, grouped), bz_axes_from(2, grouped.rank), true, epsilon_of(op));
    return bz_scale_and_shift(g, in_order_of(g, x, bz_reshape(g, y, x.shape)), scale, bias);
}

enum { SCALE, BIAS, MEAN, VARIANCE, STATISTICS };

// Each is one program, so that constants are worked out in double and rounded once.
static bz_view apply_statistics(bz_graph *g, bz_view x, const bz_view *in, double epsilon) {
    bz_expr expr = {0};
    int terms[STATISTICS];
    for (int i = 0; i < STATISTICS; i++) terms[i] = bz_expr_leaf(&expr, BZ_OPERAND, true, i);
    const int padded =
        bz_expr_call(&expr, BZ_ADD, terms[VARIANCE], bz_expr_float(&expr, epsilon), 0);
    const int deviation = bz_expr_call(&expr, BZ_SQRT, padded, 0, 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_DIV, terms[SCALE], deviation, 0);
    const bz_view factor = bz_map(g, &expr, in, STATISTICS, BRAZEN_F32);
    const int moved = bz_expr_call(&expr, BZ_MUL, terms[MEAN], expr.outputs[0], 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_SUB, terms[BIAS], moved, 0);
    return bz_scale_and_shift(g, x, factor, bz_map(g, &expr, in, STATISTICS, BRAZEN_F32));
}

static bz_view batch_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    bz_view in[STATISTICS];
    for (int i = 0; i < STATISTICS; i++) {
        in[i] = per_channel(op, 1 + i);
        BZ_REQUIRE(op, bz_holds_floats(in[i]), "its statistics must be floats");
    }
    if (!bz_flag_attr(op, "training_mode", false))
        return apply_statistics(g, x, in, epsilon_of(op));
    const unsigned axes = bz_axes_from(0, x.shape.rank) & ~(1U << 1);
    const double momentum = bz_float_attr(op, "momentum", 0.9);
    in[MEAN] = mean_of(op, x, axes);
    in[VARIANCE] = mean_square(op, bz_binary(g, BZ_SUB, x, in[MEAN]), axes);
    for (int i = MEAN; i <= VARIANCE; i++) {
        const bz_view kept = bz_with_number(g, BZ_MUL, op->in[1 + i], momentum);
        const bz_view fresh =
            bz_with_number(g, BZ_MUL, bz_reshape(g, in[i], kept.shape), 1 - momentum);
        op->out[i - 1] = bz_binary(g, BZ_ADD, kept, fresh);
        op->out_types[i - 1] = op->in_types[1 + i];
    }
    return apply_statistics(g, x, in, epsilon_of(op));
}

static bz_view mean_variance_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_ints given = bz_ints_attr(op, "axes"), usual = {3, (const int64_t[]){0, 2, 3}};
    const unsigned axes = bz_axis_set(op, given.count ? given : usual, op->in[0].shape.rank);
    const bz_view x = bz_binary(g, BZ_SUB, op->in[0], mean_of(op, op->in[0], axes));
    const bz_view deviation = bz_unary(g, BZ_SQRT, mean_square(op, x, axes));
    return bz_binary(g, BZ_DIV, x, bz_with_number(g, BZ_ADD, deviation, 1e-9));
}

static bz_view lp_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const unsigned axes = 1U << bz_axis_attr(op, "axis", -1, x.shape.rank);
    const int64_t p = bz_int_attr(op, "p", 2);
    BZ_REQUIRE(op, p == 1 || p == 2, "'p' must be 1 or 2");
    const bz_view powers = p == 1 ? bz_unary(g, BZ_ABS, x) : bz_binary(g, BZ_MUL, x, x);
    const bz_view sum = bz_reduce_any(op, powers, axes, BZ_COMBINE_SUM);
    const bz_view length = p == 1 ? sum : bz_unary(g, BZ_SQRT, sum);
    const bz_view has_length = bz_with_number(g, BZ_NOT_EQUAL, length, 0);
    return bz_binary(g, BZ_DIV, x, bz_keep_where(g, has_length, length, 1));
}

static bz_view local_response_norm(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int64_t size = bz_int_attr(op, "size", 0);
    BZ_REQUIRE(op, x.shape.rank >= 2, "its input needs a batch and channels");
    BZ_REQUIRE(op, size > 0 && size <= BZ_LARGEST_WINDOW_NUMBER, "'size' is out of range");
    const bz_sliding across = {1, {{(int)size, 1, 1, (size - 1) / 2, size / 2}}};
    const bz_op_params params = {
        .window = bz_plane_window(&across), .combine = BZ_COMBINE_MEAN, .counts_padding = true};
    const bz_view squares =
        bz_reshape(g, bz_binary(g, BZ_MUL, x, x),
                   BZ_SHAPE(x.shape.dims[0], 1, x.shape.dims[1], bz_axis_step(x.shape, 1)));
    bz_view y = bz_reshape(g, bz_emit(g, &bz_op_pool, &params, &squares, 1), x.shape);
    y = bz_with_number(g, BZ_MUL, y, bz_float_attr(op, "alpha", 1e-4));
    y = bz_with_number(g, BZ_ADD, y, bz_float_attr(op, "bias", 1));
    return bz_binary(g, BZ_DIV, x, bz_with_number(g, BZ_POW, y, bz_float_attr(op, "beta", 0.75)));
}

static const bz_source_op ops[] = {
    {"BatchNormalization", 5, 5, BZ_TAKES_FLOATS, "epsilon momentum training_mode", batch_norm},
    {"GroupNormalization", 3, 3, BZ_TAKES_FLOATS, "epsilon num_groups stash_type", group_norm},
    {"InstanceNormalization", 3, 3, BZ_TAKES_FLOATS, "epsilon", instance_norm},
    {"LRN", 1, 1, BZ_TAKES_FLOATS, "alpha beta bias size", local_response_norm},
    {"LayerNormalization", 2, 3, BZ_TAKES_FLOATS, "axis epsilon stash_type", layer_norm, true},
    {"LpNormalization", 1, 1, BZ_TAKES_FLOATS, "axis p", lp_norm},
    {"MeanVarianceNormalization", 1, 1, BZ_TAKES_FLOATS, "axes", mean_variance_norm},
    {"RMSNormalization", 2, 2, BZ_TAKES_FLOATS, "axis epsilon stash_type", layer_norm, false},
    {"SimplifiedLayerNormalization", 2, 2, BZ_TAKES_FLOATS, "axis epsilon stash_type", layer_norm,
     false, "ONNX Runtime's name for RMSNormalization"},
};
const bz_op_group bz_norm_ops = {"Normalisation", ops, BZ_COUNT(ops)};
