#include "media/codecs/upright.h"

#include <string.h>

static void copy_row(const uint8_t *from, int64_t step, int channels, int width, uint8_t *to) {
    if (channels == 3 && step == 3) {
        memcpy(to, from, 3 * (size_t)width);
        return;
    }
    for (int64_t x = 0; x < width; x++) {
        const uint8_t *pixel = from + x * step;
        const int alpha = channels == 4 ? pixel[3] : 255;
        for (int c = 0; c < 3; c++)
            to[3 * x + c] = (uint8_t)((pixel[c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

void bz_show_upright(bz_stored_pixels from, bz_orientation turn, uint8_t *rgb) {
    const int width = turn.transposed ? from.height : from.width;
    const int height = turn.transposed ? from.width : from.height;
    const int64_t across = turn.transposed ? from.pitch : from.channels;
    const int64_t down = turn.transposed ? from.channels : from.pitch;
    const uint8_t *first_column = from.data + (turn.mirrored ? (width - 1) * across : 0);
    for (int64_t y = 0; y < height; y++)
        copy_row(first_column + (turn.upside_down ? height - 1 - y : y) * down,
                 turn.mirrored ? -across : across, from.channels, width, rgb + 3 * y * width);
}
