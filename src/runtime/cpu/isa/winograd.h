// The transforms of Winograd's method, at the points 0, 1, -1, (2, -2,) and infinity (Lavin and
// Gray, 2015). Six points give `side` outputs of a window of 7 - side taps, with one input
// transform for all. Four points give two outputs of three taps: they take their weights as six
// points scale them, and undo that scale in the output transform.
#pragma once

#include "runtime/cpu/isa/convert.h"

INLINE void transform_input_line(const vec d[6], vec v[6], const int span) {
    if (span == 4) {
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

INLINE void transform_output_line(const vec m[6], vec y[5], const int span, const int side) {
    const vec sum_one = m[1] + m[2], difference_one = m[1] - m[2];
    if (span == 4) {
        y[0] = multiply_add(m[0], splat(4), sum_one * splat(-3));
        y[1] = multiply_add(difference_one, splat(-3), -m[3]);
        return;
    }
    const vec sum_two = m[3] + m[4], difference_two = m[3] - m[4];
    y[0] = m[0] + sum_one + sum_two;
    UNROLLED(int i = 1; i < side; i++)
    y[i] = multiply_add(i % 2 ? difference_two : sum_two, splat((float)(1 << i)),
                        i % 2 ? difference_one : sum_one);
    y[side - 1] += m[5];
}

// `count` channels, at most a vector. There are `lines` lines of `span` points.
INLINE void transform_input_channels(const bz_cpu_winograd_input *tile, int64_t channel,
                                     const int64_t count, const bool with_relu, const bool in_bf16,
                                     const int lines, const int span) {
    const int64_t shift = tile->shift + channel * (in_bf16 ? 2 : 4), stride = tile->point_stride;
    float *const to = tile->to + channel;
    vec half[6][6];
    for (int i = 0; i < lines; i++) {
        vec d[6];
        UNROLLED(int j = 0; j < span; j++) {
            const char *const x = tile->pixels[i * span + j] + shift;
            d[j] = in_bf16 ? load_bf16(x) : load_up_to((const float *)x, count);
            if (with_relu) d[j] = at_least(d[j], splat(0));
        }
        transform_input_line(d, half[i], span);
    }
    if (lines == 1) UNROLLED(int j = 0; j < span; j++) store(to + j * stride, half[0][j]);
    for (int j = 0; lines > 1 && j < span; j++) {
        vec d[6], v[6];
        UNROLLED(int i = 0; i < span; i++) d[i] = half[i][j];
        transform_input_line(d, v, span);
        UNROLLED(int i = 0; i < span; i++) store(to + (i * span + j) * stride, v[i]);
    }
}

INLINE void transform_input_tile(const bz_cpu_winograd_input *given, const int lines,
                                 const int span) {
    const bz_cpu_winograd_input tile = *given;
    const bool with_relu = tile.with_relu;
    for (int64_t c = 0; c < tile.channels; c += LANES) {
        if (tile.in_bf16) transform_input_channels(&tile, c, LANES, with_relu, true, lines, span);
        else if (with_relu || tile.channels - c < LANES)
            transform_input_channels(&tile, c, tile.channels - c, with_relu, false, lines, span);
        else transform_input_channels(&tile, c, LANES, false, false, lines, span);
    }
}

static void winograd_input(const bz_cpu_winograd_input *tile) {
    if (tile->points == 6) transform_input_tile(tile, 1, 6);
    else if (tile->points == 16) transform_input_tile(tile, 4, 4);
    else transform_input_tile(tile, 6, 6);
}

// Every point reaches one of the tile's corners, so their sum shows what is not finite.
INLINE vec transform_output_channels(const bz_cpu_winograd_output *tile, int64_t channel,
                                     const int lines, const int span, const int side) {
    const float *from = tile->from + channel;
    const int rows = lines == 1 ? 1 : side;
    vec half[5][6], m[6], y[5], corners = splat(0);
    for (int j = 0; j < span; j++, from += tile->point_stride) {
        UNROLLED(int i = 0; i < lines; i++) m[i] = load(from + i * span * tile->point_stride);
        if (lines > 1) transform_output_line(m, y, span, side);
        UNROLLED(int i = 0; i < rows; i++) half[i][j] = lines > 1 ? y[i] : m[0];
    }
    const vec bias = load(tile->bias + channel);
    for (int i = 0; i < rows; i++) {
        transform_output_line(half[i], y, span, side);
        corners += y[0] + y[side - 1];
        if (i >= tile->kept[0]) continue;
        const int64_t addend_at = i * tile->addend_steps[0] + channel;
        float *const to = tile->y + i * tile->y_steps[0] + channel;
        UNROLLED(int j = 0; j < side; j++) {
            if (j >= tile->kept[1]) break;
            vec result = y[j] + bias;
            if (tile->addend) result += load(tile->addend + addend_at + j * tile->addend_steps[1]);
            if (tile->with_relu) result = at_least(result, splat(0));
            store(to + j * tile->y_steps[1], result);
        }
    }
    return corners;
}

INLINE bool transform_output_tile(const bz_cpu_winograd_output *given, const int lines,
                                  const int span, const int side) {
    const bz_cpu_winograd_output tile = *given;
    vec corners = splat(0);
    for (int64_t c = 0; c < tile.channels; c += LANES)
        corners += transform_output_channels(&tile, c, lines, span, side);
    return isfinite(corners[0]);
}

INLINE bool transform_six_points(const bz_cpu_winograd_output *tile, const int lines) {
    switch (tile->side) {
    case 2: return transform_output_tile(tile, lines, 6, 2);
    case 3: return transform_output_tile(tile, lines, 6, 3);
    case 4: return transform_output_tile(tile, lines, 6, 4);
    default: return transform_output_tile(tile, lines, 6, 5);
    }
}

static bool winograd_output(const bz_cpu_winograd_output *tile) {
    if (tile->points == 16) return transform_output_tile(tile, 4, 4, 2);
    return tile->points == 6 ? transform_six_points(tile, 1) : transform_six_points(tile, 6);
}
