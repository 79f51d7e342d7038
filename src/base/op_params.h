// The parameters of core ops, which CPU plans store too. src/graph/core/ops.h defines each op.
#pragma once

#include <brazen/runtime.h>

typedef enum { BZ_PAD_CONSTANT, BZ_PAD_EDGE, BZ_PAD_REFLECT, BZ_PAD_WRAP } bz_pad_mode;

// NaN wins every maximum and minimum.
typedef enum {
    BZ_COMBINE_REPLACE, // Scatter alone
    BZ_COMBINE_SUM,
    BZ_COMBINE_PRODUCT,
    BZ_COMBINE_MAX,
    BZ_COMBINE_MIN,
    BZ_COMBINE_MEAN,   // Reduce and Pool alone
    BZ_COMBINE_ARGMAX, // Reduce alone; the first of equals
    BZ_COMBINE_ARGMIN,
} bz_combine;

static inline bool bz_gives_index(bz_combine combine) {
    return combine == BZ_COMBINE_ARGMAX || combine == BZ_COMBINE_ARGMIN;
}

// FP32 absorbs any finite score into a bias this low, so adding it is the same as replacing.
#define BZ_MASKING_BIAS (-1e30F)

// The longest sum of products of 8-bit integers. No such sum overflows 32 bits.
#define BZ_MOST_LEVEL_TERMS 65536

#define BZ_MOST_ROI_SAMPLES 1024 // along a side of a bin, where their number is fixed

// ScaleRows follows each row with so many copies of its scale's exponent, which keeps rows aligned.
#define BZ_EXPONENT_COLUMNS 32
#define BZ_EXPONENT_STEPS 8 // to a doubling of the scale

// The least that brings `peak` within 127.
static inline float bz_row_exponent(float peak) {
    const float exponent = __builtin_ceilf(BZ_EXPONENT_STEPS * __builtin_log2f(peak / 127));
    return exponent < -127 ? -127 : exponent;
}

// A sliding window. Index 0 is the height and 1 the width.
typedef struct {
    int size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
} bz_window;

#define BZ_MOST_DEPTH_STRIDE 8

// A window's third axis, in planes. Image i of the result is window `i % windows` of volume
// `i / windows`. A volume has `size` planes, and its first window starts `before` them.
typedef struct {
    int64_t planes, windows, stride, size, before;
} bz_depth;

// The operands that hold ranges, counted from 1, or 0. compile/cuda/ranges.h explains them.
typedef struct {
    int rounding; // the op reads x as it is rounded to this range
    int noted;    // the step widens this one to hold the numbers of its output `output`
    int output;
    bool notes_least;  // or else only its upper end
    bool rounds_signs; // or else the range that it rounds to starts at 0
} bz_range_operands;

// One struct serves every op, so that it is copied, compared and stored in one way. An op leaves
// the members that it does not name at zero.
typedef struct {
    bz_window window;
    bz_depth depth;           // for a GPU's steps alone
    bz_range_operands ranges; // likewise
    int groups;
    bz_pad_mode pad_mode;
    bz_combine combine;
    bool relu_input;      // the op reads max(x, 0)
    bool normalize_input; // the op reads each row of x as a centred Norm with `epsilon` gives it
    bool keeps_mean;      // or, with this, as one that is not centred does
    bool centred;
    bool counts_padding;
    bool in_double;          // the op and its epilogue compute floats in FP64
    bool splits_factors;     // an FP32 product may run on tensor cores, with an error of 1e-6
    bool rounds_factors;     // or else it may round its factors to TF32, for one product there
    bool skips_zero_weights; // a weight of 0 stands for no product, so no NaN comes through it
    bool bias_masks;         // a bias of BZ_MASKING_BIAS or less replaces its score, even a NaN
    bool fits_range;         // a Map is DynamicQuantizeLinear's, of x, its scale and any zero point
    int64_t count;
    int64_t pad_before[BRAZEN_MAX_RANK], pad_after[BRAZEN_MAX_RANK];
    double epsilon, scale, fill;
} bz_op_params;
