// Ops on images that treat each channel alone, with channels across the vector.
#pragma once

#include "runtime/cpu/isa/convert.h"

#define RUN_PIXELS 7
#define LONG_ROW 48 // pixels
#define POOL_VECTORS 4
#ifdef __AVX2__ // where the compiler would load it again for each use
#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif
// Else the compiler works out every pixel's address ahead, and spills them.
#define KEEP_COUNTING(x) __asm__("" : "+r"(x))
#define EACH_PIXEL UNROLLED(int p = 0; p < pixels; p++)

// The functions below take `count` channels, at most a vector, of a run of pixels from `first` on.
INLINE void store_run(const bz_cpu_depthwise_row *row, vec sums[RUN_PIXELS], int64_t first,
                      int64_t channel, const int64_t count, const int64_t stored) {
    enum { pixels = RUN_PIXELS };
    const int64_t y_stride = row->y_stride;
    int64_t offset = first * y_stride + channel;
    if (row->ceiling != 0) EACH_PIXEL sums[p] = at_least(sums[p], splat(0));
    if (row->ceiling != 0 && row->ceiling < INFINITY)
        EACH_PIXEL sums[p] = at_most(sums[p], splat(row->ceiling));
    // A large image does not stay in cache. In a small one, the next row is often another thread's.
    if (row->pixels >= LONG_ROW && channel % 16 == 0)
        EACH_PIXEL fetch_to_write(row->y + offset + (row->pixels + p) * y_stride);
    EACH_PIXEL {
        KEEP_COUNTING(offset);
        if (p < stored) store_up_to(row->y + offset, sums[p], count);
        offset += y_stride;
    }
}

// How a filter finds the `k`th channel of its group.
typedef enum { OWN_CHANNEL, IN_VECTOR, WHOLE_VECTOR } grouping;

INLINE vec load_channel(const float *x, const int64_t count, int k, vec_mask lanes,
                        const grouping groups) {
    if (groups == WHOLE_VECTOR) return splat(x[k]);
    return groups == IN_VECTOR ? pick_lanes(load_up_to(x, count), lanes + k) : load_up_to(x, count);
}

INLINE void depthwise_any(const bz_cpu_depthwise_row *row, int64_t first, int64_t channel,
                          const int64_t count, const grouping groups) {
    enum { pixels = RUN_PIXELS };
    const int size = groups == OWN_CHANNEL ? 1 : row->group_size;
    const vec_mask lanes = lane_numbers() & -size;
    const int64_t own = (int64_t)((uint64_t)channel / LANES) * row->vector_floats;
    const int64_t x_stride = row->x_stride, stride = row->stride, last = row->line_pixels - 1;
    const float *weights = row->weights + own;
    vec sums[pixels];
    EACH_PIXEL sums[p] = load(row->bias + own);
    for (int i = 0; i < row->height; i++) {
        const float *const x = row->lines[i] + channel;
        for (int64_t j = 0; j < row->width; j++) {
            const int64_t start = first * stride - row->left + j * row->dilation;
            const bool is_inside = start >= 0 && start + (pixels - 1) * stride <= last;
            for (int k = 0; k < size; k++, weights += LANES) {
                const vec weight = load(weights);
                if (is_inside) {
                    EACH_PIXEL sums[p] = multiply_add(
                        load_channel(x + (start + p * stride) * x_stride, count, k, lanes, groups),
                        weight, sums[p]);
                    continue;
                }
                EACH_PIXEL {
                    const int64_t at = start + p * stride, nearest = bz_max(0, bz_min(at, last));
                    if (at != nearest && !row->repeats_edge) continue;
                    sums[p] =
                        multiply_add(load_channel(x + nearest * x_stride, count, k, lanes, groups),
                                     weight, sums[p]);
                }
            }
        }
    }
    store_run(row, sums, first, channel, count, row->pixels - first);
}

// For a window of a known width and stride, which reaches at most half its width beyond the line.
// It loads each input once for all its taps.
INLINE void depthwise_sliding(const bz_cpu_depthwise_row *row, int64_t first, int64_t channel,
                              const int64_t count, const grouping groups, const int width,
                              const int stride) {
    enum { pixels = RUN_PIXELS };
    const int inputs = (pixels - 1) * stride + width;
    const int size = groups == OWN_CHANNEL ? 1 : row->group_size;
    const vec_mask lanes = lane_numbers() & -size;
    const int64_t own = (int64_t)((uint64_t)channel / LANES) * row->vector_floats;
    const int64_t x_stride = row->x_stride, start = first * stride - row->left;
    const int64_t end = row->line_pixels - start;
    vec sums[pixels], taps[7];
    EACH_PIXEL sums[p] = load(row->bias + own);
    for (int i = 0; i < row->height; i++) {
        const float *const line = row->lines[i];
        const float *weights = row->weights + i * width * size * LANES + own;
        for (int k = 0; k < size; k++, weights += LANES) {
            int64_t offset = start * x_stride + channel;
            UNROLLED(int j = 0; j < width; j++) taps[j] = load(weights + j * size * LANES);
            UNROLLED(int at = 0; at < inputs; at++, offset += x_stride) {
                KEEP_COUNTING(offset);
                if ((at < width / 2 && start + at < 0) || (at >= inputs - width / 2 && at >= end))
                    continue;
                vec input = load_channel(line + offset, count, k, lanes, groups);
                KEEP_IN_REGISTER(input);
                EACH_PIXEL if (at >= p * stride && at - p * stride < width) sums[p] =
                    multiply_add(input, taps[at - p * stride], sums[p]);
            }
        }
    }
    store_run(row, sums, first, channel, count, pixels);
}

// A width of 0 stands for any window. The last run overlaps the one before, which is quicker than
// a shorter run.
INLINE void depthwise_runs(const bz_cpu_depthwise_row *given, const grouping groups,
                           const int width, const int stride) {
    const bz_cpu_depthwise_row row = *given;
    const int64_t rest = groups == WHOLE_VECTOR ? 0 : row.channels % LANES,
                  whole = row.channels - rest;
    for (int64_t next = 0; next < row.pixels; next += RUN_PIXELS) {
        const int64_t first = width ? bz_min(next, row.pixels - RUN_PIXELS) : next;
        for (int64_t channel = 0; channel < whole; channel += LANES) {
            if (width) depthwise_sliding(&row, first, channel, LANES, groups, width, stride);
            else depthwise_any(&row, first, channel, LANES, groups);
        }
        if (rest > 0 && width) depthwise_sliding(&row, first, whole, rest, groups, width, stride);
        else if (rest > 0) depthwise_any(&row, first, whole, rest, groups);
    }
}

INLINE void depthwise_in_groups(const bz_cpu_depthwise_row *row, const grouping groups, int width) {
    const int stride = row->stride;
    if (width == 3 && stride == 1) depthwise_runs(row, groups, 3, 1);
    else if (width == 3 && stride == 2) depthwise_runs(row, groups, 3, 2);
    else if (groups == OWN_CHANNEL && width == 5 && stride == 1) depthwise_runs(row, groups, 5, 1);
    else if (groups == OWN_CHANNEL && width == 5 && stride == 2) depthwise_runs(row, groups, 5, 2);
    else if (groups == OWN_CHANNEL && width == 7 && stride == 1) depthwise_runs(row, groups, 7, 1);
    else if (groups == OWN_CHANNEL && width == 7 && stride == 2) depthwise_runs(row, groups, 7, 2);
    else depthwise_runs(row, groups, 0, 0);
}

static void depthwise_row(const bz_cpu_depthwise_row *row) {
    const int64_t right =
        (row->pixels - 1) * row->stride + row->width - row->left - row->line_pixels;
    const bool slides = row->dilation == 1 && row->pixels >= RUN_PIXELS && !row->repeats_edge &&
                        bz_max(row->left, right) <= row->width / 2;
    const int width = slides ? row->width : 0;
    if (row->group_size == 1) depthwise_in_groups(row, OWN_CHANNEL, width);
    else if (row->group_size < LANES) depthwise_in_groups(row, IN_VECTOR, width);
    else depthwise_in_groups(row, WHOLE_VECTOR, width);
}

// A dilated row is as many rows without dilation, whose pixels interleave.
static void depthwise(const bz_cpu_depthwise_row *row) {
    enum { MOST_LINES = 7 };
    const int64_t dilation = row->dilation;
    if (dilation == 1 || row->stride != 1 || row->repeats_edge || row->height > MOST_LINES ||
        row->left < 0 || bz_min(row->pixels, row->line_pixels) < RUN_PIXELS * dilation) {
        depthwise_row(row);
        return;
    }
    const float *lines[MOST_LINES];
    bz_cpu_depthwise_row part = *row;
    part.lines = lines;
    part.dilation = 1;
    part.x_stride *= dilation;
    part.y_stride *= dilation;
    for (int64_t phase = 0; phase < dilation; phase++, part.y += row->y_stride) {
        part.left = (row->left - phase + dilation - 1) / dilation;
        const int64_t first = phase - row->left + part.left * dilation;
        part.pixels = bz_ceil_div(row->pixels - phase, dilation);
        part.line_pixels = bz_ceil_div(row->line_pixels - first, dilation);
        for (int i = 0; i < row->height; i++) lines[i] = row->lines[i] + first * row->x_stride;
        depthwise_row(&part);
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

// Several vectors of `count` channels at once, which hides the latency of a sum. They lie
// `from_step` and `to_step` apart.
INLINE void pool_vectors(const bz_cpu_pool_run *run, float *to, int64_t to_step, int64_t first,
                         int64_t from_step, int64_t count, const brazen_dtype type,
                         const bool is_max, const int vectors) {
    const vec nothing = splat(is_max ? -INFINITY : 0);
    vec all[POOL_VECTORS];
    UNROLLED(int v = 0; v < vectors; v++) all[v] = nothing;
    for (int64_t i = 0; i < run->counts[0]; i++) {
        vec row[POOL_VECTORS];
        UNROLLED(int v = 0; v < vectors; v++) row[v] = nothing;
        for (int64_t j = 0; j < run->counts[1]; j++) {
            const int64_t at = first + i * run->steps[0] + j * run->steps[1];
            UNROLLED(int v = 0; v < vectors; v++) {
                const vec x = load_as(type, run->from, at + v * from_step, count);
                if (is_max) all[v] = maximum(all[v], x);
                else row[v] += x;
            }
        }
        if (!is_max) UNROLLED(int v = 0; v < vectors; v++) all[v] += row[v];
    }
    UNROLLED(int v = 0; v < vectors; v++)
    store_up_to(to + v * to_step, is_max ? all[v] : all[v] / run->divisor, count);
}

// One vector's channels of all the pixels.
INLINE void pool_column(const bz_cpu_pool_run *run, int64_t channel, int64_t count,
                        const brazen_dtype type, const bool is_max) {
    const int64_t to_step = run->to_stride, from_step = run->from_stride;
    int64_t p = 0;
    for (; p + POOL_VECTORS <= run->pixels; p += POOL_VECTORS)
        pool_vectors(run, run->to + p * to_step + channel, to_step, p * from_step + channel,
                     from_step, count, type, is_max, POOL_VECTORS);
    for (; p < run->pixels; p++)
        pool_vectors(run, run->to + p * to_step + channel, 0, p * from_step + channel, 0, count,
                     type, is_max, 1);
}

INLINE void pool_channels(const bz_cpu_pool_run *given, const brazen_dtype type,
                          const bool is_max) {
    const bz_cpu_pool_run run = *given;
    const int64_t whole = run.channels - run.channels % (POOL_VECTORS * LANES);
    for (int64_t p = 0; p < run.pixels; p++)
        for (int64_t c = 0; c < whole; c += POOL_VECTORS * LANES)
            pool_vectors(&run, run.to + p * run.to_stride + c, LANES, p * run.from_stride + c,
                         LANES, LANES, type, is_max, POOL_VECTORS);
    int64_t c = whole;
    for (; c + LANES <= run.channels; c += LANES) pool_column(&run, c, LANES, type, is_max);
    if (c < run.channels) pool_column(&run, c, run.channels - c, type, is_max);
}

static void pool(const bz_cpu_pool_run *run) {
    if (run->from_type == BRAZEN_BF16) {
        if (run->is_max) pool_channels(run, BRAZEN_BF16, true);
        else pool_channels(run, BRAZEN_BF16, false);
    } else {
        if (run->is_max) pool_channels(run, BRAZEN_F32, true);
        else pool_channels(run, BRAZEN_F32, false);
    }
}
