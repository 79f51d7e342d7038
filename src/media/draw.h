// Drawing on a photo, which is u8 [H,W,3]. What falls outside it is left out.
#pragma once

#include "base/arena.h"

typedef struct {
    uint8_t levels[3];
} bz_colour;
// Neighbouring numbers get colours that are far apart.
bz_colour bz_colour_of(int number);

// Zeroed, it is ready. It keeps the labels that it has set, for a video's next frames.
typedef struct {
    bz_arena arena;
    bz_dict labels;
} bz_typesetter;

// Letters grow with the photo, as lines do.
int bz_label_height(const brazen_tensor *photo);

void bz_draw_box(const brazen_tensor *photo, const float corners[4], bz_colour colour);
void bz_draw_line(const brazen_tensor *photo, const float from[2], const float to[2],
                  bz_colour colour);
void bz_draw_dot(const brazen_tensor *photo, const float centre[2], bz_colour colour);
// The outline of a box that is turned: its centre, its size, and its angle clockwise in radians.
void bz_draw_oriented_box(const brazen_tensor *photo, const float box[5], bz_colour colour);

typedef struct {
    int left, top, width;
} bz_plate;
// Where a photo's first labels lie. Zeroed, it is ready.
typedef struct {
    bz_plate items[256];
    int count;
} bz_plates;
// Text on a plate whose top left corner is at `x`, `y`, or as near as keeps it inside. It moves
// down a few lines to stay clear of the `earlier` ones, and is left out if that does not help.
brazen_status bz_draw_label(const brazen_tensor *photo, bz_typesetter *typesetter,
                            bz_plates *earlier, const char *text, float x, float y, bz_colour plate,
                            brazen_error *err);
// Mixes `share` of 255 of a colour into one pixel.
void bz_tint(uint8_t pixel[3], bz_colour colour, int share);

// A PNG of u8 [H,W] indices, whose palette has black for 0 if asked, and else bz_colour_of each.
brazen_status bz_write_indexed_png(const char *path, const brazen_tensor *indices,
                                   bool is_zero_black, brazen_error *err);
