// The fused ops of models saved by ONNX Runtime's optimiser, taken apart again for our own passes.
#include "graph/ops/sliding.h"
#include "graph/ops/table.h"

enum { NO_ACTIVATION, RELU, TANH, SIGMOID, LEAKY_RELU, HARD_SIGMOID, CLIP };

static bz_view activate(bz_lowering *op, bz_view x, const double *numbers, int count) {
    static const int needed[] = {[LEAKY_RELU] = 1, [HARD_SIGMOID] = 2, [CLIP] = 2};
    bz_graph *g = op->graph;
    if (!bz_has_attr(op, "activation")) return x;
    const int kind =
        1 + bz_choice_attr(op, "activation", "Relu Tanh Sigmoid LeakyRelu HardSigmoid Clip");
    BZ_REQUIRE(op, count >= needed[kind], "its activation needs %d parameters", needed[kind]);
    switch (kind) {
    case RELU: return bz_unary(g, BZ_RELU, x);
    case TANH: return bz_unary(g, BZ_TANH, x);
    case SIGMOID: return bz_unary(g, BZ_SIGMOID, x);
    case LEAKY_RELU: return bz_leaky_relu(g, x, bz_float_constant(g, numbers[0]));
    case HARD_SIGMOID: return bz_hard_sigmoid(g, x, numbers[0], numbers[1]);
    default: return bz_clamp(g, x, numbers[0], numbers[1]);
    }
}

static bz_view plus(bz_lowering *op, bz_view x, bz_view addend) {
    return bz_scale_and_shift(op->graph, x, (bz_view){0}, addend);
}

static bz_view fused_conv(bz_lowering *op) {
    const brazen_attr *attr = bz_find_attr(op->node, "activation_params");
    const bz_view y =
        plus(op, bz_convolve_by_attrs(op, op->in[0], op->in[1], op->in[2]), op->in[3]);
    double numbers[2] = {0};
    const int count = attr && attr->kind == BRAZEN_ATTR_FLOATS ? attr->count : 0;
    for (int i = 0; i < count && i < BZ_COUNT(numbers); i++) numbers[i] = attr->floats[i];
    return activate(op, y, numbers, count);
}

static bz_view fused_gemm(bz_lowering *op) {
    const double numbers[] = {bz_float_attr(op, "activation_alpha", 0),
                              bz_float_attr(op, "activation_beta", 0)};
    const int count =
        bz_has_attr(op, "activation_alpha") ? 1 + bz_has_attr(op, "activation_beta") : 0;
    return activate(op, bz_find_source_op("Gemm")->lower(op), numbers, count);
}

static bz_view factor(bz_lowering *op, bz_view x, const char *rotates, const char *transposes) {
    const int rank = x.shape.rank;
    if (bz_flag_attr(op, rotates, false) && rank > 2) x = bz_move_axis(op->graph, x, 0, rank - 2);
    return bz_flag_attr(op, transposes, false) && rank > 1
               ? bz_move_axis(op->graph, x, rank - 2, rank - 1)
               : x;
}

static bz_view fused_matmul(bz_lowering *op) {
    const bz_view a = factor(op, op->in[0], "transBatchA", "transA");
    const bz_view y = bz_matmul(op, a, factor(op, op->in[1], "transBatchB", "transB"));
    const double alpha = bz_float_attr(op, "alpha", 1);
    return alpha == 1 ? y : bz_with_number(op->graph, BZ_MUL, y, alpha);
}

static bz_view biased_gelu(bz_lowering *op) {
    return bz_unary(op->graph, op->variant, plus(op, op->in[0], op->in[1]));
}

static bz_view quick_gelu(bz_lowering *op) {
    return bz_swish(op->graph, op->in[0], bz_float_attr(op, "alpha", 1.702));
}

// The variant says whether the mean is taken off, and with that whether there is a shift.
static bz_view skip_layer_norm(bz_lowering *op) {
    const bool centred = op->variant;
    const bz_view sum = plus(op, plus(op, op->in[0], op->in[3 + centred]), op->in[1]);
    const unsigned last = 1U << bz_axis(op, -1, sum.shape.rank);
    const bz_view y = bz_norm(op->graph, sum, last, centred, bz_float_attr(op, "epsilon", 1e-12));
    op->out[3] = sum;
    return bz_scale_and_shift(op->graph, y, op->in[2], centred ? op->in[3] : (bz_view){0});
}

#define NO_STATISTICS "Without the outputs for training"

static const bz_source_op ops[] = {
    {"com.microsoft.BiasGelu", 2, 2, BZ_TAKES_FLOATS, "", biased_gelu, BZ_GELU},
    {"com.microsoft.FastGelu", 1, 2, BZ_TAKES_FLOATS, "", biased_gelu, BZ_GELU_TANH},
    {"com.microsoft.FusedConv", 2, 4, BZ_TAKES_FLOATS,
     BZ_CONV_ATTRS " activation activation_params", fused_conv},
    {"com.microsoft.FusedGemm", 2, 3, BZ_TAKES_FLOATS,
     "activation activation_alpha activation_beta alpha beta transA transB", fused_gemm, 0,
     "With Relu, Tanh, Sigmoid, LeakyRelu or HardSigmoid"},
    {"com.microsoft.FusedMatMul", 2, 2, BZ_TAKES_FLOATS,
     "alpha transA transB transBatchA transBatchB", fused_matmul},
    {"com.microsoft.Gelu", 1, 1, BZ_TAKES_FLOATS, "", biased_gelu, BZ_GELU},
    {"com.microsoft.QuickGelu", 1, 1, BZ_TAKES_FLOATS, "alpha", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", 3, 5, BZ_TAKES_FLOATS, "epsilon", skip_layer_norm,
     true, NO_STATISTICS},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, BZ_TAKES_FLOATS, "epsilon",
     skip_layer_norm, false, NO_STATISTICS},
};
const bz_op_group bz_onnxruntime_ops = {"ONNX Runtime's fused ops", ops, BZ_COUNT(ops)};
