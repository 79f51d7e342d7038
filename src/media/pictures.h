// Results as pictures, coloured as the models' authors colour them.
#pragma once

#include <brazen/runtime.h>

typedef struct {
    bool is_metric;   // else larger is nearer
    bool is_inferno;  // else Spectral; near is bright or red
    bool by_quantile; // MoGe's way: by inverse depth, ignoring outliers
} bz_depth_style;

// All of these fill `count` pixels. False means that memory ran out.
bool bz_colour_depth(const float *depth, int64_t count, bz_depth_style style, uint8_t *rgb);
void bz_colour_normals(const float *normals, int64_t count, uint8_t *rgb);
// Millimetres if metric, with 0 for no depth; otherwise the range stretched over 0 to 65535.
// Returns how many pixels were too far to hold, and so became 0.
int64_t bz_depth_to_16_bits(const float *depth, int64_t count, bool is_metric, uint16_t *out);
// One or three planes. Values within 0 to 1 are shown as they are; others fill the range.
void bz_colour_planes(const float *planes, int channels, int64_t count, uint8_t *rgb);
