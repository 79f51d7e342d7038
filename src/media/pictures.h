// Results as pictures, coloured as the models' authors colour them.
#pragma once

#include <brazen/runtime.h>
#include <math.h>

typedef struct {
    bool is_metric;   // else larger is nearer
    bool is_inferno;  // else Spectral; near is bright or red
    bool by_quantile; // MoGe's way: by inverse depth, ignoring outliers
} bz_depth_style;

typedef struct {
    float least, most;
} bz_range;
#define BZ_EMPTY_RANGE ((bz_range){INFINITY, -INFINITY})

bz_range bz_finite_range(const float *numbers, int64_t count); // empty if none is finite
// The range that one map's colours would span. False means that memory ran out.
bool bz_colour_range(const float *depth, int64_t count, bz_depth_style style, bz_range *out);

// All of these fill `count` pixels.
void bz_colour_depth(const float *depth, int64_t count, bz_depth_style style, bz_range range,
                     uint8_t *rgb);
void bz_colour_normals(const float *normals, int64_t count, uint8_t *rgb);
void bz_stretch_to_16_bits(const float *numbers, int64_t count, bz_range range, uint16_t *out);
// 0 stands for no depth. Returns how many depths did not fit, and so became 0 too.
int64_t bz_depth_to_millimetres(const float *metres, int64_t count, uint16_t *out);

// Whether an output of an unknown model is f32 [1,1 or 3,H,W] or [1,H,W].
bool bz_is_showable(const brazen_tensor *tensor);
// One or three planes. Values within 0 to 1 are shown as they are; others fill the range.
void bz_colour_planes(const float *planes, int channels, int64_t count, uint8_t *rgb);
