#include "models/layers.h"

#include "base/number.h"
#include "base/words.h"
#include "models/config.h"
#include "models/describe.h"

const char *bz_enter(bz_net *net, const char *module) {
    brazen_module(net->graph, "%s", module);
    return module;
}

brazen_value *bz_parameter(bz_net *net, const char *module, const char *name, brazen_shape shape) {
    return bz_weight(net, bz_key(net, "%s.%s", module, name), shape);
}

int64_t bz_agreed_size(bz_net *net, const char *module, const char *referee, int axis) {
    const int64_t size = bz_weight_size(net, bz_key(net, "%s.weight", module), 0);
    if (size == bz_weight_size(net, bz_key(net, "%s.bias", module), 0)) return size;
    return bz_weight_size(net, referee, axis);
}

static brazen_value *multiply(bz_net *net, brazen_value *x, const char *module, int64_t in,
                              int64_t out) {
    bz_enter(net, module);
    brazen_value *weight = bz_parameter(net, module, "weight", BRAZEN_SHAPE(out, in));
    return BRAZEN_OP(net->graph, "MatMul", x, BZ_PERMUTE(net->graph, weight, 1, 0));
}

brazen_value *bz_linear_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                              int64_t out) {
    x = multiply(net, x, module, in, out);
    x = BRAZEN_OP(net->graph, "Add", x, bz_parameter(net, module, "bias", BRAZEN_SHAPE(out)));
    return brazen_name(net->graph, x, module);
}

brazen_value *bz_unbiased_linear_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                                       int64_t out) {
    return brazen_name(net->graph, multiply(net, x, module, in, out), module);
}

brazen_value *bz_norm_layer(bz_net *net, brazen_value *x, const char *module, int64_t width,
                            double epsilon) {
    bz_enter(net, module);
    brazen_value *weight = bz_parameter(net, module, "weight", BRAZEN_SHAPE(width));
    brazen_value *bias = bz_parameter(net, module, "bias", BRAZEN_SHAPE(width));
    x = BRAZEN_OP_WITH(net->graph, "LayerNormalization", (x, weight, bias),
                       BRAZEN_FLOATS("epsilon", epsilon));
    return brazen_name(net->graph, x, module);
}

brazen_value *bz_classifier_layer(bz_net *net, brazen_value *x, const char *module, int64_t in) {
    const int64_t classes = bz_weight_size(net, bz_key(net, "%s.weight", module), 0);
    const int64_t biases = bz_weight_size(net, bz_key(net, "%s.bias", module), 0);
    if (classes != biases)
        bz_refuse(net, "tensor '%s%s.weight' has %d classes, but '%s%s.bias' has %d", net->prefix,
                  module, (int)classes, net->prefix, module, (int)biases);
    bz_annotate_labels(net, classes);
    return bz_linear_layer(net, x, module, in, classes);
}

brazen_value *bz_conv_layer(bz_net *net, brazen_value *x, const char *module, bz_conv_shape conv) {
    brazen_graph *g = net->graph;
    const int64_t kernel = bz_max(conv.kernel, 1), stride = bz_max(conv.stride, 1);
    const int64_t groups = bz_max(conv.groups, 1), zeros = conv.replicate ? 0 : conv.pad;
    const int64_t dilation = bz_max(conv.dilation, 1);
    bz_enter(net, module);
    if (conv.replicate) {
        brazen_value *pads = BRAZEN_INT_LIST(g, 0, 0, conv.pad, conv.pad, 0, 0, conv.pad, conv.pad);
        x = BRAZEN_OP_WITH(g, "Pad", (x, pads), BRAZEN_STRING("mode", "edge"));
    }
    brazen_value *weight = bz_parameter(net, module, "weight",
                                        BRAZEN_SHAPE(conv.out, conv.in / groups, kernel, kernel));
    brazen_value *bias =
        conv.no_bias ? NULL : bz_parameter(net, module, "bias", BRAZEN_SHAPE(conv.out));
    x = BRAZEN_OP_WITH(g, "Conv", (x, weight, bias), BRAZEN_INTS("strides", stride, stride),
                       BRAZEN_INTS("pads", zeros, zeros, zeros, zeros),
                       BRAZEN_INTS("group", groups), BRAZEN_INTS("dilations", dilation, dilation));
    return brazen_name(g, x, module);
}

brazen_value *bz_upconv_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                              int64_t out, int64_t factor) {
    bz_enter(net, module);
    brazen_value *weight =
        bz_parameter(net, module, "weight", BRAZEN_SHAPE(in, out, factor, factor));
    brazen_value *bias = bz_parameter(net, module, "bias", BRAZEN_SHAPE(out));
    x = BRAZEN_OP_WITH(net->graph, "ConvTranspose", (x, weight, bias),
                       BRAZEN_INTS("strides", factor, factor));
    return brazen_name(net->graph, x, module);
}

brazen_value *bz_activate(brazen_graph *g, brazen_value *x, bz_activation activation) {
    switch (activation) {
    case BZ_ACT_GELU: break;
    case BZ_ACT_TANH_GELU:
        return BRAZEN_OP_WITH(g, "Gelu", (x), BRAZEN_STRING("approximate", "tanh"));
    case BZ_ACT_QUICK_GELU: return BRAZEN_OP_WITH(g, "Swish", (x), BRAZEN_FLOATS("alpha", 1.702));
    case BZ_ACT_RELU: return BRAZEN_OP(g, "Relu", x);
    case BZ_ACT_SILU: return BRAZEN_OP(g, "Swish", x);
    case BZ_ACT_TANH: return BRAZEN_OP(g, "Tanh", x);
    }
    return BRAZEN_OP(g, "Gelu", x);
}

bz_activation bz_read_activation(bz_net *net, const json_t *config, const char *key,
                                 bz_activation otherwise) {
    static const char *const names[] = {[BZ_ACT_GELU] = "gelu gelu_python",
                                        [BZ_ACT_TANH_GELU] = "gelu_pytorch_tanh gelu_new gelu_fast",
                                        [BZ_ACT_QUICK_GELU] = "quick_gelu",
                                        [BZ_ACT_RELU] = "relu",
                                        [BZ_ACT_SILU] = "silu swish",
                                        [BZ_ACT_TANH] = "tanh"};
    const char *name = bz_config_text(net, config, key, NULL);
    if (!name) return otherwise;
    for (int i = 0; i < BZ_COUNT(names); i++)
        if (bz_has_word(names[i], name)) return (bz_activation)i;
    brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                      "its config sets '%s' to '%.40s', which the built-in model lacks; use "
                      "brazen.compile or ONNX",
                      key, name);
    return otherwise;
}

brazen_value *bz_for_each_of(brazen_graph *g, brazen_value *tokens, brazen_value *like) {
    brazen_value *batch = bz_sizes_of(g, like, 0, 1);
    return BRAZEN_OP(g, "Expand", tokens, BZ_JOIN(g, 0, batch, BRAZEN_INT_LIST(g, 1, 1)));
}

brazen_value *bz_mean_of_tokens(brazen_graph *g, brazen_value *tokens) {
    return BRAZEN_OP_WITH(g, "ReduceMean", (tokens, BRAZEN_INT_LIST(g, 1)),
                          BRAZEN_INTS("keepdims", 0));
}

brazen_value *bz_attend(brazen_graph *g, brazen_value *q, brazen_value *k, brazen_value *v,
                        int64_t heads) {
    return BRAZEN_OP_WITH(g, "Attention", (q, k, v), BRAZEN_INTS("q_num_heads", heads),
                          BRAZEN_INTS("kv_num_heads", heads));
}

brazen_value *bz_attend_fused(brazen_graph *g, brazen_value *qkv, int64_t heads) {
    const brazen_attr attrs[] = {BRAZEN_INTS("axis", 2), BRAZEN_INTS("num_outputs", 3)};
    brazen_value *parts[3];
    brazen_add_node(g, &(brazen_node){"Split", NULL, &qkv, 1, attrs, BZ_COUNT(attrs), 3}, parts);
    return bz_attend(g, parts[0], parts[1], parts[2], heads);
}

brazen_value *bz_sizes_of(brazen_graph *g, brazen_value *x, int64_t first_axis, int64_t end_axis) {
    return BRAZEN_OP_WITH(g, "Shape", (x), BRAZEN_INTS("start", first_axis),
                          BRAZEN_INTS("end", end_axis));
}

brazen_value *bz_cut(brazen_graph *g, brazen_value *x, int64_t axis, int64_t start, int64_t end) {
    return BRAZEN_OP(g, "Slice", x, BRAZEN_INT_LIST(g, start), BRAZEN_INT_LIST(g, end),
                     BRAZEN_INT_LIST(g, axis));
}

brazen_value *bz_item_along(brazen_graph *g, brazen_value *x, int64_t axis, int64_t index) {
    x = bz_cut(g, x, axis, index, index + 1);
    return BRAZEN_OP(g, "Squeeze", x, BRAZEN_INT_LIST(g, axis));
}

brazen_value *bz_as(brazen_graph *g, brazen_value *x, const char *type) {
    return BRAZEN_OP_WITH(g, "Cast", (x), BRAZEN_STRING("to", type));
}

brazen_value *bz_planes_to_tokens(brazen_graph *g, brazen_value *x) {
    return BZ_PERMUTE(g, BZ_RESHAPE(g, x, 0, 0, -1), 0, 2, 1);
}

brazen_value *bz_tokens_to_planes(brazen_graph *g, brazen_value *x, brazen_value *grid) {
    x = BZ_PERMUTE(g, x, 0, 2, 1);
    return BRAZEN_OP(g, "Reshape", x, BZ_JOIN(g, 0, BRAZEN_INT_LIST(g, 0, 0), grid));
}

brazen_value *bz_interpolate(brazen_graph *g, brazen_value *x, brazen_value *scales,
                             brazen_value *sizes, bz_interpolation mode) {
    static const struct {
        const char *filter, *mapping;
        bool antialias;
    } modes[] = {
        [BZ_AS_NEAREST] = {"nearest", "asymmetric"},
        [BZ_AS_BILINEAR] = {"linear", "half_pixel"},
        [BZ_AS_BILINEAR_CORNERS] = {"linear", "align_corners"},
        [BZ_AS_BILINEAR_ANTIALIAS] = {"linear", "half_pixel", true},
        [BZ_AS_BICUBIC] = {"cubic", "half_pixel"},
        [BZ_AS_BICUBIC_ANTIALIAS] = {"cubic", "half_pixel", true},
    };
    // With antialiasing PyTorch follows PIL: another cubic, and no taps outside the picture.
    const bool antialias = modes[mode].antialias;
    return BRAZEN_OP_WITH(g, "Resize", (x, NULL, scales, sizes), BRAZEN_INTS("axes", 2, 3),
                          BRAZEN_STRING("mode", modes[mode].filter),
                          BRAZEN_STRING("coordinate_transformation_mode", modes[mode].mapping),
                          BRAZEN_STRING("nearest_mode", "pytorch_floor"),
                          BRAZEN_INTS("antialias", antialias),
                          BRAZEN_INTS("exclude_outside", antialias),
                          BRAZEN_FLOATS("cubic_coeff_a", antialias ? -0.5 : -0.75));
}
