#include "models/dinov2.h"

#include "base/number.h"

#include <fnmatch.h>

enum { HEAD_WIDTH = 64, PATCH = 14 };

#define TIMM_NAMES "vit_@(small|base|large)_patch14_dinov2"
#define PUBLISHED_NAMES "dinov2_vit[sblg]14?(_reg4)_pretrain*"
#define ORIGINAL_MODULES                                                                           \
    "@(patch_embed?(.proj|.norm)|norm|head|blocks?(.+([0-9])?(.@(norm[12]|ls[12]|drop_path[12]|"   \
    "attn?(.@(qkv|proj|attn_drop|proj_drop))|mlp?(.@(fc[12]|act|drop|w12|w3))))))"

// The keys of the authors' code, which timm has too, and those of transformers.
static const bz_dinov2_design original = {
    .embedding = {.projection = "patch_embed.proj",
                  .tokens = {"cls_token"},
                  .registers = "register_tokens",
                  .positions = "pos_embed",
                  .mask = "mask_token",
                  .form = BZ_TABLE_BY_OFFSET},
    .encoder = {.blocks = "blocks",
                .attention = {.norm = "norm1",
                              .module = "attn",
                              .fused = "attn.qkv",
                              .output = "attn.proj",
                              .scale = "ls1.gamma"},
                .mlp = {.norm = "norm2", .in = "mlp.w12", .out = "mlp.w3", .scale = "ls2.gamma"}},
    .norm = "norm",
};
static const bz_dinov2_design transformers = {
    .embedding = {.projection = "embeddings.patch_embeddings.projection",
                  .tokens = {"embeddings.cls_token"},
                  .registers = "embeddings.register_tokens",
                  .positions = "embeddings.position_embeddings",
                  .mask = "embeddings.mask_token",
                  .form = BZ_TABLE_BY_SIZE},
    .encoder = {.blocks = "encoder.layer",
                .attention = {.norm = "norm1",
                              .module = "attention.attention",
                              .query = "attention.attention.query",
                              .key = "attention.attention.key",
                              .value = "attention.attention.value",
                              .output = "attention.output.dense",
                              .scale = "layer_scale1.lambda1"},
                .mlp = {.norm = "norm2",
                        .in = "mlp.weights_in",
                        .out = "mlp.weights_out",
                        .scale = "layer_scale2.lambda1"}},
    .norm = "layernorm",
};

static void check_config(bz_net *net, const json_t *config) {
    bz_config_allow(net, config,
                    BZ_ENCODER_MEMBERS
                    " mlp_ratio qkv_bias layerscale_value use_swiglu_ffn "
                    "use_mask_token num_register_tokens apply_layernorm reshape_hidden_states "
                    "out_features out_indices interpolate_antialias interpolate_offset");
    bz_config_require(net, config, "interpolate_antialias", "true");
    bz_config_require(net, config, "interpolate_offset", "0");
    bz_config_require(net, config, "hidden_act", "\"gelu\"");
}

// The width of two tensors in three, so that the misshapen one takes the blame.
static int64_t read_width(bz_net *net, const bz_dinov2_design *d) {
    const char *prefix = d->embedding.prefix;
    const int64_t width =
        bz_weight_size(net, bz_key(net, "%s%s", prefix, d->embedding.tokens[0]), -1);
    if (width == bz_weight_size(net, bz_key(net, "%s%s", prefix, d->embedding.positions), -1))
        return width;
    return bz_weight_size(net, bz_key(net, "%s.weight", d->norm), 0);
}

static int published_depth(int64_t width) {
    if (width == 384 || width == 768) return 12;
    if (width == 1024) return 24;
    return width == 1536 ? 40 : 1;
}

// The layouts above have the keys of the giant's gated MLP.
static void choose_mlp(bz_net *net, bz_encoder *encoder) {
    bz_mlp_keys *keys = &encoder->mlp;
    if (bz_has_weight(net, bz_key(net, "%s.0.%s.weight", encoder->blocks, keys->in)) ||
        bz_has_weight(net, bz_key(net, "%s.0.%s.weight", encoder->blocks, keys->out))) {
        keys->gate = keys->in;
        encoder->activation = BZ_ACT_SILU;
    } else {
        keys->in = "mlp.fc1";
        keys->out = "mlp.fc2";
    }
}

bz_dinov2_design bz_read_dinov2(bz_net *net, const char *prefix, const json_t *config) {
    check_config(net, config);
    bz_dinov2_design d = net->transformers ? transformers : original;
    bz_encoder *encoder = &d.encoder;
    bz_patch_embedding *embedding = &d.embedding;
    embedding->prefix = prefix;
    encoder->blocks = bz_key(net, "%s%s", prefix, encoder->blocks);
    d.norm = bz_key(net, "%s%s", prefix, d.norm);
    encoder->width = embedding->width = read_width(net, &d);
    // A config leaves out what equals the defaults, which are the base model's.
    encoder->heads = config ? 12 : encoder->width / HEAD_WIDTH;
    encoder->depth = config ? 12
                            : (int)bz_max(bz_count_modules(net, encoder->blocks),
                                          published_depth(encoder->width));
    encoder->epsilon = 1e-6;
    bz_read_encoder_config(net, config, encoder);
    choose_mlp(net, encoder);
    embedding->patch = bz_config_count(net, config, "patch_size", PATCH);
    const char *registers = bz_key(net, "%s%s", prefix, embedding->registers);
    if (bz_has_weight(net, registers) || bz_config_count(net, config, "num_register_tokens", 0)) {
        embedding->register_count = bz_weight_size(net, registers, 1);
        embedding->form = BZ_TABLE_ANTIALIASED;
    }
    return d;
}

brazen_value *bz_run_dinov2(bz_net *net, const bz_dinov2_design *design, brazen_value *image,
                            const int *taps, int tap_count, brazen_value **tokens) {
    const bz_encoder *encoder = &design->encoder;
    for (int i = 0; i < tap_count; i++) {
        tokens[i] = NULL;
        if (taps[i] < (i ? taps[i - 1] + 1 : 0) || taps[i] >= encoder->depth)
            bz_refuse(net, "the blocks that it reads must rise, and be among its %d",
                      encoder->depth);
    }
    brazen_value *grid, *x = bz_embed_patches(net, &design->embedding, image, &grid);
    for (int i = 0, tap = 0; i < encoder->depth && !bz_net_failed(net); i++) {
        x = bz_encoder_block(net, encoder, x, i);
        if (tap == tap_count || taps[tap] != i) continue;
        tokens[tap] = bz_encoder_norm(net, encoder, x, NULL, design->norm);
        if (tap_count > 1) brazen_name(net->graph, tokens[tap], bz_key(net, "tap.%d", tap));
        tap++;
    }
    return grid;
}

static brazen_value *patches_among(bz_net *net, const bz_dinov2_design *design,
                                   brazen_value *tokens) {
    return bz_cut(net->graph, tokens, 1, 1 + design->embedding.register_count, BZ_TO_END);
}

brazen_value *bz_dinov2_planes(bz_net *net, const bz_dinov2_design *design, brazen_value *tokens,
                               brazen_value *grid) {
    return bz_tokens_to_planes(net->graph, patches_among(net, design, tokens), grid);
}

// ---- The model by itself ----

// transformers' classifier reads the class token and the mean of the patches.
static void add_classifier(bz_net *net, const bz_dinov2_design *d, brazen_value *tokens) {
    brazen_graph *g = net->graph;
    bz_enter(net, "classifier");
    brazen_value *mean = bz_mean_of_tokens(g, patches_among(net, d, tokens));
    brazen_value *x = BZ_JOIN(g, 1, bz_item_along(g, tokens, 1, 0), mean);
    brazen_output(g, "logits", bz_classifier_layer(net, x, "classifier", 2 * d->encoder.width));
}

// Only the authors' code has a mask token. timm's other ViTs have the same keys as its DINOv2, and
// other numbers of heads. So may the authors' class, at a width that they did not publish.
static const char *find_doubt(bz_net *net) {
    if (fnmatch(TIMM_NAMES "*", net->title, FNM_EXTMATCH) == 0) return NULL;
    if (!bz_has_weight(net, "mask_token"))
        return "it has no mask_token, as is so of timm's DINOv2 and of its other ViTs";
    if (fnmatch(PUBLISHED_NAMES, net->title, FNM_EXTMATCH) == 0) return NULL;
    if (!bz_lists_modules_as(net, ORIGINAL_MODULES, "blocks.0.drop_path1"))
        return "neither its name nor a list of its modules shows that it is the authors' network";
    if (published_depth(bz_weight_size(net, "mask_token", -1)) > 1) return NULL;
    return "its width is not a published one, so its number of heads is unknown";
}

// timm resizes the position table in another way.
static bool is_from_timm(bz_net *net) {
    bz_check_timm_arguments(net);
    return !net->transformers &&
           (bz_config_member(net->config, "pretrained_cfg") || !bz_has_weight(net, "mask_token"));
}

static void build(bz_net *net) {
    const char *prefix = "";
    if (bz_count_modules(net, "dinov2.encoder.layer")) prefix = "dinov2.";
    if (bz_count_modules(net, "dinov2_with_registers.encoder.layer"))
        prefix = "dinov2_with_registers.";
    bz_dinov2_design design = bz_read_dinov2(net, prefix, net->transformers ? net->config : NULL);
    if (is_from_timm(net)) design.embedding.form = BZ_TABLE_ANTIALIASED;
    bz_recipe recipe = bz_imagenet_recipe(256, 224, BZ_BICUBIC);
    if (net->transformers) recipe.crop_rounding = BZ_CROP_FLOOR;
    bz_read_preprocessing(net, &recipe);
    brazen_value *tokens, *image = bz_image_input(net, "input", bz_usual_shape(&recipe));
    bz_run_dinov2(net, &design, image, (int[]){design.encoder.depth - 1}, 1, &tokens);
    if (*prefix) {
        add_classifier(net, &design, tokens);
    } else {
        brazen_output(net->graph, "last_hidden_state", tokens);
        brazen_output(net->graph, "pooler_output", bz_item_along(net->graph, tokens, 1, 0));
    }
    bz_annotate_multiple(net, design.embedding.patch);
    bz_annotate_recipe(net, &recipe,
                       *prefix ? bz_describe_classes(net, "logits")
                               : bz_describe_embedding("pooler_output"));
}

const bz_family bz_dinov2 = {
    .name = "dinov2",
    .names = "dinov2",
    .upstream_group = "teacher",
    .original_keys = {"blocks.0.ls1.gamma", "blocks.0.ls2.gamma"},
    .transformers_keys = {"dinov2.encoder.layer.0.layer_scale1.lambda1",
                          "dinov2_with_registers.encoder.layer.0.layer_scale1.lambda1",
                          "encoder.layer.0.layer_scale1.lambda1", "embeddings.mask_token"},
    .model_types = "dinov2, dinov2_with_registers",
    .classes = "Dinov2?(WithRegisters)@(Model|Backbone|ForImageClassification)",
    .timm_architectures = TIMM_NAMES,
    .find_doubt = find_doubt,
    .build = build,
};
