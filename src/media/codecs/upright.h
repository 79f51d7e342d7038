// The last step of every decoder, which both modules share.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// How stored pixels become upright. The last two apply after the first.
typedef struct {
    bool transposed, mirrored, upside_down;
} bz_orientation;

static inline bool bz_is_turned(bz_orientation turn) {
    return turn.transposed || turn.mirrored || turn.upside_down;
}

typedef struct {
    const uint8_t *data;
    int width, height;
    int channels;  // 3 for RGB; 4 for RGBA, not premultiplied
    int64_t pitch; // bytes from one row to the next
} bz_stored_pixels;

// Writes dense RGB, with what is transparent laid over white.
void bz_show_upright(bz_stored_pixels from, bz_orientation turn, uint8_t *rgb);
