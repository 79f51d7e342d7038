#include "media/draw.h"

#include "base/number.h"
#include "media/codecs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { MOST_KEPT_LABELS = 2000, MOST_LABEL_MOVES = 3 };

// Hues go round by the golden angle, in two brightnesses.
bz_colour bz_colour_of(int number) {
    const double first_turn = 0.58, golden_turn = 0.381966, saturation = 0.85;
    const double hue = 6 * fmod(first_turn + number * golden_turn, 1); // in sixths of a turn
    const double value = number % 2 ? 215 : 255;
    bz_colour colour;
    for (int channel = 0; channel < 3; channel++) {
        const double sector = fmod(hue + 5 - 2 * channel, 6);
        const double lack = fmax(0, fmin(fmin(sector, 4 - sector), 1));
        colour.levels[channel] = (uint8_t)(value * (1 - saturation * lack));
    }
    return colour;
}

static int width_of(const brazen_tensor *image) { return (int)image->shape.dims[1]; }
static int height_of(const brazen_tensor *image) { return (int)image->shape.dims[0]; }

static int line_width(const brazen_tensor *photo) {
    return (int)bz_max((width_of(photo) + height_of(photo)) / 600, 2);
}

static int font_pixels(const brazen_tensor *photo) {
    return (int)bz_min(bz_max((width_of(photo) + height_of(photo)) / 90, 12), 400);
}

int bz_label_height(const brazen_tensor *photo) { return font_pixels(photo) * 3 / 2; }

void bz_tint(uint8_t pixel[3], bz_colour colour, int share) {
    for (int i = 0; i < 3; i++)
        pixel[i] = (uint8_t)((colour.levels[i] * share + pixel[i] * (255 - share) + 127) / 255);
}

static uint8_t *pixel_at(const brazen_tensor *photo, int x, int y) {
    return (uint8_t *)photo->data + 3 * ((int64_t)y * width_of(photo) + x);
}

static int within(float place, int limit) {
    return (int)fminf(fmaxf(rintf(place), 0), (float)limit);
}

static void fill(const brazen_tensor *photo, float left, float top, float right, float bottom,
                 bz_colour colour) {
    const int width = width_of(photo), height = height_of(photo);
    const int first = within(left, width), end = within(right, width),
              last_row = within(bottom, height);
    for (int y = within(top, height); y < last_row; y++)
        for (int x = first; x < end; x++) memcpy(pixel_at(photo, x, y), colour.levels, 3);
}

// The line lies inside the box, so that it shows along the photo's edges too.
void bz_draw_box(const brazen_tensor *photo, const float corners[4], bz_colour colour) {
    const float line = (float)line_width(photo);
    const float left = fmaxf(corners[0], 0), right = fminf(corners[2], (float)width_of(photo));
    const float top = fmaxf(corners[1], 0), bottom = fminf(corners[3], (float)height_of(photo));
    fill(photo, left, top, right, top + line, colour);
    fill(photo, left, bottom - line, right, bottom, colour);
    fill(photo, left, top, left + line, bottom, colour);
    fill(photo, right - line, top, right, bottom, colour);
}

static void draw_disc(const brazen_tensor *photo, float x, float y, float radius,
                      bz_colour colour) {
    for (int row = (int)-radius; row < (int)radius; row++) {
        const float rise = (float)row + 0.5F, reach = sqrtf(radius * radius - rise * rise);
        fill(photo, x - reach, rintf(y) + (float)row, x + reach, rintf(y) + (float)row + 1, colour);
    }
}

void bz_draw_dot(const brazen_tensor *photo, const float centre[2], bz_colour colour) {
    draw_disc(photo, centre[0], centre[1], 2 * (float)line_width(photo), colour);
}

void bz_draw_line(const brazen_tensor *photo, const float from[2], const float to[2],
                  bz_colour colour) {
    const float across = to[0] - from[0], down = to[1] - from[1];
    const int steps = within(hypotf(across, down), width_of(photo) + height_of(photo)) + 1;
    for (int step = 0; step <= steps; step++) {
        const float share = (float)step / (float)steps;
        draw_disc(photo, from[0] + across * share, from[1] + down * share,
                  (float)line_width(photo) / 2, colour);
    }
}

void bz_draw_oriented_box(const brazen_tensor *photo, const float box[5], bz_colour colour) {
    const float cosine = cosf(box[4]), sine = sinf(box[4]);
    float corners[4][2];
    for (int i = 0; i < 4; i++) {
        const float along = box[2] * (i == 0 || i == 3 ? -0.5F : 0.5F),
                    across = box[3] * (i < 2 ? -0.5F : 0.5F);
        corners[i][0] = box[0] + along * cosine - across * sine;
        corners[i][1] = box[1] + along * sine + across * cosine;
    }
    for (int i = 0; i < 4; i++) bz_draw_line(photo, corners[i], corners[(i + 1) % 4], colour);
}

// ---- Labels ----

static brazen_status set_label(bz_typesetter *typesetter, const char *text, int pixels,
                               const brazen_tensor **out, brazen_error *err) {
    if (typesetter->labels.count >= MOST_KEPT_LABELS) {
        bz_arena_free(&typesetter->arena);
        typesetter->labels = (bz_dict){0};
    }
    char key[300];
    snprintf(key, sizeof key, "%d %s", pixels, text);
    *out = bz_dict_get(&typesetter->labels, key);
    if (*out) return BRAZEN_OK;
    brazen_tensor *ink = BZ_NEW(&typesetter->arena, brazen_tensor, 1);
    const char *kept = bz_strdup(&typesetter->arena, key);
    if (!ink || !kept) return bz_out_of_memory(err);
    const bz_photo_codecs *codecs = NULL;
    BZ_TRY(bz_load_photo_codecs(&codecs, err));
    BZ_TRY(codecs->render_text(text, pixels, &typesetter->arena, ink, err));
    *out = ink;
    return bz_dict_set(&typesetter->arena, &typesetter->labels, kept, ink) ? BRAZEN_OK
                                                                           : bz_out_of_memory(err);
}

static bool meets_a_plate(const bz_plates *plates, int left, int top, int width, int height) {
    for (int i = 0; i < plates->count; i++)
        if (abs(plates->items[i].top - top) < height && plates->items[i].left < left + width &&
            left < plates->items[i].left + plates->items[i].width)
            return true;
    return false;
}

brazen_status bz_draw_label(const brazen_tensor *photo, bz_typesetter *typesetter,
                            bz_plates *earlier, const char *text, float x, float y, bz_colour plate,
                            brazen_error *err) {
    const brazen_tensor *ink = NULL;
    BZ_TRY(set_label(typesetter, text, font_pixels(photo), &ink, err));
    const int height = bz_label_height(photo), margin = height / 5,
              width = width_of(ink) + 2 * margin;
    const int left = within(x, (int)bz_max(width_of(photo) - width, 0));
    const int lowest = (int)bz_max(height_of(photo) - height, 0);
    int top = within(y, lowest);
    for (int moves = 0; meets_a_plate(earlier, left, top, width, height); moves++) {
        top += height;
        if (moves == MOST_LABEL_MOVES || top > lowest) return BRAZEN_OK;
    }
    if (earlier->count < BZ_COUNT(earlier->items))
        earlier->items[earlier->count++] = (bz_plate){left, top, width};
    fill(photo, (float)left, (float)top, (float)(left + width), (float)(top + height), plate);

    const bool is_light =
        30 * plate.levels[0] + 59 * plate.levels[1] + 11 * plate.levels[2] > 14000;
    const bz_colour letters = is_light ? (bz_colour){{0, 0, 0}} : (bz_colour){{255, 255, 255}};
    const int ink_left = left + margin, ink_top = top + (int)bz_max(height - height_of(ink), 0) / 2;
    const uint8_t *shares = ink->data;
    for (int row = 0; row < height_of(ink) && ink_top + row < height_of(photo); row++)
        for (int column = 0; column < width_of(ink) && ink_left + column < width_of(photo);
             column++)
            bz_tint(pixel_at(photo, ink_left + column, ink_top + row), letters,
                    shares[row * width_of(ink) + column]);
    return BRAZEN_OK;
}

// ---- Palettes ----

static void write_chunk(FILE *stream, const uint8_t *name_and_data, uint32_t data_size) {
    const uint32_t size = htobe32(data_size),
                   checksum = htobe32((uint32_t)crc32(0, name_and_data, data_size + 4));
    fwrite(&size, sizeof size, 1, stream);
    fwrite(name_and_data, 1, data_size + 4, stream);
    fwrite(&checksum, sizeof checksum, 1, stream);
}

// libvips chooses a palette and its indices by itself. A grey PNG has the same pixel data, so this
// changes the colour type in its header and adds the palette.
static void write_with_palette(FILE *stream, bz_bytes grey, bool is_zero_black) {
    enum {
        SIGNATURE = 8,
        HEADER_NAME = 12,
        HEADER_DATA = 13,
        COLOUR_TYPE = 13,
        HEADER_END = 33,
        INDEXED = 3
    };
    uint8_t header[4 + HEADER_DATA], palette[4 + 3 * 256] = {'P', 'L', 'T', 'E'};
    memcpy(header, grey.data + HEADER_NAME, sizeof header);
    header[COLOUR_TYPE] = INDEXED;
    for (int i = is_zero_black; i < 256; i++)
        memcpy(&palette[4 + 3 * i], bz_colour_of(i).levels, 3);
    fwrite(grey.data, 1, SIGNATURE, stream);
    write_chunk(stream, header, HEADER_DATA);
    write_chunk(stream, palette, 3 * 256);
    fwrite(grey.data + HEADER_END, 1, grey.size - HEADER_END, stream);
}

brazen_status bz_write_indexed_png(const char *path, const brazen_tensor *indices,
                                   bool is_zero_black, brazen_error *err) {
    const bz_photo_codecs *codecs = NULL;
    BZ_TRY(bz_load_photo_codecs(&codecs, err));
    bz_arena arena = {0};
    bz_bytes grey;
    bz_new_file file;
    brazen_status status = codecs->encode(indices, ".png", &arena, &grey, err);
    if (status == BRAZEN_OK) status = bz_create_file(path, &file, err);
    if (status == BRAZEN_OK) {
        write_with_palette(file.stream, grey, is_zero_black);
        status = bz_commit_file(&file, err);
    }
    bz_arena_free(&arena);
    return status;
}
