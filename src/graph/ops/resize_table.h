// Which inputs each output of a resized axis reads, and with what weights.
#pragma once

#include "graph/ops/algebra.h"

// Each enum is in the order of the words that name its members.
// The last filter is not ONNX's: it averages the bins of PyTorch's adaptive pooling.
#define BZ_FILTER_WORDS "nearest linear cubic area"
typedef enum { BZ_FILTER_NEAREST, BZ_FILTER_LINEAR, BZ_FILTER_CUBIC, BZ_FILTER_AREA } bz_filter;

#define BZ_MAPPING_WORDS                                                                           \
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "                 \
    "tf_half_pixel_for_nn tf_crop_and_resize"
typedef enum {
    BZ_HALF_PIXEL,
    BZ_HALF_PIXEL_SYMMETRIC,
    BZ_PYTORCH_HALF_PIXEL,
    BZ_ALIGN_CORNERS,
    BZ_ASYMMETRIC,
    BZ_TF_HALF_PIXEL,
    BZ_CROP_AND_RESIZE,
} bz_mapping;

// The last two are not ONNX's. PyTorch multiplies in FP32, which now and then picks another pixel.
// For opset 10, ONNX Runtime rounds up on an axis that shrinks, and down on any other.
#define BZ_ROUNDING_WORDS "round_prefer_floor round_prefer_ceil floor ceil pytorch_floor opset_10"
typedef enum {
    BZ_HALF_DOWN,
    BZ_HALF_UP,
    BZ_ROUND_DOWN,
    BZ_ROUND_UP,
    BZ_PYTORCH_FLOOR,
    BZ_OPSET_10
} bz_rounding;

typedef struct {
    bz_filter filter;
    bz_mapping mapping;
    bz_rounding rounding;
    bool antialias, exclude_outside;
    double cubic_a;
} bz_resize_method;

typedef struct {
    int64_t in, out;
    double scale;                // as given, which may differ from out / in
    double crop_start, crop_end; // 0 to 1
} bz_resized_axis;

typedef struct {
    bz_view indices, weights; // [out, taps]
    bool is_identity;
} bz_resize_table;

// Where an output lies among the inputs.
double bz_source_position(const bz_resize_method *method, const bz_resized_axis *axis, int64_t out);
bz_resize_table bz_make_resize_table(bz_graph *graph, const bz_resize_method *method,
                                     const bz_resized_axis *axis);
