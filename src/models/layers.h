// The PyTorch modules that families share. Each reads the weights of `module`, and names its result
// after it.
#pragma once

#include "models/weights.h"

// Starts the nodes of `module`, and returns that name.
const char *bz_enter(bz_net *net, const char *module);
// The tensor `module`.`name`.
brazen_value *bz_parameter(bz_net *net, const char *module, const char *name, brazen_shape shape);
// The outputs of `module`, as its weight and bias have them. Where they disagree, an axis of the
// tensor `referee` decides, so that the misshapen one takes the blame.
int64_t bz_agreed_size(bz_net *net, const char *module, const char *referee, int axis);

brazen_value *bz_linear_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                              int64_t out);
brazen_value *bz_unbiased_linear_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                                       int64_t out);
brazen_value *bz_norm_layer(bz_net *net, brazen_value *x, const char *module, int64_t width,
                            double epsilon);
// A Linear whose outputs only its own tensors tell. It also annotates their labels.
brazen_value *bz_classifier_layer(bz_net *net, brazen_value *x, const char *module, int64_t in);

typedef struct {
    int64_t in, out;
    int64_t kernel, stride, groups; // 0 means 1
    int64_t pad;
    bool replicate; // pads with the edge, and not with zeros
    bool no_bias;
    int64_t dilation; // 0 means 1
} bz_conv_shape;
brazen_value *bz_conv_layer(bz_net *net, brazen_value *x, const char *module, bz_conv_shape conv);
// A transposed convolution whose kernel and stride are both `factor`.
brazen_value *bz_upconv_layer(bz_net *net, brazen_value *x, const char *module, int64_t in,
                              int64_t out, int64_t factor);

// ---- Without weights ----

typedef enum {
    BZ_ACT_GELU,
    BZ_ACT_TANH_GELU,
    BZ_ACT_QUICK_GELU,
    BZ_ACT_RELU,
    BZ_ACT_SILU,
    BZ_ACT_TANH,
} bz_activation;
brazen_value *bz_activate(brazen_graph *g, brazen_value *x, bz_activation activation);
// By transformers' name for it, in a config.
bz_activation bz_read_activation(bz_net *net, const json_t *config, const char *key,
                                 bz_activation otherwise);

// `tokens`, [1,count,width], repeated for each item of the batch of `like`.
brazen_value *bz_for_each_of(brazen_graph *g, brazen_value *tokens, brazen_value *like);
brazen_value *bz_mean_of_tokens(brazen_graph *g, brazen_value *tokens); // [batch,width]

// These take and give [batch,tokens,width]; `qkv` has the three side by side.
brazen_value *bz_attend(brazen_graph *g, brazen_value *q, brazen_value *k, brazen_value *v,
                        int64_t heads);
brazen_value *bz_attend_fused(brazen_graph *g, brazen_value *qkv, int64_t heads);

#define BZ_TO_END INT64_MAX
brazen_value *bz_sizes_of(brazen_graph *g, brazen_value *x, int64_t first_axis, int64_t end_axis);
brazen_value *bz_cut(brazen_graph *g, brazen_value *x, int64_t axis, int64_t start, int64_t end);
brazen_value *bz_item_along(brazen_graph *g, brazen_value *x, int64_t axis,
                            int64_t index); // drops it
brazen_value *bz_as(brazen_graph *g, brazen_value *x, const char *type);
#define BZ_JOIN(g, axis, ...) BRAZEN_OP_WITH(g, "Concat", (__VA_ARGS__), BRAZEN_INTS("axis", axis))
#define BZ_PERMUTE(g, x, ...) BRAZEN_OP_WITH(g, "Transpose", (x), BRAZEN_INTS("perm", __VA_ARGS__))
#define BZ_RESHAPE(g, x, ...) BRAZEN_OP(g, "Reshape", x, BRAZEN_INT_LIST(g, __VA_ARGS__))

// [B,C,h,w] as [B,h*w,C], and back, where `grid` is [h,w].
brazen_value *bz_planes_to_tokens(brazen_graph *g, brazen_value *x);
brazen_value *bz_tokens_to_planes(brazen_graph *g, brazen_value *x, brazen_value *grid);

// torch.nn.functional.interpolate on the last two of four axes.
typedef enum {
    BZ_AS_NEAREST,
    BZ_AS_BILINEAR,
    BZ_AS_BILINEAR_CORNERS, // align_corners=True
    BZ_AS_BILINEAR_ANTIALIAS,
    BZ_AS_BICUBIC,
    BZ_AS_BICUBIC_ANTIALIAS,
} bz_interpolation;
// It takes either `scales`, two floats, or `sizes`, two integers.
brazen_value *bz_interpolate(brazen_graph *g, brazen_value *x, brazen_value *scales,
                             brazen_value *sizes, bz_interpolation mode);
