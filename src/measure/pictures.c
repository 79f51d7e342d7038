#include "measure/pictures.h"

#include "base/number.h"
#include "base/threads.h"
#include "vision/recipe.h"

#include <math.h>
#include <string.h>

const char *const bz_pattern_names[] = {"photo-like", "black", "white",      "checkerboard",
                                        "zeros",      "pale",  "nearly flat"};

typedef struct {
    int channel_axis, row_axis; // columns follow rows; the channel axis is -1 where there is none
    float mean[3], std[3];
    bool bgr;
} canvas;

static bool counts_channels(int64_t size) { return size == 1 || size == 3 || size == 4; }

static canvas find_axes(brazen_shape shape) {
    const int rank = shape.rank;
    canvas found = {-1, rank - 2};
    if (rank < 4) return found;
    for (int axis = rank - 3; axis >= 0; axis--)
        if (shape.dims[axis] == 3 && (axis || found.channel_axis < 0)) found.channel_axis = axis;
    if (found.channel_axis > 0) return found;
    if (counts_channels(shape.dims[rank - 1]) && shape.dims[rank - 3] > 4)
        return (canvas){rank - 1, rank - 3};
    return (canvas){counts_channels(shape.dims[1]) ? 1 : -1, rank - 2};
}

bool bz_takes_pictures(const brazen_tensor *input) {
    return find_axes(input->shape).channel_axis >= 0 &&
           (bz_is_float(input->dtype) || input->dtype == BRAZEN_U8);
}

// A recipe that starts at an inner value leaves the model's own input with pixels from 0 to 1.
static canvas canvas_for(const json_t *json, const brazen_tensor *input) {
    static const float usual_mean[] = {0.485F, 0.456F, 0.406F},
                       usual_std[] = {0.229F, 0.224F, 0.225F};
    canvas c = find_axes(input->shape);
    bz_recipe recipe;
    const bool has_recipe = json && bz_parse_recipe(json, &recipe, NULL) == BRAZEN_OK;
    const bool applies = has_recipe && strcmp(recipe.input, input->name) == 0;
    for (int i = 0; i < 3; i++) {
        c.mean[i] = applies ? recipe.mean[i] : has_recipe ? 0 : usual_mean[i];
        c.std[i] = applies ? recipe.std[i] : has_recipe ? 1 : usual_std[i];
        if (input->dtype == BRAZEN_U8) c.mean[i] = 0, c.std[i] = 1 / 255.4F;
    }
    c.bgr = applies && recipe.bgr;
    return c;
}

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
    int64_t x, y, width, height, frame; // frames count every picture in the tensor
    int channel;
} pixel;

static float pattern_at(bz_pattern pattern, pixel at) {
    if (pattern == BZ_CHECKERBOARD) return (float)((at.x / 4 + at.y / 4) % 2);
    if (pattern == BZ_BLACK || pattern == BZ_WHITE) return pattern == BZ_WHITE ? 1 : 0;
    const float x = ((float)at.x + 0.5F) / (float)at.width + 0.03F * (float)at.frame;
    const float shade = photo_like(x, ((float)at.y + 0.5F) / (float)at.height, at.channel);
    const float grain = noise(at.x, at.y + at.height * at.frame, 99 + at.channel) - 0.5F;
    if (pattern == BZ_PALE) return roundf(225 + 10 * shade + 3.5F * grain) / 255;
    if (pattern == BZ_NEARLY_FLAT) return roundf(230 + 1.05F * grain) / 255;
    return fminf(fmaxf(shade + 0.04F * grain, 0), 1);
}

// The mean of the photo's pixels that this one covers.
static float photo_at(const brazen_tensor *photo, pixel at) {
    const int64_t height = photo->shape.dims[0], width = photo->shape.dims[1];
    const int64_t left = at.x * width / at.width, top = at.y * height / at.height;
    const int64_t right = bz_max((at.x + 1) * width / at.width, left + 1);
    const int64_t bottom = bz_max((at.y + 1) * height / at.height, top + 1);
    int64_t sum = 0;
    for (int64_t y = top; y < bottom; y++)
        for (int64_t x = left; x < right; x++)
            sum += ((const uint8_t *)photo->data)[(y * width + x) * 3 + at.channel];
    return (float)sum / (float)(255 * (right - left) * (bottom - top));
}

typedef struct {
    bz_pattern pattern;
    const brazen_tensor *photo, *input;
    canvas canvas;
} drawing;

static void draw_element(void *job, int64_t i) {
    const drawing *d = job;
    const canvas *c = &d->canvas;
    const brazen_tensor *input = d->input;
    const int64_t *dims = input->shape.dims;
    pixel at = {.width = dims[c->row_axis + 1], .height = dims[c->row_axis]};
    int64_t rest = i, frames = 1;
    int channel = 0;
    for (int axis = input->shape.rank - 1; axis >= 0; rest /= dims[axis--]) {
        const int64_t index = rest % dims[axis];
        if (axis == c->channel_axis) channel = (int)(index % 3);
        else if (axis == c->row_axis) at.y = index;
        else if (axis == c->row_axis + 1) at.x = index;
        else at.frame += index * frames, frames *= dims[axis];
    }
    at.channel = c->bgr ? 2 - channel : channel;
    const float shade = d->photo ? photo_at(d->photo, at) : pattern_at(d->pattern, at);
    bz_store_float(input->dtype, input->data, i, (shade - c->mean[channel]) / c->std[channel]);
}

static void draw(bz_pattern pattern, const brazen_tensor *photo, const json_t *recipe,
                 const brazen_tensor *input) {
    const int64_t count = bz_elements(input->shape);
    bz_parallel_for(bz_threads_if(count > 1 << 18), count, draw_element,
                    &(drawing){pattern, photo, input, canvas_for(recipe, input)});
}

void bz_draw_photo(const brazen_tensor *photo, const json_t *recipe, const brazen_tensor *input) {
    draw(BZ_PHOTO_LIKE, photo, recipe, input);
}

static double number_at(bz_pattern pattern, int64_t i) {
    if (pattern == BZ_CHECKERBOARD) return i % 2 ? 1 : -1;
    if (pattern != BZ_PHOTO_LIKE) return pattern != BZ_BLACK && pattern != BZ_ZEROS;
    return 2 * (noise(i, 0, 0) + noise(i, 0, 1) + noise(i, 0, 2)) - 3; // nearly a standard normal
}

// Integers and lone numbers are 1, which is valid as a mask, an index, a count or a ratio.
void bz_draw_pattern(bz_pattern pattern, const json_t *recipe, const brazen_tensor *input) {
    const int64_t count = bz_elements(input->shape);
    const bool is_picture = bz_takes_pictures(input);
    if (is_picture && pattern != BZ_ZEROS) {
        draw(pattern, NULL, recipe, input);
        return;
    }
    const bool varies = is_picture || (bz_is_float(input->dtype) && count > 1);
    for (int64_t i = 0; i < count; i++)
        bz_store_float(input->dtype, input->data, i, varies ? number_at(pattern, i) : 1);
}
