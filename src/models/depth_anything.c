// Depth Anything v1 and V2: a DINOv2 encoder and a DPT head.
#include "models/dinov2.h"

#include <fnmatch.h>
#include <string.h>

enum { LEVELS = 4, HEAD_WIDTH = 32, SIDE = 518 };

// Their files have the same keys and shapes, so only a name, a config or the user can tell.
static const struct variant {
    const char *name;
    const char *titles; // a pattern for the names that upstream publishes it under
    bool first_version;
    double max_depth; // in metres; 0 for relative depth
} variants[] = {
    {"depth-anything-v1",
     "depth[-_]anything[-_]@(vit[sbl]14|small-hf|base-hf|large-hf)?(.+([a-z]))", true},
    {"depth-anything-v2",
     "depth[-_]anything[-_]v2[-_]@(vit[sbgl]|small|base|large)?(-hf)?(.+([a-z]))"},
    {"depth-anything-v2-metric-indoor", "depth[-_]anything[-_]v2[-_]metric[-_]@(hypersim|indoor)*",
     false, 20},
    {"depth-anything-v2-metric-outdoor", "depth[-_]anything[-_]v2[-_]metric[-_]@(vkitti|outdoor)*",
     false, 80},
};
#define VARIANT_NAMES                                                                              \
    "depth-anything-v1, depth-anything-v2, depth-anything-v2-metric-indoor, "                      \
    "depth-anything-v2-metric-outdoor"

typedef struct {
    int taps[LEVELS];
    bool first_version, metric;
    double scale; // of the output
} design;

// ---- Telling the variant ----

static design design_of(bz_net *net, const struct variant *variant, int depth) {
    design d = {.first_version = variant->first_version,
                .metric = variant->max_depth > 0,
                .scale = variant->max_depth > 0 ? variant->max_depth : 1};
    for (int i = 0; i < LEVELS; i++)
        d.taps[i] = d.first_version ? depth - LEVELS + i : depth / LEVELS * (i + 1) - 1;
    if (!d.first_version && depth == 24) d.taps[0] = 4;
    bz_annotate_family(net, variant->name);
    return d;
}

static const struct variant *named_variant(bz_net *net) {
    const char *family = net->options->family;
    for (int i = 0; i < BZ_COUNT(variants); i++)
        if (family ? strcmp(family, variants[i].name) == 0
                   : fnmatch(variants[i].titles, net->title, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return &variants[i];
    brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                      "it is Depth Anything, whose versions have the same tensors, and neither its "
                      "name nor a config tells which; give `family` with one of " VARIANT_NAMES);
    return &variants[0];
}

static design configured_design(bz_net *net, const json_t *backbone, int depth) {
    bz_config_allow(net, net->config,
                    "backbone_config patch_size reassemble_hidden_size reassemble_factors "
                    "neck_hidden_sizes fusion_hidden_size head_in_index head_hidden_size "
                    "depth_estimation_type max_depth use_pretrained_backbone use_timm_backbone");
    bz_config_require(net, backbone, "model_type", "\"dinov2\"");
    design d = {.scale = bz_config_number(net, net->config, "max_depth", 1)};
    if (d.scale == 0) d.scale = 1;
    const char *type = bz_config_text(net, net->config, "depth_estimation_type", "relative");
    d.metric = strcmp(type, "metric") == 0;
    if (!d.metric) bz_config_require(net, net->config, "depth_estimation_type", "\"relative\"");
    bz_config_require(net, net->config, "reassemble_factors", "[4, 2, 1, 0.5]");
    bz_config_require(net, net->config, "head_in_index", "-1");
    bz_config_require(net, backbone, "apply_layernorm", "true");
    if (json_array_size(bz_config_member(backbone, "out_indices")) != LEVELS)
        bz_refuse(net, "'out_indices' in its config must have %d items", LEVELS);
    for (int i = 0; i < LEVELS; i++)
        d.taps[i] = bz_config_count_at(net, backbone, "out_indices", i, 0) - 1;
    d.first_version = d.taps[0] == depth - LEVELS;
    if (!net->options->family) {
        bz_annotate_family(net,
                           d.metric ? "depth-anything-v2-metric" : variants[!d.first_version].name);
        return d;
    }
    const design named = design_of(net, named_variant(net), depth);
    if (memcmp(named.taps, d.taps, sizeof d.taps) != 0 || named.scale != d.scale ||
        named.metric != d.metric)
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                          "its config describes another model than %s; leave out `family`",
                          net->options->family);
    return d;
}

// ---- The head ----

static brazen_value *conv3(bz_net *net, brazen_value *x, const char *module, int64_t in,
                           int64_t out) {
    return bz_conv_layer(net, x, module, (bz_conv_shape){in, out, .kernel = 3, .pad = 1});
}

// Level 0 is the finest.
static const char *level_conv(bz_net *net, int level) {
    return net->transformers ? bz_key(net, "neck.convs.%d", level)
                             : bz_key(net, "depth_head.scratch.layer%d_rn", level + 1);
}

static const char *fusion_module(bz_net *net, int level) {
    return net->transformers ? bz_key(net, "neck.fusion_stage.layers.%d", LEVELS - 1 - level)
                             : bz_key(net, "depth_head.scratch.refinenet%d", level + 1);
}

static const char *unit_module(bz_net *net, int level, int unit) {
    return bz_key(net, "%s.%s%d", fusion_module(net, level),
                  net->transformers ? "residual_layer" : "resConfUnit", unit);
}

// From the encoder's planes to `features` channels, at 4, 2, 1 or 1/2 times their size.
static brazen_value *reassemble(bz_net *net, brazen_value *x, int level, int64_t width,
                                int64_t features) {
    const char *layer = bz_key(net, "neck.reassemble_stage.layers.%d", level);
    const char *project = net->transformers ? bz_key(net, "%s.projection", layer)
                                            : bz_key(net, "depth_head.projects.%d", level);
    const char *resize = net->transformers ? bz_key(net, "%s.resize", layer)
                                           : bz_key(net, "depth_head.resize_layers.%d", level);
    const int64_t channels =
        bz_agreed_size(net, project, bz_key(net, "%s.weight", level_conv(net, level)), 1);
    x = bz_conv_layer(net, x, project, (bz_conv_shape){width, channels});
    if (level < 2) x = bz_upconv_layer(net, x, resize, channels, channels, 4 >> level);
    if (level == 3)
        x = bz_conv_layer(net, x, resize,
                          (bz_conv_shape){channels, channels, .kernel = 3, .stride = 2, .pad = 1});
    return bz_conv_layer(
        net, x, level_conv(net, level),
        (bz_conv_shape){channels, features, .kernel = 3, .pad = 1, .no_bias = true});
}

static brazen_value *residual_unit(bz_net *net, brazen_value *x, const char *module,
                                   int64_t features) {
    brazen_value *y = x;
    for (int i = 1; i <= 2; i++) {
        bz_enter(net, module);
        y = conv3(net, BRAZEN_OP(net->graph, "Relu", y),
                  bz_key(net, "%s.%s%d", module, net->transformers ? "convolution" : "conv", i),
                  features, features);
    }
    bz_enter(net, module);
    return brazen_name(net->graph, BRAZEN_OP(net->graph, "Add", y, x), module);
}

static brazen_value *fuse(bz_net *net, brazen_value **levels, int64_t features) {
    brazen_graph *g = net->graph;
    brazen_value *x = levels[LEVELS - 1];
    bz_skip_weights(net, bz_key(net, "%s.", unit_module(net, LEVELS - 1, 1)));
    for (int level = LEVELS - 1; level >= 0; level--) {
        const char *module = fusion_module(net, level);
        if (level < LEVELS - 1) {
            brazen_value *side =
                residual_unit(net, levels[level], unit_module(net, level, 1), features);
            bz_enter(net, module);
            x = BRAZEN_OP(g, "Add", x, side);
        }
        x = residual_unit(net, x, unit_module(net, level, 2), features);
        bz_enter(net, module);
        brazen_value *sizes = bz_sizes_of(g, level ? levels[level - 1] : x, 2, 4);
        if (!level) sizes = BRAZEN_OP(g, "Add", sizes, sizes);
        x = bz_interpolate(g, x, NULL, sizes, BZ_AS_BILINEAR_CORNERS);
        x = bz_conv_layer(
            net, x, bz_key(net, "%s.%s", module, net->transformers ? "projection" : "out_conv"),
            (bz_conv_shape){features, features});
    }
    return x;
}

static brazen_value *predict(bz_net *net, const design *d, brazen_value *x, int64_t features,
                             brazen_value *sizes) {
    static const char *const layouts[][3] = {{"depth_head.scratch.output_conv1",
                                              "depth_head.scratch.output_conv2.0",
                                              "depth_head.scratch.output_conv2.2"},
                                             {"head.conv1", "head.conv2", "head.conv3"}};
    const char *const *convs = layouts[net->transformers];
    brazen_graph *g = net->graph;
    const int64_t hidden = bz_config_count(net, net->config, "head_hidden_size", HEAD_WIDTH);
    x = conv3(net, x, convs[0], features, features / 2);
    bz_enter(net, net->transformers ? "head" : "depth_head");
    x = conv3(net, bz_interpolate(g, x, NULL, sizes, BZ_AS_BILINEAR_CORNERS), convs[1],
              features / 2, hidden);
    x = bz_conv_layer(net, BRAZEN_OP(g, "Relu", x), convs[2], (bz_conv_shape){hidden, 1});
    x = BRAZEN_OP(g, d->metric ? "Sigmoid" : "Relu", x);
    if (d->scale != 1) x = BRAZEN_OP(g, "Mul", x, brazen_scalar(g, BRAZEN_F32, d->scale));
    return bz_item_along(g, x, 1, 0);
}

// ---- The model ----

static bz_recipe preprocessing(bz_net *net, int patch) {
    bz_recipe recipe = bz_imagenet_recipe(SIDE, 0, BZ_BICUBIC);
    recipe.rule = net->transformers ? BZ_LEAST_CHANGE : BZ_COVER;
    recipe.multiple = patch;
    recipe.filter.antialias = recipe.filter.uint8 = net->transformers;
    bz_read_preprocessing(net, &recipe);
    return recipe;
}

static json_t *describe_depth(const bz_net *net, const design *d) {
    return json_pack("{s:s, s:s, s:b, s:s, s:b, s:s}", "kind", "depth", "output", "output",
                     "metric", d->metric, "filter", net->transformers ? "bicubic" : "bilinear",
                     "align_corners", !net->transformers && !d->first_version, "colours",
                     d->first_version ? "inferno" : "spectral");
}

static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    const json_t *backbone =
        net->transformers ? bz_config_member(net->config, "backbone_config") : NULL;
    const bz_dinov2_design dinov2 =
        bz_read_dinov2(net, net->transformers ? "backbone." : "pretrained.", backbone);
    const design d = backbone ? configured_design(net, backbone, dinov2.encoder.depth)
                              : design_of(net, named_variant(net), dinov2.encoder.depth);
    const bz_recipe recipe = preprocessing(net, (int)dinov2.embedding.patch);
    brazen_value *levels[LEVELS], *image = bz_image_input(net, "input", bz_usual_shape(&recipe));
    brazen_value *grid = bz_run_dinov2(net, &dinov2, image, d.taps, LEVELS, levels);
    const char *unit =
        bz_key(net, "%s.%s1", unit_module(net, 0, 1), net->transformers ? "convolution" : "conv");
    const int64_t features =
        bz_agreed_size(net, unit, bz_key(net, "%s.weight", level_conv(net, 0)), 0);
    for (int i = 0; i < LEVELS; i++)
        levels[i] = reassemble(net, bz_dinov2_planes(net, &dinov2, levels[i], grid), i,
                               dinov2.encoder.width, features);
    brazen_value *sizes = BRAZEN_OP(g, "Mul", grid, BRAZEN_INT_LIST(g, dinov2.embedding.patch));
    brazen_output(g, "output", predict(net, &d, fuse(net, levels, features), features, sizes));
    bz_annotate_multiple(net, dinov2.embedding.patch);
    bz_annotate_recipe(net, &recipe, describe_depth(net, &d));
}

const bz_family bz_depth_anything = {
    .name = "depth-anything",
    .names = VARIANT_NAMES,
    .original_keys = {"depth_head.scratch.layer1_rn.weight", "depth_head.projects.0.weight"},
    .transformers_keys = {"neck.convs.0.weight", "neck.fusion_stage.layers.0.projection.weight"},
    .model_types = "depth_anything",
    .classes = "DepthAnythingForDepthEstimation",
    .build = build,
};
