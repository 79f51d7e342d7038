#include "measure/pictures.h"

#include "base/image_layout.h"
#include "base/number.h"
#include "base/threads.h"
#include "vision/prepare.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIFFERENT_FRAMES = 8 }; // in a batch or a clip; the rest repeat them

const char *const bz_pattern_names[] = {"photo-like", "black", "white",      "checkerboard",
                                        "zeros",      "pale",  "nearly flat"};

// Without a recipe, three axes are more often a set of points than a picture.
bool bz_takes_pictures(bz_recipe_in_use recipe, const brazen_tensor *input) {
    return bz_takes_photos(input) && (input->shape.rank > 3 || recipe.own || recipe.changes);
}

bool bz_scale_pixels_alike(bz_recipe_in_use a, bz_recipe_in_use b, const char *input_name) {
    uint8_t colours[2][3] = {{0, 0, 0}, {255, 128, 64}};
    for (int i = 0; i < 2; i++) {
        const brazen_tensor photo = {NULL, BRAZEN_U8, BZ_SHAPE(1, 1, 3), colours[i]};
        float by_a[3], by_b[3];
        brazen_tensor input = {input_name, BRAZEN_F32, BZ_SHAPE(1, 3, 1, 1), by_a};
        if (bz_prepare_photo(a.own, a.changes, &photo, &input, NULL) != BRAZEN_OK) return false;
        input.data = by_b;
        if (bz_prepare_photo(b.own, b.changes, &photo, &input, NULL) != BRAZEN_OK) return false;
        for (int channel = 0; channel < 3; channel++)
            if (fabsf(by_a[channel] - by_b[channel]) > 1e-3F) return false;
    }
    return true;
}

// ---- Drawing ----

// From 0 to 1.
static float noise(int64_t x, int64_t y, int layer) {
    uint32_t bits = (uint32_t)x * 0x9E3779B1U + (uint32_t)y * 0x85EBCA77U + layer * 0xC2B2AE3DU;
    bits = (bits ^ bits >> 15) * 0x2C1B3C6DU;
    bits = (bits ^ bits >> 12) * 0x297A2D39U;
    return (float)((bits ^ bits >> 15) >> 8) * 0x1p-24F;
}

// Overlapping discs of all sizes have the edges, flat patches and falling spectrum of a scene. At
// each scale a cell of a grid may hold one, and smaller ones lie in front. `x` and `y` go to 1.
static float photo_like(float x, float y, int channel) {
    float shade = 0.75F - 0.5F * y + 0.1F * (float)(channel - 1) * (1 - 2 * y);
    for (int scale = 0, cells = 2; scale < 6; scale++, cells = cells * 2 + 1) {
        const float across = x * (float)cells, down = y * (float)cells;
        const int64_t column = (int64_t)across, row = (int64_t)down;
        const int layer = 8 * scale;
        if (noise(column, row, layer) > (scale < 2 ? 0.9F : 0.5F / (float)scale)) continue;
        const float radius = 0.2F + 0.3F * noise(column, row, layer + 1), slack = 1 - 2 * radius;
        const float dx = across - (float)column - radius - slack * noise(column, row, layer + 2);
        const float dy = down - (float)row - radius - slack * noise(column, row, layer + 3);
        if (dx * dx + dy * dy > radius * radius) continue;
        const float own = 0.1F + 0.55F * noise(column, row, layer + 4) +
                          0.25F * noise(column, row, layer + 5 + channel) - 0.2F * (dx + dy);
        shade = scale < 3 ? own : (own + shade) / 2;
    }
    return shade;
}

typedef struct {
    bz_pattern pattern;
    int64_t width, height, frame; // the scene moves from one frame to the next
    uint8_t *pixels;
} drawing;

// From 0 to 255.
static float level_at(const drawing *d, int64_t x, int64_t y, int channel) {
    if (d->pattern == BZ_CHECKERBOARD) return (x / 4 + y / 4) % 2 ? 255 : 0;
    if (d->pattern == BZ_BLACK || d->pattern == BZ_WHITE) return d->pattern == BZ_WHITE ? 255 : 0;
    const float grain = noise(x, y + d->height * d->frame, 99 + channel) - 0.5F;
    if (d->pattern == BZ_NEARLY_FLAT) return 230 + 1.05F * grain;
    const float across = ((float)x + 0.5F) / (float)d->width + 0.03F * (float)d->frame;
    const float shade = photo_like(across, ((float)y + 0.5F) / (float)d->height, channel);
    if (d->pattern == BZ_PALE) return 223 + 14 * shade + 3.5F * grain;
    return fminf(fmaxf(255 * shade + 10 * grain, 0), 255);
}

static void draw_row(void *job, int64_t y) {
    const drawing *d = job;
    uint8_t *row = d->pixels + y * d->width * 3;
    for (int64_t i = 0; i < d->width * 3; i++)
        row[i] = (uint8_t)lrintf(level_at(d, i / 3, y, (int)(i % 3)));
}

// ---- Laying out ----

// A model whose recipe cannot be followed still runs on tensors, and is checked as if it had none.
static brazen_status prepare(bz_recipe_in_use recipe, const brazen_tensor *photo,
                             const brazen_tensor *frame, brazen_error *err) {
    const brazen_status status = bz_prepare_photo(recipe.own, recipe.changes, photo, frame, NULL);
    if (status == BRAZEN_OK) return status;
    if (status == BRAZEN_OUT_OF_MEMORY) return bz_out_of_memory(err);
    return bz_prepare_photo(NULL, NULL, photo, frame, err);
}

// `index` counts the frames of the whole batch.
static void place_frame(const brazen_tensor *frame, int64_t index, const char *layout,
                        const brazen_tensor *input) {
    const bool is_split = bz_image_axis(layout, 'c') < bz_image_axis(layout, 't');
    const int64_t parts = is_split ? bz_image_size(layout, input->shape, 'c') : 1;
    const int64_t length = bz_image_size(layout, input->shape, 't');
    const size_t bytes = brazen_tensor_bytes(frame) / (size_t)parts;
    for (int64_t part = 0; part < parts; part++) {
        const int64_t place = (index / length * parts + part) * length + index % length;
        memcpy((char *)input->data + (size_t)place * bytes,
               (const char *)frame->data + (size_t)part * bytes, bytes);
    }
}

static brazen_status draw_frames(drawing *d, bz_recipe_in_use recipe, const brazen_tensor *frame,
                                 const brazen_tensor *input, brazen_error *err) {
    const char *layout = bz_image_layout(input->shape);
    const int64_t count = bz_elements(input->shape) / bz_elements(frame->shape);
    const bool moves = d->pattern == BZ_PHOTO_LIKE || d->pattern >= BZ_PALE;
    const int64_t different = moves ? bz_min(count, MOST_DIFFERENT_FRAMES) : 1;
    const brazen_tensor photo = {NULL, BRAZEN_U8, BZ_SHAPE(d->height, d->width, 3), d->pixels};
    for (d->frame = 0; d->frame < different; d->frame++) {
        bz_parallel_for(bz_threads_if(d->width * d->height > 1 << 16), d->height, draw_row, d);
        BZ_TRY(prepare(recipe, &photo, frame, err));
        for (int64_t index = d->frame; index < count; index += different)
            place_frame(frame, index, layout, input);
    }
    return BRAZEN_OK;
}

static brazen_status draw_picture(bz_pattern pattern, bz_recipe_in_use recipe,
                                  const brazen_tensor *input, brazen_error *err) {
    const char *layout = bz_image_layout(input->shape);
    const int64_t width = bz_image_size(layout, input->shape, 'w');
    const int64_t height = bz_image_size(layout, input->shape, 'h');
    const int64_t channels = bz_image_size(layout, input->shape, 'c');
    const bool channels_last = bz_image_axis(layout, 'c') == input->shape.rank - 1;
    brazen_tensor frame = {input->name, input->dtype,
                           channels_last ? BZ_SHAPE(1, height, width, channels)
                                         : BZ_SHAPE(1, channels, height, width)};
    frame.data = malloc(brazen_tensor_bytes(&frame));
    drawing d = {pattern, width, height, .pixels = malloc((size_t)(width * height * 3))};
    const brazen_status status = frame.data && d.pixels
                                     ? draw_frames(&d, recipe, &frame, input, err)
                                     : bz_out_of_memory(err);
    free(frame.data);
    free(d.pixels);
    return status;
}

// ---- Other inputs ----

static double number_at(bz_pattern pattern, int64_t i) {
    if (pattern == BZ_CHECKERBOARD) return i % 2 ? 1 : -1;
    if (pattern == BZ_BLACK || pattern == BZ_ZEROS) return 0;
    if (pattern != BZ_PHOTO_LIKE) return 1;
    return 2 * (noise(i, 0, 0) + noise(i, 0, 1) + noise(i, 0, 2)) - 3; // nearly a standard normal
}

// Integers and lone numbers are 1, which is valid as a mask, an index, a count or a ratio.
brazen_status bz_draw_pattern(bz_pattern pattern, bz_recipe_in_use recipe,
                              const brazen_tensor *input, brazen_error *err) {
    const int64_t count = bz_elements(input->shape);
    const bool is_picture = bz_takes_pictures(recipe, input);
    if (is_picture && pattern != BZ_ZEROS) return draw_picture(pattern, recipe, input, err);
    const bool varies = is_picture || (bz_is_float(input->dtype) && count > 1);
    for (int64_t i = 0; i < count; i++)
        bz_store_float(input->dtype, input->data, i, varies ? number_at(pattern, i) : 1);
    return BRAZEN_OK;
}
