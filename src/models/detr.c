// DETR, as transformers has it: a ResNet, an encoder, and a decoder whose queries become boxes.
#include "models/encoder.h"
#include "models/patches.h"
#include "models/resnet.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

enum { USUAL_SIDE = 800, BOX_LAYERS = 3, LONGEST_PERIOD = 10000 };

static void check_config(bz_net *net) {
    bz_config_allow(net, net->config,
                    "backbone backbone_config backbone_kwargs use_timm_backbone "
                    "use_pretrained_backbone dilation num_channels d_model num_queries "
                    "encoder_layers encoder_attention_heads encoder_ffn_dim decoder_layers "
                    "decoder_attention_heads decoder_ffn_dim activation_function "
                    "position_embedding_type num_hidden_layers max_position_embeddings "
                    "scale_embedding auxiliary_loss class_cost bbox_cost giou_cost eos_coefficient "
                    "bbox_loss_coefficient giou_loss_coefficient dice_loss_coefficient "
                    "mask_loss_coefficient");
    bz_config_require(net, net->config, "position_embedding_type", "\"sine\"");
    bz_config_require(net, net->config, "scale_embedding", "false");
}

// ---- The backbone ----

// `settings` are the arguments of timm's create_model.
static void read_timm_backbone(bz_net *net, const char *name, const json_t *settings,
                               int usual_stride, bz_resnet_design *design) {
    bz_config_allow(net, settings,
                    "backbone features_only freeze_batch_norm_2d in_chans num_channels "
                    "out_features out_indices output_stride use_pretrained_backbone");
    const int stride = bz_config_count(net, settings, "output_stride", usual_stride);
    if (fnmatch(bz_resnet.timm_architectures, name, FNM_EXTMATCH) != 0 ||
        (stride != 16 && stride != 32))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "its backbone is '%.60s' at a stride of %d, and the built-in DETR has "
                          "only plain ResNets at 32 or 16; use brazen.compile or ONNX",
                          name, stride);
    design->dilates_last_stage = stride == 16;
}

static bz_resnet_design read_backbone(bz_net *net) {
    const json_t *nested = bz_config_member(net->config, "backbone_config");
    const char *type = bz_config_text(net, nested, "model_type", "timm_backbone");
    bz_resnet_design design = {.prefix = "model.backbone.conv_encoder.model."};
    if (!bz_has_weight(net, bz_key(net, "%sconv1.weight", design.prefix)) &&
        !bz_count_modules(net, bz_key(net, "%sencoder.stages", design.prefix)))
        design.prefix = "model.backbone.model."; // a state dict's, since transformers 5
    if (strcmp(type, "resnet") == 0) {
        design.transformers = true;
        design.config = nested;
    } else if (nested) {
        read_timm_backbone(net, bz_config_text(net, nested, "backbone", type), nested, 32, &design);
    } else {
        read_timm_backbone(net, bz_config_text(net, net->config, "backbone", "resnet50"),
                           bz_config_member(net->config, "backbone_kwargs"),
                           bz_config_flag(net, net->config, "dilation", false) ? 16 : 32, &design);
    }
    return design;
}

// ---- The transformer ----

// [patches,width]: for the row and then the column, sines and cosines in turn of its place, which
// goes up to 2 pi.
static brazen_value *sine_positions(brazen_graph *g, brazen_value *grid, int64_t width) {
    brazen_value *axes[2], *one = brazen_scalar(g, BRAZEN_F32, 1);
    for (int axis = 0; axis < 2; axis++) {
        brazen_value *count = bz_as(g, bz_item_along(g, grid, 0, axis), "f32");
        brazen_value *places = BRAZEN_OP(g, "Range", one, BRAZEN_OP(g, "Add", count, one), one);
        places = BRAZEN_OP(g, "Div", places,
                           BRAZEN_OP(g, "Add", count, brazen_scalar(g, BRAZEN_F32, 1e-6)));
        places = BRAZEN_OP(g, "Mul", places, brazen_scalar(g, BRAZEN_F32, 2 * M_PI));
        brazen_value *angles = bz_position_angles(g, places, LONGEST_PERIOD, width / 4);
        angles = BZ_RESHAPE(g, angles, 0, 0, 1);
        axes[axis] = BZ_JOIN(g, 2, BRAZEN_OP(g, "Sin", angles), BRAZEN_OP(g, "Cos", angles));
        axes[axis] = BZ_RESHAPE(g, axes[axis], 0, -1);
    }
    return bz_join_axes(g, axes[0], axes[1], grid);
}

// Whether the keys are those of a state dict since transformers 5, and not save_pretrained's.
static bool has_newer_keys(const bz_net *net) {
    return bz_has_weight(net, "model.encoder.layers.0.mlp.fc1.weight");
}

static bz_attention_keys attention_keys(bz_net *net, const char *module) {
    return (bz_attention_keys){
        .norm = bz_key(net, "%s_layer_norm", module),
        .module = module,
        .query = bz_key(net, "%s.q_proj", module),
        .key = bz_key(net, "%s.k_proj", module),
        .value = bz_key(net, "%s.v_proj", module),
        .output = bz_key(net, "%s.%s", module, has_newer_keys(net) ? "o_proj" : "out_proj")};
}

// `half` is "encoder" or "decoder".
static bz_encoder read_half(bz_net *net, const char *half, int64_t width) {
    const bool is_newer = has_newer_keys(net);
    const bz_encoder encoder = {
        .blocks = bz_key(net, "model.%s.layers", half),
        .attention = attention_keys(net, "self_attn"),
        .mlp = {.norm = "final_layer_norm",
                .in = is_newer ? "mlp.fc1" : "fc1",
                .out = is_newer ? "mlp.fc2" : "fc2"},
        .width = width,
        .heads = bz_config_count(net, net->config, bz_key(net, "%s_attention_heads", half), 8),
        .depth = bz_config_count(net, net->config, bz_key(net, "%s_layers", half), 6),
        .epsilon = 1e-5,
        .activation = bz_read_activation(net, net->config, "activation_function", BZ_ACT_RELU),
        .norms_after = true};
    bz_check_encoder(net, &encoder);
    return encoder;
}

static brazen_value *decode(bz_net *net, const bz_encoder *encoder, brazen_value *memory) {
    brazen_graph *g = net->graph;
    const int64_t width = encoder->width;
    const int64_t queries = bz_config_count(net, net->config, "num_queries", 100);
    bz_encoder decoder = read_half(net, "decoder", width);
    bz_enter(net, "model.decoder");
    decoder.positions = bz_parameter(net, "model.query_position_embeddings", "weight",
                                     BRAZEN_SHAPE(queries, width));
    bz_encoder across = decoder;
    across.attention = attention_keys(net, "encoder_attn");
    across.memory = memory;
    across.memory_positions = encoder->positions;
    brazen_value *x = BRAZEN_OP(g, "Expand", brazen_scalar(g, BRAZEN_F32, 0),
                                BRAZEN_INT_LIST(g, 1, queries, width));
    x = bz_for_each_of(g, x, memory);
    for (int i = 0; i < decoder.depth && !bz_net_failed(net); i++) {
        const char *name = bz_block_key(net, &decoder, i);
        x = bz_attention_sublayer(net, &decoder, x, name);
        x = bz_attention_sublayer(net, &across, x, name);
        x = brazen_name(g, bz_mlp_sublayer(net, &decoder, x, name), name);
    }
    return bz_encoder_norm(net, &decoder, x, "model.decoder", "layernorm");
}

// The last class is "no object". A box is its centre, width and height, as shares of the photo.
static void add_heads(bz_net *net, brazen_value *x, int64_t width) {
    brazen_graph *g = net->graph;
    const int64_t classes = bz_weight_size(net, "class_labels_classifier.weight", 0);
    bz_annotate_labels(net, classes - 1);
    brazen_output(g, "logits", bz_linear_layer(net, x, "class_labels_classifier", width, classes));
    for (int i = 0; i < BOX_LAYERS; i++)
        x = bz_linear_layer(net, i ? BRAZEN_OP(g, "Relu", x) : x,
                            bz_key(net, "bbox_predictor.layers.%d", i), width,
                            i + 1 < BOX_LAYERS ? width : 4);
    brazen_output(g, "pred_boxes", BRAZEN_OP(g, "Sigmoid", x));
}

static void build(bz_net *net) {
    brazen_graph *g = net->graph;
    check_config(net);
    const bz_resnet_design backbone = read_backbone(net);
    const int64_t width = bz_config_count(net, net->config, "d_model", 256);
    if (width % 4) bz_refuse(net, "'d_model' in its config is no multiple of 4");
    bz_encoder encoder = read_half(net, "encoder", width);
    bz_recipe recipe;
    int64_t channels = 0;
    brazen_value *x =
        bz_run_resnet(net, &backbone, bz_configured_input(net, USUAL_SIDE, &recipe), &channels);
    x = bz_conv_layer(net, x, "model.input_projection", (bz_conv_shape){channels, width});
    bz_enter(net, "model.position_embedding");
    encoder.positions = sine_positions(g, bz_sizes_of(g, x, 2, 4), width);
    x = bz_encoder_blocks(net, &encoder, bz_planes_to_tokens(g, x));
    add_heads(net, decode(net, &encoder, x), width);
    bz_annotate_recipe(net, &recipe, bz_describe_queries(true));
}

const bz_family bz_detr = {
    .name = "detr",
    .names = "detr",
    .transformers_keys = {"model.query_position_embeddings.weight",
                          "class_labels_classifier.weight"},
    .model_types = "detr",
    .classes = "DetrForObjectDetection",
    .needs_config = true,
    .build = build,
};
