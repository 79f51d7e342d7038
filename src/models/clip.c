// The image towers of CLIP and SigLIP, as transformers has them.
#include "models/encoder.h"
#include "models/family.h"
#include "models/patches.h"

typedef struct {
    const char *prefix; // of its keys, with the dot
    const json_t *config;
    bz_patch_embedding embedding;
    bz_encoder encoder;
    bz_recipe recipe;
} tower;

// A whole model's config holds the tower's, and in older files a second one that overrules it.
static const json_t *tower_config(bz_net *net) {
    const json_t *config = bz_config_member(net->config, "vision_config_dict");
    if (!config) config = bz_config_member(net->config, "vision_config");
    if (!config && !(net->model_type && bz_has_word("clip siglip", net->model_type)))
        return net->config;
    bz_config_allow(net, net->config,
                    "vision_config vision_config_dict text_config text_config_dict projection_dim "
                    "logit_scale_init_value");
    return config;
}

// The arguments are the defaults of the tower's config.
static tower read_tower(bz_net *net, int patch, double epsilon, bz_activation activation) {
    const char *prefix =
        bz_count_modules(net, "vision_model.encoder.layers") ? "vision_model." : "";
    const json_t *config = tower_config(net);
    bz_config_allow(net, config, BZ_ENCODER_MEMBERS " projection_dim vision_use_head");
    tower t = {prefix, config};
    t.encoder = (bz_encoder){.blocks = bz_key(net, "%sencoder.layers", prefix),
                             .attention = {.norm = "layer_norm1",
                                           .module = "self_attn",
                                           BZ_PROJECTIONS("self_attn", "out_proj")},
                             .mlp = {.norm = "layer_norm2", .in = "mlp.fc1", .out = "mlp.fc2"},
                             .width = bz_config_count(net, config, "hidden_size", 768),
                             .heads = 12,
                             .depth = 12,
                             .epsilon = epsilon,
                             .activation = activation};
    bz_read_encoder_config(net, config, &t.encoder);
    t.embedding = (bz_patch_embedding){.prefix = prefix,
                                       .projection = "embeddings.patch_embedding",
                                       .positions = "embeddings.position_embedding.weight",
                                       .lacks_batch_axes = true,
                                       .width = t.encoder.width,
                                       .patch = bz_config_count(net, config, "patch_size", patch)};
    static const char *const for_text[] = {"text_model.", "text_projection.", "logit_scale",
                                           "logit_bias"};
    for (int i = 0; i < BZ_COUNT(for_text); i++) bz_skip_weights(net, for_text[i]);
    bz_skip_weights(net, bz_key(net, "%sembeddings.position_ids", prefix));
    bz_annotate_multiple(net, t.embedding.patch);
    return t;
}

static brazen_value *embed(bz_net *net, tower *t) {
    brazen_value *grid,
        *image = bz_configured_input(net, bz_read_image_side(net, t->config), &t->recipe);
    return bz_embed_patches(net, &t->embedding, image, &grid);
}

static brazen_value *norm(bz_net *net, const tower *t, brazen_value *x, const char *name) {
    return bz_encoder_norm(net, &t->encoder, x, NULL, bz_key(net, "%s%s", t->prefix, name));
}

// transformers' classifiers read the mean of the patches, and leave the tower's own pooling unused.
static void add_classifier(bz_net *net, const tower *t, brazen_value *patches,
                           const char *pooling) {
    brazen_graph *g = net->graph;
    bz_skip_weights(net, bz_key(net, "%s%s.", t->prefix, pooling));
    bz_enter(net, "classifier");
    brazen_value *x = brazen_name(g, bz_mean_of_tokens(g, patches), "features");
    brazen_output(g, "logits", bz_classifier_layer(net, x, "classifier", t->encoder.width));
    bz_annotate_recipe(net, &t->recipe, bz_describe_classes(net, "logits"));
}

// ---- CLIP ----

static void build_clip(bz_net *net) {
    brazen_graph *g = net->graph;
    tower t = read_tower(net, 32, 1e-5, BZ_ACT_QUICK_GELU);
    t.embedding.tokens[0] = "embeddings.class_embedding";
    t.embedding.has_no_bias = true;
    brazen_value *tokens =
        bz_encoder_blocks(net, &t.encoder, norm(net, &t, embed(net, &t), "pre_layrnorm"));
    if (bz_has_weight(net, "classifier.weight")) {
        add_classifier(net, &t, bz_cut(g, tokens, 1, 1, BZ_TO_END), "post_layernorm");
        return;
    }
    brazen_value *x = norm(net, &t, bz_item_along(g, tokens, 1, 0), "post_layernorm");
    const bool projects = bz_has_weight(net, "visual_projection.weight");
    if (projects)
        x = bz_unbiased_linear_layer(net, x, "visual_projection", t.encoder.width,
                                     bz_weight_size(net, "visual_projection.weight", 0));
    const char *name = projects ? "image_embeds" : "pooler_output";
    brazen_output(g, "last_hidden_state", tokens);
    brazen_output(g, name, x);
    bz_annotate_recipe(net, &t.recipe, bz_describe_embedding(name));
}

const bz_family bz_clip = {
    .name = "clip",
    .names = "clip",
    .transformers_keys = {"vision_model.embeddings.class_embedding", "embeddings.class_embedding"},
    .model_types = "clip, clip_vision_model",
    .classes = "CLIP@(Model|VisionModel?(WithProjection)|ForImageClassification)",
    .needs_config = true,
    .build = build_clip,
};

// ---- SigLIP ----

// A learned query attends to all the tokens, in a torch.nn.MultiheadAttention.
static brazen_value *pool_by_attention(bz_net *net, const tower *t, brazen_value *tokens) {
    brazen_graph *g = net->graph;
    const int64_t width = t->encoder.width;
    const char *head = bz_key(net, "%shead", t->prefix);
    const char *module = bz_enter(net, bz_key(net, "%s.attention", head));
    brazen_value *weights =
        bz_parameter(net, module, "in_proj_weight", BRAZEN_SHAPE(3 * width, width));
    brazen_value *biases = bz_parameter(net, module, "in_proj_bias", BRAZEN_SHAPE(3 * width));
    brazen_value *in[] = {bz_parameter(net, head, "probe", BRAZEN_SHAPE(1, 1, width)), tokens,
                          tokens};
    for (int i = 0; i < BZ_COUNT(in); i++) {
        brazen_value *weight = bz_cut(g, weights, 0, i * width, (i + 1) * width);
        in[i] = BRAZEN_OP(g, "MatMul", in[i], BZ_PERMUTE(g, weight, 1, 0));
        in[i] = BRAZEN_OP(g, "Add", in[i], bz_cut(g, biases, 0, i * width, (i + 1) * width));
    }
    brazen_value *x =
        bz_attend(g, bz_for_each_of(g, in[0], tokens), in[1], in[2], t->encoder.heads);
    x = bz_linear_layer(net, x, bz_key(net, "%s.out_proj", module), width, width);
    bz_encoder pooling = t->encoder;
    pooling.mlp.norm = "layernorm";
    return bz_item_along(g, bz_mlp_sublayer(net, &pooling, x, head), 1, 0);
}

static void build_siglip(bz_net *net) {
    brazen_graph *g = net->graph;
    tower t = read_tower(net, 16, 1e-6, BZ_ACT_TANH_GELU);
    brazen_value *tokens =
        norm(net, &t, bz_encoder_blocks(net, &t.encoder, embed(net, &t)), "post_layernorm");
    if (bz_has_weight(net, "classifier.weight")) {
        add_classifier(net, &t, tokens, "head");
        return;
    }
    brazen_output(g, "last_hidden_state", tokens);
    const bool pools = bz_config_flag(net, t.config, "vision_use_head", true);
    if (pools) brazen_output(g, "pooler_output", pool_by_attention(net, &t, tokens));
    bz_annotate_recipe(net, &t.recipe,
                       pools ? bz_describe_embedding("pooler_output")
                             : json_pack("{s:s}", "kind", "tensors"));
}

const bz_family bz_siglip = {
    .name = "siglip",
    .names = "siglip",
    .transformers_keys = {"vision_model.embeddings.patch_embedding.weight",
                          "embeddings.patch_embedding.weight"},
    .model_types = "siglip, siglip_vision_model",
    .classes = "Siglip@(Model|VisionModel|ForImageClassification)",
    .needs_config = true,
    .build = build_siglip,
};
