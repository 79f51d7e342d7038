// The work of pre- and post-processing for one pixel, in what C and CUDA have in common. Sizes are
// arguments, so one compiled copy serves every photo. Engines store that copy and must keep
// running, so a kernel's arguments grow only at their end, and keep their meaning.
#pragma once

#define BZ_VISION_VERSION(name) bz_vision1_##name
// X(name, the threads in a block)
// clang-format off
#define BZ_VISION_KERNELS(X)                                                                       \
    X(rgb, 256)                                                                                    \
    X(resize_rows, 256)                                                                            \
    X(resize_columns, 256)                                                                         \
    X(arrange, 256)                                                                                \
    X(depth, 256)                                                                                  \
    X(samples, 256)                                                                                \
    X(camera, 512)                                                                                 \
    X(geometry, 256)                                                                               \
    X(classes, 256)                                                                                \
    X(embedding, 256)                                                                              \
    X(winners, 256)                                                                                \
    X(segments, 256)                                                                               \
    X(picture, 256)                                                                                \
    X(candidates, 64)                                                                              \
    X(oriented_rivals, 256)                                                                        \
    X(select_boxes, BZ_SELECTING_THREADS)                                                          \
    X(box_lists, 256)                                                                              \
    X(keypoints, 256)                                                                              \
    X(mask_logits, 256)                                                                            \
    X(mask, 256)
// clang-format on

#ifdef __CUDACC__
#define BZ_PIXEL_FUNCTION static __device__ __forceinline__
BZ_PIXEL_FUNCTION float bz_f16_to_float(unsigned short bits) {
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
}
BZ_PIXEL_FUNCTION unsigned short bz_float_to_f16(float number) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
}
#else
#include "base/number.h"

#include <math.h>
#define BZ_PIXEL_FUNCTION static inline
#endif

enum {
    BZ_FIXED_BITS = 22,  // of PIL's weights
    BZ_COLOUR_BITS = 20, // of the factors from YUV to RGB
    BZ_SAMPLE_GRID = 64, // MoGe recovers the camera from this many points each way
};

typedef union {
    int whole;
    float real;
} bz_word;

// A filter along one axis. Output i has `stride` words: its first source index, its number of taps,
// and their weights (fixed-point for 8-bit arithmetic).
typedef struct {
    const bz_word *words;
    long long stride;
} bz_taps;

// Planes of a model's output, with the filters that take them to the photo's size.
typedef struct {
    const void *data; // NULL for a head that the model lacks
    int width, height, is_f16;
    bz_taps across, down;
} bz_planes;

// Every kernel's arguments begin with the extent of the pixels that it computes.
typedef struct {
    int width, height;
} bz_extent;

// ---- Before the model ----

// Makes dense RGB of NV12, or of pixels with four bytes.
typedef struct {
    bz_extent extent;
    const unsigned char *pixels, *chroma; // from the first row that is needed; the second for NV12
    long long pitch, chroma_pitch;
    int is_row_odd; // that first one
    int black;      // luma's level
    // In fixed point: luma's gain, what V adds to red, U and V to green, and U to blue.
    int gain, red_v, green_u, green_v, blue_u;
    unsigned char *rgb;
} bz_rgb_args;

typedef struct {
    bz_extent extent;
    const unsigned char *photo; // RGB, from the first row that is needed
    long long photo_stride;     // bytes
    bz_taps taps;
    int is_uint8;
    bz_word *rows; // [height][width][3], from 0 to 255
} bz_resize_rows_args;

typedef struct {
    bz_extent extent;
    const bz_word *rows;
    int first_row; // of the photo, which `rows` starts at
    bz_taps taps;
    int is_uint8, is_f16, bgr;
    float mean[3], std[3];
    void *input; // this frame's first channel
    long long channel_stride;
} bz_resize_columns_args;

enum {
    BZ_PIXEL_F32,
    BZ_PIXEL_F16,
    BZ_PIXEL_BF16,
    BZ_PIXEL_F64,
    BZ_PIXEL_U8,
    BZ_PIXEL_I32,
    BZ_PIXEL_I64
};

// Puts a resized photo into an input of any layout and type, with padding around it.
typedef struct {
    bz_extent extent, photo;
    const float *planes; // [3][photo.height][photo.width], from 0 to 1
    int left, top;       // of the photo in the input
    int is_grey, type;
    float pad, mean[3], std[3]; // integers take levels from 0 to 255, with no mean or std
    void *input;                // this frame's first element
    long long channel_stride, pixel_stride;
} bz_arrange_args;

BZ_PIXEL_FUNCTION int bz_round_to_byte(int fixed, int bits) {
    const int rounded = (fixed + (1 << (bits - 1))) >> bits;
    return rounded < 0 ? 0 : rounded > 255 ? 255 : rounded;
}

BZ_PIXEL_FUNCTION void bz_rgb_pixel(const bz_rgb_args *a, int x, int y) {
    const unsigned char *row = a->pixels + y * a->pitch;
    unsigned char *to = a->rgb + ((long long)y * a->extent.width + x) * 3;
    if (!a->chroma) {
        for (int channel = 0; channel < 3; channel++) to[channel] = row[x * 4LL + channel];
        return;
    }
    const unsigned char *pair = a->chroma + (y + a->is_row_odd) / 2 * a->chroma_pitch + (x & ~1);
    const int luma = (row[x] - a->black) * a->gain, u = pair[0] - 128, v = pair[1] - 128;
    to[0] = (unsigned char)bz_round_to_byte(luma + a->red_v * v, BZ_COLOUR_BITS);
    to[1] = (unsigned char)bz_round_to_byte(luma + a->green_u * u + a->green_v * v, BZ_COLOUR_BITS);
    to[2] = (unsigned char)bz_round_to_byte(luma + a->blue_u * u, BZ_COLOUR_BITS);
}

BZ_PIXEL_FUNCTION void bz_resize_rows_pixel(const bz_resize_rows_args *a, int x, int y) {
    const bz_word *taps = a->taps.words + x * a->taps.stride, *weights = taps + 2;
    const int count = taps[1].whole;
    const unsigned char *from = a->photo + y * a->photo_stride + taps[0].whole * 3LL;
    bz_word *to = a->rows + ((long long)y * a->extent.width + x) * 3;
    if (a->is_uint8) {
        int red = 0, green = 0, blue = 0;
        for (int i = 0; i < count; i++, from += 3) {
            red += weights[i].whole * from[0];
            green += weights[i].whole * from[1];
            blue += weights[i].whole * from[2];
        }
        to[0].whole = bz_round_to_byte(red, BZ_FIXED_BITS);
        to[1].whole = bz_round_to_byte(green, BZ_FIXED_BITS);
        to[2].whole = bz_round_to_byte(blue, BZ_FIXED_BITS);
    } else {
        float red = 0, green = 0, blue = 0;
        for (int i = 0; i < count; i++, from += 3) {
            red += weights[i].real * (float)from[0];
            green += weights[i].real * (float)from[1];
            blue += weights[i].real * (float)from[2];
        }
        to[0].real = red;
        to[1].real = green;
        to[2].real = blue;
    }
}

BZ_PIXEL_FUNCTION void bz_resize_columns_pixel(const bz_resize_columns_args *a, int x, int y) {
    const bz_word *taps = a->taps.words + y * a->taps.stride, *weights = taps + 2;
    const int count = taps[1].whole;
    const long long row = a->extent.width * 3LL;
    const bz_word *from = a->rows + (taps[0].whole - a->first_row) * row + x * 3LL;
    float red = 0, green = 0, blue = 0;
    if (a->is_uint8) {
        int fixed_red = 0, fixed_green = 0, fixed_blue = 0;
        for (int i = 0; i < count; i++, from += row) {
            fixed_red += weights[i].whole * from[0].whole;
            fixed_green += weights[i].whole * from[1].whole;
            fixed_blue += weights[i].whole * from[2].whole;
        }
        red = (float)bz_round_to_byte(fixed_red, BZ_FIXED_BITS);
        green = (float)bz_round_to_byte(fixed_green, BZ_FIXED_BITS);
        blue = (float)bz_round_to_byte(fixed_blue, BZ_FIXED_BITS);
    } else {
        for (int i = 0; i < count; i++, from += row) {
            red += weights[i].real * from[0].real;
            green += weights[i].real * from[1].real;
            blue += weights[i].real * from[2].real;
        }
    }
    const float levels[3] = {a->bgr ? blue : red, green, a->bgr ? red : blue};
    for (int channel = 0; channel < 3; channel++) {
        const float level = (levels[channel] / 255 - a->mean[channel]) / a->std[channel];
        const long long at = channel * a->channel_stride + (long long)y * a->extent.width + x;
        if (a->is_f16) ((unsigned short *)a->input)[at] = bz_float_to_f16(level);
        else ((float *)a->input)[at] = level;
    }
}

BZ_PIXEL_FUNCTION void bz_store_level(const bz_arrange_args *a, int channel, long long at,
                                      float level) {
    const int whole = level <= 0 ? 0 : level >= 1 ? 255 : (int)(level * 255 + 0.5F);
    bz_word scaled;
    scaled.real = (level - a->mean[channel]) / a->std[channel];
    const unsigned bits = (unsigned)scaled.whole;
    switch (a->type) {
    case BZ_PIXEL_F32: ((float *)a->input)[at] = scaled.real; break;
    case BZ_PIXEL_F16: ((unsigned short *)a->input)[at] = bz_float_to_f16(scaled.real); break;
    case BZ_PIXEL_BF16: // to nearest even
        ((unsigned short *)a->input)[at] =
            (unsigned short)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
        break;
    case BZ_PIXEL_F64: ((double *)a->input)[at] = scaled.real; break;
    case BZ_PIXEL_U8: ((unsigned char *)a->input)[at] = (unsigned char)whole; break;
    default: ((int *)a->input)[at] = whole; break;
    }
}

BZ_PIXEL_FUNCTION void bz_arrange_pixel(const bz_arrange_args *a, int x, int y) {
    const int column = x - a->left, row = y - a->top;
    const int is_inside =
        column >= 0 && column < a->photo.width && row >= 0 && row < a->photo.height;
    float levels[3];
    for (long long channel = 0; channel < 3; channel++)
        levels[channel] =
            is_inside ? a->planes[(channel * a->photo.height + row) * a->photo.width + column]
                      : a->pad;
    if (a->is_grey) levels[0] = 0.299F * levels[0] + 0.587F * levels[1] + 0.114F * levels[2];
    const long long at = ((long long)y * a->extent.width + x) * a->pixel_stride;
    for (int channel = 0; channel < (a->is_grey ? 1 : 3); channel++)
        bz_store_level(a, channel, at + channel * a->channel_stride, levels[channel]);
}

// ---- After the model ----

typedef struct {
    bz_extent extent;
    bz_planes map;
    float *depth;
} bz_depth_args;

typedef struct {
    bz_planes points, normal, mask;
    int sinh_xy, sinh_z, exp_z, xy_times_z;
} bz_heads;

// A point before the shift along z, and the place in the photo that it was seen at.
typedef struct {
    float x, y, z;
    int column, row, is_valid;
} bz_sample;

typedef struct {
    bz_extent extent, photo;
    bz_heads heads;
    bz_sample *samples;
} bz_samples_args;

typedef struct {
    float shift, scale;
    float fx, fy; // in units of the photo's width and height
} bz_camera;

// An engine with no camera kernel reads `given`, and needs all of the maps.
typedef struct {
    bz_extent extent;
    bz_heads heads;
    bz_camera given;
    float infinity;
    float *depth, *points, *normal; // each map may be NULL
    unsigned char *mask;
    const bz_camera *camera;
} bz_geometry_args;

BZ_PIXEL_FUNCTION float bz_resample(const bz_planes *planes, int plane, int x, int y) {
    const bz_word *across = planes->across.words + x * planes->across.stride;
    const bz_word *down = planes->down.words + y * planes->down.stride;
    long long at =
        ((long long)plane * planes->height + down[0].whole) * planes->width + across[0].whole;
    float sum = 0;
    for (int j = 0; j < down[1].whole; j++, at += planes->width) {
        float row = 0;
        for (int i = 0; i < across[1].whole; i++)
            row += across[2 + i].real *
                   (planes->is_f16 ? bz_f16_to_float(((const unsigned short *)planes->data)[at + i])
                                   : ((const float *)planes->data)[at + i]);
        sum += down[2 + j].real * row;
    }
    return sum;
}

BZ_PIXEL_FUNCTION void bz_depth_pixel(const bz_depth_args *a, int x, int y) {
    a->depth[(long long)y * a->extent.width + x] = bz_resample(&a->map, 0, x, y);
}

BZ_PIXEL_FUNCTION float bz_point_z(const bz_heads *heads, int x, int y) {
    const float z = bz_resample(&heads->points, 2, x, y);
    return heads->exp_z ? expf(z) : heads->sinh_z ? sinhf(z) : z;
}

// A logit over 0 is a probability over one half.
BZ_PIXEL_FUNCTION int bz_is_in_mask(const bz_heads *heads, int x, int y) {
    return !heads->mask.data || !(bz_resample(&heads->mask, 0, x, y) <= 0);
}

BZ_PIXEL_FUNCTION void bz_samples_pixel(const bz_samples_args *a, int x, int y) {
    const bz_heads *heads = &a->heads;
    bz_sample *sample = &a->samples[y * BZ_SAMPLE_GRID + x];
    const int column = (int)((long long)x * a->photo.width / BZ_SAMPLE_GRID);
    const int row = (int)((long long)y * a->photo.height / BZ_SAMPLE_GRID);
    const float raw_x = bz_resample(&heads->points, 0, column, row);
    const float raw_y = bz_resample(&heads->points, 1, column, row);
    const float z = bz_point_z(heads, column, row), factor = heads->xy_times_z ? z : 1;
    sample->x = heads->sinh_xy ? sinhf(raw_x) : raw_x * factor;
    sample->y = heads->sinh_xy ? sinhf(raw_y) : raw_y * factor;
    sample->z = z;
    sample->column = column;
    sample->row = row;
    sample->is_valid = bz_is_in_mask(heads, column, row);
}

BZ_PIXEL_FUNCTION void bz_geometry_pixel(const bz_geometry_args *a, int x, int y) {
    const bz_heads *heads = &a->heads;
    const long long at = (long long)y * a->extent.width + x;
    const bz_camera camera = *a->camera;
    const float z = bz_point_z(heads, x, y) + camera.shift, depth = z * camera.scale;
    // NaN counts as valid, so that it shows in the results.
    const int is_valid = !heads->mask.data || (!(z <= 0) && bz_is_in_mask(heads, x, y));
    if (a->mask) a->mask[at] = (unsigned char)is_valid;
    if (a->depth) a->depth[at] = is_valid ? depth : a->infinity;
    if (a->points) {
        const float right = (((float)x + 0.5F) / (float)a->extent.width - 0.5F) / camera.fx;
        const float down = (((float)y + 0.5F) / (float)a->extent.height - 0.5F) / camera.fy;
        a->points[at * 3] = is_valid ? right * depth : a->infinity;
        a->points[at * 3 + 1] = is_valid ? down * depth : a->infinity;
        a->points[at * 3 + 2] = is_valid ? depth : a->infinity;
    }
    if (!a->normal) return;
    float normal[3], square = 0;
    for (int axis = 0; axis < 3; axis++) {
        normal[axis] = is_valid ? bz_resample(&heads->normal, axis, x, y) : 0;
        square += normal[axis] * normal[axis];
    }
    const float length = sqrtf(square), divisor = length < 1e-12F ? 1e-12F : length;
    for (int axis = 0; axis < 3; axis++) a->normal[at * 3 + axis] = normal[axis] / divisor;
}
