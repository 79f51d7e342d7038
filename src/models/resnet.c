// ResNet, also wide and grouped (ResNeXt), with the keys of torchvision and timm or of
// transformers.
#include "models/family.h"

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

static unit main_unit(bz_net *net, const char *block, int index) {
    if (net->transformers) return unit_in(net, bz_key(net, "%s.layer.%d", block, index));
    return (unit){bz_key(net, "%s.conv%d", block, index + 1),
                  bz_key(net, "%s.bn%d", block, index + 1)};
}

static unit shortcut_unit(bz_net *net, const char *block) {
    if (net->transformers) return unit_in(net, bz_key(net, "%s.shortcut", block));
    return (unit){bz_key(net, "%s.downsample.0", block), bz_key(net, "%s.downsample.1", block)};
}

static const char *stage_key(bz_net *net, int stage) {
    return net->transformers ? bz_key(net, "resnet.encoder.stages.%d.layers", stage)
                             : bz_key(net, "layer%d", stage + 1);
}

static int64_t width_of(bz_net *net, unit names) {
    return bz_agreed_size(net, names.norm, bz_key(net, "%s.weight", names.conv), 0);
}

static features conv_norm(bz_net *net, features x, unit names, bz_conv_shape conv) {
    conv.in = x.channels;
    conv.out = width_of(net, names);
    conv.pad = conv.kernel / 2;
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

static features block(const resnet *r, features x, const char *name, int64_t stride) {
    bz_net *net = r->net;
    const int units = r->bottleneck ? 3 : 2, strided = r->bottleneck && !r->stride_first;
    features y = x;
    for (int i = 0; i < units; i++) {
        if (i) y.value = BRAZEN_OP(net->graph, "Relu", y.value);
        y = conv_norm(net, y, main_unit(net, name, i),
                      (bz_conv_shape){.kernel = r->bottleneck && i != 1 ? 1 : 3,
                                      .stride = i == strided ? stride : 1,
                                      .groups = i == 1 ? r->groups : 1});
    }
    if (stride > 1 || x.channels != y.channels)
        x = conv_norm(net, x, shortcut_unit(net, name), (bz_conv_shape){.stride = stride});
    bz_enter(net, name);
    y.value = BRAZEN_OP(net->graph, "Relu", BRAZEN_OP(net->graph, "Add", y.value, x.value));
    return (features){brazen_name(net->graph, y.value, name), y.channels};
}

// timm has many variants with these keys and other maths, such as resnetblur50.
static void check_config(bz_net *net) {
    bz_config_require(net, net->config, "hidden_act", "\"relu\"");
    bz_config_require(net, net->config, "global_pool", "\"avg\"");
    bz_check_timm_arguments(net);
    const char *name = bz_config_text(net, net->config, "architecture", NULL);
    if (name && fnmatch("?(wide_)resne?(x)t+([0-9])?(_2|_+([0-9])x+([0-9])d)", name, FNM_EXTMATCH))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it is timm's '%.60s', which is no plain ResNet; export it to ONNX",
                          name);
}

static resnet read_design(bz_net *net) {
    const char *first = bz_key(net, "%s.0", stage_key(net, 0));
    const unit last = main_unit(net, first, 2), middle = main_unit(net, first, 1);
    resnet r = {.net = net, .groups = 1};
    r.bottleneck = bz_has_weight(net, bz_key(net, "%s.weight", last.conv)) ||
                   bz_has_weight(net, bz_key(net, "%s.weight", last.norm));
    r.stride_first = bz_config_flag(net, net->config, "downsample_in_bottleneck", false);
    if (!r.bottleneck) return r;
    const int64_t width = width_of(net, middle);
    const int64_t each = bz_weight_size(net, bz_key(net, "%s.weight", middle.conv), 1);
    if (width % each == 0) r.groups = width / each;
    return r;
}

// torchvision's V2 weights were evaluated with less margin, and only their names tell them apart.
static bz_preprocessing preprocessing(bz_net *net) {
    static const char *const second_weights[] = {"-11ad3fa6", "-cd907fc2", "-f82ba261",
                                                 "-1a0047aa", "-110c445d", "-173b62eb",
                                                 "-9ba9bcbe", "-d733dc28"};
    int short_side = 256;
    for (int i = 0; i < BZ_COUNT(second_weights); i++)
        if (strstr(net->title, second_weights[i])) short_side = 232;
    bz_preprocessing way = bz_imagenet_preprocessing(short_side, 224, net->transformers);
    bz_read_preprocessing(net, &way);
    return way;
}

static features stem(bz_net *net, brazen_value *image) {
    const unit names =
        net->transformers ? unit_in(net, "resnet.embedder.embedder") : (unit){"conv1", "bn1"};
    features x =
        conv_norm(net, (features){image, 3}, names, (bz_conv_shape){.kernel = 7, .stride = 2});
    x.value = BRAZEN_OP(net->graph, "Relu", x.value);
    const char *pool = bz_enter(net, net->transformers ? "resnet.embedder.pooler" : "maxpool");
    x.value = BRAZEN_OP_WITH(net->graph, "MaxPool", (x.value), BRAZEN_INTS("kernel_shape", 3, 3),
                             BRAZEN_INTS("strides", 2, 2), BRAZEN_INTS("pads", 1, 1, 1, 1));
    return (features){brazen_name(net->graph, x.value, pool), x.channels};
}

static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    check_config(net);
    const resnet r = read_design(net);
    const bz_preprocessing way = preprocessing(net);
    features x = stem(net, bz_image_input(net, "input", bz_photo_shape(&way)));
    const bool strides_early = bz_config_flag(net, net->config, "downsample_in_first_stage", false);
    const int stages =
        net->transformers
            ? (int)bz_max(bz_count_modules(net, "resnet.encoder.stages"),
                          (int)json_array_size(bz_config_member(net->config, "depths")))
            : STAGES;
    for (int stage = 0; stage < stages && !bz_net_failed(net); stage++) {
        const char *list = stage_key(net, stage);
        const int blocks = bz_config_count_at(net, net->config, "depths", stage,
                                              (int)bz_max(bz_count_modules(net, list), 1));
        for (int i = 0; i < blocks && !bz_net_failed(net); i++)
            x = block(&r, x, bz_key(net, "%s.%d", list, i), !i && (stage || strides_early) ? 2 : 1);
    }
    bz_enter(net, net->transformers ? "resnet.pooler" : "avgpool");
    x.value = BRAZEN_OP(g, "Flatten", BRAZEN_OP(g, "GlobalAveragePool", x.value));
    brazen_name(g, x.value, "features");
    const char *head = net->transformers ? "classifier.1" : "fc";
    brazen_output(g, "logits", bz_classifier_layer(net, x.value, head, x.channels));
    bz_annotate_recipe(net, &way, BZ_CLASSIFIER_RECIPE);
}

const bz_family bz_resnet = {
    .name = "resnet",
    .names = "resnet",
    .original_keys = {"layer1.0.conv1.weight", "layer4.0.bn1.running_var"},
    .transformers_keys = {"resnet.embedder.embedder.convolution.weight",
                          "resnet.embedder.embedder.normalization.running_var"},
    .model_types = "resnet",
    .build = build,
};
