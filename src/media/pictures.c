#include "media/pictures.h"

#include "base/extremes.h"

#include "base/error.h"
#include "base/number.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Pixels that are coloured at a time, by loops that suit vectors: a video's frames wait for these.
enum { BLOCK = 1024 };

// ColorBrewer's Spectral, by Cynthia Brewer and Mark Harrower (Apache-2.0), from red to violet.
static const uint32_t spectral[] = {0x9E0142, 0xD53E4F, 0xF46D43, 0xFDAE61, 0xFEE08B, 0xFFFFBF,
                                    0xE6F598, 0xABDDA4, 0x66C2A5, 0x3288BD, 0x5E4FA2};
// Inferno, by Nathaniel Smith and Stefan van der Walt (CC0), from black to yellow.
static const uint32_t inferno[] = {
    0x000004, 0x010005, 0x010106, 0x010108, 0x02010A, 0x02020C, 0x02020E, 0x030210, 0x040312,
    0x040314, 0x050417, 0x060419, 0x07051B, 0x08051D, 0x09061F, 0x0A0722, 0x0B0724, 0x0C0826,
    0x0D0829, 0x0E092B, 0x10092D, 0x110A30, 0x120A32, 0x140B34, 0x150B37, 0x160B39, 0x180C3C,
    0x190C3E, 0x1B0C41, 0x1C0C43, 0x1E0C45, 0x1F0C48, 0x210C4A, 0x230C4C, 0x240C4F, 0x260C51,
    0x280B53, 0x290B55, 0x2B0B57, 0x2D0B59, 0x2F0A5B, 0x310A5C, 0x320A5E, 0x340A5F, 0x360961,
    0x380962, 0x390963, 0x3B0964, 0x3D0965, 0x3E0966, 0x400A67, 0x420A68, 0x440A68, 0x450A69,
    0x470B6A, 0x490B6A, 0x4A0C6B, 0x4C0C6B, 0x4D0D6C, 0x4F0D6C, 0x510E6C, 0x520E6D, 0x540F6D,
    0x550F6D, 0x57106E, 0x59106E, 0x5A116E, 0x5C126E, 0x5D126E, 0x5F136E, 0x61136E, 0x62146E,
    0x64156E, 0x65156E, 0x67166E, 0x69166E, 0x6A176E, 0x6C186E, 0x6D186E, 0x6F196E, 0x71196E,
    0x721A6E, 0x741A6E, 0x751B6E, 0x771C6D, 0x781C6D, 0x7A1D6D, 0x7C1D6D, 0x7D1E6D, 0x7F1E6C,
    0x801F6C, 0x82206C, 0x84206B, 0x85216B, 0x87216B, 0x88226A, 0x8A226A, 0x8C2369, 0x8D2369,
    0x8F2469, 0x902568, 0x922568, 0x932667, 0x952667, 0x972766, 0x982766, 0x9A2865, 0x9B2964,
    0x9D2964, 0x9F2A63, 0xA02A63, 0xA22B62, 0xA32C61, 0xA52C60, 0xA62D60, 0xA82E5F, 0xA92E5E,
    0xAB2F5E, 0xAD305D, 0xAE305C, 0xB0315B, 0xB1325A, 0xB3325A, 0xB43359, 0xB63458, 0xB73557,
    0xB93556, 0xBA3655, 0xBC3754, 0xBD3853, 0xBF3952, 0xC03A51, 0xC13A50, 0xC33B4F, 0xC43C4E,
    0xC63D4D, 0xC73E4C, 0xC83F4B, 0xCA404A, 0xCB4149, 0xCC4248, 0xCE4347, 0xCF4446, 0xD04545,
    0xD24644, 0xD34743, 0xD44842, 0xD54A41, 0xD74B3F, 0xD84C3E, 0xD94D3D, 0xDA4E3C, 0xDB503B,
    0xDD513A, 0xDE5238, 0xDF5337, 0xE05536, 0xE15635, 0xE25734, 0xE35933, 0xE45A31, 0xE55C30,
    0xE65D2F, 0xE75E2E, 0xE8602D, 0xE9612B, 0xEA632A, 0xEB6429, 0xEB6628, 0xEC6726, 0xED6925,
    0xEE6A24, 0xEF6C23, 0xEF6E21, 0xF06F20, 0xF1711F, 0xF1731D, 0xF2741C, 0xF3761B, 0xF37819,
    0xF47918, 0xF57B17, 0xF57D15, 0xF67E14, 0xF68013, 0xF78212, 0xF78410, 0xF8850F, 0xF8870E,
    0xF8890C, 0xF98B0B, 0xF98C0A, 0xF98E09, 0xFA9008, 0xFA9207, 0xFA9407, 0xFB9606, 0xFB9706,
    0xFB9906, 0xFB9B06, 0xFB9D07, 0xFC9F07, 0xFCA108, 0xFCA309, 0xFCA50A, 0xFCA60C, 0xFCA80D,
    0xFCAA0F, 0xFCAC11, 0xFCAE12, 0xFCB014, 0xFCB216, 0xFCB418, 0xFBB61A, 0xFBB81D, 0xFBBA1F,
    0xFBBC21, 0xFBBE23, 0xFAC026, 0xFAC228, 0xFAC42A, 0xFAC62D, 0xF9C72F, 0xF9C932, 0xF9CB35,
    0xF8CD37, 0xF8CF3A, 0xF7D13D, 0xF7D340, 0xF6D543, 0xF6D746, 0xF5D949, 0xF5DB4C, 0xF4DD4F,
    0xF4DF53, 0xF4E156, 0xF3E35A, 0xF3E55D, 0xF2E661, 0xF2E865, 0xF2EA69, 0xF1EC6D, 0xF1ED71,
    0xF1EF75, 0xF1F179, 0xF2F27D, 0xF2F482, 0xF3F586, 0xF3F68A, 0xF4F88E, 0xF5F992, 0xF6FA96,
    0xF8FB9A, 0xF9FC9D, 0xFAFDA1, 0xFCFFA4};

// 256 colours from far to near.
static void make_palette(bool is_inferno, uint8_t palette[256][3]) {
    const int spans = BZ_COUNT(spectral) - 1;
    for (int i = 0; i < 256; i++) {
        const double place = (255 - i) * spans / 255.0;
        const int span = (int)fmin(place, spans - 1);
        for (int channel = 0, shift = 16; channel < 3; channel++, shift -= 8) {
            const double from = spectral[span] >> shift & 255,
                         to = spectral[span + 1] >> shift & 255;
            palette[i][channel] = is_inferno ? (uint8_t)(inferno[i] >> shift)
                                             : (uint8_t)(from + (to - from) * (place - span));
        }
    }
}

// Truncates, and takes NaN to 0.
static uint8_t to_byte(float level) {
    level = level > 0 ? level : 0;
    return (uint8_t)(int)(level < 255 ? level : 255);
}

static float share_of(bz_range range, float number) {
    return (number - range.least) / (range.most - range.least);
}

bz_range bz_finite_range(const float *numbers, int64_t count) {
    const bz_extremes ends = bz_extremes_within(numbers, count, FLT_MAX);
    return (bz_range){ends.least, ends.most};
}

// The number that sorting would put at `rank`, by Hoare's selection. Reorders `numbers`.
static float select_rank(float *numbers, int64_t count, int64_t rank) {
    for (int64_t low = 0, high = count - 1; low < high;) {
        const float pivot = numbers[low + (high - low) / 2];
        int64_t left = low, right = high;
        while (left <= right) {
            while (left < high && numbers[left] < pivot) left++;
            while (right > low && numbers[right] > pivot) right--;
            if (left > right) break;
            const float swapped = numbers[left];
            numbers[left++] = numbers[right];
            numbers[right--] = swapped;
        }
        if (right < rank) low = left;
        if (rank < left) high = right;
    }
    return numbers[rank];
}

// Interpolates between ranks, as NumPy does.
static float quantile(float *numbers, int64_t count, double share) {
    const double place = share * (double)(count - 1);
    const float below = select_rank(numbers, count, (int64_t)floor(place));
    const float above = select_rank(numbers, count, (int64_t)ceil(place));
    return below + (above - below) * (float)(place - floor(place));
}

bool bz_colour_range(const float *depth, int64_t count, bz_depth_style style, bz_range *out) {
    *out = style.by_quantile ? BZ_EMPTY_RANGE : bz_finite_range(depth, count);
    if (!style.by_quantile) return true;
    float *nearness = calloc((size_t)count, sizeof *nearness);
    if (!nearness) return false;
    int64_t known = 0;
    for (int64_t i = 0; i < count; i++)
        if (depth[i] > 0) nearness[known++] = 1 / depth[i];
    if (known) out->least = quantile(nearness, known, 0.001);
    if (known) out->most = quantile(nearness, known, 0.99);
    free(nearness);
    return true;
}

static void choose_colours(const float *depth, int64_t count, bz_depth_style style, bz_range range,
                           uint8_t *levels) {
    if (style.by_quantile) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            levels[i] = 255 - to_byte((1 - share_of(range, 1 / depth[i])) * 256);
        return;
    }
    const uint8_t flip = style.is_metric ? 255 : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) levels[i] = flip ^ to_byte(share_of(range, depth[i]) * 255);
}

void bz_colour_depth(const float *depth, int64_t count, bz_depth_style style, bz_range range,
                     uint8_t *rgb) {
    uint8_t palette[256][3];
    make_palette(style.is_inferno, palette);
    for (int64_t first = 0; first < count; first += BLOCK) {
        const int64_t size = bz_min(BLOCK, count - first);
        const float *depths = depth + first;
        uint8_t levels[BLOCK];
        choose_colours(depths, size, style, range, levels);
        for (int64_t i = 0; i < size; i++, rgb += 3) {
            const bool is_unknown = style.by_quantile && !(depths[i] > 0);
            memcpy(rgb, is_unknown ? (const uint8_t[3]){0} : palette[levels[i]], 3);
        }
    }
}

// In OpenGL's axes: y up, and z towards the viewer.
void bz_colour_normals(const float *normals, int64_t count, uint8_t *rgb) {
    float halves[3 * BLOCK];
    for (int i = 0; i < 3 * BLOCK; i++) halves[i] = i % 3 == 0 ? 0.5F : -0.5F;
    for (int64_t first = 0; first < 3 * count; first += 3L * BLOCK) {
        const int64_t size = bz_min(3L * BLOCK, 3 * count - first);
#pragma omp simd
        for (int64_t i = 0; i < size; i++)
            rgb[first + i] = to_byte((normals[first + i] * halves[i] + 0.5F) * 255);
    }
}

// 0 for one that does not fit.
static uint16_t to_16_bits(float level) {
    level = rintf(level);
    return level >= 0 && level <= UINT16_MAX ? (uint16_t)level : 0;
}

void bz_stretch_to_16_bits(const float *numbers, int64_t count, bz_range range, uint16_t *out) {
    for (int64_t i = 0; i < count; i++)
        out[i] = to_16_bits(share_of(range, numbers[i]) * UINT16_MAX);
}

int64_t bz_depth_to_millimetres(const float *metres, int64_t count, uint16_t *out) {
    int64_t unfit = 0;
    for (int64_t i = 0; i < count; i++) {
        out[i] = to_16_bits(metres[i] * 1000);
        unfit += !out[i] && metres[i] != 0 && isfinite(metres[i]);
    }
    return unfit;
}

bool bz_is_showable(const brazen_tensor *tensor) {
    const brazen_shape shape = tensor->shape;
    if (tensor->dtype != BRAZEN_F32 || shape.rank < 3 || shape.rank > 4 || shape.dims[0] != 1)
        return false;
    const int64_t channels = shape.rank == 4 ? shape.dims[1] : 1;
    return (channels == 1 || channels == 3) && shape.dims[shape.rank - 2] > 1 &&
           shape.dims[shape.rank - 1] > 1;
}

void bz_colour_planes(const float *planes, int channels, int64_t count, uint8_t *rgb) {
    bz_range range = bz_finite_range(planes, channels * count);
    if (range.least > -0.25F && range.most < 1.25F)
        range = (bz_range){0, 1}; // allows for overshoot
    for (int64_t i = 0; i < count; i++)
        for (int channel = 0; channel < 3; channel++)
            rgb[3 * i + channel] =
                to_byte(share_of(range, planes[channel % channels * count + i]) * 255 + 0.5F);
}
