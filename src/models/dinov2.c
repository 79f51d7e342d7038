#include "models/dinov2.h"

#include "base/number.h"

#include <fnmatch.h>
#include <math.h>

enum { HEAD_WIDTH = 64, PATCH = 14 };

static const struct key_layout {
    const char *token, *registers, *mask, *positions, *patches, *blocks, *norm;
    const char *attention, *projection, *scale1, *scale2, *gate_in, *gate_out;
} original = {"cls_token",
              "register_tokens",
              "mask_token",
              "pos_embed",
              "patch_embed.proj",
              "blocks",
              "norm",
              "attn",
              "attn.proj",
              "ls1.gamma",
              "ls2.gamma",
              "mlp.w12",
              "mlp.w3"},
  transformers = {"embeddings.cls_token",
                  "embeddings.register_tokens",
                  "embeddings.mask_token",
                  "embeddings.position_embeddings",
                  "embeddings.patch_embeddings.projection",
                  "encoder.layer",
                  "layernorm",
                  "attention.attention",
                  "attention.output.dense",
                  "layer_scale1.lambda1",
                  "layer_scale2.lambda1",
                  "mlp.weights_in",
                  "mlp.weights_out"};

#define KEY(net, prefix, member)                                                                   \
    bz_key(net, "%s%s", prefix, ((net)->transformers ? transformers : original).member)

bz_dinov2_design bz_read_dinov2(bz_net *net, const char *prefix, const json_t *config) {
    bz_dinov2_design d = {.prefix = prefix};
    // The width of two tensors in three, so that the misshapen one takes the blame.
    d.width = bz_weight_size(net, KEY(net, prefix, token), -1);
    if (d.width != bz_weight_size(net, KEY(net, prefix, positions), -1))
        d.width = bz_weight_size(net, bz_key(net, "%s.weight", KEY(net, prefix, norm)), 0);
    // A config leaves out what equals the defaults, which are the base model's.
    d.heads =
        config ? bz_config_count(net, config, "num_attention_heads", 12) : d.width / HEAD_WIDTH;
    if (!d.heads || d.width % d.heads)
        bz_refuse(net, "its width, %d, does not divide into its heads", (int)d.width);
    const int published_depth = d.width == 384 || d.width == 768 ? 12
                                : d.width == 1024                ? 24
                                : d.width == 1536                ? 40
                                                                 : 1;
    d.depth = config
                  ? bz_config_count(net, config, "num_hidden_layers", 12)
                  : (int)bz_max(bz_count_modules(net, KEY(net, prefix, blocks)), published_depth);
    if (!d.depth) bz_refuse(net, "its config gives it no layers");
    d.patch = bz_config_count(net, config, "patch_size", PATCH);
    d.epsilon = bz_config_number(net, config, "layer_norm_eps", 1e-6);
    bz_config_require(net, config, "hidden_act", "\"gelu\"");
    bz_config_require(net, config, "qkv_bias", "true");
    const char *registers = KEY(net, prefix, registers);
    if (bz_has_weight(net, registers) || bz_config_count(net, config, "num_register_tokens", 0))
        d.registers = bz_weight_size(net, registers, 1);
    d.form = d.registers         ? BZ_TABLE_ANTIALIASED
             : net->transformers ? BZ_TABLE_BY_SIZE
                                 : BZ_TABLE_BY_OFFSET;
    return d;
}

// The scales of the offset form. Only a grid that is the stored one on both axes is left alone.
static brazen_value *offset_scales(brazen_graph *g, brazen_value *grid, int64_t side) {
    brazen_value *stored = brazen_scalar(g, BRAZEN_F32, (double)side);
    grid = bz_as(g, grid, "f32");
    brazen_value *same = BRAZEN_OP(g, "Equal", grid, stored);
    same = BRAZEN_OP(g, "And", bz_cut(g, same, 0, 0, 1), bz_cut(g, same, 0, 1, 2));
    brazen_value *offset = BRAZEN_OP(g, "Add", grid, brazen_scalar(g, BRAZEN_F32, 0.1));
    return BRAZEN_OP(g, "Div", BRAZEN_OP(g, "Where", same, grid, offset), stored);
}

static brazen_value *resize_table(brazen_graph *g, const bz_dinov2_design *d, brazen_value *table,
                                  int64_t side, brazen_value *grid) {
    table = bz_tokens_to_planes(g, table, BRAZEN_INT_LIST(g, side, side));
    if (d->form == BZ_TABLE_BY_OFFSET)
        table = bz_interpolate(g, table, offset_scales(g, grid, side), NULL, BZ_AS_BICUBIC);
    else
        table =
            bz_interpolate(g, table, NULL, grid,
                           d->form == BZ_TABLE_BY_SIZE ? BZ_AS_BICUBIC : BZ_AS_BICUBIC_ANTIALIAS);
    return bz_planes_to_tokens(g, table);
}

// [class token, registers, patches], with their positions added.
static brazen_value *embed(bz_net *net, const bz_dinov2_design *d, brazen_value *image,
                           brazen_value **grid) {
    brazen_graph *g = net->graph;
    brazen_value *patches = bz_conv_layer(
        net, image, KEY(net, d->prefix, patches),
        (bz_conv_shape){.in = 3, .out = d->width, .kernel = d->patch, .stride = d->patch});
    const char *module = bz_enter(net, bz_key(net, "%sembeddings", d->prefix));
    *grid = bz_sizes_of(g, patches, 2, 4);
    const char *key = KEY(net, d->prefix, positions);
    const int64_t side = bz_max(llround(sqrt((double)bz_weight_size(net, key, 1) - 1)), 1);
    brazen_value *table = bz_weight(net, key, BRAZEN_SHAPE(1, 1 + side * side, d->width));
    brazen_value *x = bz_planes_to_tokens(g, patches);
    x = BRAZEN_OP(g, "Add", x, resize_table(g, d, bz_cut(g, table, 1, 1, BZ_TO_END), side, *grid));

    brazen_value *first = bz_weight(net, KEY(net, d->prefix, token), BRAZEN_SHAPE(1, 1, d->width));
    first = BRAZEN_OP(g, "Add", first, bz_cut(g, table, 1, 0, 1));
    if (d->registers) {
        const brazen_shape shape = BRAZEN_SHAPE(1, d->registers, d->width);
        first = BZ_JOIN(g, 1, first, bz_weight(net, KEY(net, d->prefix, registers), shape));
    }
    brazen_value *batch = bz_sizes_of(g, x, 0, 1);
    first = BRAZEN_OP(g, "Expand", first, BZ_JOIN(g, 0, batch, BRAZEN_INT_LIST(g, 1, 1)));
    bz_skip_weights(net, KEY(net, d->prefix, mask));
    return brazen_name(g, BZ_JOIN(g, 1, first, x), module);
}

// In these `block` is the start of the block's keys, with the dot.
static brazen_value *attention(bz_net *net, const bz_dinov2_design *d, brazen_value *x,
                               const char *block) {
    const char *module = KEY(net, block, attention);
    if (net->transformers) {
        static const char *const names[] = {"query", "key", "value"};
        brazen_value *in[3];
        for (int i = 0; i < 3; i++)
            in[i] =
                bz_linear_layer(net, x, bz_key(net, "%s.%s", module, names[i]), d->width, d->width);
        bz_enter(net, module);
        x = bz_attend(net->graph, in[0], in[1], in[2], d->heads);
    } else {
        x = bz_linear_layer(net, x, bz_key(net, "%s.qkv", module), d->width, 3 * d->width);
        bz_enter(net, module);
        x = bz_attend_fused(net->graph, x, d->heads);
    }
    return bz_linear_layer(net, x, KEY(net, block, projection), d->width, d->width);
}

static brazen_value *feed_forward(bz_net *net, const bz_dinov2_design *d, brazen_value *x,
                                  const char *block) {
    brazen_graph *g = net->graph;
    const char *in = KEY(net, block, gate_in), *out = KEY(net, block, gate_out);
    if (!bz_has_weight(net, bz_key(net, "%s.weight", in)) &&
        !bz_has_weight(net, bz_key(net, "%s.weight", out)))
        return bz_mlp_layers(net, x, bz_key(net, "%smlp.fc1", block),
                             bz_key(net, "%smlp.fc2", block), d->width);
    const int64_t hidden = bz_weight_size(net, bz_key(net, "%s.weight", out), 1);
    x = bz_linear_layer(net, x, in, d->width, 2 * hidden);
    brazen_value *gate = BRAZEN_OP(g, "Swish", bz_cut(g, x, 2, 0, hidden));
    x = BRAZEN_OP(g, "Mul", gate, bz_cut(g, x, 2, hidden, BZ_TO_END));
    return bz_linear_layer(net, x, out, hidden, d->width);
}

static brazen_value *add_scaled(bz_net *net, const bz_dinov2_design *d, const char *module,
                                brazen_value *x, brazen_value *change, const char *scale) {
    bz_enter(net, module);
    change = BRAZEN_OP(net->graph, "Mul", change, bz_weight(net, scale, BRAZEN_SHAPE(d->width)));
    return BRAZEN_OP(net->graph, "Add", x, change);
}

static brazen_value *block(bz_net *net, const bz_dinov2_design *d, brazen_value *x, int index) {
    const char *module = bz_key(net, "%s.%d", KEY(net, d->prefix, blocks), index);
    const char *keys = bz_key(net, "%s.", module);
    brazen_value *y = bz_norm_layer(net, x, bz_key(net, "%snorm1", keys), d->width, d->epsilon);
    x = add_scaled(net, d, module, x, attention(net, d, y, keys), KEY(net, keys, scale1));
    y = bz_norm_layer(net, x, bz_key(net, "%snorm2", keys), d->width, d->epsilon);
    x = add_scaled(net, d, module, x, feed_forward(net, d, y, keys), KEY(net, keys, scale2));
    return brazen_name(net->graph, x, module);
}

brazen_value *bz_run_dinov2(bz_net *net, const bz_dinov2_design *design, brazen_value *image,
                            const int *taps, int tap_count, brazen_value **tokens) {
    for (int i = 0; i < tap_count; i++) {
        tokens[i] = NULL;
        if (taps[i] < (i ? taps[i - 1] + 1 : 0) || taps[i] >= design->depth)
            bz_refuse(net, "the blocks that it reads must rise, and be among its %d",
                      design->depth);
    }
    brazen_value *grid, *x = embed(net, design, image, &grid);
    for (int i = 0, tap = 0; i < design->depth && !bz_net_failed(net); i++) {
        x = block(net, design, x, i);
        if (tap == tap_count || taps[tap] != i) continue;
        tokens[tap] =
            bz_norm_layer(net, x, KEY(net, design->prefix, norm), design->width, design->epsilon);
        if (tap_count > 1) brazen_name(net->graph, tokens[tap], bz_key(net, "tap.%d", tap));
        tap++;
    }
    return grid;
}

brazen_value *bz_dinov2_planes(bz_net *net, const bz_dinov2_design *design, brazen_value *tokens,
                               brazen_value *grid) {
    tokens = bz_cut(net->graph, tokens, 1, 1 + design->registers, BZ_TO_END);
    return bz_tokens_to_planes(net->graph, tokens, grid);
}

// ---- The model by itself ----

// transformers' classifier reads the class token and the mean of the patches.
static void add_classifier(bz_net *net, const bz_dinov2_design *d, brazen_value *tokens) {
    brazen_graph *g = net->graph;
    bz_enter(net, "classifier");
    brazen_value *patches = bz_cut(g, tokens, 1, 1 + d->registers, BZ_TO_END);
    brazen_value *mean = BRAZEN_OP_WITH(g, "ReduceMean", (patches, BRAZEN_INT_LIST(g, 1)),
                                        BRAZEN_INTS("keepdims", 0));
    brazen_value *x = BZ_JOIN(g, 1, bz_item_along(g, tokens, 1, 0), mean);
    brazen_output(g, "logits", bz_classifier_layer(net, x, "classifier", 2 * d->width));
}

// timm resizes the position table in another way. Its other ViTs have the same keys, and other
// numbers of heads.
static bool is_from_timm(bz_net *net) {
    if (net->transformers) return false;
    const char *name = bz_config_text(net, net->config, "architecture", NULL);
    if (name && fnmatch("vit_*_dinov2", name, 0))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it is timm's '%.60s', which is no DINOv2; export it to ONNX", name);
    bz_check_timm_arguments(net);
    if (bz_config_member(net->config, "pretrained_cfg")) return true;
    if (bz_has_weight(net, "mask_token")) return false;
    bz_warn(net, "'%s' has no mask_token, so it is taken to be timm's DINOv2", net->title);
    return true;
}

static void build(bz_net *net) {
    const char *prefix = "";
    if (bz_count_modules(net, "dinov2.encoder.layer")) prefix = "dinov2.";
    if (bz_count_modules(net, "dinov2_with_registers.encoder.layer"))
        prefix = "dinov2_with_registers.";
    bz_dinov2_design design = bz_read_dinov2(net, prefix, net->transformers ? net->config : NULL);
    if (is_from_timm(net)) design.form = BZ_TABLE_ANTIALIASED;
    bz_preprocessing way = bz_imagenet_preprocessing(256, 224, true);
    bz_read_preprocessing(net, &way);
    brazen_value *tokens, *image = bz_image_input(net, "input", bz_photo_shape(&way));
    bz_run_dinov2(net, &design, image, (int[]){design.depth - 1}, 1, &tokens);
    if (*prefix) {
        add_classifier(net, &design, tokens);
    } else {
        brazen_output(net->graph, "last_hidden_state", tokens);
        brazen_output(net->graph, "pooler_output", bz_item_along(net->graph, tokens, 1, 0));
    }
    bz_annotate_multiple(net, design.patch);
    bz_annotate_recipe(net, &way, *prefix ? BZ_CLASSIFIER_RECIPE : "\"input\": \"input\"");
}

const bz_family bz_dinov2 = {
    .name = "dinov2",
    .names = "dinov2",
    .original_keys = {"blocks.0.ls1.gamma", "blocks.0.ls2.gamma"},
    .transformers_keys = {"dinov2.encoder.layer.0.layer_scale1.lambda1",
                          "dinov2_with_registers.encoder.layer.0.layer_scale1.lambda1",
                          "encoder.layer.0.layer_scale1.lambda1", "embeddings.mask_token"},
    .model_types = "dinov2, dinov2_with_registers",
    .build = build,
};
