#include "vision/named_recipes.h"

#include "vision/results/results.h"

#include <stdio.h>
#include <string.h>

enum { IMAGENET_SIDE = 224, IMAGENET_RESIZED_SIDE = 256, YOLO_PAD = 114, YOLO_STRIDE = 32 };

const double bz_imagenet_mean[3] = {0.485, 0.456, 0.406};
const double bz_imagenet_std[3] = {0.229, 0.224, 0.225};
const double bz_clip_mean[3] = {0.48145466, 0.4578275, 0.40821073};
const double bz_clip_std[3] = {0.26862954, 0.26130258, 0.27577711};

void bz_set_statistics(bz_recipe *recipe, const double mean[3], const double std[3]) {
    memcpy(recipe->mean, mean, sizeof recipe->mean);
    memcpy(recipe->std, std, sizeof recipe->std);
}

// The whole photo, as PIL resizes it, from 0 to 1.
static bz_recipe stretched(bz_size size) {
    return (bz_recipe){.input = "input",
                       .layout = "nchw",
                       .std = {1, 1, 1},
                       .size = size,
                       .filter = {.antialias = true, .uint8 = true},
                       .frame_count = 1};
}

bz_recipe bz_imagenet_recipe(int short_side, int crop, bz_filter_kernel kernel) {
    bz_recipe recipe = stretched((bz_size){short_side, short_side});
    recipe.rule = BZ_SHORT_SIDE;
    recipe.short_side = short_side;
    recipe.filter.kernel = kernel;
    recipe.crop = (bz_size){crop, crop};
    recipe.crop_rounding = BZ_CROP_EVEN;
    bz_set_statistics(&recipe, bz_imagenet_mean, bz_imagenet_std);
    return recipe;
}

// A crop would leave part of the photo out of a result that is itself a picture.
static void crop_if_it_suits(bz_recipe *recipe, const bz_model_ports *ports, bz_size size) {
    bool crops = size.width == size.height;
    for (int i = 0; i < ports->output_count; i++)
        if (bz_is_map_of(ports->outputs[i].shape, size)) crops = false;
    if (crops) return;
    recipe->rule = BZ_EXACT;
    recipe->size = size;
    recipe->crop = (bz_size){0};
}

static bz_recipe imagenet(const bz_model_ports *ports, bz_size size) {
    const int short_side = size.width * IMAGENET_RESIZED_SIDE / IMAGENET_SIDE;
    bz_recipe recipe = bz_imagenet_recipe(short_side, size.width, BZ_BILINEAR);
    crop_if_it_suits(&recipe, ports, size);
    return recipe;
}

static bz_recipe clip(const bz_model_ports *ports, bz_size size) {
    bz_recipe recipe = bz_imagenet_recipe(size.width, size.width, BZ_BICUBIC);
    bz_set_statistics(&recipe, bz_clip_mean, bz_clip_std);
    crop_if_it_suits(&recipe, ports, size);
    return recipe;
}

static bz_recipe inception(const bz_model_ports *ports, bz_size size) {
    (void)ports;
    static const double halves[3] = {0.5, 0.5, 0.5};
    bz_recipe recipe = stretched(size);
    bz_set_statistics(&recipe, halves, halves);
    return recipe;
}

static bz_recipe raw(const bz_model_ports *ports, bz_size size) {
    (void)ports;
    bz_recipe recipe = stretched(size);
    for (int i = 0; i < 3; i++) recipe.std[i] = 1.0 / 255;
    return recipe;
}

// Ultralytics pads only to the stride where the model takes any size.
static bz_recipe yolo(const bz_model_ports *ports, bz_size size) {
    bz_recipe recipe = stretched(size);
    recipe.rule = BZ_LETTERBOX;
    recipe.pad = YOLO_PAD;
    recipe.multiple = ports->has_open_size ? YOLO_STRIDE : 0;
    recipe.filter.antialias = false;
    return recipe;
}

static bz_recipe image(const bz_model_ports *ports, bz_size size) {
    bz_recipe recipe = stretched(size);
    if (ports->has_open_size) recipe.rule = BZ_NATIVE;
    return recipe;
}

static const bz_named_recipe recipes[] = {
    {"imagenet", "centre crop, ImageNet's mean and std", IMAGENET_SIDE, "classes depth segments",
     imagenet},
    {"clip", "centre crop, CLIP's mean and std", IMAGENET_SIDE, "embedding", clip},
    {"inception", "stretched, -1 to 1", IMAGENET_SIDE, "classes depth segments", inception},
    {"raw", "stretched, 0 to 255", IMAGENET_SIDE, "classes depth segments", raw},
    {"yolo", "letterbox, 0 to 1, boxes", 640, "boxes", yolo},
    {"image", "whole photo, 0 to 1, a picture out", 256, "picture boxes", image},
};

const bz_named_recipe *bz_find_named_recipe(const char *name) {
    for (int i = 0; i < BZ_COUNT(recipes); i++)
        if (strcmp(recipes[i].name, name) == 0) return &recipes[i];
    return NULL;
}

json_t *bz_named_recipe_json(const bz_named_recipe *named, const bz_model_ports *ports) {
    const bz_recipe laid_out = {.layout = ports->layout};
    const bz_size size = bz_size_in(&laid_out, ports->input.shape);
    bz_recipe recipe = named->make(ports, size);
    bz_fit_recipe_to_input(&recipe, &ports->input, ports->layout);
    recipe.second_input = ports->second_input;
    return bz_recipe_json(&recipe, bz_recognise_result(named->result_kinds, &recipe, ports));
}

bz_recipe_list bz_list_named_recipes(void) {
    bz_recipe_list list = {""};
    for (int i = 0; i < BZ_COUNT(recipes); i++) {
        const size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s (%s)", i ? "; " : "",
                 recipes[i].name, recipes[i].summary);
    }
    return list;
}
