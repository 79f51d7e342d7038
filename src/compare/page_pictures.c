#include "compare/page_pictures.h"

#include "base/number.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_SIDE = 8, LARGEST_SIDE = 360, BMP_HEADER_BYTES = 54 };

typedef struct {
    int64_t width, height, channels;
    int64_t pixel_stride, channel_stride;
    int64_t step; // every so many pixels are shown
} frame;

static frame frame_of(brazen_shape shape) {
    const int64_t *end = shape.dims + shape.rank;
    frame f = {end[-1], end[-2], shape.rank > 3 ? end[-3] : 1, 1, end[-1] * end[-2]};
    if (shape.rank > 3 && end[-1] <= 4) f = (frame){end[-2], end[-3], end[-1], end[-1], 1};
    f.step = bz_ceil_div(bz_max(f.width, f.height), LARGEST_SIDE);
    return f;
}

bool bz_is_image_output(brazen_shape shape) {
    return shape.rank >= 3 && bz_elements(shape) &&
           bz_min(frame_of(shape).width, frame_of(shape).height) >= SMALLEST_SIDE;
}

// Three channels are colours, and any other number is averaged.
static double shade_at(const frame *f, const brazen_tensor *tensor, int64_t pixel, int colour) {
    const int64_t first = f->channels == 3 ? colour : 0, count = f->channels == 3 ? 1 : f->channels;
    double sum = 0;
    for (int64_t channel = first; channel < first + count; channel++)
        sum += bz_load_float(tensor->dtype, tensor->data,
                             pixel * f->pixel_stride + channel * f->channel_stride);
    return sum / (double)count;
}

static double difference_at(const frame *f, const brazen_tensor *a, const brazen_tensor *b,
                            int64_t pixel) {
    double largest = 0;
    for (int64_t channel = 0; channel < f->channels; channel++) {
        const int64_t i = pixel * f->pixel_stride + channel * f->channel_stride;
        const double left = bz_load_float(a->dtype, a->data, i);
        const double right = bz_load_float(b->dtype, b->data, i);
        if (left != right && !(fabs(left - right) <= largest) && !isnan(largest))
            largest = fabs(left - right);
    }
    return largest;
}

typedef struct {
    const brazen_tensor *shown, *other; // with `other`, the picture is of their difference
    double low, high;
} picture;

static double value_at(const frame *f, const picture *p, int64_t pixel, int colour) {
    return p->other ? difference_at(f, p->shown, p->other, pixel)
                    : shade_at(f, p->shown, pixel, colour);
}

static void find_range(const frame *f, picture *p) {
    p->low = p->other ? 0 : INFINITY;
    p->high = -p->low;
    for (int64_t i = 0; i < 3 * f->width * f->height; i++) {
        const double value = value_at(f, p, i / 3, (int)(i % 3));
        if (!isfinite(value)) continue;
        p->low = fmin(p->low, value);
        p->high = fmax(p->high, value);
    }
}

// A BMP file has blue first. What is not finite is magenta, and differences glow like embers.
static void paint(const frame *f, const picture *p, int64_t pixel, uint8_t *bgr) {
    bool is_finite = true;
    for (int colour = 0; colour < 3; colour++) {
        const double value = value_at(f, p, pixel, colour);
        double level = p->high > p->low ? (value - p->low) / (p->high - p->low) : 0;
        if (p->other) level = 3 * level - colour;
        is_finite &= isfinite(value);
        bgr[2 - colour] = (uint8_t)lround(255 * fmin(fmax(level, 0), 1));
    }
    if (!is_finite) memcpy(bgr, (const uint8_t[]){255, 0, 255}, 3);
}

static bool write_figure(FILE *page, const frame *f, const picture *p, const char *caption) {
    const int64_t width = bz_ceil_div(f->width, f->step), height = bz_ceil_div(f->height, f->step);
    const int64_t row_bytes = bz_round_up(3 * width, 4),
                  size = BMP_HEADER_BYTES + row_bytes * height;
    uint8_t *file = calloc((size_t)size, 3); // and its base 64 text after it
    if (!file) return false;
    const int32_t header[13] = {(int32_t)size,    0,           BMP_HEADER_BYTES, 40, (int32_t)width,
                                (int32_t)-height, 1 | 24 << 16};
    file[0] = 'B';
    file[1] = 'M';
    memcpy(file + 2, header, sizeof header);
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++)
            paint(f, p, (y * f->width + x) * f->step,
                  file + BMP_HEADER_BYTES + y * row_bytes + 3 * x);
    EVP_EncodeBlock(file + size, file, (int)size);
    fprintf(page,
            "<figure><img alt=\"%s\" src=\"data:image/bmp;base64,%s\">"
            "<figcaption>%s <small>%.3g to %.3g</small></figcaption></figure>\n",
            caption, (const char *)file + size, caption, p->low, p->high);
    free(file);
    return true;
}

bool bz_write_figures(FILE *page, const brazen_tensor *result, const brazen_tensor *expected) {
    const frame f = frame_of(result->shape);
    picture reference = {expected}, difference = {result, expected};
    find_range(&f, &reference);
    find_range(&f, &difference);
    const picture own = {result, NULL, reference.low, reference.high};
    return write_figure(page, &f, &own, "Result") &&
           write_figure(page, &f, &reference, "Reference") &&
           write_figure(page, &f, &difference, "Difference");
}
