// ResNet, also wide and grouped (ResNeXt), with the keys of torchvision and timm or of
// transformers.
#include "models/resnet.h"

#include "base/number.h"

#include <fnmatch.h>
#include <string.h>

enum { STAGES = 4 };

typedef struct {
    brazen_value *value;
    int64_t channels;
} features;

typedef struct {
    bz_net *net;
    const bz_resnet_design *design;
    bool bottleneck;
    bool stride_first; // the paper's v1, which strides in a bottleneck's 1x1 convolution
    int64_t groups;
} resnet;

// A convolution and its BatchNorm.
typedef struct {
    const char *conv, *norm;
} unit;

static unit unit_in(bz_net *net, const char *module) {
    return (unit){bz_key(net, "%s.convolution", module), bz_key(net, "%s.normalization", module)};
}

static unit main_unit(const resnet *r, const char *block, int index) {
    bz_net *net = r->net;
    if (r->design->transformers) return unit_in(net, bz_key(net, "%s.layer.%d", block, index));
    return (unit){bz_key(net, "%s.conv%d", block, index + 1),
                  bz_key(net, "%s.bn%d", block, index + 1)};
}

static unit shortcut_unit(const resnet *r, const char *block) {
    bz_net *net = r->net;
    if (r->design->transformers) return unit_in(net, bz_key(net, "%s.shortcut", block));
    return (unit){bz_key(net, "%s.downsample.0", block), bz_key(net, "%s.downsample.1", block)};
}

static const char *key_of(const resnet *r, const char *original, const char *in_transformers) {
    return bz_key(r->net, "%s%s", r->design->prefix,
                  r->design->transformers ? in_transformers : original);
}

static const char *stage_key(const resnet *r, int stage) {
    return key_of(r, bz_key(r->net, "layer%d", stage + 1),
                  bz_key(r->net, "encoder.stages.%d.layers", stage));
}

static int64_t width_of(bz_net *net, unit names) {
    return bz_agreed_size(net, names.norm, bz_key(net, "%s.weight", names.conv), 0);
}

static features conv_norm(bz_net *net, features x, unit names, bz_conv_shape conv) {
    conv.in = x.channels;
    conv.out = width_of(net, names);
    conv.pad = conv.kernel / 2 * bz_max(conv.dilation, 1);
    conv.no_bias = true;
    brazen_value *in[5] = {bz_conv_layer(net, x.value, names.conv, conv)};
    bz_enter(net, names.norm);
    static const char *const tensors[] = {"weight", "bias", "running_mean", "running_var"};
    for (int i = 0; i < BZ_COUNT(tensors); i++)
        in[1 + i] = bz_parameter(net, names.norm, tensors[i], BRAZEN_SHAPE(conv.out));
    bz_skip_weights(net, bz_key(net, "%s.num_batches_tracked", names.norm));
    brazen_value *y =
        BRAZEN_OP(net->graph, "BatchNormalization", in[0], in[1], in[2], in[3], in[4]);
    return (features){brazen_name(net->graph, y, names.norm), conv.out};
}

// A block that `dilates` has the stride of 1, and dilates its convolutions after the one that would
// have had `stride`.
static features block(const resnet *r, features x, const char *name, int64_t stride, bool dilates) {
    bz_net *net = r->net;
    const int units = r->bottleneck ? 3 : 2, strided = r->bottleneck && !r->stride_first;
    const int64_t used_stride = dilates ? 1 : stride;
    features y = x;
    for (int i = 0; i < units; i++) {
        if (i) y.value = BRAZEN_OP(net->graph, "Relu", y.value);
        const int64_t kernel = r->bottleneck && i != 1 ? 1 : 3;
        const bool is_dilated = dilates && kernel > 1 && (stride == 1 || i > strided);
        y = conv_norm(net, y, main_unit(r, name, i),
                      (bz_conv_shape){.kernel = kernel,
                                      .stride = i == strided ? used_stride : 1,
                                      .groups = i == 1 ? r->groups : 1,
                                      .dilation = is_dilated ? 2 : 1});
    }
    if (used_stride > 1 || x.channels != y.channels)
        x = conv_norm(net, x, shortcut_unit(r, name), (bz_conv_shape){.stride = used_stride});
    bz_enter(net, name);
    y.value = BRAZEN_OP(net->graph, "Relu", BRAZEN_OP(net->graph, "Add", y.value, x.value));
    return (features){brazen_name(net->graph, y.value, name), y.channels};
}

static resnet read_blocks(bz_net *net, const bz_resnet_design *design) {
    resnet r = {net, design, .groups = 1};
    const char *first = bz_key(net, "%s.0", stage_key(&r, 0));
    const unit last = main_unit(&r, first, 2), middle = main_unit(&r, first, 1);
    r.bottleneck = bz_has_weight(net, bz_key(net, "%s.weight", last.conv)) ||
                   bz_has_weight(net, bz_key(net, "%s.weight", last.norm));
    r.stride_first = bz_config_flag(net, design->config, "downsample_in_bottleneck", false);
    if (!r.bottleneck) return r;
    const int64_t width = width_of(net, middle);
    const int64_t each = bz_weight_size(net, bz_key(net, "%s.weight", middle.conv), 1);
    if (width % each == 0) r.groups = width / each;
    return r;
}

static features stem(const resnet *r, brazen_value *image) {
    bz_net *net = r->net;
    const unit names = {key_of(r, "conv1", "embedder.embedder.convolution"),
                        key_of(r, "bn1", "embedder.embedder.normalization")};
    features x =
        conv_norm(net, (features){image, 3}, names, (bz_conv_shape){.kernel = 7, .stride = 2});
    x.value = BRAZEN_OP(net->graph, "Relu", x.value);
    const char *pool = bz_enter(net, key_of(r, "maxpool", "embedder.pooler"));
    x.value = BRAZEN_OP_WITH(net->graph, "MaxPool", (x.value), BRAZEN_INTS("kernel_shape", 3, 3),
                             BRAZEN_INTS("strides", 2, 2), BRAZEN_INTS("pads", 1, 1, 1, 1));
    return (features){brazen_name(net->graph, x.value, pool), x.channels};
}

brazen_value *bz_run_resnet(bz_net *net, const bz_resnet_design *design, brazen_value *image,
                            int64_t *channels) {
    const json_t *config = design->config;
    bz_config_allow(net, config,
                    "num_channels embedding_size hidden_sizes depths layer_type hidden_act "
                    "downsample_in_first_stage downsample_in_bottleneck out_features out_indices");
    bz_config_require(net, config, "hidden_act", "\"relu\"");
    const resnet r = read_blocks(net, design);
    features x = stem(&r, image);
    const bool strides_early = bz_config_flag(net, config, "downsample_in_first_stage", false);
    const int stages = design->transformers
                           ? (int)bz_max(bz_count_modules(net, key_of(&r, "", "encoder.stages")),
                                         (int)json_array_size(bz_config_member(config, "depths")))
                           : STAGES;
    for (int stage = 0; stage < stages && !bz_net_failed(net); stage++) {
        const char *list = stage_key(&r, stage);
        const int blocks = bz_config_count_at(net, config, "depths", stage,
                                              (int)bz_max(bz_count_modules(net, list), 1));
        const bool dilates = design->dilates_last_stage && stage == stages - 1;
        for (int i = 0; i < blocks && !bz_net_failed(net); i++)
            x = block(&r, x, bz_key(net, "%s.%d", list, i), !i && (stage || strides_early) ? 2 : 1,
                      dilates);
    }
    *channels = x.channels;
    return x.value;
}

// ---- Telling torchvision's from other networks with these tensors ----

// Its published files end in the start of their SHA-256. The second weights were evaluated with
// less margin.
#define FIRST_WEIGHTS                                                                              \
    "f37072fd 5c106cde b627a593 333f7ec4 0676ba61 19c8e357 63fe2227 5d3b4d8f 394f9c45 b121ed2d "   \
    "7cdf4587 8ba56ff5 95faca4d 32ee1156"
#define SECOND_WEIGHTS "11ad3fa6 cd907fc2 f82ba261 1a0047aa 110c445d 173b62eb 9ba9bcbe d733dc28"

static bool is_published_as(bz_net *net, const char *hashes) {
    const char *dash = strrchr(net->title, '-');
    return dash && bz_has_word(hashes, bz_key(net, "%.8s", dash + 1));
}

// Its modules. A whole pickled one also shows its class, and the settings that no tensor does.
static const struct {
    const char *names, *classes, *settings; // fnmatch patterns, and JSON
} torchvision_modules[] = {
    {"", "torchvision.models.resnet.ResNet", "{}"},
    {"layer[1-4]?(.0.downsample)", "torch.*.Sequential", "{}"},
    {"layer[1-4].+([0-9])", "torchvision.models.resnet.@(BasicBlock|Bottleneck)", "{}"},
    {"conv1", "torch.*.Conv2d", "{\"stride\": [2, 2], \"padding\": [3, 3]}"},
    {"layer[2-4].0.downsample.0", "torch.*.Conv2d", "{\"stride\": [2, 2]}"},
    {"layer[1-4].+([0-9]).@(conv[1-3]|downsample.0)", "torch.*.Conv2d", "{\"dilation\": [1, 1]}"},
    {"?(layer[1-4].+([0-9]).)@(bn[1-3]|downsample.1)", "torch.*.BatchNorm2d", "{\"eps\": 1e-5}"},
    {"?(layer[1-4].+([0-9]).)relu", "torch.*.ReLU", "{}"},
    {"maxpool", "torch.*.MaxPool2d", "{\"kernel_size\": 3, \"stride\": 2, \"ceil_mode\": false}"},
    {"avgpool", "torch.*.@(Adaptive|)AvgPool2d", "{}"},
    {"fc", "torch.*.Linear", "{}"},
};

static bool has_settings(bz_net *net, const bz_stored_module *module, const char *settings) {
    json_t *wanted = bz_net_checked(net, json_loads(settings, 0, NULL)), *value;
    const char *key;
    bool has_all = true;
    json_object_foreach(wanted, key, value) {
        json_t *stored = bz_module_setting(module, key);
        has_all = has_all && json_equal(stored, value);
        json_decref(stored);
    }
    json_decref(wanted);
    return has_all;
}

static bool is_torchvisions(bz_net *net, const bz_stored_module *module, const char *name) {
    for (int i = 0; i < BZ_COUNT(torchvision_modules); i++) {
        if (fnmatch(torchvision_modules[i].names, name, FNM_EXTMATCH) != 0) continue;
        if (!module->class_name) return true;
        // The paper's v1 strides in a bottleneck's first convolution.
        const bool is_first_of_three =
            fnmatch("layer*.conv1", name, 0) == 0 &&
            bz_has_weight(net, bz_key(net, "%.*s3.weight", (int)strlen(name) - 1, name));
        return fnmatch(torchvision_modules[i].classes, module->class_name, FNM_EXTMATCH) == 0 &&
               has_settings(net, module, torchvision_modules[i].settings) &&
               (!is_first_of_three || has_settings(net, module, "{\"stride\": [1, 1]}"));
    }
    return false;
}

// timm's ResNets have these keys too, with any activation, stride and antialiasing.
static const char *find_doubt(bz_net *net) {
    if (is_published_as(net, FIRST_WEIGHTS " " SECOND_WEIGHTS)) return NULL;
    int index = 0, landmarks = 0;
    const char *name;
    for (const bz_stored_module *module; (module = bz_next_module(net, &index, &name));) {
        if (!is_torchvisions(net, module, name))
            return bz_key(net, "its module '%.60s' is not as in torchvision's v1.5",
                          *name ? name : module->class_name);
        landmarks += bz_has_word("relu maxpool avgpool", name);
    }
    return landmarks >= 3 ? NULL : "nothing in the file shows that it is torchvision's v1.5";
}

// ---- The model ----

static bz_recipe preprocessing(bz_net *net) {
    const int short_side = is_published_as(net, SECOND_WEIGHTS) ? 232 : 256;
    bz_recipe recipe =
        bz_imagenet_recipe(short_side, 224, net->transformers ? BZ_BICUBIC : BZ_BILINEAR);
    if (net->transformers) recipe.crop_rounding = BZ_CROP_FLOOR;
    bz_read_preprocessing(net, &recipe);
    return recipe;
}

// Without a classifier, the outputs have the names and shapes of transformers' ResNetModel.
static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    bz_config_require(net, net->config, "global_pool", "\"avg\"");
    bz_check_timm_arguments(net);
    const bool classifies = net->transformers ? bz_count_modules(net, "resnet.encoder.stages")
                                              : bz_config_count(net, net->config, "num_classes", 1);
    bz_resnet_design design = {""};
    if (net->transformers)
        design = (bz_resnet_design){classifies ? "resnet." : "", true, net->config};
    const bz_recipe recipe = preprocessing(net);
    int64_t channels = 0;
    brazen_value *planes = bz_run_resnet(
        net, &design, bz_image_input(net, "input", bz_usual_shape(&recipe)), &channels);
    bz_enter(net, net->transformers ? bz_key(net, "%spooler", design.prefix) : "avgpool");
    brazen_value *x = BRAZEN_OP(g, "GlobalAveragePool", planes);
    if (!classifies) {
        brazen_output(g, "last_hidden_state", planes);
        brazen_output(g, "pooler_output", x);
        bz_annotate_recipe(net, &recipe, bz_describe_embedding("pooler_output"));
        return;
    }
    x = brazen_name(g, BRAZEN_OP(g, "Flatten", x), "features");
    const char *head = net->transformers ? "classifier.1" : "fc";
    brazen_output(g, "logits", bz_classifier_layer(net, x, head, channels));
    bz_annotate_recipe(net, &recipe, bz_describe_classes(net, "logits"));
}

const bz_family bz_resnet = {
    .name = "resnet",
    .names = "resnet",
    .original_keys = {"layer1.0.conv1.weight", "layer4.0.bn1.running_var"},
    .transformers_keys = {"resnet.embedder.embedder.convolution.weight",
                          "resnet.embedder.embedder.normalization.running_var",
                          "embedder.embedder.convolution.weight"},
    .model_types = "resnet",
    .classes = "ResNet@(Model|ForImageClassification)",
    .timm_architectures = "?(wide_)resne?(x)t+([0-9])?(_2|_+([0-9])x+([0-9])d)",
    .find_doubt = find_doubt,
    .checks_modules = true,
    .build = build,
};
