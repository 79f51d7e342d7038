#include "models/ultralytics.h"

#include "base/image_layout.h"
#include "base/json.h"
#include "base/words.h"
#include "models/describe.h"

#include <stdlib.h>
#include <string.h>

static const char *text_of(const json_t *metadata, const char *key) {
    const char *text = json_string_value(json_object_get(metadata, key));
    return text ? text : "";
}

// Reads the quoted string at `*at` into `out`, and moves past it. Python escapes only quotes,
// backslashes and what cannot be printed, which keeps its escape here.
static bool read_quoted(const char **at, char *out) {
    const char quote = **at, *c = *at + 1;
    if (quote != '\'' && quote != '"') return false;
    for (; *c && *c != quote; c++) {
        if (*c == '\\' && (c[1] == '\\' || c[1] == quote)) c++;
        *out++ = *c;
    }
    *out = '\0';
    *at = c + (*c == quote);
    return *c == quote;
}

// {0: 'person', 1: "driver's seat"}
static void read_names(bz_net *net, const char *text) {
    char *name = bz_net_checked(net, BZ_NEW(&net->arena, char, strlen(text) + 1));
    json_t *labels = json_array();
    for (const char *at = text; name && labels && (*at == '{' || *at == ',');) {
        char *end;
        if (strtol(at + 1, &end, 10) != (long)json_array_size(labels) || *end != ':') break;
        at = end + 1 + strspn(end + 1, " ");
        if (!read_quoted(&at, name)) break;
        labels = bz_json_append(labels, bz_json_text(name));
        if (*at == '}') {
            bz_annotate(net, "labels", labels);
            return;
        }
    }
    if (bz_net_checked(net, labels))
        bz_warn(net, "the class names in '%s' cannot be read, and are not used", net->title);
    json_decref(labels);
}

// [height, width]
static bz_size read_size(const char *text) {
    json_t *sides = json_loads(text, 0, NULL);
    const json_int_t height = json_integer_value(json_array_get(sides, 0));
    const json_int_t width = json_integer_value(json_array_get(sides, 1));
    json_decref(sides);
    const bool fits = height > 0 && width > 0 && height <= BZ_MAX_SIDE && width <= BZ_MAX_SIDE;
    return fits ? (bz_size){(int)width, (int)height} : (bz_size){0};
}

// The named recipe tells boxes and masks by the outputs' shapes.
static json_t *detector_recipe(const json_t *metadata, const char *task, bz_size size) {
    json_t *recipe = json_pack("{s:s, s:{s:i, s:i}}", "base", "yolo", "resize", "width", size.width,
                               "height", size.height);
    json_t *keypoints = json_loads(text_of(metadata, "kpt_shape"), 0, NULL);
    if (strcmp(task, "pose") == 0 && keypoints)
        recipe = bz_json_set(recipe, "result", json_pack("{s:O}", "keypoints", keypoints));
    else if (strcmp(task, "obb") == 0)
        recipe = bz_json_set(recipe, "result", json_pack("{s:b}", "oriented", true));
    else if (!bz_has_word("detect segment", task))
        recipe = bz_json_set(recipe, "result", json_pack("{s:s}", "kind", "tensors"));
    json_decref(keypoints);
    return recipe;
}

bool bz_describe_ultralytics(bz_net *net, const json_t *metadata, const brazen_tensor *input) {
    const bz_size size = read_size(text_of(metadata, "imgsz"));
    const char *task = text_of(metadata, "task");
    if (strcmp(text_of(metadata, "author"), "Ultralytics") != 0 || !size.width) return false;
    read_names(net, text_of(metadata, "names"));
    bz_recipe recipe = bz_imagenet_recipe(size.height, size.height, BZ_BILINEAR);
    bz_set_statistics(&recipe, (double[]){0, 0, 0}, (double[]){1, 1, 1});
    bz_fit_recipe_to_input(&recipe, input, bz_image_layout(input->shape));
    if (strcmp(task, "classify") == 0) {
        bz_annotate_recipe(net, &recipe, json_pack("{s:s}", "kind", "auto"));
    } else {
        bz_annotate(net, "recipe", detector_recipe(metadata, task, size));
        recipe.crop = size;
    }
    bz_suggest_shape(net, input, &recipe);
    return true;
}
