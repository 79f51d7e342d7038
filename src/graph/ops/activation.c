// Activation functions.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

static bz_view unary(bz_lowering *op) { return bz_unary(op->graph, op->variant, op->in[0]); }

static bz_view gelu(bz_lowering *op) {
    const bool by_tanh = bz_choice_attr(op, "approximate", "none tanh");
    return bz_unary(op->graph, by_tanh ? BZ_GELU_TANH : BZ_GELU, op->in[0]);
}

bz_view bz_hard_sigmoid(bz_graph *graph, bz_view x, double slope, double offset) {
    const bz_view scaled = bz_with_number(graph, BZ_MUL, x, slope);
    return bz_clamp(graph, bz_with_number(graph, BZ_ADD, scaled, offset), 0, 1);
}

static bz_view hard_sigmoid(bz_lowering *op) {
    const double slope = bz_float_attr(op, "alpha", 0.2);
    return bz_hard_sigmoid(op->graph, op->in[0], slope, bz_float_attr(op, "beta", 0.5));
}

static bz_view hard_swish(bz_lowering *op) {
    const bz_view x = op->in[0];
    return bz_binary(op->graph, BZ_MUL, x, bz_hard_sigmoid(op->graph, x, 1.0 / 6, 0.5));
}

bz_view bz_swish(bz_graph *g, bz_view x, double alpha) {
    const bz_view gate = alpha == 1 ? x : bz_with_number(g, BZ_MUL, x, alpha);
    return bz_binary(g, BZ_MUL, x, bz_unary(g, BZ_SIGMOID, gate));
}

static bz_view swish(bz_lowering *op) {
    return bz_swish(op->graph, op->in[0], bz_float_attr(op, "alpha", 1));
}

static bz_view where_negative(bz_graph *g, bz_view x, bz_view instead) {
    return bz_select(g, bz_with_number(g, BZ_LESS, x, 0), instead, x);
}

bz_view bz_leaky_relu(bz_graph *graph, bz_view x, bz_view slope) {
    return where_negative(graph, x, bz_binary(graph, BZ_MUL, x, slope));
}

static bz_view leaky_relu(bz_lowering *op) {
    const bz_view slope = bz_float_constant(op->graph, bz_float_attr(op, "alpha", 0.01));
    return bz_leaky_relu(op->graph, op->in[0], slope);
}

static bz_view parametric_relu(bz_lowering *op) {
    bz_common_shape(op, op->in[0], op->in[1]);
    if (bz_type_of(op->in[0]) == BRAZEN_U64) return op->in[0];
    return bz_leaky_relu(op->graph, op->in[0], op->in[1]);
}

// x, or alpha * (exp(x / width) - 1) where it is negative.
static bz_view exponential_unit(bz_graph *g, bz_view x, double alpha, double width) {
    const bz_view power = width == 1 ? x : bz_with_number(g, BZ_DIV, x, width);
    return where_negative(g, x, bz_with_number(g, BZ_MUL, bz_unary(g, BZ_EXPM1, power), alpha));
}

static bz_view elu(bz_lowering *op) {
    return exponential_unit(op->graph, op->in[0], bz_float_attr(op, "alpha", 1), 1);
}

static bz_view celu(bz_lowering *op) {
    const double alpha = bz_float_attr(op, "alpha", 1);
    return exponential_unit(op->graph, op->in[0], alpha, alpha);
}

static bz_view selu(bz_lowering *op) {
    const double alpha = bz_float_attr(op, "alpha", 1.67326319217681884765625);
    const double gamma = bz_float_attr(op, "gamma", 1.05070102214813232421875);
    const bz_view unit = exponential_unit(op->graph, op->in[0], alpha, 1);
    return bz_with_number(op->graph, BZ_MUL, unit, gamma);
}

// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
static bz_view softplus(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view small = bz_unary(g, BZ_EXP, bz_unary(g, BZ_NEG, bz_unary(g, BZ_ABS, op->in[0])));
    const bz_view excess = bz_unary(g, BZ_LOG1P, small);
    return bz_binary(g, BZ_ADD, bz_unary(g, BZ_RELU, op->in[0]), excess);
}

static bz_view mish(bz_lowering *op) {
    return bz_binary(op->graph, BZ_MUL, op->in[0], bz_unary(op->graph, BZ_TANH, softplus(op)));
}

static bz_view softsign(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    return bz_binary(g, BZ_DIV, x, bz_with_number(g, BZ_ADD, bz_unary(g, BZ_ABS, x), 1));
}

static bz_view exceeds(bz_graph *g, bz_view x, double threshold) {
    return bz_binary(g, BZ_LESS, bz_float_constant(g, threshold), x);
}

static bz_view thresholded_relu(bz_lowering *op) {
    const bz_view passes = exceeds(op->graph, op->in[0], bz_float_attr(op, "alpha", 1));
    return bz_keep_where(op->graph, passes, op->in[0], 0);
}

static bz_view shrink(bz_lowering *op) {
    bz_graph *g = op->graph;
    const double bias = bz_float_attr(op, "bias", 0), threshold = bz_float_attr(op, "lambd", 0.5);
    const bz_view x = bz_cast(g, op->in[0], BRAZEN_F32),
                  lowered = bz_with_number(g, BZ_SUB, x, bias);
    const bz_view upper = bz_keep_where(g, exceeds(g, x, threshold), lowered, 0);
    const bz_view is_lower = bz_with_number(g, BZ_LESS, x, -threshold);
    const bz_view y = bz_select(g, is_lower, bz_with_number(g, BZ_ADD, x, bias), upper);
    return bz_cast(g, y, bz_type_of(op->in[0]));
}

static bz_view softmax(bz_lowering *op) {
    const int axis = bz_axis_attr(op, "axis", -1, op->in[0].shape.rank);
    return bz_softmax(op->graph, op->in[0], 1U << axis);
}

bz_view bz_log_softmax(bz_lowering *op, bz_view x, int axis) {
    bz_graph *g = op->graph;
    x = bz_binary(g, BZ_SUB, x, bz_reduce_any(op, x, 1U << axis, BZ_COMBINE_MAX));
    const bz_view sum = bz_reduce_any(op, bz_unary(g, BZ_EXP, x), 1U << axis, BZ_COMBINE_SUM);
    return bz_binary(g, BZ_SUB, x, bz_unary(g, BZ_LOG, sum));
}

static bz_view log_softmax(bz_lowering *op) {
    return bz_log_softmax(op, op->in[0], bz_axis_attr(op, "axis", -1, op->in[0].shape.rank));
}

static bz_view hardmax(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int axis = bz_axis_attr(op, "axis", -1, x.shape.rank);
    if (bz_elements(x.shape) == 0) return x;
    const bz_view best = bz_reduce_any(op, x, 1U << axis, BZ_COMBINE_ARGMAX);
    const bz_view positions = bz_positions(g, x.shape.dims[axis], axis, x.shape.rank);
    return bz_cast(g, bz_binary(g, BZ_EQUAL, positions, best), BRAZEN_F32);
}

static bz_view dropout(bz_lowering *op) {
    if (bz_int_input(op, 2, 0)) {
        int count;
        const double *ratio = bz_floats_input(op, 1, &count);
        if (count != 1 || ratio[0] != 0)
            return bz_unsupported(op, "training mode is random; export the model in eval mode");
    }
    op->out[1] = bz_filled(op->graph, BRAZEN_BOOL, op->in[0].shape, 1);
    return op->in[0];
}

static const bz_source_op ops[] = {
    {"Celu", 1, 1, BZ_TAKES_FLOATS, "alpha", celu},
    {"Dropout", 1, 3, BZ_TAKES_FLOATS, "seed", dropout, 0, "Not in training mode"},
    {"Elu", 1, 1, BZ_TAKES_FLOATS, "alpha", elu},
    {"Gelu", 1, 1, BZ_TAKES_FLOATS, "approximate", gelu},
    {"HardSigmoid", 1, 1, BZ_TAKES_FLOATS, "alpha beta", hard_sigmoid},
    {"HardSwish", 1, 1, BZ_TAKES_FLOATS, "", hard_swish},
    {"Hardmax", 1, 1, BZ_TAKES_FLOATS, "axis", hardmax},
    {"LeakyRelu", 1, 1, BZ_TAKES_FLOATS, "alpha", leaky_relu},
    {"LogSoftmax", 1, 1, BZ_TAKES_FLOATS, "axis", log_softmax},
    {"Mish", 1, 1, BZ_TAKES_FLOATS, "", mish},
    {"PRelu", 2, 2, BZ_TAKES_ANY, "", parametric_relu},
    {"Relu", 1, 1, BZ_TAKES_ANY, "", unary, BZ_RELU},
    {"Selu", 1, 1, BZ_TAKES_FLOATS, "alpha gamma", selu},
    {"Shrink", 1, 1, BZ_TAKES_ANY, "bias lambd", shrink},
    {"Sigmoid", 1, 1, BZ_TAKES_FLOATS, "", unary, BZ_SIGMOID},
    {"Softmax", 1, 1, BZ_TAKES_FLOATS, "axis", softmax},
    {"Softplus", 1, 1, BZ_TAKES_FLOATS, "", softplus},
    {"Softsign", 1, 1, BZ_TAKES_FLOATS, "", softsign},
    {"Swish", 1, 1, BZ_TAKES_FLOATS, "alpha", swish},
    {"Tanh", 1, 1, BZ_TAKES_FLOATS, "", unary, BZ_TANH},
    {"ThresholdedRelu", 1, 1, BZ_TAKES_FLOATS, "alpha", thresholded_relu},
};
const bz_op_group bz_activation_ops = {"Activations", ops, BZ_COUNT(ops)};
