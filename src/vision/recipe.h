// Recipes (docs/recipes.md): reading them, and the sizes and frames that they pick.
#pragma once

#include "base/error.h"

#include <brazen/vision.h>
#include <jansson.h>

#define BZ_MAX_SIDE 16384 // of a model's input

// Each of these is in the order of its words in recipe.c.
typedef enum { BZ_NCHW_IN, BZ_NCTHW_IN, BZ_NTCHW_IN, BZ_TCHW_IN } bz_input_layout;
typedef enum { BZ_EXACT, BZ_SHORT_SIDE, BZ_COVER, BZ_LEAST_CHANGE, BZ_TOKENS } bz_size_rule;
typedef enum { BZ_CROP_FLOOR, BZ_CROP_EVEN, BZ_CROP_CEIL } bz_crop_rounding;

typedef struct {
    int width, height;
} bz_size;

typedef struct {
    bool cubic, antialias, align_corners, uint8;
} bz_filter;

// What the plan of a geometry recipe gives, in the order of `bz_recipe.heads`.
enum { BZ_POINTS, BZ_NORMAL, BZ_MASK, BZ_METRIC_SCALE, BZ_HEAD_COUNT };

// Its strings belong to the JSON that it was read from.
typedef struct {
    const char *input, *aspect_ratio;
    bz_input_layout layout;
    bool bgr;
    float mean[3], std[3];

    bz_size_rule rule;
    bz_size size; // the rule's width and height
    int short_side, tokens, multiple;
    bz_filter filter;
    bz_size crop; // zero for none
    bz_crop_rounding crop_rounding;
    int crop_count;
    int frame_count, frame_step; // a step of 0 samples by segments

    brazen_result_kind kind;
    const char *output;
    bz_filter result_filter;
    const char *heads[BZ_HEAD_COUNT]; // NULL where absent
    bool sinh_xy, sinh_z, exp_z, xy_times_z;
} bz_recipe;

brazen_status bz_parse_recipe(const json_t *json, bz_recipe *out, brazen_error *err);

// ---- Sizes (sizes.c) ----

// The size of the model's input for a photo.
brazen_status bz_input_size(const bz_recipe *recipe, bz_size photo, bz_size *out,
                            brazen_error *err);

// The model sees the part of the resized photo that starts at (left, top).
typedef struct {
    int64_t resized_width, resized_height, left, top;
} bz_placement;
// `input` need not be the recipe's own size: a crop then keeps its share of the photo.
bz_placement bz_place_photo(const bz_recipe *recipe, bz_size photo, bz_size input, int crop_index);

int64_t bz_pick_frame(const bz_recipe *recipe, int index, int64_t length, double frames_per_second);

// What to ask of a plan for photos.
typedef struct {
    brazen_tensor inputs[2];
    int input_count;
    const char *outputs[BZ_HEAD_COUNT]; // none means the engine's own
    int output_count;
} bz_photo_ports;
void bz_ports_for_size(const bz_recipe *recipe, bz_size input, int64_t batch, bz_photo_ports *out);

// For the builder: whether photos need a plan of their own beside the one whose input has `shape`,
// and if so its ports, whose names belong to `recipe`. That may be NULL.
bool bz_photo_ports_for(const json_t *recipe, brazen_shape shape, bz_photo_ports *out);
