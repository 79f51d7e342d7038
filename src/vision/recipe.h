// Recipes (docs/recipes.md): the record, its JSON form, and the sizes and frames that it picks.
#pragma once

#include "base/error.h"

#include <brazen/vision.h>
#include <jansson.h>

#define BZ_MAX_SIDE 16384 // of a model's input

// Each of these is in the order of its words in recipe.c.
typedef enum {
    BZ_EXACT,
    BZ_SHORT_SIDE,
    BZ_COVER,
    BZ_LEAST_CHANGE,
    BZ_TOKENS,
    BZ_LETTERBOX,
    BZ_NATIVE,
} bz_size_rule;
typedef enum { BZ_BILINEAR, BZ_BICUBIC, BZ_LANCZOS, BZ_NEAREST } bz_filter_kernel;
typedef enum { BZ_CROP_FLOOR, BZ_CROP_EVEN, BZ_CROP_CEIL } bz_crop_rounding;

typedef struct {
    int width, height;
} bz_size;

typedef struct {
    bz_filter_kernel kernel;
    bool antialias, align_corners, uint8;
} bz_filter;

enum { BZ_MAX_RESULT_OUTPUTS = 4, BZ_RESULT_SETTINGS_BYTES = 128 };

// A recipe's "result", as its kind has read it (results/results.h).
typedef struct {
    const struct bz_result_kind *kind;          // NULL for "auto", until the outputs have shown it
    const char *outputs[BZ_MAX_RESULT_OUTPUTS]; // in the kind's own order; NULL where absent
    bz_filter filter;                           // that takes maps to the photo's size
    bool is_metric;
    const char *colours;
    // A struct that only the kind's file knows, and copies in and out with memcpy.
    unsigned char settings[BZ_RESULT_SETTINGS_BYTES];
} bz_result_recipe;

// Its strings belong to the JSON that it was read from.
typedef struct {
    const char *input, *aspect_ratio;
    const char *second_input; // of a pair, whose photos count as two frames
    const char *layout;       // see base/image_layout.h
    bool bgr, grey;
    double mean[3], std[3];

    bz_size_rule rule;
    bz_size size;                              // the rule's width and height
    int short_side, longest, tokens, multiple; // `longest` and `multiple` are 0 for none
    int pad;                                   // a letterbox's level, from 0 to 255
    bz_filter filter;
    bz_size crop; // zero for none
    bz_crop_rounding crop_rounding;
    int crop_count;
    int frame_count, frame_step; // a step of 0 samples by segments

    bz_result_recipe result;
} bz_recipe;

brazen_status bz_parse_recipe(const json_t *json, bz_recipe *out, brazen_error *err);
// The JSON form, with `result` (which it takes over) in place of the record's. It is NULL when
// `result` is, when a number is not finite, or when memory runs out.
json_t *bz_recipe_json(const bz_recipe *recipe, json_t *result);

// The common way with ImageNet: PIL's resizing, a square centre crop, and the set's statistics.
bz_recipe bz_imagenet_recipe(int short_side, int crop, bz_filter_kernel kernel);
void bz_set_statistics(bz_recipe *recipe, const double mean[3], const double std[3]);
extern const double bz_imagenet_mean[3], bz_imagenet_std[3], bz_clip_mean[3], bz_clip_std[3];

// ---- For the parsers of results ----

// jansson's json_unpack, strictly. A NULL or null `json` leaves everything as it is.
brazen_status bz_unpack_recipe(const json_t *json, const char *part, brazen_error *err,
                               const char *format, ...);
// The place of `word` among `choices` (base/words.h). An absent word is the first.
brazen_status bz_choose_word(const char *member, const char *word, const char *choices, int *out,
                             brazen_error *err);
brazen_status bz_parse_filter(const char *word, bz_filter *out, brazen_error *err);

// ---- Sizes (sizes.c) ----

// The size of the model's input for a photo.
brazen_status bz_input_size(const bz_recipe *recipe, bz_size photo, bz_size *out,
                            brazen_error *err);
// The width and height in a shape of the recipe's layout.
bz_size bz_size_in(const bz_recipe *recipe, brazen_shape shape);

// The model sees the part of the resized photo that starts at (left, top). Those are negative where
// it sees padding first.
typedef struct {
    int64_t resized_width, resized_height, left, top;
    bool repeats_edge; // past the right and the bottom, in place of padding; only without
                       // antialiasing
} bz_placement;
// `input` need not be the recipe's own size: a crop then keeps its share of the photo.
bz_placement bz_place_photo(const bz_recipe *recipe, bz_size photo, bz_size input, int crop_index);

int64_t bz_pick_frame(const bz_recipe *recipe, int index, int64_t length, double frames_per_second);

// Whether it is a type and a shape that photos can fill. Sizes may be negative, for unknown.
bool bz_takes_photos(const brazen_tensor *input);
// Takes the name, the channels and the number of frames from such an input. One of integers takes
// the pixels as they are.
void bz_fit_recipe_to_input(bz_recipe *recipe, const brazen_tensor *input, const char *layout);

// What to ask of a plan for photos.
typedef struct {
    brazen_tensor inputs[2];
    int input_count;
    const char *outputs[BZ_MAX_RESULT_OUTPUTS]; // none means the engine's own
    int output_count;
} bz_photo_ports;
void bz_ports_for_size(const bz_recipe *recipe, bz_size input, int64_t batch, bz_photo_ports *out);

// For the builder: whether photos need a plan of their own beside the one whose input has `shape`,
// and if so its ports, whose names belong to `recipe`. That may be NULL.
bool bz_photo_ports_for(const json_t *recipe, brazen_shape shape, bz_photo_ports *out);
