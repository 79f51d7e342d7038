// The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), at the points 0, 1, -1, (2, -2,) and
// infinity (Lavin and Gray, 2015). `side` is a tile's side in outputs. The smaller form takes its
// weights as the larger one scales them, and undoes that scale in its output transform.
#pragma once

#include "runtime/cpu/isa/vector.h"

INLINE void transform_input_line(const vec d[6], vec v[6], const int side) {
    if (side == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[1] - d[3];
        return;
    }
    const vec even_one = multiply_add(d[2], splat(-4), d[4]), even_two = d[4] - d[2];
    const vec odd_one = multiply_add(d[1], splat(-4), d[3]), odd_two = d[3] - d[1];
    v[0] = multiply_add(d[0] - d[2], splat(4), even_two);
    v[1] = even_one + odd_one;
    v[2] = even_one - odd_one;
    v[3] = multiply_add(odd_two, splat(2), even_two);
    v[4] = multiply_add(odd_two, splat(-2), even_two);
    v[5] = multiply_add(odd_two, splat(-4), d[5] - d[3]);
}

INLINE void transform_output_line(const vec m[6], vec y[4], const int side) {
    const vec sum_one = m[1] + m[2], difference_one = m[1] - m[2];
    if (side == 2) {
        y[0] = multiply_add(m[0], splat(4), sum_one * splat(-3));
        y[1] = multiply_add(difference_one, splat(-3), -m[3]);
        return;
    }
    const vec sum_two = m[3] + m[4], difference_two = m[3] - m[4];
    y[0] = m[0] + sum_one + sum_two;
    y[1] = multiply_add(difference_two, splat(2), difference_one);
    y[2] = multiply_add(sum_two, splat(4), sum_one);
    y[3] = multiply_add(difference_two, splat(8), difference_one) + m[5];
}

INLINE void transform_input_channels(float *to, int64_t stride, const float *const *pixels,
                                     int64_t channel, const int64_t count, const bool with_relu,
                                     const int side) {
    const int span = side + 2;
    vec half[6][6];
    for (int i = 0; i < span; i++) {
        vec d[6];
        UNROLLED(int j = 0; j < span; j++) {
            d[j] = load_up_to(pixels[i * span + j] + channel, count);
            if (with_relu) d[j] = at_least(d[j], splat(0));
        }
        transform_input_line(d, half[i], side);
    }
    for (int j = 0; j < span; j++) {
        vec d[6], v[6];
        UNROLLED(int i = 0; i < span; i++) d[i] = half[i][j];
        transform_input_line(d, v, side);
        UNROLLED(int i = 0; i < span; i++) store(to + (i * span + j) * stride + channel, v[i]);
    }
}

INLINE void transform_input_tile(float *to, int64_t stride, const float *const *pixels,
                                 int64_t channels, bool with_relu, const int side) {
    for (int64_t c = 0; c < channels; c += LANES) {
        if (channels - c < LANES)
            transform_input_channels(to, stride, pixels, c, channels - c, with_relu, side);
        else if (with_relu) transform_input_channels(to, stride, pixels, c, LANES, true, side);
        else transform_input_channels(to, stride, pixels, c, LANES, false, side);
    }
}

static void winograd_input(float *to, int64_t stride, const float *const *pixels, int64_t channels,
                           bool with_relu, int side) {
    if (side == 2) transform_input_tile(to, stride, pixels, channels, with_relu, 2);
    else transform_input_tile(to, stride, pixels, channels, with_relu, 4);
}

INLINE void transform_output_tile(float *to, int64_t row_stride, const float *from, int64_t stride,
                                  const float *bias, int64_t channels, const int side) {
    const int span = side + 2;
    for (int64_t c = 0; c < channels; c += LANES) {
        vec half[6][4], m[6], y[4];
        UNROLLED(int i = 0; i < span; i++) {
            UNROLLED(int j = 0; j < span; j++) m[j] = load(from + (i * span + j) * stride + c);
            transform_output_line(m, half[i], side);
        }
        const vec offset = load(bias + c);
        UNROLLED(int j = 0; j < side; j++) {
            UNROLLED(int i = 0; i < span; i++) m[i] = half[i][j];
            transform_output_line(m, y, side);
            UNROLLED(int i = 0; i < side; i++)
            store(to + i * row_stride + j * channels + c, y[i] + offset);
        }
    }
}

static void winograd_output(float *to, int64_t row_stride, const float *from, int64_t stride,
                            const float *bias, int64_t channels, int side) {
    if (side == 2) transform_output_tile(to, row_stride, from, stride, bias, channels, 2);
    else transform_output_tile(to, row_stride, from, stride, bias, channels, 4);
}
