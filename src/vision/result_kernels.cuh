// The kernels of classes, embeddings, segments and pictures. What vision_kernels.cuh says holds
// here too, and on a GPU this text follows that one's.
#pragma once

#ifdef __CUDACC__
#define BZ_INFINITY __int_as_float(0x7F800000)
enum { BZ_LOADS_AT_ONCE = 20 };
#else
#include "vision/vision_kernels.cuh"
#define BZ_INFINITY INFINITY
enum { BZ_LOADS_AT_ONCE = 1 };
#endif

// ---- Reading outputs ----

// Channels at each of width x height places, in any layout. A table of rows has a height of 1.
typedef struct {
    const void *data;
    int type; // BZ_PIXEL_*
    int width, height, channels;
    long long channel_stride, place_stride;
} bz_grid;

// From a pixel of the result to a place in a grid: scale * pixel + offset.
typedef struct {
    float x_scale, x_offset, y_scale, y_offset;
} bz_affine;

BZ_PIXEL_FUNCTION float bz_grid_number(const bz_grid *grid, long long place, int channel) {
    const long long at = place * grid->place_stride + channel * grid->channel_stride;
    bz_word word;
    switch (grid->type) {
    case BZ_PIXEL_F32: return ((const float *)grid->data)[at];
    case BZ_PIXEL_F16: return bz_f16_to_float(((const unsigned short *)grid->data)[at]);
    case BZ_PIXEL_BF16:
        word.whole = (int)((unsigned)((const unsigned short *)grid->data)[at] << 16);
        return word.real;
    case BZ_PIXEL_F64: return (float)((const double *)grid->data)[at];
    case BZ_PIXEL_U8: return ((const unsigned char *)grid->data)[at];
    case BZ_PIXEL_I32: return (float)((const int *)grid->data)[at];
    default: return (float)((const long long *)grid->data)[at];
    }
}

// The four places around a point, and how far it is from the first towards the others.
typedef struct {
    long long places[4];
    float across, down;
} bz_neighbours;

BZ_PIXEL_FUNCTION float bz_clamp(float number, float least, float most) {
    return number > most ? most : number > least ? number : least;
}

BZ_PIXEL_FUNCTION bz_neighbours bz_find_neighbours(const bz_grid *grid, bz_affine map, int x,
                                                   int y) {
    const float u = bz_clamp(map.x_scale * (float)x + map.x_offset, 0, (float)(grid->width - 1));
    const float v = bz_clamp(map.y_scale * (float)y + map.y_offset, 0, (float)(grid->height - 1));
    const int column = (int)u, row = (int)v;
    bz_neighbours near;
    near.across = u - (float)column;
    near.down = v - (float)row;
    near.places[0] = (long long)row * grid->width + column;
    near.places[1] = near.places[0] + (near.across > 0);
    near.places[2] = near.places[0] + (near.down > 0 ? grid->width : 0);
    near.places[3] = near.places[2] + (near.across > 0);
    return near;
}

BZ_PIXEL_FUNCTION float bz_interpolate(const bz_grid *grid, const bz_neighbours *near,
                                       int channel) {
    const float top = bz_grid_number(grid, near->places[0], channel) * (1 - near->across) +
                      bz_grid_number(grid, near->places[1], channel) * near->across;
    const float bottom = bz_grid_number(grid, near->places[2], channel) * (1 - near->across) +
                         bz_grid_number(grid, near->places[3], channel) * near->across;
    return top * (1 - near->down) + bottom * near->down;
}

// What a kernel met that would otherwise pass for a result. Any thread may set these to 1.
typedef struct {
    int is_not_finite, is_not_probability;
    int has_bad_scale, has_bad_points, lacks_camera;
} bz_oddities;

BZ_PIXEL_FUNCTION int bz_is_finite(float number) { return fabsf(number) <= 3.4e38F; }

BZ_PIXEL_FUNCTION int bz_best_channel_of_type(bz_grid grid, int type, long long place, int first,
                                              int count, float *highest, bz_oddities *oddities) {
    grid.type = type;
    int best = 0, has_nan = 0;
    float most = -BZ_INFINITY;
    for (int start = 0; start < count; start += BZ_LOADS_AT_ONCE) {
        float numbers[BZ_LOADS_AT_ONCE];
        for (int i = 0; i < BZ_LOADS_AT_ONCE; i++)
            numbers[i] = bz_grid_number(&grid, place, first + (start + i < count ? start + i : 0));
        for (int i = 0; i < BZ_LOADS_AT_ONCE; i++) {
            has_nan |= numbers[i] != numbers[i];
            best = numbers[i] > most ? start + i : best;
            most = numbers[i] > most ? numbers[i] : most;
        }
    }
    if (has_nan) oddities->is_not_finite = 1;
    *highest = most;
    return best;
}

// The first of the highest among `count` channels from `first` on, counted from there. The common
// types get a loop each, in which no branch keeps the loads apart.
BZ_PIXEL_FUNCTION int bz_best_channel(const bz_grid *grid, long long place, int first, int count,
                                      float *highest, bz_oddities *oddities) {
    if (grid->type == BZ_PIXEL_F32)
        return bz_best_channel_of_type(*grid, BZ_PIXEL_F32, place, first, count, highest, oddities);
    if (grid->type == BZ_PIXEL_F16)
        return bz_best_channel_of_type(*grid, BZ_PIXEL_F16, place, first, count, highest, oddities);
    return bz_best_channel_of_type(*grid, grid->type, place, first, count, highest, oddities);
}

// ---- Kernels of one block, whose extent is its threads. The host has only one. ----

// Gives every thread the sums, or the largest, of all threads' numbers, always in the same order.
BZ_PIXEL_FUNCTION void bz_reduce_over_block(double *numbers, int count, int takes_largest) {
#ifdef __CUDACC__
    enum { WARP = 32, MOST_NUMBERS = 8 };
    __shared__ double of_warps[MOST_NUMBERS][WARP];
    const unsigned lane = threadIdx.x % WARP;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < count; i++) {
            if (round && lane < blockDim.x / WARP) numbers[i] = of_warps[i][lane];
            else if (round && !takes_largest) numbers[i] = 0;
            for (int gap = WARP / 2; gap; gap /= 2) {
                const double other = __shfl_xor_sync(~0U, numbers[i], gap);
                numbers[i] = takes_largest ? fmax(numbers[i], other) : numbers[i] + other;
            }
            if (!round && !lane) of_warps[i][threadIdx.x / WARP] = numbers[i];
        }
        __syncthreads();
    }
#else
    (void)numbers, (void)count, (void)takes_largest;
#endif
}

BZ_PIXEL_FUNCTION void bz_sum_over_block(double *numbers, int count) {
    bz_reduce_over_block(numbers, count, 0);
}

// In the order of their words in results/classes.c.
enum { BZ_UNSTATED_ACTIVATION, BZ_SOFTMAX, BZ_SIGMOID, BZ_NO_ACTIVATION };

typedef struct {
    bz_extent extent;
    bz_grid scores; // a channel for each class
    int activation;
    int earlier_crops; // whose scores `logits` holds the sum of
    float *logits, *probabilities;
} bz_classes_args;

BZ_PIXEL_FUNCTION void bz_classes_pixel(const bz_classes_args *a, int thread, int y) {
    (void)y;
    const int threads = a->extent.width, count = a->scores.channels;
    double most = -1e300, sum = 0;
    for (int i = thread; i < count; i += threads) {
        a->logits[i] = bz_grid_number(&a->scores, 0, i) + (a->earlier_crops ? a->logits[i] : 0);
        most = a->logits[i] > most ? a->logits[i] : most;
    }
    if (a->activation != BZ_SOFTMAX) {
        for (int i = thread; i < count; i += threads) {
            const float mean = a->logits[i] / (float)(a->earlier_crops + 1);
            a->probabilities[i] = a->activation == BZ_SIGMOID ? 1 / (1 + expf(-mean)) : mean;
        }
        return;
    }
    bz_reduce_over_block(&most, 1, 1);
    for (int i = thread; i < count; i += threads)
        sum += a->probabilities[i] = expf(a->logits[i] - (float)most);
    bz_sum_over_block(&sum, 1);
    for (int i = thread; i < count; i += threads) a->probabilities[i] /= (float)sum;
}

typedef struct {
    bz_extent extent;
    bz_grid tokens; // the `width` of them that are averaged
    int normalizes;
    float *embedding;
} bz_embedding_args;

BZ_PIXEL_FUNCTION void bz_embedding_pixel(const bz_embedding_args *a, int thread, int y) {
    (void)y;
    const int threads = a->extent.width;
    double squares = 0;
    for (int i = thread; i < a->tokens.channels; i += threads) {
        double sum = 0;
        for (int token = 0; token < a->tokens.width; token++)
            sum += bz_grid_number(&a->tokens, token, i);
        a->embedding[i] = (float)(sum / a->tokens.width);
        squares += (double)a->embedding[i] * a->embedding[i];
    }
    bz_sum_over_block(&squares, 1);
    if (!a->normalizes || !(squares > 0)) return;
    const double length = sqrt(squares);
    for (int i = thread; i < a->tokens.channels; i += threads)
        a->embedding[i] = (float)(a->embedding[i] / length);
}

// ---- Segments ----

typedef struct {
    bz_extent extent; // the grid's for the first kernel, and the photo's for the second
    bz_grid scores;
    bz_affine map;
    int holds_classes; // and not their scores
    float threshold;   // for the one score of two classes
    int *winners;      // at each of the grid's places
    int is_wide;       // `segments` is u16, and not u8
    void *segments;
    bz_oddities *oddities;
} bz_segments_args;
typedef bz_segments_args bz_winners_args;

BZ_PIXEL_FUNCTION void bz_winners_pixel(const bz_winners_args *a, int x, int y) {
    const long long place = (long long)y * a->extent.width + x;
    float score = 0;
    int winner = bz_best_channel(&a->scores, place, 0, a->scores.channels, &score, a->oddities);
    if (a->holds_classes) winner = score >= 0 && score < 65535 ? (int)score : 65535;
    else if (a->scores.channels == 1) winner = score > a->threshold;
    a->winners[place] = winner;
}

BZ_PIXEL_FUNCTION int bz_interpolated_winner(const bz_segments_args *a, const bz_neighbours *near) {
    float most = bz_interpolate(&a->scores, near, 0);
    int winner = a->scores.channels == 1 && most > a->threshold;
    for (int channel = 1; channel < a->scores.channels; channel++) {
        const float score = bz_interpolate(&a->scores, near, channel);
        winner = score > most ? channel : winner;
        most = score > most ? score : most;
    }
    return winner;
}

// A class that wins at all four neighbours wins between them, which spares most pixels the search.
BZ_PIXEL_FUNCTION void bz_segments_pixel(const bz_segments_args *a, int x, int y) {
    const bz_neighbours near = bz_find_neighbours(&a->scores, a->map, x, y);
    int winner = a->winners[near.places[(near.across >= 0.5F) + 2 * (near.down >= 0.5F)]];
    int is_contested = 0;
    for (int i = 0; i < 4; i++) is_contested |= a->winners[near.places[i]] != winner;
    if (is_contested && !a->holds_classes) winner = bz_interpolated_winner(a, &near);
    const long long at = (long long)y * a->extent.width + x;
    if (a->is_wide) ((unsigned short *)a->segments)[at] = (unsigned short)winner;
    else ((unsigned char *)a->segments)[at] = (unsigned char)winner;
}

// ---- Pictures ----

// Writes a part of the picture, which fades in over what is there along its left and top edges.
typedef struct {
    bz_extent extent;
    bz_grid output;
    bz_affine map;
    float gain[3], bias[3]; // to levels from 0 to 255, by the output's channels
    int bgr;
    int fade_width, fade_height;
    unsigned char *picture; // at the part's first pixel
    long long row_bytes;
    bz_oddities *oddities;
} bz_picture_args;

BZ_PIXEL_FUNCTION float bz_fade(int position, int length) {
    return position < length ? ((float)position + 0.5F) / (float)length : 1;
}

BZ_PIXEL_FUNCTION void bz_picture_pixel(const bz_picture_args *a, int x, int y) {
    const bz_neighbours near = bz_find_neighbours(&a->output, a->map, x, y);
    const float share = bz_fade(x, a->fade_width) * bz_fade(y, a->fade_height);
    unsigned char *pixel = a->picture + y * a->row_bytes + (long long)x * a->output.channels;
    for (int channel = 0; channel < a->output.channels; channel++) {
        float level =
            bz_interpolate(&a->output, &near, channel) * a->gain[channel] + a->bias[channel];
        if (!bz_is_finite(level)) a->oddities->is_not_finite = 1;
        level = bz_clamp(level, 0, 255);
        unsigned char *byte = pixel + (a->bgr ? a->output.channels - 1 - channel : channel);
        if (share < 1) level = level * share + (float)*byte * (1 - share);
        *byte = (unsigned char)rintf(level);
    }
}
