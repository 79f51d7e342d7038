#include "models/describe.h"

#include "base/json.h"
#include "models/config.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIL_BILINEAR = 2, PIL_BICUBIC = 3 };

bz_preprocessing bz_imagenet_preprocessing(int short_side, int crop, bool bicubic) {
    return (bz_preprocessing){.rule = "short_side",
                              .width = short_side,
                              .height = short_side,
                              .bicubic = bicubic,
                              .antialias = true,
                              .uint8 = true,
                              .crop_width = crop,
                              .crop_height = crop,
                              .crop_rounding = "even",
                              .mean = {0.485, 0.456, 0.406},
                              .std = {0.229, 0.224, 0.225}};
}

// ---- Reading ----

static void read_channels(bz_net *net, const json_t *config, const char *key, double *out) {
    const json_t *member = bz_config_member(config, key);
    for (size_t i = 0; member && i < 3; i++) {
        const json_t *number = json_array_size(member) == 3 ? json_array_get(member, i) : member;
        if (!json_is_number(number)) bz_refuse(net, "'%s' in its config must be 3 numbers", key);
        out[i] = json_number_value(number);
    }
}

// Resizes so that the crop covers the share `crop_pct` of the short side.
static void leave_margin(bz_net *net, const json_t *config, int crop, bz_preprocessing *way) {
    const double share = bz_config_number(net, config, "crop_pct", 0.875);
    if (share < 0.1 || share > 1) bz_refuse(net, "'crop_pct' in its config must be 0.1 to 1");
    way->rule = "short_side";
    way->width = way->height = bz_net_failed(net) ? crop : (int)(crop / share);
    way->crop_width = way->crop_height = crop;
}

static void read_timm(bz_net *net, const json_t *config, bz_preprocessing *way) {
    leave_margin(net, config, bz_config_count_at(net, config, "input_size", 2, 224), way);
    way->bicubic = strcmp(bz_config_text(net, config, "interpolation", "bicubic"), "bicubic") == 0;
    bz_config_require(net, config, "crop_mode", "\"center\"");
    read_channels(net, config, "mean", way->mean);
    read_channels(net, config, "std", way->std);
}

// A size is a number, {"shortest_edge"} or {"height", "width"}. Returns whether it is the last.
static bool read_size(bz_net *net, const char *key, int *width, int *height) {
    const json_t *size = bz_config_member(net->processor, key);
    if (bz_config_member(size, "height")) {
        *width = bz_config_count(net, size, "width", *width);
        *height = bz_config_count(net, size, "height", *height);
        return true;
    }
    if (json_is_object(size))
        *width = *height = bz_config_count(net, size, "shortest_edge", *width);
    else if (size) *width = *height = bz_config_count(net, net->processor, key, *width);
    return false;
}

static void read_geometry(bz_net *net, bz_preprocessing *way) {
    enum { CONVNEXT_STRETCHES_FROM = 384 };
    const json_t *config = net->processor;
    const bool both_sides = read_size(net, "size", &way->width, &way->height);
    if (way->multiple) { // DPT's processor
        way->multiple = bz_config_count(net, config, "ensure_multiple_of", way->multiple);
        if (bz_config_flag(net, config, "keep_aspect_ratio", true) || !way->multiple) return;
        way->rule = "exact";
        way->width = (int)rint((double)way->width / way->multiple) * way->multiple;
        way->height = (int)rint((double)way->height / way->multiple) * way->multiple;
        way->multiple = 0;
    } else if (bz_config_member(config, "crop_pct")) { // ConvNeXt's, which ResNets use
        if (way->width < CONVNEXT_STRETCHES_FROM) leave_margin(net, config, way->width, way);
        else way->rule = "exact", way->crop_width = 0;
    } else {
        if (both_sides) way->rule = "exact";
        read_size(net, "crop_size", &way->crop_width, &way->crop_height);
        const bool usually_crops = !both_sides || bz_config_member(config, "crop_size");
        if (!bz_config_flag(net, config, "do_center_crop", usually_crops)) way->crop_width = 0;
    }
}

static void read_processor(bz_net *net, bz_preprocessing *way) {
    const json_t *config = net->processor;
    read_geometry(net, way);
    const int filter =
        bz_config_count(net, config, "resample", way->bicubic ? PIL_BICUBIC : PIL_BILINEAR);
    way->bicubic = filter != PIL_BILINEAR;
    if (filter != PIL_BILINEAR && filter != PIL_BICUBIC)
        bz_warn(net, "'%s' asks for PIL's filter %d, but photos are resized by bicubic", net->title,
                filter);
    read_channels(net, config, "image_mean", way->mean);
    read_channels(net, config, "image_std", way->std);
    const bool normalizes = bz_config_flag(net, config, "do_normalize", true);
    const double top = bz_config_flag(net, config, "do_rescale", true)
                           ? 255 * bz_config_number(net, config, "rescale_factor", 1.0 / 255)
                           : 255;
    for (int i = 0; i < 3; i++) { // a recipe always divides by 255
        way->mean[i] = (normalizes ? way->mean[i] : 0) / top;
        way->std[i] = (normalizes ? way->std[i] : 1) / top;
    }
}

void bz_read_preprocessing(bz_net *net, bz_preprocessing *way) {
    const json_t *timm = bz_config_member(net->config, "pretrained_cfg");
    if (net->transformers) way->crop_rounding = "floor";
    if (net->transformers && net->processor) read_processor(net, way);
    else if (timm) read_timm(net, timm, way);
}

// ---- Writing ----

static void annotate(bz_net *net, const char *key, const json_t *value) {
    char *text = bz_net_checked(net, bz_json_dump(value, JSON_ENCODE_ANY));
    if (text) brazen_graph_annotate(net->graph, key, text);
    free(text);
}

static const char *rule_members(bz_net *net, const bz_preprocessing *way) {
    if (strcmp(way->rule, "short_side") == 0) return bz_key(net, "\"size\": %d", way->width);
    const char *size = way->tokens
                           ? bz_key(net, "\"tokens\": %d", way->tokens)
                           : bz_key(net, "\"width\": %d, \"height\": %d", way->width, way->height);
    return way->multiple ? bz_key(net, "%s, \"multiple\": %d", size, way->multiple) : size;
}

// Numbers with a point go through jansson, since printf would follow the program's locale.
static void add_channels(bz_net *net, json_t *recipe, const char *key, const double *numbers) {
    if (!isfinite(numbers[0] + numbers[1] + numbers[2]))
        bz_refuse(net, "the '%s' of its preprocessing is not finite", key);
    if (json_object_set_new(recipe, key, json_pack("[fff]", numbers[0], numbers[1], numbers[2])))
        bz_net_checked(net, NULL);
}

void bz_annotate_recipe(bz_net *net, const bz_preprocessing *way, const char *more) {
    const char *crop = "";
    if (way->crop_width)
        crop = bz_key(
            net, "\"crop\": {\"width\": %d, \"height\": %d, \"rounding\": \"%s\", \"count\": %d},",
            way->crop_width, way->crop_height, way->crop_rounding,
            way->crop_count ? way->crop_count : 1);
    const char *text =
        bz_key(net,
               "{\"resize\": {\"rule\": \"%s\", %s, \"filter\": \"%s\", "
               "\"antialias\": %s, \"uint8\": %s}, %s %s}",
               way->rule, rule_members(net, way), way->bicubic ? "bicubic" : "bilinear",
               way->antialias ? "true" : "false", way->uint8 ? "true" : "false", crop, more);
    json_t *recipe = bz_net_checked(net, json_loads(text, 0, NULL));
    add_channels(net, recipe, "mean", way->mean);
    add_channels(net, recipe, "std", way->std);
    annotate(net, "recipe", recipe);
    json_decref(recipe);
}

brazen_value *bz_image_input(bz_net *net, const char *name, brazen_shape usual) {
    const char *sizes = "";
    brazen_shape open = usual;
    for (int axis = 0; axis < usual.rank; axis++) {
        sizes = bz_key(net, "%s%s%" PRId64, sizes, axis ? "," : "", usual.dims[axis]);
        if (axis != 1) open.dims[axis] = -1;
    }
    brazen_graph_annotate(net->graph, "default_shapes", bz_key(net, "{\"%s\":[%s]}", name, sizes));
    return brazen_input(net->graph, name, BRAZEN_F32, open);
}

brazen_shape bz_photo_shape(const bz_preprocessing *way) {
    return way->crop_width ? BRAZEN_SHAPE(1, 3, way->crop_height, way->crop_width)
                           : BRAZEN_SHAPE(1, 3, way->height, way->width);
}

void bz_annotate_family(bz_net *net, const char *family) {
    brazen_graph_annotate(net->graph, "family", bz_key(net, "\"%s\"", family));
}

void bz_annotate_multiple(bz_net *net, int64_t multiple) {
    brazen_graph_annotate(
        net->graph, "image_axes",
        bz_key(net, "{\"input\": \"input\", \"multiple\": %" PRId64 "}", multiple));
}

void bz_annotate_labels(bz_net *net, int64_t classes) {
    const json_t *by_id = bz_config_member(net->config, "id2label");
    const json_t *in_order = bz_config_member(net->config, "label_names"); // timm's
    if ((!by_id && !json_is_array(in_order)) || bz_net_failed(net)) return;
    json_t *labels = bz_net_checked(net, json_array());
    for (int64_t i = 0; i < classes; i++) {
        json_t *label = by_id ? json_object_get(by_id, bz_key(net, "%" PRId64, i))
                              : json_array_get(in_order, (size_t)i);
        if (!json_is_string(label)) break;
        if (json_array_append(labels, label) != 0) bz_net_checked(net, NULL);
    }
    const size_t listed = by_id ? json_object_size(by_id) : json_array_size(in_order);
    if (json_array_size(labels) == (size_t)classes && listed == (size_t)classes)
        annotate(net, "labels", labels);
    else
        bz_warn(net,
                "the labels in the config of '%s' do not fit its %" PRId64
                " classes, and are not used",
                net->title, classes);
    json_decref(labels);
}
