// ViT and DeiT, as transformers has them.
#include "models/encoder.h"
#include "models/family.h"
#include "models/patches.h"

#include <string.h>

// The keys that save_pretrained writes, and those of a state dict since transformers 5.
static const bz_encoder saved = {
    .blocks = "encoder.layer",
    .attention = {.norm = "layernorm_before",
                  .module = "attention.attention",
                  .query = "attention.attention.query",
                  .key = "attention.attention.key",
                  .value = "attention.attention.value",
                  .output = "attention.output.dense"},
    .mlp = {.norm = "layernorm_after", .in = "intermediate.dense", .out = "output.dense"},
};
static const bz_encoder in_memory = {
    .blocks = "layers",
    .attention = {.norm = "layernorm_before",
                  .module = "attention",
                  BZ_PROJECTIONS("attention", "o_proj")},
    .mlp = {.norm = "layernorm_after", .in = "mlp.fc1", .out = "mlp.fc2"},
};

static bz_encoder read_encoder(bz_net *net, const char *prefix) {
    bz_config_allow(net, net->config,
                    BZ_ENCODER_MEMBERS " qkv_bias encoder_stride pooler_act pooler_output_size");
    const bool is_saved = !bz_count_modules(net, bz_key(net, "%s%s", prefix, in_memory.blocks));
    bz_encoder encoder = is_saved ? saved : in_memory;
    encoder.blocks = bz_key(net, "%s%s", prefix, encoder.blocks);
    encoder.width = bz_config_count(net, net->config, "hidden_size", 768);
    encoder.heads = encoder.depth = 12;
    encoder.epsilon = 1e-12;
    bz_read_encoder_config(net, net->config, &encoder);
    return encoder;
}

// DeiT that learnt from a teacher has a head on each of its two tokens, and takes their mean.
static void add_classifier(bz_net *net, brazen_value *tokens, int64_t width) {
    brazen_graph *g = net->graph;
    brazen_value *x = brazen_name(g, bz_item_along(g, tokens, 1, 0), "features");
    if (!bz_has_weight(net, "cls_classifier.weight")) {
        brazen_output(g, "logits", bz_classifier_layer(net, x, "classifier", width));
        return;
    }
    brazen_value *first = bz_classifier_layer(net, x, "cls_classifier", width);
    brazen_value *second =
        bz_classifier_layer(net, bz_item_along(g, tokens, 1, 1), "distillation_classifier", width);
    brazen_value *sum = BRAZEN_OP(g, "Add", first, second);
    brazen_output(g, "logits", BRAZEN_OP(g, "Mul", sum, brazen_scalar(g, BRAZEN_F32, 0.5)));
    brazen_output(g, "cls_logits", first);
    brazen_output(g, "distillation_logits", second);
}

// Returns the name of the output that stands for the photo.
static const char *add_pooler(bz_net *net, brazen_value *tokens, int64_t width) {
    brazen_graph *g = net->graph;
    brazen_output(g, "last_hidden_state", tokens);
    brazen_value *x = bz_item_along(g, tokens, 1, 0);
    if (!bz_has_weight(net, "pooler.dense.weight")) {
        brazen_output(g, "cls_token", x);
        return "cls_token";
    }
    x = bz_linear_layer(net, brazen_name(g, x, "cls_token"), "pooler.dense", width,
                        bz_weight_size(net, "pooler.dense.weight", 0));
    x = bz_activate(g, x, bz_read_activation(net, net->config, "pooler_act", BZ_ACT_TANH));
    brazen_output(g, "pooler_output", x);
    return "pooler_output";
}

static void build(bz_net *net) {
    const char *prefix = bz_has_weight(net, "vit.embeddings.cls_token")    ? "vit."
                         : bz_has_weight(net, "deit.embeddings.cls_token") ? "deit."
                                                                           : "";
    const bool is_deit = net->model_type && strcmp(net->model_type, "deit") == 0;
    const bz_encoder encoder = read_encoder(net, prefix);
    const bz_patch_embedding embedding = {
        .prefix = prefix,
        .projection = "embeddings.patch_embeddings.projection",
        .tokens = {"embeddings.cls_token", is_deit ? "embeddings.distillation_token" : NULL},
        .positions = "embeddings.position_embeddings",
        .mask = "embeddings.mask_token",
        .width = encoder.width,
        .patch = bz_config_count(net, net->config, "patch_size", 16)};
    bz_recipe recipe;
    brazen_value *grid,
        *x = bz_configured_input(net, bz_read_image_side(net, net->config), &recipe);
    x = bz_encoder_blocks(net, &encoder, bz_embed_patches(net, &embedding, x, &grid));
    x = bz_encoder_norm(net, &encoder, x, NULL, bz_key(net, "%slayernorm", prefix));
    bz_annotate_multiple(net, embedding.patch);
    if (is_deit) bz_annotate_family(net, "deit");
    if (!*prefix) {
        bz_annotate_recipe(net, &recipe, bz_describe_embedding(add_pooler(net, x, encoder.width)));
        return;
    }
    bz_skip_weights(net, bz_key(net, "%spooler.", prefix)); // older classifiers were saved with one
    add_classifier(net, x, encoder.width);
    bz_annotate_recipe(net, &recipe, bz_describe_classes(net, "logits"));
}

const bz_family bz_vit = {
    .name = "vit",
    .names = "vit, deit",
    .transformers_keys = {"vit.embeddings.cls_token", "deit.embeddings.cls_token",
                          "embeddings.cls_token"},
    .model_types = "vit, deit",
    .classes = "@(ViT|DeiT)@(Model|ForImageClassification?(WithTeacher))",
    .needs_config = true,
    .build = build,
};
