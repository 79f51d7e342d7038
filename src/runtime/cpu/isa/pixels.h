// Ops on images that treat each channel alone, with channels across the vector.
#pragma once

#include "runtime/cpu/isa/vector.h"

#define RUN_PIXELS 7
#define POOL_VECTORS 4
#define EACH_PIXEL UNROLLED(int p = 0; p < pixels; p++)

// One vector of channels of a few pixels side by side.
INLINE void depthwise_pixels(const bz_cpu_depthwise_row *row, int64_t first, int64_t channel,
                             const int pixels) {
    const int64_t channels = row->channels, pixel_step = row->stride * channels;
    const float *weights = row->weights + channel;
    vec sums[RUN_PIXELS];
    EACH_PIXEL sums[p] = load(row->bias + channel);
    for (int i = 0; i < row->height; i++) {
        for (int j = 0; j < row->width; j++, weights += channels) {
            const float *x = row->x + i * row->row_step + first * pixel_step +
                             (int64_t)j * row->dilation * channels + channel;
            const vec weight = load(weights);
            EACH_PIXEL sums[p] = multiply_add(load(x + p * pixel_step), weight, sums[p]);
        }
    }
    float *const y = row->y + first * channels + channel;
    EACH_PIXEL store(y + p * channels, sums[p]);
}

// The same for a window of a known width and stride, which loads each input once for all its taps.
INLINE void depthwise_sliding(const bz_cpu_depthwise_row *row, int64_t first, int64_t channel,
                              const int width, const int stride) {
    enum { pixels = RUN_PIXELS };
    const int64_t channels = row->channels;
    const float *weights = row->weights + channel;
    vec sums[pixels], taps[7];
    EACH_PIXEL sums[p] = load(row->bias + channel);
    for (int i = 0; i < row->height; i++) {
        const float *x = row->x + i * row->row_step + first * stride * channels + channel;
        UNROLLED(int j = 0; j < width; j++, weights += channels) taps[j] = load(weights);
        UNROLLED(int at = 0; at < (pixels - 1) * stride + width; at++, x += channels) {
            const vec input = load(x);
            EACH_PIXEL if (at >= p * stride && at - p * stride < width) sums[p] =
                multiply_add(input, taps[at - p * stride], sums[p]);
        }
    }
    float *const y = row->y + first * channels + channel;
    EACH_PIXEL store(y + p * channels, sums[p]);
}

static void depthwise_run(const bz_cpu_depthwise_row *row, int64_t first, int64_t channel) {
    const int stride = row->dilation == 1 ? row->stride : 0;
    if (row->width == 3 && stride == 1) depthwise_sliding(row, first, channel, 3, 1);
    else if (row->width == 3 && stride == 2) depthwise_sliding(row, first, channel, 3, 2);
    else if (row->width == 5 && stride == 1) depthwise_sliding(row, first, channel, 5, 1);
    else if (row->width == 5 && stride == 2) depthwise_sliding(row, first, channel, 5, 2);
    else if (row->width == 7 && stride == 1) depthwise_sliding(row, first, channel, 7, 1);
    else depthwise_pixels(row, first, channel, RUN_PIXELS);
}

static void depthwise(const bz_cpu_depthwise_row *row) {
    // The last run overlaps the one before, which is quicker than shorter runs.
    for (int64_t first = 0; first < row->pixels;
         first += row->pixels < RUN_PIXELS ? 1 : RUN_PIXELS) {
        for (int64_t channel = 0; channel < row->channels; channel += LANES) {
            if (row->pixels < RUN_PIXELS) depthwise_pixels(row, first, channel, 1);
            else depthwise_run(row, bz_min(first, row->pixels - RUN_PIXELS), channel);
        }
    }
}

INLINE void blend_taps(float *to, const float *from, int64_t stride, const int32_t *indices,
                       const float *weights, const int64_t taps, int64_t pixels, int64_t channels) {
    for (int64_t p = 0; p < pixels; p++, to += channels, indices += taps, weights += taps) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = splat(0);
            for (int64_t t = 0; t < taps; t++)
                sum = multiply_add(load_up_to(from + indices[t] * stride + c, channels - c),
                                   splat(weights[t]), sum);
            store_up_to(to + c, sum, channels - c);
        }
    }
}

static void blend(float *to, const float *from, int64_t stride, const int32_t *indices,
                  const float *weights, int64_t taps, int64_t pixels, int64_t channels) {
    if (taps == 2) blend_taps(to, from, stride, indices, weights, 2, pixels, channels);
    else blend_taps(to, from, stride, indices, weights, taps, pixels, channels);
}

// Several whole vectors of channels, which hides the latency of a sum, or one of `channels`.
INLINE void pool_vectors(float *to, const float *from, const int64_t counts[2],
                         const int64_t steps[2], int64_t channels, const bool is_max, float divisor,
                         const int vectors) {
    const vec nothing = splat(is_max ? -INFINITY : 0);
    vec all[POOL_VECTORS], row[POOL_VECTORS];
    UNROLLED(int v = 0; v < vectors; v++) all[v] = nothing;
    for (int64_t i = 0; i < counts[0]; i++) {
        UNROLLED(int v = 0; v < vectors; v++) row[v] = nothing;
        for (int64_t j = 0; j < counts[1]; j++) {
            UNROLLED(int v = 0; v < vectors; v++) {
                const vec x = load_up_to(from + i * steps[0] + j * steps[1] + v * LANES, channels);
                row[v] = is_max ? maximum(row[v], x) : row[v] + x;
            }
        }
        UNROLLED(int v = 0; v < vectors; v++)
        all[v] = is_max ? maximum(all[v], row[v]) : all[v] + row[v];
    }
    UNROLLED(int v = 0; v < vectors; v++)
    store_up_to(to + v * LANES, is_max ? all[v] : all[v] / divisor, channels);
}

static void pool(float *to, const float *from, const int64_t counts[2], const int64_t steps[2],
                 int64_t channels, bool is_max, float divisor) {
    int64_t c = 0;
    for (; c + POOL_VECTORS * LANES <= channels; c += POOL_VECTORS * LANES) {
        if (is_max) pool_vectors(to + c, from + c, counts, steps, LANES, true, 1, POOL_VECTORS);
        else pool_vectors(to + c, from + c, counts, steps, LANES, false, divisor, POOL_VECTORS);
    }
    for (; c < channels; c += LANES)
        pool_vectors(to + c, from + c, counts, steps, channels - c, is_max, divisor, 1);
}
