#include "models/describe.h"

#include "base/json.h"
#include "models/config.h"
#include "models/locate.h"
#include "models/preprocessing.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void annotate_default_shape(bz_net *net, const char *input, brazen_shape shape) {
    bz_annotate(net, "default_shapes",
                json_pack("{s:o}", input, bz_json_integers(shape.dims, shape.rank)));
}

brazen_value *bz_image_input(bz_net *net, const char *name, brazen_shape usual) {
    annotate_default_shape(net, name, usual);
    for (int axis = 0; axis < usual.rank; axis++)
        if (axis != 1) usual.dims[axis] = -1;
    return brazen_input(net->graph, name, BRAZEN_F32, usual);
}

brazen_value *bz_configured_input(bz_net *net, int side, bz_recipe *recipe) {
    *recipe = bz_imagenet_recipe(side, side, BZ_BILINEAR);
    if (!bz_read_preprocessing(net, recipe))
        bz_withhold_recipe(net,
                           "the model has no " BZ_PROCESSOR_FILE " to say how it takes photos");
    return bz_image_input(net, "input", bz_usual_shape(recipe));
}

brazen_shape bz_usual_shape(const bz_recipe *recipe) {
    enum { SIDE = 224 };
    const bool has_size = recipe->rule != BZ_NATIVE && recipe->size.width && recipe->size.height;
    const bz_size photo = has_size ? recipe->size : (bz_size){SIDE, SIDE};
    bz_size size;
    if (bz_input_size(recipe, photo, &size, NULL) != BRAZEN_OK) size = photo;
    bz_photo_ports ports;
    bz_ports_for_size(recipe, size, 1, &ports);
    return ports.inputs[0].shape;
}

void bz_suggest_shape(bz_net *net, const brazen_tensor *input, const bz_recipe *recipe) {
    brazen_shape usual = bz_usual_shape(recipe);
    for (int axis = 0; axis < usual.rank; axis++)
        if (input->shape.dims[axis] >= 0) usual.dims[axis] = input->shape.dims[axis];
    annotate_default_shape(net, input->name, usual);
}

void bz_annotate_recipe(bz_net *net, const bz_recipe *recipe, json_t *result) {
    for (int i = 0; i < 3; i++)
        if (!isfinite(recipe->mean[i] + recipe->std[i]))
            bz_refuse(net, "the mean or the std of its preprocessing is not finite");
    if (net->has_no_recipe) json_decref(result);
    else bz_annotate(net, "recipe", bz_recipe_json(recipe, result));
}

json_t *bz_describe_classes(bz_net *net, const char *output) {
    const char *problem = bz_config_text(net, net->config, "problem_type", "");
    if (strcmp(problem, "regression") == 0) return json_pack("{s:s}", "kind", "tensors");
    const bool is_multi_label = strcmp(problem, "multi_label_classification") == 0;
    return json_pack("{s:s, s:s, s:s*}", "kind", "classes", "output", output, "activation",
                     is_multi_label ? "sigmoid" : NULL);
}

json_t *bz_describe_embedding(const char *output) {
    return json_pack("{s:s, s:s}", "kind", "embedding", "output", output);
}

json_t *bz_describe_queries(bool has_no_object_class) {
    return json_pack("{s:s, s:s, s:s, s:s}", "kind", "boxes", "format",
                     has_no_object_class ? "detr" : "detr_sigmoid", "output", "logits", "boxes",
                     "pred_boxes");
}

void bz_annotate_family(bz_net *net, const char *family) {
    bz_annotate(net, "family", json_string(family));
}

void bz_annotate_multiple(bz_net *net, int64_t multiple) {
    bz_annotate(net, "image_axes",
                json_pack("{s:s, s:I}", "input", "input", "multiple", (json_int_t)multiple));
}

void bz_annotate_labels(bz_net *net, int64_t classes) {
    const json_t *by_id = bz_config_member(net->config, "id2label");
    const json_t *in_order = bz_config_member(net->config, "label_names"); // timm's
    if ((!by_id && !json_is_array(in_order)) || bz_net_failed(net)) return;
    const int64_t listed = (int64_t)(by_id ? json_object_size(by_id) : json_array_size(in_order));
    if (classes < 0) classes = listed;
    json_t *labels = json_array();
    for (int64_t i = 0; i < classes; i++) {
        json_t *label = by_id ? json_object_get(by_id, bz_key(net, "%" PRId64, i))
                              : json_array_get(in_order, (size_t)i);
        if (!json_is_string(label)) break;
        labels = bz_json_append(labels, json_incref(label));
    }
    if (!labels || ((int64_t)json_array_size(labels) == classes && listed == classes)) {
        bz_annotate(net, "labels", labels);
        return;
    }
    json_decref(labels);
    bz_warn(net,
            "the labels in the config of '%s' do not fit its %" PRId64 " classes, and are not used",
            net->title, classes);
}
