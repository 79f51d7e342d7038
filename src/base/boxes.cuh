// The geometry of Nms and RoiAlign, in what C and CUDA have in common. It is in FP32 everywhere, so
// that all devices draw their lines in the same places.
#ifdef __CUDACC__
#define BZ_BOX_FUNCTION static __device__ __forceinline__
#else
#pragma once
#include <math.h>
#include <stdbool.h>
#define BZ_BOX_FUNCTION static inline
#endif

// A box is its lowest corner and then its highest.
BZ_BOX_FUNCTION bool bz_boxes_overlap(const float *a, const float *b, float most_iou) {
    const float height = fminf(a[2], b[2]) - fmaxf(a[0], b[0]);
    const float width = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    if (!(height > 0 && width > 0)) return false;
    const float shared = height * width;
    const float both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return shared / (both - shared) > most_iou;
}

// The samples of one bin of a box, along one axis. Sample i lies at start + (i + 0.5) * step.
typedef struct {
    float start, step, count;
    int first, end; // all others lie too far outside the image to count
} bz_bin_samples;

// With `ratio` 0 there is about one sample for each pixel.
BZ_BOX_FUNCTION bz_bin_samples bz_sample_bin(float box_start, float box_length, int bins, int bin,
                                             int ratio, int size) {
    const float length = box_length / (float)bins;
    const float count = ratio ? (float)ratio : fmaxf(ceilf(length), 0);
    bz_bin_samples samples = {box_start + (float)bin * length, length / fmaxf(count, 1),
                              fmaxf(count, 1), 0, (int)fminf(count, 1e9F)};
    // A long bin's samples are over half a pixel apart, so few of them can meet the image.
    if (!ratio && count > 2) {
        const float skipped = fmaxf(floorf((-2 - samples.start) / samples.step), 0);
        samples.first = (int)fminf(skipped, (float)samples.end);
        samples.end = (int)fminf((float)samples.end, (float)samples.first + 2 * (float)size + 8);
    }
    return samples;
}

// The two pixels around a sample, and the share of the second.
typedef struct {
    bool counts; // it lies within a pixel of the image
    int low, high;
    float share;
} bz_sample_taps;

BZ_BOX_FUNCTION bz_sample_taps bz_taps_of_sample(bz_bin_samples samples, int i, int size) {
    const float position = samples.start + ((float)i + 0.5F) * samples.step;
    const float inside = fminf(fmaxf(position, 0), (float)(size - 1));
    const int low = (int)inside < size ? (int)inside : size - 1;
    const bz_sample_taps taps = {position >= -1 && position <= (float)size, low,
                                 low + 1 < size ? low + 1 : low, inside - (float)low};
    return taps;
}

typedef struct {
    const float *box; // top, left, height, width
    int bins[2], size[2], ratio;
    bool takes_largest; // of the weighted pixels, as ONNX has it, and not the samples' mean
} bz_pooled_box;

// Calls `add` with each pixel that counts towards one bin of the box, and its weight. Where the
// largest is taken, a sample outside the image is some pixel with a weight of 0.
BZ_BOX_FUNCTION void bz_each_tap_of_bin(const bz_pooled_box *pooled, int row, int column,
                                        void (*add)(void *user, int row, int column, float weight),
                                        void *user) {
    const float *box = pooled->box;
    const int *size = pooled->size;
    const bz_bin_samples down =
        bz_sample_bin(box[0], box[2], pooled->bins[0], row, pooled->ratio, size[0]);
    const bz_bin_samples across =
        bz_sample_bin(box[1], box[3], pooled->bins[1], column, pooled->ratio, size[1]);
    const float each = pooled->takes_largest ? 1 : 1 / (down.count * across.count);
    float inside = 0;
    for (int i = down.first; i < down.end; i++) {
        const bz_sample_taps y = bz_taps_of_sample(down, i, size[0]);
        for (int j = across.first; y.counts && j < across.end; j++) {
            const bz_sample_taps x = bz_taps_of_sample(across, j, size[1]);
            if (!x.counts) continue;
            inside++;
            add(user, y.low, x.low, each * (1 - y.share) * (1 - x.share));
            add(user, y.low, x.high, each * (1 - y.share) * x.share);
            add(user, y.high, x.low, each * y.share * (1 - x.share));
            add(user, y.high, x.high, each * y.share * x.share);
        }
    }
    if (pooled->takes_largest && inside < down.count * across.count) add(user, 0, 0, 0);
}
