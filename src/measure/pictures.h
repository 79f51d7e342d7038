// Filling an input with a built-in pattern.
#pragma once

#include "base/shape.h"

#include <jansson.h>

typedef enum {
    BZ_PHOTO_LIKE,
    BZ_BLACK,
    BZ_WHITE,
    BZ_CHECKERBOARD,
    BZ_ZEROS,
    BZ_PALE,        // a scene within a few levels of light grey
    BZ_NEARLY_FLAT, // light grey, with one pixel in twenty a level off
    BZ_PATTERN_COUNT
} bz_pattern;
extern const char *const bz_pattern_names[BZ_PATTERN_COUNT];

// How photos will be prepared, as bz_prepare_photo takes it.
typedef struct {
    const json_t *own;
    const char *changes;
} bz_recipe_in_use;

bool bz_takes_pictures(bz_recipe_in_use recipe, const brazen_tensor *input);
// Whether both give the same numbers for a colour, in the input of that name.
bool bz_scale_pixels_alike(bz_recipe_in_use a, bz_recipe_in_use b, const char *input_name);

// A picture is drawn in 8 bits and prepared as a photo would be. Any other kind of input gets
// numbers in the pattern's spirit.
brazen_status bz_draw_pattern(bz_pattern pattern, bz_recipe_in_use recipe,
                              const brazen_tensor *input, brazen_error *err);
