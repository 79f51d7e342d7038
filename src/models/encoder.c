#include "models/encoder.h"

#include "models/config.h"

#include <string.h>

void bz_check_encoder(bz_net *net, const bz_encoder *encoder) {
    if (!encoder->heads || encoder->width % encoder->heads)
        bz_refuse(net, "its width, %d, does not divide into its heads", (int)encoder->width);
    if (!encoder->depth) bz_refuse(net, "its config gives it no layers");
}

void bz_read_encoder_config(bz_net *net, const json_t *config, bz_encoder *encoder) {
    encoder->heads = bz_config_count(net, config, "num_attention_heads", (int)encoder->heads);
    encoder->depth = bz_config_count(net, config, "num_hidden_layers", encoder->depth);
    encoder->epsilon = bz_config_number(net, config, "layer_norm_eps", encoder->epsilon);
    encoder->activation = bz_read_activation(net, config, "hidden_act", encoder->activation);
    if (!bz_config_flag(net, config, "qkv_bias", true)) encoder->missing_biases |= BZ_QKV_BIAS;
    bz_check_encoder(net, encoder);
}

static const char *key_in(bz_net *net, const char *module, const char *name) {
    return module ? bz_key(net, "%s.%s", module, name) : name;
}

brazen_value *bz_encoder_norm(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                              const char *module, const char *name) {
    return bz_norm_layer(net, x, key_in(net, module, name), encoder->width, encoder->epsilon);
}

// One block in the making.
typedef struct {
    bz_net *net;
    const bz_encoder *encoder;
    const char *name;
} block;

static brazen_value *linear(const block *b, brazen_value *x, const char *name, unsigned bias,
                            int64_t in, int64_t out) {
    const char *module = key_in(b->net, b->name, name);
    return b->encoder->missing_biases & bias ? bz_unbiased_linear_layer(b->net, x, module, in, out)
                                             : bz_linear_layer(b->net, x, module, in, out);
}

// ---- Attention ----

static void enter_attention(const block *b) {
    const char *module = b->encoder->attention.module;
    bz_enter(b->net, module ? key_in(b->net, b->name, module) : b->name);
}

static brazen_value *with_positions(const block *b, brazen_value *x, brazen_value *positions) {
    if (!positions) return x;
    bz_enter(b->net, b->name);
    return BRAZEN_OP(b->net->graph, "Add", x, positions);
}

static brazen_value *attend_apart(const block *b, brazen_value *x) {
    const bz_encoder *encoder = b->encoder;
    const bz_attention_keys *keys = &encoder->attention;
    const int64_t width = encoder->width;
    brazen_value *memory = encoder->memory;
    brazen_value *for_queries = with_positions(b, x, encoder->positions);
    brazen_value *for_keys =
        memory ? with_positions(b, memory, encoder->memory_positions) : for_queries;
    brazen_value *q = linear(b, for_queries, keys->query, BZ_QUERY_BIAS, width, width);
    brazen_value *k = linear(b, for_keys, keys->key, BZ_KEY_BIAS, width, width);
    brazen_value *v = linear(b, memory ? memory : x, keys->value, BZ_VALUE_BIAS, width, width);
    enter_attention(b);
    return bz_attend(b->net->graph, q, k, v, encoder->heads);
}

// Element i of a head's first half and of its second are a point, which turns by angle i.
static brazen_value *rotate(brazen_graph *g, brazen_value *x, brazen_value *angles,
                            int64_t head_width) {
    angles = BZ_RESHAPE(g, angles, -1, 1, 1, head_width / 2);
    brazen_value *sines = BRAZEN_OP(g, "Sin", angles);
    brazen_value *halves = BZ_RESHAPE(g, x, 0, 0, -1, 2, head_width / 2);
    brazen_value *backwards = BRAZEN_INT_LIST(g, -1);
    brazen_value *swapped = BRAZEN_OP(g, "Slice", halves, backwards, BRAZEN_INT_LIST(g, -BZ_TO_END),
                                      BRAZEN_INT_LIST(g, 3), backwards);
    x = BRAZEN_OP(g, "Add", BRAZEN_OP(g, "Mul", halves, BRAZEN_OP(g, "Cos", angles)),
                  BRAZEN_OP(g, "Mul", swapped, BZ_JOIN(g, 2, BRAZEN_OP(g, "Neg", sines), sines)));
    return BZ_RESHAPE(g, x, 0, 0, -1);
}

// The three Linears are joined here, so that they are one product and the rotations one kernel.
// Apart, each would take a part of its rotation as an epilogue, and could then merge with no other.
static brazen_value *attend_rotated(const block *b, brazen_value *x) {
    bz_net *net = b->net;
    brazen_graph *g = net->graph;
    const bz_encoder *encoder = b->encoder;
    const bz_attention_keys *keys = &encoder->attention;
    const int64_t width = encoder->width;
    const char *const names[] = {keys->query, keys->key, keys->value};
    const char *modules[3];
    brazen_value *weights[3], *biases[3];
    enter_attention(b);
    for (int i = 0; i < 3; i++) {
        modules[i] = key_in(net, b->name, names[i]);
        weights[i] = bz_parameter(net, modules[i], "weight", BRAZEN_SHAPE(width, width));
        biases[i] =
            encoder->missing_biases & BZ_QUERY_BIAS << i
                ? BRAZEN_OP(g, "Expand", brazen_scalar(g, BRAZEN_F32, 0), BRAZEN_INT_LIST(g, width))
                : bz_parameter(net, modules[i], "bias", BRAZEN_SHAPE(width));
    }
    x = BRAZEN_OP(g, "MatMul", x,
                  BZ_PERMUTE(g, BZ_JOIN(g, 0, weights[0], weights[1], weights[2]), 1, 0));
    x = BRAZEN_OP(g, "Add", x, BZ_JOIN(g, 0, biases[0], biases[1], biases[2]));
    brazen_value *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = brazen_name(g, bz_cut(g, x, 2, i * width, (i + 1) * width), modules[i]);
    x = rotate(g, bz_cut(g, x, 2, 0, 2 * width), encoder->angles, width / encoder->heads);
    return bz_attend(g, bz_cut(g, x, 2, 0, width), bz_cut(g, x, 2, width, BZ_TO_END), parts[2],
                     encoder->heads);
}

static brazen_value *attend_fused(const block *b, brazen_value *x) {
    brazen_graph *g = b->net->graph;
    const bz_encoder *encoder = b->encoder;
    const bz_attention_keys *keys = &encoder->attention;
    const int64_t width = encoder->width;
    brazen_value *qkv = linear(b, x, keys->fused, BZ_QKV_BIAS, width, 3 * width);
    enter_attention(b);
    if (!encoder->frames) return bz_attend_fused(g, qkv, encoder->heads);
    qkv = BRAZEN_OP(g, "Reshape", qkv,
                    BZ_JOIN(g, 0, encoder->frames, BRAZEN_INT_LIST(g, -1, 3 * width)));
    brazen_value *y = bz_attend_fused(g, BZ_PERMUTE(g, qkv, 1, 0, 2), encoder->heads);
    return BRAZEN_OP(g, "Reshape", BZ_PERMUTE(g, y, 1, 0, 2), BRAZEN_OP(g, "Shape", x));
}

static brazen_value *attention(const block *b, brazen_value *x) {
    const bz_encoder *encoder = b->encoder;
    x = encoder->attention.fused ? attend_fused(b, x)
        : encoder->angles        ? attend_rotated(b, x)
                                 : attend_apart(b, x);
    return linear(b, x, encoder->attention.output, BZ_OUTPUT_BIAS, encoder->width, encoder->width);
}

// ---- The MLP ----

static brazen_value *mlp(const block *b, brazen_value *x) {
    bz_net *net = b->net;
    brazen_graph *g = net->graph;
    const bz_encoder *encoder = b->encoder;
    const bz_mlp_keys *keys = &encoder->mlp;
    const int64_t width = encoder->width;
    const char *last = bz_key(net, "%s.%s.weight", b->name, keys->out);
    const int64_t hidden = keys->gate || encoder->missing_biases & BZ_MLP_BIAS
                               ? bz_weight_size(net, last, 1)
                               : bz_agreed_size(net, key_in(net, b->name, keys->in), last, 1);
    brazen_value *y = NULL;
    if (!keys->gate) {
        y = bz_activate(g, linear(b, x, keys->in, BZ_MLP_BIAS, width, hidden), encoder->activation);
    } else if (strcmp(keys->gate, keys->in) == 0) {
        x = linear(b, x, keys->in, BZ_MLP_BIAS, width, 2 * hidden);
        y = bz_activate(g, bz_cut(g, x, 2, 0, hidden), encoder->activation);
        y = BRAZEN_OP(g, "Mul", y, bz_cut(g, x, 2, hidden, BZ_TO_END));
    } else {
        y = bz_activate(g, linear(b, x, keys->gate, BZ_MLP_BIAS, width, hidden),
                        encoder->activation);
        y = BRAZEN_OP(g, "Mul", y, linear(b, x, keys->in, BZ_MLP_BIAS, width, hidden));
    }
    return linear(b, y, keys->out, BZ_MLP_BIAS, hidden, width);
}

// ---- Blocks ----

static brazen_value *sublayer(const block *b, brazen_value *x, const char *norm, const char *scale,
                              brazen_value *(*branch)(const block *b, brazen_value *x)) {
    bz_net *net = b->net;
    const bz_encoder *encoder = b->encoder;
    brazen_value *change =
        branch(b, encoder->norms_after ? x : bz_encoder_norm(net, encoder, x, b->name, norm));
    bz_enter(net, b->name);
    if (scale)
        change = BRAZEN_OP(net->graph, "Mul", change,
                           bz_parameter(net, b->name, scale, BRAZEN_SHAPE(encoder->width)));
    x = BRAZEN_OP(net->graph, "Add", x, change);
    return encoder->norms_after ? bz_encoder_norm(net, encoder, x, b->name, norm) : x;
}

brazen_value *bz_attention_branch(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                                  const char *name) {
    return attention(&(block){net, encoder, name}, x);
}

brazen_value *bz_attention_sublayer(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                                    const char *name) {
    const bz_attention_keys *keys = &encoder->attention;
    return sublayer(&(block){net, encoder, name}, x, keys->norm, keys->scale, attention);
}

brazen_value *bz_mlp_sublayer(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                              const char *name) {
    return sublayer(&(block){net, encoder, name}, x, encoder->mlp.norm, encoder->mlp.scale, mlp);
}

const char *bz_block_key(bz_net *net, const bz_encoder *encoder, int index) {
    return bz_key(net, "%s.%d", encoder->blocks, index);
}

brazen_value *bz_encoder_block(bz_net *net, const bz_encoder *encoder, brazen_value *x, int index) {
    const char *name = bz_block_key(net, encoder, index);
    x = bz_mlp_sublayer(net, encoder, bz_attention_sublayer(net, encoder, x, name), name);
    return brazen_name(net->graph, x, name);
}

brazen_value *bz_encoder_blocks(bz_net *net, const bz_encoder *encoder, brazen_value *x) {
    for (int i = 0; i < encoder->depth && !bz_net_failed(net); i++)
        x = bz_encoder_block(net, encoder, x, i);
    return x;
}
