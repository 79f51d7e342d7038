// TimeSformer with divided space-time attention.
//
// Tokens are kept as [frames * batch, 1 + patches, width], with a copy of the class token in every
// frame. Both attentions then read them where they lie, which spares upstream's two shuffles in
// each block, for one more row in each frame.
#include "models/encoder.h"
#include "models/family.h"

#include "base/number.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEAD_WIDTH = 64,
    PATCH = 16,
    PUBLISHED_WIDTH = 768,
    PUBLISHED_DEPTH = 12,
    SSV2_CLASSES = 174
};

#define PUBLISHED_NAMES "TimeSformer_divST_+([0-9x])_+([0-9])_@(K400|K600|SSv2|HowTo100M)*"
#define ORIGINAL_MODULES                                                                           \
    "@(dropout|patch_embed?(.proj)|pos_drop|time_drop|norm|head|blocks?(.+([0-9])?(.@(norm[12]|"   \
    "temporal_norm1|temporal_fc|drop_path|?(temporal_)attn?(.@(qkv|proj|attn_drop|proj_drop))|"    \
    "mlp?(.@(fc[12]|act|drop))))))"

typedef struct {
    const char *token, *positions, *times, *patches, *norm, *head;
    bz_attention_keys time;
    const char *time_linear;
    bz_encoder encoder; // with the attention in space
} key_layout;

static const key_layout original_keys = {
    .token = "cls_token",
    .positions = "pos_embed",
    .times = "time_embed",
    .patches = "patch_embed.proj",
    .norm = "norm",
    .head = "head",
    .time = {.norm = "temporal_norm1",
             .fused = "temporal_attn.qkv",
             .output = "temporal_attn.proj"},
    .time_linear = "temporal_fc",
    .encoder = {.blocks = "blocks",
                .attention = {.norm = "norm1", .fused = "attn.qkv", .output = "attn.proj"},
                .mlp = {.norm = "norm2", .in = "mlp.fc1", .out = "mlp.fc2"}},
};
static const key_layout transformers_keys = {
    .token = "timesformer.embeddings.cls_token",
    .positions = "timesformer.embeddings.position_embeddings",
    .times = "timesformer.embeddings.time_embeddings",
    .patches = "timesformer.embeddings.patch_embeddings.projection",
    .norm = "timesformer.layernorm",
    .head = "classifier",
    .time = {.norm = "temporal_layernorm",
             .fused = "temporal_attention.attention.qkv",
             .output = "temporal_attention.output.dense"},
    .time_linear = "temporal_dense",
    .encoder = {.blocks = "timesformer.encoder.layer",
                .attention = {.norm = "layernorm_before",
                              .fused = "attention.attention.qkv",
                              .output = "attention.output.dense"},
                .mlp = {.norm = "layernorm_after",
                        .in = "intermediate.dense",
                        .out = "output.dense"}},
};

typedef struct {
    bz_net *net;
    const key_layout *keys;
    bz_encoder encoder;
    int64_t width, patch, side, frames, classes; // `side` and `frames` are the tables'
    brazen_value *by_frame;                      // the sizes [frames, batch, -1, width]
    brazen_value *is_patch;                      // [1 + patches, 1]
} model;

static model read_design(bz_net *net) {
    const key_layout *keys = net->transformers ? &transformers_keys : &original_keys;
    const json_t *config = net->transformers ? net->config : NULL;
    bz_config_allow(net, config, BZ_ENCODER_MEMBERS " num_frames qkv_bias attention_type");
    bz_config_require(net, config, "attention_type", "\"divided_space_time\"");
    model m = {net, keys, keys->encoder, bz_agreed_size(net, keys->norm, keys->token, -1)};
    const int least_depth = m.width == PUBLISHED_WIDTH ? PUBLISHED_DEPTH : 1;
    m.encoder.width = m.width;
    m.encoder.heads = (config ? PUBLISHED_WIDTH : m.width) / HEAD_WIDTH;
    m.encoder.depth = config ? PUBLISHED_DEPTH
                             : (int)bz_max(bz_count_modules(net, m.encoder.blocks), least_depth);
    m.encoder.epsilon = 1e-6;
    bz_read_encoder_config(net, config, &m.encoder);
    m.patch = bz_config_count(net, config, "patch_size", PATCH);
    m.side = bz_max(llround(sqrt((double)bz_weight_size(net, keys->positions, 1) - 1)), 1);
    m.frames = bz_weight_size(net, keys->times, 1);
    m.classes = bz_weight_size(net, bz_key(net, "%s.weight", keys->head), 0);
    return m;
}

// ---- Embedding ----

// [B,3,T,H,W], or one clip's [T,3,H,W], as [T,B,3,H,W].
static brazen_value *frames_first(brazen_graph *g, brazen_value *input) {
    brazen_value *rank = BRAZEN_OP(g, "Size", BRAZEN_OP(g, "Shape", input));
    brazen_value *is_clip = BRAZEN_OP(g, "Equal", rank, brazen_scalar(g, BRAZEN_I64, 4));
    brazen_graph *clip = brazen_subgraph(g), *batch = brazen_subgraph(g);
    brazen_output(clip, NULL, BRAZEN_OP(clip, "Unsqueeze", input, BRAZEN_INT_LIST(clip, 1)));
    brazen_output(batch, NULL, BZ_PERMUTE(batch, input, 2, 0, 1, 3, 4));
    return BRAZEN_OP_WITH(g, "If", (is_clip), {"then_branch", BRAZEN_ATTR_GRAPH, .graph = clip},
                          {"else_branch", BRAZEN_ATTR_GRAPH, .graph = batch});
}

// [1,patches,width]. Upstream resizes the table only when the number of patches differs.
static brazen_value *space_table(const model *m, brazen_value *table, brazen_value *grid) {
    brazen_graph *g = m->net->graph;
    brazen_value *stored = BRAZEN_INT_LIST(g, m->side, m->side);
    brazen_value *same = BRAZEN_OP(g, "Equal", BRAZEN_OP(g, "ReduceProd", grid),
                                   BRAZEN_INT_LIST(g, m->side * m->side));
    table = bz_tokens_to_planes(g, bz_cut(g, table, 1, 1, BZ_TO_END), stored);
    table =
        bz_interpolate(g, table, NULL, BRAZEN_OP(g, "Where", same, stored, grid), BZ_AS_NEAREST);
    return bz_planes_to_tokens(g, table);
}

// [frames,1,1,width]
static brazen_value *time_table(const model *m, brazen_value *frames) {
    brazen_graph *g = m->net->graph;
    brazen_value *table = bz_weight(m->net, m->keys->times, BRAZEN_SHAPE(1, m->frames, m->width));
    table = bz_interpolate(g, BZ_RESHAPE(g, table, 1, 1, m->frames, m->width), NULL,
                           BZ_JOIN(g, 0, frames, BRAZEN_INT_LIST(g, m->width)), BZ_AS_NEAREST);
    return BZ_RESHAPE(g, table, -1, 1, 1, m->width);
}

static brazen_value *merge_frames(brazen_graph *g, brazen_value *x, int rank) {
    return BRAZEN_OP(g, "Reshape", x,
                     BZ_JOIN(g, 0, BRAZEN_INT_LIST(g, -1), bz_sizes_of(g, x, 2, rank)));
}

static brazen_value *embed(model *m, brazen_value *input) {
    bz_net *net = m->net;
    brazen_graph *g = net->graph;
    brazen_value *x = frames_first(g, input);
    brazen_value *outer = bz_sizes_of(g, x, 0, 2);
    m->by_frame = BZ_JOIN(g, 0, outer, BRAZEN_INT_LIST(g, -1, m->width));
    x = bz_conv_layer(net, merge_frames(g, x, 5), m->keys->patches,
                      (bz_conv_shape){3, m->width, .kernel = m->patch, .stride = m->patch});
    bz_enter(net, "embeddings");
    brazen_value *table =
        bz_weight(net, m->keys->positions, BRAZEN_SHAPE(1, 1 + m->side * m->side, m->width));
    brazen_value *space = space_table(m, table, bz_sizes_of(g, x, 2, 4));
    x = BRAZEN_OP(g, "Reshape", bz_planes_to_tokens(g, x), m->by_frame);
    x = BRAZEN_OP(g, "Add", x, space);
    x = BRAZEN_OP(g, "Add", x, time_table(m, bz_cut(g, outer, 0, 0, 1)));

    brazen_value *token = bz_weight(net, m->keys->token, BRAZEN_SHAPE(1, 1, m->width));
    token = BRAZEN_OP(g, "Add", token, bz_cut(g, table, 1, 0, 1));
    token = BRAZEN_OP(g, "Expand", token, BZ_JOIN(g, 0, outer, BRAZEN_INT_LIST(g, 1, 1)));
    x = merge_frames(g, BZ_JOIN(g, 2, token, x), 4);

    brazen_value *zero = brazen_scalar(g, BRAZEN_I64, 0),
                 *count = bz_item_along(g, bz_sizes_of(g, x, 1, 2), 0, 0);
    brazen_value *rows = BRAZEN_OP(g, "Range", zero, count, brazen_scalar(g, BRAZEN_I64, 1));
    m->is_patch = BZ_RESHAPE(g, BRAZEN_OP(g, "Greater", rows, zero), -1, 1);
    return x;
}

// ---- Blocks ----

// The class token's copies go through it too, and their result is dropped.
static brazen_value *attend_in_time(const model *m, brazen_value *x, const char *block) {
    brazen_graph *g = m->net->graph;
    bz_encoder in_time = m->encoder;
    in_time.attention = m->keys->time;
    in_time.frames = bz_cut(g, m->by_frame, 0, 0, 1);
    brazen_value *y = bz_encoder_norm(m->net, &in_time, x, block, in_time.attention.norm);
    y = bz_linear_layer(m->net, bz_attention_branch(m->net, &in_time, y, block),
                        bz_key(m->net, "%s.%s", block, m->keys->time_linear), m->width, m->width);
    bz_enter(m->net, block);
    return BRAZEN_OP(g, "Where", m->is_patch, BRAZEN_OP(g, "Add", x, y), x);
}

// Each copy of the class token attends to its own frame, and then all become their mean.
static brazen_value *attend_in_space(const model *m, brazen_value *x, const char *block) {
    brazen_graph *g = m->net->graph;
    x = BRAZEN_OP(g, "Reshape", bz_attention_sublayer(m->net, &m->encoder, x, block), m->by_frame);
    brazen_value *token = BRAZEN_OP(g, "ReduceMean", bz_cut(g, x, 2, 0, 1), BRAZEN_INT_LIST(g, 0));
    return merge_frames(g, BRAZEN_OP(g, "Where", m->is_patch, x, token), 4);
}

static brazen_value *class_token(const model *m, brazen_value *x) {
    brazen_graph *g = m->net->graph;
    return bz_item_along(g, bz_item_along(g, BRAZEN_OP(g, "Reshape", x, m->by_frame), 0, 0), 1, 0);
}

// [B, 1 + patches * frames, width], for those who ask for a block's result.
static brazen_value *in_upstream_order(const model *m, brazen_value *x) {
    brazen_graph *g = m->net->graph;
    brazen_value *patches = bz_cut(g, BRAZEN_OP(g, "Reshape", x, m->by_frame), 2, 1, BZ_TO_END);
    patches = BZ_RESHAPE(g, BZ_PERMUTE(g, patches, 1, 2, 0, 3), 0, -1, m->width);
    return BZ_JOIN(g, 1, BZ_RESHAPE(g, class_token(m, x), 0, 1, m->width), patches);
}

static brazen_value *block(const model *m, brazen_value *x, const char *name) {
    bz_net *net = m->net;
    x = attend_in_space(m, attend_in_time(m, x, name), name);
    x = bz_mlp_sublayer(net, &m->encoder, x, name);
    brazen_name(net->graph, in_upstream_order(m, x), name);
    return x;
}

// ---- The recipe ----

// Training saves its settings as YAML. Without them, the published models' steps serve.
static int frame_step(const model *m) {
    static const char key[] = "\n  SAMPLING_RATE: ";
    json_t *settings = NULL;
    bz_checkpoint_setting(m->net->checkpoint, "cfg", &settings, NULL);
    const char *line = json_is_string(settings) ? strstr(json_string_value(settings), key) : NULL;
    const long step = line ? strtol(line + sizeof key - 1, NULL, 10) : 0;
    json_decref(settings);
    if (step > 0 && step <= 1024) return (int)step;
    if (m->frames <= 8) return 32;
    return m->frames <= 16 ? 16 : 4;
}

static bz_recipe preprocessing(const model *m) {
    const bool transformers = m->net->transformers;
    const int side = (int)bz_min(m->side * m->patch, INT32_MAX);
    bz_recipe recipe = bz_imagenet_recipe(side, side, BZ_BILINEAR);
    bz_set_statistics(&recipe, (double[]){0.45, 0.45, 0.45}, (double[]){0.225, 0.225, 0.225});
    recipe.filter.antialias = recipe.filter.uint8 = transformers;
    recipe.crop_count = transformers ? 1 : 3;
    recipe.crop_rounding = transformers ? BZ_CROP_FLOOR : BZ_CROP_CEIL;
    recipe.layout = "ncthw";
    recipe.frame_count = (int)m->frames;
    // Upstream's loader for Something-Something takes segments, and leaves OpenCV's channel order.
    const bool is_something = m->classes == SSV2_CLASSES;
    recipe.frame_step = is_something ? 0 : frame_step(m);
    recipe.bgr = is_something && !transformers;
    bz_read_preprocessing(m->net, &recipe);
    return recipe;
}

static bool was_trained_as_published(bz_net *net) {
    json_t *settings = NULL;
    bz_checkpoint_setting(net->checkpoint, "cfg", &settings, NULL);
    const char *text = json_string_value(settings);
    const bool found = text && strstr(text, "\n  MODEL_NAME: vit_base_patch16_224\n");
    json_decref(settings);
    return found;
}

// No tensor shows the number of heads or the norms' epsilon, which the authors' class leaves open.
static const char *find_doubt(bz_net *net) {
    if (fnmatch(PUBLISHED_NAMES, net->title, FNM_EXTMATCH | FNM_CASEFOLD) == 0) return NULL;
    if (!was_trained_as_published(net) && !bz_lists_modules_as(net, ORIGINAL_MODULES, "time_drop"))
        return "neither its name, its 'cfg' nor a list of its modules shows that it is the "
               "authors' network";
    if (bz_agreed_size(net, original_keys.norm, original_keys.token, -1) == PUBLISHED_WIDTH)
        return NULL;
    return "its width is not the published one, so its number of heads is unknown";
}

static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    model m = read_design(net);
    const bz_recipe recipe = preprocessing(&m);
    brazen_value *x = bz_image_input(net, "input", bz_usual_shape(&recipe));
    bz_annotate(net, "other_shapes", json_pack("{s:[iiii]}", "input", -1, 3, -1, -1));
    x = embed(&m, x);
    for (int i = 0; i < m.encoder.depth && !bz_net_failed(net); i++)
        x = block(&m, x, bz_block_key(net, &m.encoder, i));
    x = bz_encoder_norm(net, &m.encoder, class_token(&m, x), NULL, m.keys->norm);
    x = bz_classifier_layer(net, brazen_name(g, x, "features"), m.keys->head, m.width);
    brazen_output(g, "logits", x);
    brazen_output(g, "probs", BRAZEN_OP(g, "Softmax", x));
    bz_annotate_multiple(net, m.patch);
    bz_annotate_recipe(net, &recipe, bz_describe_classes(net, "logits"));
}

const bz_family bz_timesformer = {
    .name = "timesformer",
    .names = "timesformer",
    .upstream_group = "model_state",
    .original_keys = {"time_embed", "blocks.0.temporal_fc.weight"},
    .transformers_keys = {"timesformer.embeddings.cls_token", "timesformer.layernorm.weight"},
    .model_types = "timesformer",
    .classes = "TimesformerForVideoClassification",
    .find_doubt = find_doubt,
    .build = build,
};
