// DINOv3's vision transformers, as transformers has them. They have no position table: queries and
// keys are rotated by their patch's place.
#include "models/encoder.h"
#include "models/family.h"
#include "models/patches.h"

#include <math.h>

static bz_encoder read_encoder(bz_net *net) {
    const json_t *config = net->config;
    bz_config_allow(net, config,
                    BZ_ENCODER_MEMBERS
                    " rope_theta query_bias key_bias value_bias proj_bias "
                    "mlp_bias layerscale_value use_gated_mlp num_register_tokens pos_embed_shift "
                    "pos_embed_jitter pos_embed_rescale apply_layernorm reshape_hidden_states "
                    "out_features out_indices");
    bz_encoder encoder = {.blocks = bz_count_modules(net, "model.layer") ? "model.layer" : "layer",
                          .attention = {.norm = "norm1",
                                        .module = "attention",
                                        BZ_PROJECTIONS("attention", "o_proj"),
                                        .scale = "layer_scale1.lambda1"},
                          .mlp = {.norm = "norm2",
                                  .in = "mlp.up_proj",
                                  .out = "mlp.down_proj",
                                  .scale = "layer_scale2.lambda1"},
                          .width = bz_config_count(net, config, "hidden_size", 384),
                          .heads = 6,
                          .depth = 12,
                          .epsilon = 1e-5};
    bz_read_encoder_config(net, config, &encoder);
    if (bz_config_flag(net, config, "use_gated_mlp", false)) encoder.mlp.gate = "mlp.gate_proj";
    static const struct {
        const char *member;
        unsigned bias;
    } biases[] = {{"query_bias", BZ_QUERY_BIAS},
                  {"key_bias", BZ_KEY_BIAS},
                  {"value_bias", BZ_VALUE_BIAS},
                  {"proj_bias", BZ_OUTPUT_BIAS},
                  {"mlp_bias", BZ_MLP_BIAS}};
    for (int i = 0; i < BZ_COUNT(biases); i++)
        if (!bz_config_flag(net, config, biases[i].member, biases[i].bias != BZ_KEY_BIAS))
            encoder.missing_biases |= biases[i].bias;
    if (!bz_net_failed(net) && encoder.width / encoder.heads % 4)
        bz_refuse(net, "the width of its heads is no multiple of 4");
    return encoder;
}

// Half of a token's angles follow its row, and half its column. Those of the tokens before the
// patches are 0.
static brazen_value *rotary_angles(bz_net *net, const bz_encoder *encoder, brazen_value *grid,
                                   int64_t other_tokens) {
    brazen_graph *g = net->graph;
    if (bz_net_failed(net)) return NULL;
    bz_enter(net, "rope_embeddings");
    const double base = bz_config_number(net, net->config, "rope_theta", 100);
    brazen_value *axes[2];
    for (int axis = 0; axis < 2; axis++) {
        brazen_value *places = bz_cell_centres(g, bz_cut(g, grid, 0, axis, axis + 1));
        places = BRAZEN_OP(g, "Mul", places, brazen_scalar(g, BRAZEN_F32, 2 * M_PI));
        axes[axis] = bz_position_angles(g, places, base, encoder->width / encoder->heads / 4);
    }
    return BRAZEN_OP(g, "Pad", bz_join_axes(g, axes[0], axes[1], grid),
                     BRAZEN_INT_LIST(g, other_tokens, 0, 0, 0));
}

static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    bz_encoder encoder = read_encoder(net);
    const bz_patch_embedding embedding = {
        .prefix = "",
        .projection = "embeddings.patch_embeddings",
        .tokens = {"embeddings.cls_token"},
        .registers = "embeddings.register_tokens",
        .mask = "embeddings.mask_token",
        .width = encoder.width,
        .patch = bz_config_count(net, net->config, "patch_size", 16),
        .register_count = bz_config_count(net, net->config, "num_register_tokens", 0)};
    if (!embedding.register_count) bz_skip_weights(net, embedding.registers); // it is there, empty
    bz_recipe recipe;
    brazen_value *grid,
        *x = bz_configured_input(net, bz_read_image_side(net, net->config), &recipe);
    x = bz_embed_patches(net, &embedding, x, &grid);
    encoder.angles = rotary_angles(net, &encoder, grid, 1 + embedding.register_count);
    x = bz_encoder_norm(net, &encoder, bz_encoder_blocks(net, &encoder, x), NULL, "norm");
    brazen_output(g, "last_hidden_state", x);
    brazen_output(g, "pooler_output", bz_item_along(g, x, 1, 0));
    bz_annotate_multiple(net, embedding.patch);
    bz_annotate_recipe(net, &recipe, bz_describe_embedding("pooler_output"));
}

const bz_family bz_dinov3 = {
    .name = "dinov3",
    .names = "dinov3",
    .transformers_keys = {"embeddings.cls_token", "embeddings.patch_embeddings.weight"},
    .model_types = "dinov3_vit",
    .classes = "DINOv3ViTModel",
    .needs_config = true,
    .build = build,
};
