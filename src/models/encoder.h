// The transformer block that every family shares, driven by a description.
#pragma once

#include "models/layers.h"

// Keys are those of modules within a block. NULL is for one that the model lacks.
typedef struct {
    const char *norm;
    const char *module; // the attention itself, which names its nodes
    const char *fused;  // one Linear for all three, or else
    const char *query, *key, *value;
    const char *output;
    const char *scale; // the tensor of a LayerScale
} bz_attention_keys;

// Those of an attention whose Linears have transformers' usual names.
#define BZ_PROJECTIONS(module, last)                                                               \
    .query = module ".q_proj", .key = module ".k_proj", .value = module ".v_proj",                 \
    .output = module "." last

typedef struct {
    const char *norm;
    const char *in, *out;
    const char *gate; // whose activated result multiplies that of `in`; it is `in` itself where
                      // one Linear gives both, the gate first
    const char *scale;
} bz_mlp_keys;

// The Linears that may have no bias.
enum {
    BZ_QUERY_BIAS = 1,
    BZ_KEY_BIAS = 2,
    BZ_VALUE_BIAS = 4,
    BZ_OUTPUT_BIAS = 8,
    BZ_MLP_BIAS = 16,
    BZ_QKV_BIAS = BZ_QUERY_BIAS | BZ_KEY_BIAS | BZ_VALUE_BIAS,
};

// Tokens are [batch,tokens,width].
typedef struct {
    const char *blocks; // the list's key
    bz_attention_keys attention;
    bz_mlp_keys mlp;
    int64_t width, heads;
    int depth;
    double epsilon;
    bz_activation activation;
    unsigned missing_biases;
    bool norms_after; // each norm follows its residual sum, and does not start the branch

    // Each of these is NULL where the model has none.
    brazen_value *positions; // added to what the queries and the keys are made from
    brazen_value *angles;    // [tokens, head width / 2], that queries and keys are rotated by
    brazen_value *memory, *memory_positions; // what keys and values are made from instead
    brazen_value *frames; // [1]: the batch is frames x clips, and a token attends across its frames
} bz_encoder;

// For bz_config_allow: what the configs of transformers' vision encoders have in common.
#define BZ_ENCODER_MEMBERS                                                                         \
    "hidden_size intermediate_size num_hidden_layers num_attention_heads hidden_act "              \
    "layer_norm_eps image_size patch_size num_channels"

// Reads the heads, the depth, the epsilon, the activation and `qkv_bias`, over the defaults in
// `encoder`.
void bz_read_encoder_config(bz_net *net, const json_t *config, bz_encoder *encoder);
void bz_check_encoder(bz_net *net, const bz_encoder *encoder); // also done by the above

const char *bz_block_key(bz_net *net, const bz_encoder *encoder, int index);
// Attention, then the MLP. The result has the block's name.
brazen_value *bz_encoder_block(bz_net *net, const bz_encoder *encoder, brazen_value *x, int index);
brazen_value *bz_encoder_blocks(bz_net *net, const bz_encoder *encoder, brazen_value *x); // all

// The parts of the block `name`, for those that have more. A sublayer is its branch with the
// residual sum and the norm.
brazen_value *bz_attention_sublayer(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                                    const char *name);
brazen_value *bz_mlp_sublayer(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                              const char *name);
brazen_value *bz_attention_branch(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                                  const char *name);
// The LayerNorm `module`.`name`, or with no `module`, `name`.
brazen_value *bz_encoder_norm(bz_net *net, const bz_encoder *encoder, brazen_value *x,
                              const char *module, const char *name);
