// The transforms of Winograd's F(4x4, 3x3) on integers. ops/level_winograd.c says why it is exact.
#pragma once

#include "runtime/cpu/isa/bytes.h"

// Unsigned, so that they wrap.
typedef uint16_t vec_pairs __attribute__((vector_size(4 * LANES)));

INLINE vec_pairs load_as_shorts(const uint8_t *from, const brazen_dtype dtype) {
#ifdef EXTEND_BYTES // GCC takes four instructions for this where one would do
    return (vec_pairs)EXTEND_BYTES(from, dtype);
#else
    typedef uint8_t half_bytes __attribute__((vector_size(2 * LANES)));
    const uint8_t flip = dtype == BRAZEN_I8 ? 128 : 0;
    half_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes ^ flip, vec_pairs) - flip;
#endif
}

INLINE void transform_level_line(const vec_pairs d[6], vec_pairs v[6]) {
    const vec_pairs even_one = d[4] - (d[2] << 2), even_two = d[4] - d[2];
    const vec_pairs odd_one = d[3] - (d[1] << 2), odd_two = d[3] - d[1];
    v[0] = ((d[0] - d[2]) << 2) + even_two;
    v[1] = even_one + odd_one;
    v[2] = even_one - odd_one;
    v[3] = even_two + odd_two + odd_two;
    v[4] = even_two - odd_two - odd_two;
    v[5] = d[5] - d[3] - (odd_two << 2);
}

INLINE void transform_level_channels(const bz_cpu_level_winograd_input *tile, int64_t channel,
                                     const brazen_dtype dtype) {
    const int64_t stride = tile->point_stride, shift = tile->shift + channel;
    float *const to = tile->to + channel / 2;
    vec_pairs half[6][6];
    for (int i = 0; i < 6; i++) {
        vec_pairs d[6];
        UNROLLED(int j = 0; j < 6; j++)
        d[j] = load_as_shorts(tile->pixels[i * 6 + j] + shift, dtype);
        transform_level_line(d, half[i]);
        // Taking 128 off every level changes only this point, by -6 times that.
        if (dtype == BRAZEN_U8) half[i][1] += 6 * 128;
    }
    for (int j = 0; j < 6; j++) {
        vec_pairs d[6], v[6];
        UNROLLED(int i = 0; i < 6; i++) d[i] = half[i][j];
        transform_level_line(d, v);
        UNROLLED(int i = 0; i < 6; i++) store(to + (i * 6 + j) * stride, (vec)v[i]);
    }
}

// A last vector that would stick out moves back over the one before.
static void level_winograd_input(const bz_cpu_level_winograd_input *given) {
    const bz_cpu_level_winograd_input tile = *given;
    for (int64_t next = 0; next < tile.channels; next += 2 * LANES) {
        const int64_t channel = bz_min(next, tile.channels - 2 * LANES);
        if (tile.dtype == BRAZEN_U8) transform_level_channels(&tile, channel, BRAZEN_U8);
        else transform_level_channels(&tile, channel, BRAZEN_I8);
    }
}

// The shifts are the part of the points' scales that 16-bit weights have no room for.
INLINE void transform_sum_line(const vec_bits m[6], vec_bits y[4]) {
    const vec_bits sum_one = (m[1] + m[2]) << 1, difference_one = (m[1] - m[2]) << 1;
    const vec_bits sum_two = m[3] + m[4], difference_two = m[3] - m[4];
    y[0] = m[0] + sum_one + sum_two;
    y[1] = difference_one + difference_two + difference_two;
    y[2] = sum_one + (sum_two << 2);
    y[3] = difference_one + ((difference_two + difference_two + m[5]) << 2);
}

static void level_winograd_output(const bz_cpu_level_winograd_output *given) {
    static const uint32_t ninth = 0x38E38E39; // nine times it is 1, in 32 bits
    const bz_cpu_level_winograd_output tile = *given;
    for (int64_t c = 0; c < tile.channels; c += LANES) {
        vec_bits half[6][4];
        for (int i = 0; i < 6; i++) {
            vec_bits m[6];
            UNROLLED(int j = 0; j < 6; j++)
            m[j] = (vec_bits)load(tile.from + (i * 6 + j) * tile.point_stride + c);
            transform_sum_line(m, half[i]);
        }
        const vec_bits start = (vec_bits)load(tile.start + c);
        for (int j = 0; j < 4; j++) {
            vec_bits m[6], y[4];
            UNROLLED(int i = 0; i < 6; i++) m[i] = half[i][j];
            transform_sum_line(m, y);
            UNROLLED(int i = 0; i < 4; i++)
            store(tile.to + i * tile.row_stride + j * tile.pixel_stride + c,
                  (vec)((vec_bits)((vec_mask)(y[i] * ninth) >> 6) + start));
        }
    }
}
