// The recipe and the labels of an ONNX file: from its metadata, or else from the configs beside it.
#include "base/image_layout.h"
#include "base/json.h"
#include "base/number.h"
#include "base/words.h"
#include "graph/source.h"
#include "models/config.h"
#include "models/describe.h"
#include "models/locate.h"
#include "models/models.h"
#include "models/preprocessing.h"
#include "models/ultralytics.h"

#include <fnmatch.h>
#include <string.h>

// Brazen's own exports hold annotations as JSON text. Returns whether there is one.
static bool copy_annotation(bz_net *net, const json_t *metadata, const char *annotation) {
    const char *key = bz_key(net, "brazen.%s", annotation);
    const char *text = json_string_value(json_object_get(metadata, key));
    if (text) brazen_graph_annotate(net->graph, annotation, text);
    return text;
}

// transformers' name for it, or else the only one.
static bool find_image_input(const brazen_graph *graph, brazen_tensor *out) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const brazen_value *input = graph->inputs.items[i];
        if (graph->inputs.count > 1 && strcmp(input->name, "pixel_values") != 0) continue;
        *out = input->tensor;
        out->name = input->name;
        return bz_takes_photos(out);
    }
    return false;
}

static const char *output_named(const brazen_graph *graph, const char *name) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0) return name;
    return NULL;
}

// By the class of transformers that the model was; a config that names none leaves it to the
// shapes.
static json_t *describe_result(bz_net *net, const bz_recipe *recipe) {
    const brazen_graph *graph = net->graph;
    const json_t *classes = bz_config_member(net->config, "architectures");
    const char *class = json_string_value(json_array_get(classes, 0));
    const char *only = graph->outputs.count == 1 ? graph->outputs.items[0].name : NULL;
    const char *logits = only ? only : output_named(graph, "logits");
    if (!class) {
        const json_t *count = bz_config_member(net->config, "num_classes"); // timm's
        if (count && !json_integer_value(count) && only) return bz_describe_embedding(only);
        return json_pack("{s:s}", "kind", "auto");
    }
    if (logits && !output_named(graph, "last_hidden_state") &&
        fnmatch("*For@(Image|Video)Classification*", class, FNM_EXTMATCH) == 0)
        return bz_describe_classes(net, logits);
    if (output_named(graph, "logits") && output_named(graph, "pred_boxes") && net->model_type) {
        const bool by_softmax = bz_has_word("detr table-transformer yolos", net->model_type);
        if (by_softmax || bz_has_word("conditional_detr deformable_detr rt_detr rt_detr_v2 d_fine",
                                      net->model_type))
            return bz_describe_queries(by_softmax);
    }
    const bool sees_whole_photo = !recipe->crop.width;
    if (logits && sees_whole_photo && strstr(class, "ForSemanticSegmentation"))
        return json_pack("{s:s, s:s}", "kind", "segments", "output", logits);
    if (only && sees_whole_photo && strstr(class, "ForDepthEstimation")) {
        const json_t *type = bz_config_member(net->config, "depth_estimation_type");
        const bool is_metric =
            json_is_string(type) && strcmp(json_string_value(type), "metric") == 0;
        return json_pack("{s:s, s:s, s:b, s:s}", "kind", "depth", "output", only, "metric",
                         is_metric, "filter", "bicubic");
    }
    const char *embedding = output_named(graph, "image_embeds");
    if (!embedding) embedding = output_named(graph, "pooler_output");
    return embedding ? bz_describe_embedding(embedding) : json_pack("{s:s}", "kind", "tensors");
}

static void describe_from_configs(bz_net *net, const brazen_tensor *input) {
    bz_recipe recipe = bz_imagenet_recipe(1, 1, BZ_BILINEAR);
    if (!bz_read_preprocessing(net, &recipe) || net->has_no_recipe) return;
    const char *layout = bz_image_layout(input->shape);
    if (input->shape.rank == 5 && input->shape.dims[1] < 0) layout = "ntchw"; // transformers' clips
    const json_int_t frames = json_integer_value(bz_config_member(net->config, "num_frames"));
    if (input->shape.rank == 5) recipe.frame_count = (int)bz_min(bz_max(frames, 1), INT32_MAX);
    bz_fit_recipe_to_input(&recipe, input, layout);
    bz_annotate_recipe(net, &recipe, describe_result(net, &recipe));
    bz_suggest_shape(net, input, &recipe);
}

// A cached engine depends on the files that this annotation lists.
static void depend_on_configs(bz_net *net, const char *beside) {
    static const char *const configs[] = {BZ_CONFIG_FILES};
    const json_t *known = json_object_get(net->graph->annotations, "files");
    json_t *files = known ? json_deep_copy(known) : json_array();
    for (int i = 0; i < BZ_COUNT(configs); i++) {
        const char *path = bz_net_checked(net, bz_sibling_path(&net->arena, beside, configs[i]));
        if (path && bz_exists(path)) files = bz_json_append(files, json_string_nocheck(path));
    }
    bz_annotate(net, "files", files);
}

static void describe(bz_net *net, const char *path, const json_t *metadata) {
    const bool has_labels = copy_annotation(net, metadata, "labels");
    brazen_tensor input;
    if (copy_annotation(net, metadata, "recipe") || !find_image_input(net->graph, &input) ||
        bz_describe_ultralytics(net, metadata, &input))
        return;
    const char *beside = bz_net_checked(net, bz_config_place(&net->arena, path));
    if (!beside) return;
    depend_on_configs(net, beside);
    brazen_error error;
    brazen_status status = bz_read_config(net, beside, &error);
    if (status == BRAZEN_OK) status = bz_read_processor_config(net, beside, &error);
    if (status == BRAZEN_OUT_OF_MEMORY) bz_net_checked(net, NULL);
    // The file runs on tensors whatever lies beside it.
    if (status != BRAZEN_OK) bz_withhold_recipe(net, error.message);
    else describe_from_configs(net, &input);
    if (!has_labels) bz_annotate_labels(net, -1);
}

brazen_status bz_describe_onnx_file(const char *path, const brazen_model_options *options,
                                    brazen_graph *graph, brazen_error *err) {
    bz_net net = {.graph = graph, .options = options};
    json_t *metadata = json_incref(json_object_get(graph->annotations, "metadata"));
    json_object_del(graph->annotations, "metadata"); // it may hold paths on its author's machine
    net.title = bz_net_checked(&net, bz_model_title(&net.arena, path));
    if (net.title) describe(&net, path, metadata);
    json_decref(metadata);
    bz_close_net(&net);
    const brazen_status status = brazen_graph_status(graph, err);
    if (status == BRAZEN_OK) return status;
    return bz_prefix(err, status == BRAZEN_BAD_ARGUMENT ? BRAZEN_BAD_MODEL : status, "'%s'", path);
}

brazen_status brazen_graph_read_configs(brazen_graph *graph, const char *folder,
                                        brazen_error *err) {
    BZ_TRY(brazen_graph_status(graph, err));
    char path[PATH_MAX];
    if (!folder || snprintf(path, sizeof path, "%s/model.onnx", folder) >= (int)sizeof path)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the folder's path is NULL or too long");
    return bz_describe_onnx_file(path, &(brazen_model_options){0}, graph, err);
}
