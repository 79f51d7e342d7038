// MoGe-2, built from the `model_config` in its checkpoint.
#include "models/dinov2.h"

#include "base/json.h"

#include <math.h>
#include <string.h>

enum { LEVELS = 5, MAX_TAPS = 64, MAX_LEVEL = 9, MAX_TOKENS = 1 << 20, GROUP_WIDTH = 32 };

typedef struct {
    brazen_value *value;
    int64_t channels;
    brazen_value *column; // if set, `value` is one row, and the features are their sum
} features;

// ---- The stack of convolutions that the neck and each head are ----

static features conv(bz_net *net, features x, const char *module, int64_t out, int64_t kernel) {
    const bz_conv_shape shape = {x.channels, out, kernel, .pad = kernel / 2,
                                 .replicate = kernel > 1};
    return (features){bz_conv_layer(net, x.value, module, shape), out};
}

static void refuse_word(bz_net *net, const char *kind, const char *word) {
    brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED, "its config has the unknown %s '%.40s'", kind,
                      word);
}

static brazen_value *normalize(bz_net *net, features x, const char *module, const char *kind) {
    brazen_graph *g = net->graph;
    if (strcmp(kind, "none") == 0) return x.value;
    const brazen_shape shape = BRAZEN_SHAPE(x.channels);
    bz_enter(net, module);
    if (strcmp(kind, "instance_norm") == 0) {
        brazen_value *sizes = BRAZEN_INT_LIST(g, x.channels);
        return BRAZEN_OP(g, "InstanceNormalization", x.value,
                         BRAZEN_OP(g, "Expand", brazen_scalar(g, BRAZEN_F32, 1), sizes),
                         BRAZEN_OP(g, "Expand", brazen_scalar(g, BRAZEN_F32, 0), sizes));
    }
    if (!bz_has_word("layer_norm, group_norm", kind)) refuse_word(net, "norm", kind);
    const int64_t groups = strcmp(kind, "layer_norm") == 0 ? 1 : x.channels / GROUP_WIDTH;
    brazen_value *weight = bz_parameter(net, module, "weight", shape);
    return BRAZEN_OP_WITH(g, "GroupNormalization",
                          (x.value, weight, bz_parameter(net, module, "bias", shape)),
                          BRAZEN_INTS("num_groups", groups));
}

static brazen_value *activate(bz_net *net, brazen_value *x, const char *kind) {
    brazen_graph *g = net->graph;
    if (strcmp(kind, "leaky_relu") == 0)
        return BRAZEN_OP_WITH(g, "LeakyRelu", (x), BRAZEN_FLOATS("alpha", 0.2));
    if (strcmp(kind, "silu") == 0) return BRAZEN_OP(g, "Swish", x);
    if (strcmp(kind, "elu") == 0) return BRAZEN_OP(g, "Elu", x);
    if (strcmp(kind, "relu") != 0) refuse_word(net, "activation", kind);
    return BRAZEN_OP(g, "Relu", x);
}

static features residual_block(bz_net *net, const json_t *config, features x, const char *module) {
    const char *norms[] = {bz_config_text(net, config, "res_block_in_norm", "layer_norm"),
                           bz_config_text(net, config, "res_block_hidden_norm", "group_norm")};
    const int64_t widths[] = {
        x.channels * bz_config_count(net, config, "dim_times_res_block_hidden", 1), x.channels};
    features y = x;
    for (int i = 0; i < 2; i++) {
        y.value = normalize(net, y, bz_key(net, "%s.layers.%d", module, 3 * i), norms[i]);
        bz_enter(net, module);
        y.value = activate(net, y.value, bz_config_text(net, config, "activation", "relu"));
        y = conv(net, y, bz_key(net, "%s.layers.%d", module, 3 * i + 2), widths[i], 3);
    }
    bz_enter(net, module);
    y.value = brazen_name(net->graph, BRAZEN_OP(net->graph, "Add", y.value, x.value), module);
    return y;
}

// Upstream also has resamplers that shrink, but its forward pass cannot run with them.
static features upsample(bz_net *net, features x, const char *module, const char *kind,
                         int64_t out) {
    brazen_graph *g = net->graph;
    const char *first = bz_enter(net, bz_key(net, "%s.0", module));
    int last = 1;
    if (strcmp(kind, "conv_transpose") == 0) {
        x = (features){bz_upconv_layer(net, x.value, first, x.channels, out, 2), out};
    } else if (strcmp(kind, "pixel_shuffle") == 0) {
        x = conv(net, x, first, 4 * out, 3);
        x = (features){BRAZEN_OP_WITH(g, "DepthToSpace", (x.value), BRAZEN_INTS("blocksize", 2),
                                      BRAZEN_STRING("mode", "CRD")),
                       out};
        last = 2;
    } else {
        if (!bz_has_word("nearest, bilinear", kind)) refuse_word(net, "resampler", kind);
        brazen_value *sizes = bz_sizes_of(g, x.value, 2, 4);
        x.value = bz_interpolate(g, x.value, NULL, BRAZEN_OP(g, "Add", sizes, sizes),
                                 strcmp(kind, "nearest") == 0 ? BZ_AS_NEAREST : BZ_AS_BILINEAR);
    }
    return conv(net, x, bz_key(net, "%s.%d", module, last), out, 3);
}

static void conv_stack(bz_net *net, const json_t *model, const char *name, const features *in,
                       features *out) {
    const json_t *config = bz_config_member(model, name);
    bz_config_allow(net, config,
                    "dim_in dim_out dim_res_blocks num_res_blocks resamplers activation "
                    "dim_times_res_block_hidden res_block_in_norm res_block_hidden_norm");
    if (json_array_size(bz_config_member(config, "dim_res_blocks")) != LEVELS)
        bz_refuse(net, "its config must give '%s' %d levels", name, LEVELS);
    features x = {0};
    for (int level = 0; level < LEVELS; level++) {
        const int64_t width = bz_config_count_at(net, config, "dim_res_blocks", level, 1);
        features added = in[level];
        const char *input_block = bz_key(net, "%s.input_blocks.%d", name, level);
        brazen_value *column = added.column;
        if (bz_config_count_at(net, config, "dim_in", level, 0)) {
            if (column)
                column = bz_conv_layer(net, column, input_block,
                                       (bz_conv_shape){added.channels, width, .no_bias = true});
            added = conv(net, added, input_block, width, 1);
        }
        if (level) {
            x = upsample(net, x, bz_key(net, "%s.resamplers.%d", name, level - 1),
                         bz_config_text_at(net, config, "resamplers", level - 1, ""), width);
            bz_enter(net, name);
            added.value = BRAZEN_OP(net->graph, "Add", x.value, added.value);
            if (column) added.value = BRAZEN_OP(net->graph, "Add", added.value, column);
        }
        x = (features){added.value, width};
        const int blocks = bz_config_count_at(net, config, "num_res_blocks", level, 1);
        for (int i = 0; i < blocks && !bz_net_failed(net); i++)
            x = residual_block(net, config, x, bz_key(net, "%s.res_blocks.%d.%d", name, level, i));
        const int64_t outputs = bz_config_count_at(net, config, "dim_out", level, 0);
        out[level] =
            outputs ? conv(net, x, bz_key(net, "%s.output_blocks.%d", name, level), outputs, 1) : x;
    }
}

// ---- The encoder ----

static int token_count(bz_net *net, const json_t *model) {
    const brazen_model_options *options = net->options;
    const int level = options->resolution_level ? options->resolution_level - 1 : MAX_LEVEL;
    if (level < 0 || level > MAX_LEVEL || options->num_tokens < 0 ||
        options->num_tokens > MAX_TOKENS) {
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                          "`resolution_level` takes 0 to %d, and `num_tokens` 1 to %d", MAX_LEVEL,
                          MAX_TOKENS);
        return 1;
    }
    if (options->num_tokens) return options->num_tokens;
    const int least = bz_config_count_at(net, model, "num_tokens_range", 0, 1200);
    const int most = bz_config_count_at(net, model, "num_tokens_range", 1, 3600);
    const volatile double extra =
        (double)level / MAX_LEVEL * (most - least); // rounded, as in Python
    return (int)(least + extra);
}

// round(sqrt(tokens * along / across)), with ties to even. Floats come within one of it, and whole
// numbers settle the rest: a grid one off would change every result.
static brazen_value *grid_sizes(brazen_graph *g, brazen_value *image, int tokens) {
    brazen_value *along = bz_sizes_of(g, image, 2, 4);
    brazen_value *across = BZ_JOIN(g, 0, bz_cut(g, along, 0, 1, 2), bz_cut(g, along, 0, 0, 1));
    brazen_value *area = BRAZEN_OP(g, "Mul", along, BRAZEN_INT_LIST(g, tokens));
    brazen_value *square = BRAZEN_OP(g, "Div", bz_as(g, area, "f32"), bz_as(g, across, "f32"));
    brazen_value *below = bz_as(g, BRAZEN_OP(g, "Sqrt", square), "i64");
    // Up if area / across > (below + 1/2)^2, or if they are equal and `below` is odd.
    brazen_value *one = BRAZEN_INT_LIST(g, 1), *two = BRAZEN_INT_LIST(g, 2);
    brazen_value *twice = BRAZEN_OP(g, "Add", BRAZEN_OP(g, "Mul", below, two), one);
    brazen_value *bound = BRAZEN_OP(g, "Mul", BRAZEN_OP(g, "Mul", twice, twice), across);
    area = BRAZEN_OP(g, "Mul", area, BRAZEN_INT_LIST(g, 4));
    area = BRAZEN_OP(g, "Add", area, BRAZEN_OP(g, "Mod", below, two));
    brazen_value *up = bz_as(g, BRAZEN_OP(g, "Greater", area, bound), "i64");
    return BRAZEN_OP(g, "Max", BRAZEN_OP(g, "Add", below, up), one);
}

static brazen_value *encoder_input(bz_net *net, brazen_value *image, const bz_recipe *recipe) {
    brazen_graph *g = net->graph;
    bz_enter(net, "encoder");
    brazen_value *grid = grid_sizes(g, image, recipe->tokens);
    brazen_value *x = bz_interpolate(
        g, image, NULL, BRAZEN_OP(g, "Mul", grid, BRAZEN_INT_LIST(g, recipe->multiple)),
        recipe->filter.antialias ? BZ_AS_BILINEAR_ANTIALIAS : BZ_AS_BILINEAR);
    x = BRAZEN_OP(g, "Sub", x, bz_weight(net, "encoder.image_mean", BRAZEN_SHAPE(1, 3, 1, 1)));
    x = BRAZEN_OP(g, "Div", x, bz_weight(net, "encoder.image_std", BRAZEN_SHAPE(1, 3, 1, 1)));
    return brazen_name(g, x, "encoder_input");
}

// A number means the last so many blocks. Upstream returns a list's in their own order.
static int read_taps(bz_net *net, const json_t *config, int depth, int *taps) {
    const char *key = "intermediate_layers";
    const json_t *list = bz_config_member(config, key);
    const int count =
        json_is_array(list) ? (int)json_array_size(list) : bz_config_count(net, config, key, 0);
    if (count < 1 || count > MAX_TAPS) {
        bz_refuse(net, "'%s' in its config must name 1 to %d blocks", key, MAX_TAPS);
        return 0;
    }
    for (int i = 0; i < count; i++)
        taps[i] =
            json_is_array(list) ? bz_config_count_at(net, config, key, i, 0) : depth - count + i;
    return count;
}

static features encode(bz_net *net, const json_t *config, const bz_dinov2_design *backbone,
                       brazen_value *x, brazen_value **token) {
    brazen_graph *g = net->graph;
    int taps[MAX_TAPS];
    brazen_value *tokens[MAX_TAPS];
    const int count = read_taps(net, config, backbone->encoder.depth, taps);
    brazen_value *grid = bz_run_dinov2(net, backbone, x, taps, count, tokens);
    features sum = {NULL, bz_config_count(net, config, "dim_out", (int)backbone->encoder.width)};
    for (int i = 0; i < count; i++) {
        const features planes = {bz_dinov2_planes(net, backbone, tokens[i], grid),
                                 backbone->encoder.width};
        x = conv(net, planes, bz_key(net, "encoder.output_projections.%d", i), sum.channels, 1)
                .value;
        bz_enter(net, "encoder");
        sum.value = i ? BRAZEN_OP(g, "Add", sum.value, x) : x;
    }
    *token = brazen_name(g, bz_item_along(g, count ? tokens[count - 1] : NULL, 1, 0), "cls_token");
    sum.value = brazen_name(g, sum.value, "features");
    return sum;
}

// ---- The neck's inputs ----

// Each pixel's place, across and down, with `spans` at the picture's edges. As a row and a column
// they stay small through the 1x1 convolution that reads them.
static features uv_planes(brazen_graph *g, brazen_value *sizes, brazen_value *spans) {
    brazen_value *across = bz_cell_centres(g, bz_cut(g, sizes, 0, 1, 2));
    brazen_value *down = BZ_RESHAPE(g, bz_cell_centres(g, bz_cut(g, sizes, 0, 0, 1)), -1, 1);
    brazen_value *u = bz_as(g, BZ_RESHAPE(g, BRAZEN_INT_LIST(g, 1, 0), 2, 1, 1), "f32");
    brazen_value *v = bz_as(g, BZ_RESHAPE(g, BRAZEN_INT_LIST(g, 0, 1), 2, 1, 1), "f32");
    return (features){BRAZEN_OP(g, "Mul", BRAZEN_OP(g, "Mul", across, u), spans), 2,
                      BRAZEN_OP(g, "Mul", BRAZEN_OP(g, "Mul", down, v), spans)};
}

// Only the aspect ratio comes from the image, so that photos of one grid share a plan.
static void neck_inputs(bz_net *net, brazen_value *image, features x, features *levels) {
    brazen_graph *g = net->graph;
    bz_enter(net, "uv");
    brazen_value *ratio = BRAZEN_OP(g, "Div", bz_as(g, bz_sizes_of(g, image, 3, 4), "f32"),
                                    bz_as(g, bz_sizes_of(g, image, 2, 3), "f32"));
    ratio = brazen_name(g, ratio, "aspect_ratio");
    brazen_value *one = BZ_RESHAPE(g, brazen_scalar(g, BRAZEN_F32, 1), 1);
    brazen_value *diagonal =
        BRAZEN_OP(g, "Sqrt", BRAZEN_OP(g, "Add", BRAZEN_OP(g, "Mul", ratio, ratio), one));
    brazen_value *spans =
        BZ_RESHAPE(g, BRAZEN_OP(g, "Div", BZ_JOIN(g, 0, ratio, one), diagonal), 1, 2, 1, 1);
    brazen_value *grid = bz_sizes_of(g, x.value, 2, 4);
    for (int level = 0; level < LEVELS; level++)
        levels[level] =
            uv_planes(g, BRAZEN_OP(g, "Mul", grid, BRAZEN_INT_LIST(g, 1 << level)), spans);
    brazen_value *batch = BZ_JOIN(g, 0, bz_sizes_of(g, x.value, 0, 1), BRAZEN_INT_LIST(g, 1, 1, 1));
    levels[0].value = BRAZEN_OP(g, "Add", levels[0].value, levels[0].column);
    levels[0] = (features){BZ_JOIN(g, 1, x.value, BRAZEN_OP(g, "Expand", levels[0].value, batch)),
                           x.channels + 2};
}

// ---- The heads ----

static brazen_value *finish_points(bz_net *net, brazen_value *x, const char *remap) {
    brazen_graph *g = net->graph;
    if (strcmp(remap, "sinh") == 0) {
        x = BRAZEN_OP(g, "Sinh", x);
    } else if (strcmp(remap, "linear") != 0) {
        // Choosing between whole tensors, unlike joining their parts, is a single kernel.
        brazen_value *is_z = bz_as(g, BRAZEN_INT_LIST(g, 0, 0, 1), "bool");
        brazen_value *z = BRAZEN_OP(g, "Exp", bz_cut(g, x, 3, 2, 3));
        x = BRAZEN_OP(g, "Where", is_z, z,
                      strcmp(remap, "exp") == 0 ? BRAZEN_OP(g, "Mul", x, z)
                                                : BRAZEN_OP(g, "Sinh", x));
    }
    brazen_name(g, bz_item_along(g, x, 3, 2), "depth");
    return x;
}

static brazen_value *finish_normal(brazen_graph *g, brazen_value *x) {
    brazen_value *length = BRAZEN_OP(g, "ReduceL2", x, BRAZEN_INT_LIST(g, 3));
    return BRAZEN_OP(g, "Div", x, BRAZEN_OP(g, "Max", length, brazen_scalar(g, BRAZEN_F32, 1e-12)));
}

// Adds the outputs, and returns the recipe's result, which names them.
static json_t *add_heads(bz_net *net, const json_t *model, const features *neck,
                         brazen_value *image) {
    enum { POINTS, NORMAL, MASK };
    static const char *const names[] = {"points", "normal", "mask"};
    brazen_graph *g = net->graph;
    const char *remap = bz_config_text(net, model, "remap_output", "linear");
    if (!bz_has_word("linear, exp, sinh, sinh_exp", remap)) refuse_word(net, "remap", remap);
    json_t *result = json_pack("{s:s, s:s}", "kind", "geometry", "remap", remap);
    for (int head = POINTS; head <= MASK; head++) {
        const char *name = names[head], *module = bz_key(net, "%s_head", name);
        if (!bz_config_member(model, module)) continue;
        features levels[LEVELS];
        conv_stack(net, model, module, neck, levels);
        if (levels[LEVELS - 1].channels != (head == MASK ? 1 : 3))
            bz_refuse(net, "its config gives '%s' the wrong number of outputs", module);
        brazen_value *x = brazen_name(g, levels[LEVELS - 1].value, bz_key(net, "raw_%s", name));
        result = bz_json_set(result, name, json_sprintf("raw_%s", name));
        bz_enter(net, module);
        x = bz_interpolate(g, x, NULL, bz_sizes_of(g, image, 2, 4), BZ_AS_BILINEAR);
        x = head == MASK ? bz_item_along(g, x, 1, 0) : BZ_PERMUTE(g, x, 0, 2, 3, 1);
        x = head == POINTS   ? finish_points(net, x, remap)
            : head == NORMAL ? finish_normal(g, x)
                             : BRAZEN_OP(g, "Sigmoid", x);
        brazen_output(g, name, brazen_name(g, x, name));
    }
    return result;
}

static void add_scale_head(bz_net *net, const json_t *config, brazen_value *x, int64_t width) {
    brazen_graph *g = net->graph;
    const int layers = (int)json_array_size(bz_config_member(config, "dims")) - 1;
    for (int i = 0; i < layers && !bz_net_failed(net); i++) {
        const int64_t out = bz_config_count_at(net, config, "dims", i + 1, 1);
        x = bz_linear_layer(net, i ? BRAZEN_OP(g, "Relu", x) : x,
                            bz_key(net, "scale_head.%d", 2 * i), width, out);
        width = out;
    }
    if (width != 1) bz_refuse(net, "the 'dims' of its scale head must end in 1");
    brazen_output(g, "metric_scale",
                  brazen_name(g, BRAZEN_OP(g, "Exp", bz_item_along(g, x, 1, 0)), "metric_scale"));
}

// ---- The model ----

// MoGe-3 has these keys and a refiner, and fixes in its code the remap that MoGe-2's config gives.
static void check_config(bz_net *net, const json_t *model) {
    if (bz_config_member(model, "refiner") || bz_config_member(model, "refiner_depth_resolution"))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "its config has a refiner, so it is MoGe-3, which Brazen does not run; "
                          "use a checkpoint of MoGe-2");
    if (bz_config_member(model, "points_head") && !bz_config_member(model, "remap_output"))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "its config has no 'remap_output', as is so of MoGe-3, which Brazen does "
                          "not run. If it is MoGe-2, set that to \"linear\"");
    bz_config_allow(net, model,
                    "encoder neck points_head normal_head mask_head scale_head remap_output "
                    "num_tokens_range");
    bz_config_allow(net, bz_config_member(model, "encoder"),
                    "backbone intermediate_layers dim_out");
    bz_config_allow(net, bz_config_member(model, "scale_head"), "dims");
}

static void build_from(bz_net *net, const json_t *model) {
    check_config(net, model);
    bz_dinov2_design backbone = bz_read_dinov2(net, "encoder.backbone.", NULL);
    if (net->options->onnx_compatible && !backbone.embedding.register_count)
        backbone.embedding.form = BZ_TABLE_BY_SIZE;
    bz_recipe recipe = {.input = "encoder_input",
                        .aspect_ratio = "aspect_ratio",
                        .layout = "nchw",
                        .rule = BZ_TOKENS,
                        .tokens = token_count(net, model),
                        .multiple = (int)backbone.embedding.patch,
                        .filter.antialias = !net->options->onnx_compatible};
    bz_read_weight(net, "encoder.image_mean", BRAZEN_SHAPE(1, 3, 1, 1), recipe.mean);
    bz_read_weight(net, "encoder.image_std", BRAZEN_SHAPE(1, 3, 1, 1), recipe.std);
    if (recipe.tokens < 1) bz_refuse(net, "'num_tokens_range' in its config must start above 0");
    const int64_t side = backbone.embedding.patch * llrint(sqrt(recipe.tokens));
    brazen_value *token, *image = bz_image_input(net, "image", BRAZEN_SHAPE(1, 3, side, side));
    const features x = encode(net, bz_config_member(model, "encoder"), &backbone,
                              encoder_input(net, image, &recipe), &token);
    features in[LEVELS], neck[LEVELS];
    neck_inputs(net, image, x, in);
    conv_stack(net, model, "neck", in, neck);
    json_t *result = add_heads(net, model, neck, image);
    if (bz_config_member(model, "scale_head")) {
        add_scale_head(net, bz_config_member(model, "scale_head"), token, backbone.encoder.width);
        result = bz_json_set(result, "metric_scale", json_string("metric_scale"));
    }
    if (bz_config_member(model, "points_head")) bz_annotate_recipe(net, &recipe, result);
    else json_decref(result);
}

static void build(bz_net *net) {
    json_t *model;
    brazen_error error;
    const brazen_status status =
        bz_checkpoint_setting(net->checkpoint, "model_config", &model, &error);
    if (status != BRAZEN_OK) brazen_graph_fail(net->graph, status, "%s", error.message);
    else if (model) build_from(net, model);
    else
        bz_refuse(net, "it has MoGe-2's weights but no 'model_config'; save both, as "
                       "{'model_config': ..., 'model': ...}");
    json_decref(model);
}

const bz_family bz_moge = {
    .name = "moge-2",
    .names = "moge-2",
    .upstream_group = "model",
    .original_keys = {"encoder.output_projections.0.weight", "encoder.image_mean"},
    .takes_token_options = true,
    .build = build,
};
