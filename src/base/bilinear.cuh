// The geometry of Sample, in what C and CUDA have in common.
#ifdef __CUDACC__
#define BZ_BILINEAR_FUNCTION static __device__ __forceinline__
#else
#pragma once
#include <math.h>
#include <stdbool.h>
#define BZ_BILINEAR_FUNCTION static inline
#endif

#define BZ_LONGEST_SAMPLED_SIDE (1 << 24) // FP32 counts its pixels

// The two pixels around a position on one axis. One that is outside must not count, and has the
// place of one that is inside.
typedef struct {
    int places[2];
    float weights[2];
    bool is_inside[2];
} bz_bilinear_taps;

// A position that is not a number has such weights, as has an infinite one unless it is clamped.
BZ_BILINEAR_FUNCTION bz_bilinear_taps bz_taps_around(float position, int size, bool clamps) {
    const float last = (float)(size - 1);
    if (clamps) position = position < 0 ? 0 : position > last ? last : position;
    const float low = floorf(position), share = position - low;
    bz_bilinear_taps taps = {{0, 0}, {1 - share, share}, {false, false}};
    for (int i = 0; i < 2; i++) {
        const float place = low + (float)i;
        taps.is_inside[i] = (place >= 0 && place <= last) || share != share;
        taps.places[i] = (int)fminf(fmaxf(place, 0), last);
    }
    return taps;
}
