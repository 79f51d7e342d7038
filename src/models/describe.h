// What a family says of its model besides the graph: its input, and its recipe (docs/recipes.md).
#pragma once

#include "models/weights.h"

// How photos become the input. A family fills in upstream's own way.
typedef struct {
    const char *rule;
    int width, height; // `short_side` has its size in both
    int multiple, tokens;
    bool bicubic, antialias, uint8;
    int crop_width, crop_height, crop_count;
    const char *crop_rounding;
    double mean[3], std[3];
} bz_preprocessing;

// The common way with ImageNet: PIL's resizing, a square centre crop, and the set's statistics.
bz_preprocessing bz_imagenet_preprocessing(int short_side, int crop, bool bicubic);

// Overrides what the model's files say: timm's config, or the preprocessor config of transformers.
void bz_read_preprocessing(bz_net *net, bz_preprocessing *way);

// Annotates the recipe. `more` is JSON for its other members, such as "\"input\": \"image\"".
void bz_annotate_recipe(bz_net *net, const bz_preprocessing *way, const char *more);

// Adds the input, of which only axis 1, the channels, is fixed. `usual` is its default shape.
brazen_value *bz_image_input(bz_net *net, const char *name, brazen_shape usual);
// The shape of one photo that has been through `way`.
brazen_shape bz_photo_shape(const bz_preprocessing *way);

void bz_annotate_family(bz_net *net, const char *family);
void bz_annotate_multiple(bz_net *net, int64_t multiple); // that --size is rounded up to
void bz_annotate_labels(bz_net *net, int64_t classes);    // where the config has them

#define BZ_CLASSIFIER_RECIPE                                                                       \
    "\"input\": \"input\", \"result\": {\"kind\": \"classes\", \"output\": \"logits\"}"
