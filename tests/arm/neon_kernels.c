// Compares each NEON kernel with the portable one, which the other tests hold to the interpreter.
// It needs no library but C's, so that it can be cross-compiled and run under qemu-user.
#include "runtime/cpu/kernels.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 4096, LANES = 4 };
static float x[COUNT], y[COUNT], extremes[COUNT];
static int failures, checks;

// Each fills part of `out`, which starts as a copy of `y`. `variant` counts from 0.
typedef void exercise(const bz_cpu_kernels *kernels, float *out, int variant);

static void compare(const char *name, exercise *run, int variants) {
    for (int variant = 0; variant < variants; variant++, checks++) {
        static float got[COUNT], expected[COUNT];
        run(&bz_cpu_neon, memcpy(got, y, sizeof y), variant);
        run(&bz_cpu_portable, memcpy(expected, y, sizeof y), variant);
        for (int i = 0; i < COUNT; i++) {
            if (got[i] == expected[i] || (isnan(got[i]) && isnan(expected[i])) ||
                (isfinite(expected[i]) &&
                 fabsf(got[i] - expected[i]) <= 1e-5F * (1 + fabsf(expected[i]))))
                continue;
            printf("%s %d: element %d is %g, not %g\n", name, variant, i, got[i], expected[i]);
            failures++;
            break;
        }
    }
}

// The portable tile is narrower, so it takes the same product a vector at a time.
static void multiply(const bz_cpu_kernels *kernels, float *out, int variant) {
    enum { K_SIZE = 9, SEGMENTS = 2, STRIDE = 20, MOST_VECTORS = 4 };
    const int rows = 1 + variant % BZ_TILE_ROWS, vectors = 1 + variant / BZ_TILE_ROWS;
    const int at_once = kernels == &bz_cpu_neon ? vectors : 1;
    const float *a[BZ_TILE_ROWS] = {x, x + 31, x + 70, x + 99, x + 150, x + 201};
    for (int j = 0; j < vectors * LANES; j += at_once * LANES) {
        float b[K_SIZE * SEGMENTS * MOST_VECTORS * LANES];
        for (int i = 0; i < K_SIZE * SEGMENTS * at_once * LANES; i++)
            b[i] = y[i / (at_once * LANES) * STRIDE + j + i % (at_once * LANES)];
        kernels->multiply(&(bz_cpu_tile){a, (int64_t[]){0, 40}, SEGMENTS, K_SIZE, b, x + j, y + j,
                                         out + j, 0, STRIDE, STRIDE, .with_relu = variant % 2},
                          rows, at_once);
    }
}

static void functions(const bz_cpu_kernels *kernels, float *out, int variant) {
    bz_cpu_function *const others[] = {kernels->silu, kernels->hard_swish, kernels->relu6};
    bz_cpu_function *const function =
        variant < BZ_SCALAR_COUNT ? kernels->functions[variant] : others[variant - BZ_SCALAR_COUNT];
    if (function)
        function(out, 64, (bz_cpu_floats){extremes, 61}, (bz_cpu_floats){x, 70}, 40,
                 61 + variant % 3);
}

static void conversions(const bz_cpu_kernels *kernels, float *out, int variant) {
    uint16_t narrow[COUNT];
    const brazen_dtype type = variant ? BRAZEN_BF16 : BRAZEN_F16;
    kernels->narrow(type, narrow, extremes, COUNT - 3);
    kernels->widen(out, type, narrow, COUNT - 3);
}

static void rows(const bz_cpu_kernels *kernels, float *out, int variant) {
    kernels->norm(out, x, 1 + 41 * variant, variant % 2, 1e-3F);
    kernels->softmax(out + 1000, y, 1 + 41 * variant);
    out[2000] = -INFINITY;
    kernels->weigh_scores(&(bz_cpu_softmax_step){out + 2000, out + 3000, out + 3100, out + 3200,
                                                 5 + variant, 2 * LANES, 3, 0.7F});
}

static void pixels(const bz_cpu_kernels *kernels, float *out, int variant) {
    const int size = 2 + variant / 2, stride = 1 + variant % 2;
    const float *lines[7];
    for (int i = 0; i < size; i++) lines[i] = x + 300 * i;
    kernels->depthwise(&(bz_cpu_depthwise_row){.lines = lines,
                                               .weights = y + LANES,
                                               .bias = y,
                                               .vector_floats = 500,
                                               .y = out,
                                               .pixels = 9,
                                               .channels = 7,
                                               .y_stride = 8,
                                               .line_pixels = 9 * stride,
                                               .x_stride = 8,
                                               .left = size / 2,
                                               .height = size,
                                               .width = size,
                                               .stride = stride,
                                               .dilation = 1,
                                               .group_size = variant % 3 ? 1 : 2});
    kernels->blend(out + 100, x, 11, (int32_t[]){3, 0, 7, 7, 1, 2}, y, 1 + stride, 2, size + 4);
    kernels->pool(&(bz_cpu_pool_run){
        out + 200, BRAZEN_F32, extremes, {2, size}, {90, 11}, 11, 2, 11, 22, variant % 2, 3});
}

static void winograd(const bz_cpu_kernels *kernels, float *out, int variant) {
    const int side = 2 + variant % 2 * 2, points = (side + 2) * (side + 2);
    const char *patch[36];
    for (int i = 0; i < 36; i++) patch[i] = (const char *)(x + 7 * i);
    kernels->winograd_input(&(bz_cpu_winograd_input){patch, out, 0, 8, 7, points, variant / 2});
    kernels->winograd_output(&(bz_cpu_winograd_output){
        x, y, NULL, out + 1000, 8, 8, {40, 8}, {0}, points, side, {side, side}, variant / 2});
}

static uint8_t bytes[COUNT];

// The portable kernel takes the same levels as shorts, a vector at a time.
static void multiply_levels(const bz_cpu_kernels *kernels, float *out, int variant) {
    enum { K_SIZE = 12, STRIDE = 20, MOST_VECTORS = 4 };
    const bz_cpu_level_unit *unit =
        (kernels == &bz_cpu_neon && variant % 2 ? &bz_cpu_neon_dot : kernels)->level_unit;
    const int rows = 1 + variant / 2 % BZ_TILE_ROWS, vectors = 1 + variant / 2 / BZ_TILE_ROWS;
    const int at_once = kernels == &bz_cpu_neon ? vectors : 1;
    const int word = unit->factors == BRAZEN_I16 ? 2 : 4, words = K_SIZE / word;
    float a[BZ_TILE_ROWS][K_SIZE], b[K_SIZE * MOST_VECTORS * LANES];
    int32_t sums[BZ_TILE_ROWS * STRIDE] = {0};
    kernels->move_levels(&(bz_cpu_level_move){unit->factors, BRAZEN_I8, a, bytes, K_SIZE * word,
                                              K_SIZE, rows, K_SIZE});
    for (int j = 0; j < vectors * LANES; j += at_once * LANES) {
        for (int n = 0; n < at_once * LANES; n++)
            kernels->move_levels(&(bz_cpu_level_move){unit->factors, BRAZEN_I8, b + n,
                                                      bytes + 100 + (j + n) * K_SIZE,
                                                      at_once * LANES * word, word, words, word});
        unit->multiply(&(bz_cpu_tile){(const float *[]){a[0], a[1], a[2], a[3], a[4], a[5]},
                                      (int64_t[]){0}, 1, words, b, .c = (float *)sums + j,
                                      .c_stride = STRIDE},
                       rows, at_once);
    }
    for (int i = 0; i < BZ_COUNT(sums); i++) out[i] = (float)(sums[i] % 1000);
}

static void widen(const bz_cpu_kernels *kernels, float *out, brazen_dtype type, const void *from,
                  int count) {
    kernels->widen_bytes(&(bz_cpu_level_move){BRAZEN_F32, type, out, from, 0, 0, 1, count}, 0);
}

static void byte_conversions(const bz_cpu_kernels *kernels, float *out, int variant) {
    const brazen_dtype type = (brazen_dtype[]){BRAZEN_U8, BRAZEN_I8, BRAZEN_F8}[variant];
    uint8_t narrow[COUNT];
    widen(kernels, out, type, bytes, COUNT - 3);
    kernels->narrow_to_bytes(type, narrow, out, COUNT - 3);
    widen(kernels, out, type, narrow, COUNT - 3);
}

static void chains(const bz_cpu_kernels *kernels, float *out, int variant) {
    const brazen_dtype type = variant % 2 ? BRAZEN_I8 : BRAZEN_U8;
    const bz_cpu_link links[] = {
        {BZ_LINK_LOAD, 0},
        {BZ_LINK_AFFINE, 0, 256, 0},
        {BZ_LINK_LEVEL, 0, -200, 230},
        {BZ_LINK_ADD, 1, 0.5F},
        {BZ_LINK_WATCH, 0, variant % 3 ? 300 : 400},
        {BZ_LINK_END_WITH_LEVELS, 2, .zero = 7, .table = variant & 2 ? bytes : NULL}};
    uint8_t levels[COUNT] = {0};
    const bz_cpu_chain_block block = {.links = links,
                                      .place_count = 3,
                                      .places = {{(char *)x, BRAZEN_F32, false, 400, 4},
                                                 {(char *)bytes, type, false, 90, 1},
                                                 {(char *)levels, type, false, 80, 1}},
                                      .rows = 11,
                                      .columns = 5 + 9 * variant};
    out[COUNT - 1] = kernels->run_chain(&block);
    widen(kernels, out, type, levels, COUNT - 1);
}

static void level_winograd(const bz_cpu_kernels *kernels, float *out, int variant) {
    enum { CHANNELS = 10, STRIDE = 8 };
    const uint8_t *patch[36];
    int32_t points[36 * STRIDE] = {0}, starts[STRIDE] = {5}, sums[16 * STRIDE];
    for (int i = 0; i < 36; i++) patch[i] = bytes + 23 * i;
    kernels->level_winograd_input(&(bz_cpu_level_winograd_input){
        patch, (float *)points, 1, STRIDE, CHANNELS, variant ? BRAZEN_I8 : BRAZEN_U8});
    kernels->level_winograd_output(&(bz_cpu_level_winograd_output){
        (float *)points, (float *)starts, (float *)sums, STRIDE, 4 * STRIDE, STRIDE, STRIDE});
    for (int i = 0; i < BZ_COUNT(sums); i++) out[i] = (float)(sums[i] % 1000);
}

int main(void) {
    const float specials[] = {NAN, INFINITY, -INFINITY, 0, 1e30F, -1e30F, 1e-30F, 7e4F};
    for (int i = 0; i < COUNT; i++) {
        bytes[i] = (uint8_t)(i * i / 7 + i);
        x[i] = sinf((float)i * 1.7F), y[i] = cosf((float)i * 2.3F);
        extremes[i] = i % 97 ? 20 * x[i] * x[i] * y[i] : specials[i / 97 % BZ_COUNT(specials)];
    }
    compare("multiply", multiply, BZ_TILE_ROWS * bz_cpu_neon.tile_vectors);
    compare("functions", functions, BZ_SCALAR_COUNT + 3);
    compare("conversions", conversions, 2);
    compare("multiply_levels", multiply_levels, 2 * BZ_TILE_ROWS * bz_cpu_neon.tile_vectors);
    compare("byte_conversions", byte_conversions, 3);
    compare("chains", chains, 8);
    compare("rows", rows, 8);
    compare("pixels", pixels, 12);
    compare("winograd", winograd, 4);
    compare("level_winograd", level_winograd, 2);
    printf("%d of %d checks failed\n", failures, checks);
    return failures != 0;
}
