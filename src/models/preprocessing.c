#include "models/preprocessing.h"

#include "base/json.h"
#include "base/words.h"
#include "models/config.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define refuse_setting(net, ...) brazen_graph_fail((net)->graph, BRAZEN_UNSUPPORTED, __VA_ARGS__)

static void read_channels(bz_net *net, const json_t *config, const char *key, double *out) {
    const json_t *member = bz_config_member(config, key);
    for (size_t i = 0; member && i < 3; i++) {
        const json_t *number = json_array_size(member) == 3   ? json_array_get(member, i)
                               : json_array_size(member) == 1 ? json_array_get(member, 0)
                                                              : member;
        if (!json_is_number(number)) bz_refuse(net, "'%s' in its config must be 3 numbers", key);
        out[i] = json_number_value(number);
    }
}

// The side that a crop of `side` is the share `crop_pct` of.
static int with_margin(bz_net *net, const json_t *config, int side) {
    const double share = bz_config_number(net, config, "crop_pct", 0.875);
    if (share >= 0.1 && share <= 1) return (int)(side / share);
    bz_refuse(net, "'crop_pct' in its config must be 0.1 to 1");
    return side;
}

static void set_short_side(bz_recipe *recipe, int side) {
    recipe->rule = BZ_SHORT_SIDE;
    recipe->short_side = side;
    recipe->size = (bz_size){side, side};
}

// ---- timm ----

static void read_timm(bz_net *net, const json_t *config, bz_recipe *recipe) {
    const bz_size crop = {bz_config_count_at(net, config, "input_size", 2, 224),
                          bz_config_count_at(net, config, "input_size", 1, 224)};
    recipe->crop = crop;
    recipe->crop_rounding = BZ_CROP_EVEN;
    recipe->rule = BZ_EXACT;
    recipe->size =
        (bz_size){with_margin(net, config, crop.width), with_margin(net, config, crop.height)};
    const char *mode = bz_config_text(net, config, "crop_mode", "center");
    if (strcmp(mode, "center") == 0 && crop.width == crop.height)
        set_short_side(recipe, recipe->size.width);
    else if (strcmp(mode, "squash") != 0)
        refuse_setting(net, "Brazen cannot follow its 'crop_mode', %.20s, at %dx%d", mode,
                       crop.width, crop.height);
    brazen_error error;
    const char *filter = bz_config_text(net, config, "interpolation", "bicubic");
    if (bz_parse_filter(filter, &recipe->filter, &error) != BRAZEN_OK)
        refuse_setting(net, "Brazen cannot follow its 'interpolation', %.20s", filter);
    bz_set_statistics(recipe, bz_imagenet_mean, bz_imagenet_std);
    read_channels(net, config, "mean", recipe->mean);
    read_channels(net, config, "std", recipe->std);
}

// ---- transformers ----

// A class of image processor. Their differences that are not settings are the flags here.
typedef struct {
    const char
        *names; // of classes, in lower case and without "ImageProcessor"; then of model types
    const char *defaults; // JSON, for what a file leaves out
    const double *mean, *std;
    const char *own_members;   // besides the common ones
    bool number_is_short_side; // a bare number as `size`; else it is both sides
    bool resizes_floats;
    void (*adjust_size)(bz_net *net, const json_t *config, bz_recipe *recipe);
} processor;

static void adjust_convnext(bz_net *net, const json_t *config, bz_recipe *recipe) {
    enum { STRETCHES_FROM = 384 };
    const int side = recipe->short_side;
    if (recipe->rule != BZ_SHORT_SIDE) refuse_setting(net, "its 'size' has no shortest edge");
    recipe->longest = 0;
    recipe->rule = BZ_EXACT;
    if (side >= STRETCHES_FROM) return;
    set_short_side(recipe, with_margin(net, config, side));
    recipe->crop = (bz_size){side, side};
}

static void adjust_levit(bz_net *net, const json_t *config, bz_recipe *recipe) {
    (void)net, (void)config;
    recipe->longest = 0;
    if (recipe->rule == BZ_SHORT_SIDE)
        set_short_side(recipe, (int)(256.0 / 224 * recipe->short_side));
}

static void adjust_dpt(bz_net *net, const json_t *config, bz_recipe *recipe) {
    const int multiple = bz_config_count(net, config, "ensure_multiple_of", 1);
    if (recipe->rule != BZ_EXACT || !multiple) {
        refuse_setting(net, "it needs a 'size' with both sides, and 'ensure_multiple_of' above 0");
    } else if (bz_config_flag(net, config, "keep_aspect_ratio", false)) {
        recipe->rule = BZ_LEAST_CHANGE;
        recipe->multiple = multiple;
    } else {
        recipe->size.width = (int)rint((double)recipe->size.width / multiple) * multiple;
        recipe->size.height = (int)rint((double)recipe->size.height / multiple) * multiple;
    }
}

#define SQUARE(side) "\"size\": {\"height\": " #side ", \"width\": " #side "}"
#define SHORT_SIDE(side) "\"size\": {\"shortest_edge\": " #side "}"
#define CROP(side) ", \"do_center_crop\": true, \"crop_size\": " #side
#define BICUBIC ", \"resample\": 3"
#define HALVES halves, halves
#define IMAGENET bz_imagenet_mean, bz_imagenet_std
#define CLIP bz_clip_mean, bz_clip_std
#define DETECTION "format do_convert_annotations max_size pad_and_return_pixel_mask"

static const double halves[3] = {0.5, 0.5, 0.5};
static const processor processors[] = {
    {"vit swin swinv2", SQUARE(224), HALVES},
    {"deit", SQUARE(256) CROP(224) BICUBIC, HALVES},
    {"beit", SQUARE(224) BICUBIC ", \"crop_size\": 224", HALVES},
    {"blip", SQUARE(384) BICUBIC, CLIP},
    {"pvt", SQUARE(224) BICUBIC, IMAGENET},
    {"segformer", SQUARE(512), IMAGENET},
    {"siglip siglip_vision_model", SQUARE(224) BICUBIC, HALVES, .number_is_short_side = true},
    {"clip bit chineseclip clip_vision_model dinov2 dinov2_with_registers",
     SHORT_SIDE(224) CROP(224) BICUBIC, CLIP, .number_is_short_side = true},
    {"videomae timesformer", SHORT_SIDE(224) CROP(224), HALVES, .number_is_short_side = true},
    {"mobilenetv1 mobilenetv2", SHORT_SIDE(256) CROP(224), HALVES, .number_is_short_side = true},
    {"mobilevit",
     SHORT_SIDE(224) CROP(256) BICUBIC ", \"do_normalize\": false, \"do_flip_channel_order\": true",
     HALVES, "do_flip_channel_order do_flip_channels", .number_is_short_side = true},
    {"dinov3vit dinov3_vit", SQUARE(224), IMAGENET, .resizes_floats = true},
    {"efficientnet", SQUARE(346) BICUBIC ", \"crop_size\": 289, \"include_top\": true", HALVES,
     "include_top rescale_offset"},
    {"convnext resnet regnet", SHORT_SIDE(384) BICUBIC, HALVES, "crop_pct",
     .number_is_short_side = true, .adjust_size = adjust_convnext},
    {"levit", SHORT_SIDE(224) CROP(224) BICUBIC, IMAGENET, .number_is_short_side = true,
     .adjust_size = adjust_levit},
    {"dpt depth_anything", SQUARE(384) BICUBIC, HALVES, "keep_aspect_ratio ensure_multiple_of",
     .adjust_size = adjust_dpt},
    {"detr conditionaldetr deformabledetr",
     "\"size\": {\"shortest_edge\": 800, \"longest_edge\": 1333}, \"max_size\": 1333", IMAGENET,
     DETECTION, .number_is_short_side = true},
    {"rtdetr", SQUARE(640) ", \"do_normalize\": false", IMAGENET, DETECTION},
};

// One photo is never padded to another's size, so `do_pad` alone changes nothing.
#define COMMON_MEMBERS                                                                             \
    "image_processor_type feature_extractor_type processor_class do_resize size resample "         \
    "default_to_square do_center_crop crop_size do_rescale rescale_factor do_normalize "           \
    "image_mean "                                                                                  \
    "image_std do_convert_rgb do_pad data_format input_data_format return_tensors device "         \
    "disable_grouping do_reduce_labels reduce_labels image_seq_length"

// A file that names no class has the one of its model's type.
static const processor *find_processor(bz_net *net, const json_t *config) {
    const char *name = bz_config_text(net, config, "feature_extractor_type", net->model_type);
    name = bz_config_text(net, config, "image_processor_type", name ? name : "");
    const char *end = strstr(name, "ImageProcessor");
    if (!end) end = strstr(name, "FeatureExtractor");
    char stem[64] = "";
    for (size_t i = 0; i + 1 < sizeof stem && name[i] && name + i != end; i++)
        stem[i] = (char)tolower((unsigned char)name[i]);
    for (int i = 0; i < BZ_COUNT(processors); i++)
        if (bz_has_word(processors[i].names, stem)) return &processors[i];
    if (*name) refuse_setting(net, "Brazen does not know its image processor, '%.60s'", name);
    else refuse_setting(net, "it has no 'image_processor_type'");
    return NULL;
}

// Whether `key` gives both sides: as a number, [height, width] or {"height", "width"}.
static bool read_sides(bz_net *net, const json_t *config, const char *key, bz_size *out) {
    const json_t *size = bz_config_member(config, key);
    if (json_is_object(size))
        *out = (bz_size){bz_config_count(net, size, "width", 0),
                         bz_config_count(net, size, "height", 0)};
    else
        *out = (bz_size){bz_config_count_at(net, config, key, 1, 0),
                         bz_config_count_at(net, config, key, 0, 0)};
    return out->width && out->height;
}

static void read_size(bz_net *net, const processor *kind, const json_t *config, bz_recipe *recipe) {
    const json_t *size = bz_config_member(config, "size");
    recipe->rule = BZ_EXACT;
    if (json_is_number(size) &&
        !bz_config_flag(net, config, "default_to_square", !kind->number_is_short_side)) {
        set_short_side(recipe, bz_config_count(net, config, "size", 0));
        recipe->longest = bz_config_count(net, config, "max_size", 0);
    } else if (bz_config_member(size, "shortest_edge")) {
        set_short_side(recipe, bz_config_count(net, size, "shortest_edge", 0));
        recipe->longest = bz_config_count(net, size, "longest_edge", 0);
    } else if (!read_sides(net, config, "size", &recipe->size)) {
        refuse_setting(net, "Brazen follows a 'size' only by its shortest edge or by both sides");
    }
    if (kind->adjust_size) kind->adjust_size(net, config, recipe);
}

static void read_geometry(bz_net *net, const processor *kind, const json_t *config,
                          bz_recipe *recipe) {
    recipe->rule = BZ_NATIVE;
    recipe->crop = (bz_size){0};
    recipe->crop_rounding = BZ_CROP_FLOOR;
    recipe->multiple = 0;
    if (bz_config_flag(net, config, "do_resize", true)) read_size(net, kind, config, recipe);
    if (!bz_config_flag(net, config, "do_center_crop", false)) return;
    const bz_size *crop = &recipe->crop;
    if (crop->width || (recipe->rule != BZ_EXACT && recipe->rule != BZ_SHORT_SIDE) ||
        recipe->longest)
        refuse_setting(net,
                       "Brazen cannot follow 'do_center_crop' with this 'size' and 'do_resize'");
    if (!read_sides(net, config, "crop_size", &recipe->crop))
        refuse_setting(net, "its 'crop_size' does not give both sides");
    if (crop->width > recipe->size.width || crop->height > recipe->size.height)
        refuse_setting(net, "its 'crop_size' is larger than its 'size'");
}

static void read_filter(bz_net *net, const processor *kind, const json_t *config,
                        bz_recipe *recipe) {
    enum { PIL_BILINEAR = 2 };
    static const bz_filter_kernel by_number[] = {BZ_NEAREST, BZ_LANCZOS, BZ_BILINEAR, BZ_BICUBIC};
    const int number = bz_config_count(net, config, "resample", PIL_BILINEAR);
    if (number >= BZ_COUNT(by_number))
        refuse_setting(net, "Brazen lacks the filter that 'resample' names, PIL's %d", number);
    else recipe->filter = (bz_filter){by_number[number], true, .uint8 = !kind->resizes_floats};
}

// A recipe always divides by 255, so any other factor goes into the mean and the std.
static void read_scaling(bz_net *net, const processor *kind, const json_t *config,
                         bz_recipe *recipe) {
    double mean[3], std[3];
    memcpy(mean, kind->mean, sizeof mean);
    memcpy(std, kind->std, sizeof std);
    read_channels(net, config, "image_mean", mean);
    read_channels(net, config, "image_std", std);
    const bool normalizes = bz_config_flag(net, config, "do_normalize", true);
    const bool rescales = bz_config_flag(net, config, "do_rescale", true);
    const double white =
        rescales ? 255 * bz_config_number(net, config, "rescale_factor", 1.0 / 255) : 255;
    const double offset = rescales && bz_config_flag(net, config, "rescale_offset", false);
    const bool divides_again = bz_config_flag(net, config, "include_top", false);
    recipe->bgr = bz_config_flag(net, config, "do_flip_channel_order", false);
    for (int i = 0; i < 3; i++) {
        recipe->mean[i] = ((normalizes ? mean[i] : 0) + offset) / white;
        recipe->std[i] = (normalizes ? std[i] : 1) * (divides_again ? std[i] : 1) / white;
        if (!isnormal(recipe->std[i]) || !isfinite(recipe->mean[i]))
            bz_refuse(net, "its 'image_std' and 'rescale_factor' cannot be 0");
    }
}

static void read_processor(bz_net *net, const json_t *file, bz_recipe *recipe) {
    const processor *kind = find_processor(net, file);
    if (!kind) return;
    json_t *config = bz_net_checked(net, json_loads(bz_key(net, "{%s}", kind->defaults), 0, NULL));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)file, key, value) {
        if (json_is_null(value) || *key == '_') continue;
        if (!bz_has_word(COMMON_MEMBERS, key) &&
            !(kind->own_members && bz_has_word(kind->own_members, key)))
            refuse_setting(net, "Brazen cannot follow its setting '%.60s'", key);
        if (json_object_set(config, key, value) != 0) bz_net_checked(net, NULL);
    }
    read_geometry(net, kind, config, recipe);
    read_filter(net, kind, config, recipe);
    read_scaling(net, kind, config, recipe);
    json_decref(config);
}

// ---- Either ----

void bz_withhold_recipe(bz_net *net, const char *reason) {
    net->has_no_recipe = true;
    bz_annotate(net, "recipe_refusal", bz_json_text(reason));
}

// Older releases of timm wrote these members at the top.
static const json_t *timm_settings(const json_t *config) {
    const json_t *nested = bz_config_member(config, "pretrained_cfg");
    return nested || !bz_config_member(config, "input_size") ||
                   !bz_config_member(config, "architecture")
               ? nested
               : config;
}

bool bz_read_preprocessing(bz_net *net, bz_recipe *recipe) {
    const json_t *timm = timm_settings(net->config);
    if (!timm && !net->processor) return false;
    // Errors stick to a graph, and these must not stick to the model's.
    bz_net reader = {.graph = brazen_graph_create(), .model_type = net->model_type};
    bz_recipe read = *recipe;
    if (timm) read_timm(&reader, timm, &read);
    else read_processor(&reader, net->processor, &read);
    brazen_error error;
    const brazen_status status = brazen_graph_status(reader.graph, &error);
    if (status == BRAZEN_OK) *recipe = read;
    else if (status == BRAZEN_OUT_OF_MEMORY) bz_net_checked(net, NULL);
    else
        bz_withhold_recipe(net, bz_key(net, "the model's %s gives no recipe: %s",
                                       timm ? "config" : "preprocessor config", error.message));
    brazen_graph_destroy(reader.graph);
    bz_arena_free(&reader.arena);
    return true;
}
