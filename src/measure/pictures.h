// Filling an input with a picture: a built-in one, or the user's photo.
#pragma once

#include "base/shape.h"

#include <jansson.h>

typedef enum {
    BZ_PHOTO_LIKE,
    BZ_BLACK,
    BZ_WHITE,
    BZ_CHECKERBOARD,
    BZ_ZEROS,
    BZ_PALE,
    BZ_NEARLY_FLAT
} bz_pattern;
#define BZ_PATTERN_COUNT 7
extern const char *const bz_pattern_names[BZ_PATTERN_COUNT];

// Whether it has a width, a height, and one, three or four channels.
bool bz_takes_pictures(const brazen_tensor *input);

// These scale pixels as the model's `recipe` says. With none, they assume ImageNet's mean and std.
// Any other kind of input gets numbers in the pattern's spirit.
void bz_draw_pattern(bz_pattern pattern, const json_t *recipe, const brazen_tensor *input);
void bz_draw_photo(const brazen_tensor *photo, const json_t *recipe, const brazen_tensor *input);
