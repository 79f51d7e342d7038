// A Linear or a Conv as the kernel in hopper_product.cu sees it, and the ways to cut it into tiles.
#pragma once

#include "compile/cuda/hopper/volumes.h"
#include "compile/cuda/hopper/warpgroups.h"

// A Linear is a convolution with a 1x1 window.
typedef struct {
    int64_t rows, columns; // of the result
    int64_t images, in_h, in_w, out_h, out_w, channels;
    bz_depth depth; // `channels` are those of one plane
    bz_window window;
    bool windowed; // the rows of x do not lie at one stride
    bool edge, relu_input, normalize;
    int element_bytes;           // of x
    bool is_split;               // FP32, as kernels/split.cuh has it
    int width;                   // neighbouring results that one thread holds
    double epilogue_work;        // instructions for each result, roughly
    double stored_bytes;         // for each result
    double bytes;                // that it must move
    int given_slots, left_slots; // of row_sums.h, in a row of x and of the result; or 0

    // What a fusion adds; else zero.
    double prologue_work;  // of a Map that makes x, for each element
    int64_t side_channels; // of a product of one tap, which is added in the same sums
    bool is_glu;           // `columns` are those of two products, as product_glu.cuh has them
    int carried_bytes;     // of each result that goes on within the block
    struct {
        int64_t columns;
        int width;
        double epilogue_work, stored_bytes;
    } second; // a product of one tap on the results
    struct {
        bz_window window;
        int64_t out_h, out_w;
    } pool; // the maximum of the results
} bz_product;

enum { BZ_MAIN_PART, BZ_SIDE_PART, BZ_NEXT_PART, BZ_BEFORE_PART }; // of a fusion
enum { BZ_GLU_GROUP = 32 }; // columns of one product that lie together
// The output of `main` that is the first operand of `next`, or -1.
int bz_carried_output(const bz_node *main, const bz_node *next);

typedef struct {
    // A tile is 64 x groups x blocks rows by bn columns. Each of a team's `groups` warpgroups takes
    // `blocks` blocks of 64 rows, and the block's `teams` take tiles in turn.
    int groups, blocks, bn, teams;
    int splits;  // blocks of a cluster that share one tile's sum
    bool paired; // two blocks share their weights; `tiles` and `grid` then count pairs
    // With patches, a tile is a rectangle of pixels, whose input is loaded once for all taps.
    // Otherwise each tap's input is loaded apart, and tile_w and tile_h are 1.
    bool patched;
    int tile_w, tile_h;
    bool direct;   // the tensor cores read the patch themselves, in runs of 8 pixels at one pitch
    int skew;      // the last steps, which a team's warpgroups take one after another
    bool resident; // a block's tiles all have the same weights, which are loaded once
    int second_bn, second_stages; // a second product's columns at a time, and its weights' buffers
    bool whole_steps; // operands are loaded into registers for a step at a time, and not for half
    int stages, x_stages; // buffers for weights and for activations
    int x_bytes;          // of one buffer of activations, which starts at a multiple of 1024
    // Where the parts of shared memory start. The weights come first.
    int x_at, second_at, partials_at, bias_at, barriers_at;
    int factor_bytes;         // of a warp's biases and scales
    int64_t row_tiles, tiles; // with a second product, a tile has all columns
    int grid, shared_bytes, spare_registers, second_spare_registers;
    bz_warpgroups warpgroups;
    double estimate; // microseconds
} bz_tiling;

#define BZ_MAX_TILINGS 12

static inline int bz_cluster_size(const bz_tiling *tiling) {
    return tiling->paired ? 2 : tiling->splits;
}

static inline int bz_tap_count(const bz_product *product) {
    return product->window.size[0] * product->window.size[1];
}
static inline int bz_tile_rows(const bz_tiling *tiling) {
    return 64 * tiling->groups * tiling->blocks;
}

// A side product of levels has other scales, and so its own sums.
static inline bool bz_has_side_sums(const bz_product *product) {
    return product->side_channels && product->element_bytes == 1;
}
static inline bool bz_has_half_steps(const bz_product *product) {
    return 2 * bz_max(product->channels, product->side_channels) * product->element_bytes <=
           BZ_STEP_BYTES;
}
static inline bool bz_gathers_weights(int64_t columns, int width) {
    return width == 8 && columns % 32;
}
static inline bool bz_is_pooled(const bz_product *product) { return product->pool.out_h > 0; }

// How far the corners of neighbouring patches' tiles lie apart. Axis 0 is the height.
static inline int bz_tile_pitch(const bz_product *product, const bz_tiling *tiling, int axis) {
    const bz_window *pool = &product->pool.window;
    return (axis ? tiling->tile_w : tiling->tile_h) - pool->size[axis] + pool->stride[axis];
}
static inline int64_t bz_tiles_along(const bz_product *product, const bz_tiling *tiling, int axis) {
    const int64_t pooled = axis ? product->pool.out_w : product->pool.out_h;
    const int64_t extent = bz_is_pooled(product) ? pooled * product->pool.window.stride[axis]
                           : axis                ? product->out_w
                                                 : product->out_h;
    return bz_ceil_div(extent, bz_tile_pitch(product, tiling, axis));
}

// How many tiles of columns a block takes in a row, for a second product.
static inline int bz_sweep(const bz_product *product, const bz_tiling *tiling) {
    return product->second.columns ? (int)(product->columns / tiling->bn) : 1;
}
// Of a tile's biases, and of the scales that a product of levels has too.
static inline int bz_factor_bytes(int columns, int element_bytes) {
    return columns * (int)sizeof(float) * (element_bytes == 1 ? 2 : 1);
}
// Of 128 bytes of a row of a tile's results.
static inline int bz_carried_chunks(const bz_product *product, const bz_tiling *tiling) {
    return (int)bz_ceil_div(tiling->bn * product->carried_bytes, BZ_STEP_BYTES);
}

static inline bool bz_reads_into_registers(const bz_product *product, const bz_tiling *tiling) {
    if (tiling->patched) return !tiling->direct;
    return product->relu_input || product->prologue_work > 0 || product->normalize ||
           product->is_split;
}

// What a cluster divides among its blocks: chunks of channels with patches, else steps.
static inline int64_t bz_part_count(const bz_product *product, const bz_tiling *tiling) {
    return bz_ceil_div(product->channels * product->element_bytes, BZ_STEP_BYTES) *
               bz_max(product->depth.planes, 1) * (tiling->patched ? 1 : bz_tap_count(product)) +
           bz_ceil_div(product->side_channels * product->element_bytes, BZ_STEP_BYTES);
}

static inline int64_t bz_steps_per_tile(const bz_product *product, const bz_tiling *tiling) {
    return bz_ceil_div(bz_part_count(product, tiling), tiling->splits) *
           (tiling->patched ? bz_tap_count(product) : 1);
}

typedef struct {
#define COST(name, value) double name;
#include "compile/cuda/hopper/product_costs.def"
#undef COST
} bz_product_costs;
extern const bz_product_costs bz_h100_costs;

// In microseconds.
double bz_estimate_tiling(const bz_product *product, const bz_target *gpu, const bz_tiling *tiling,
                          const bz_product_costs *costs);

// False unless the operands lie as the kernel wants them.
bool bz_describe_product(const bz_node *node, bz_product *product, bz_tensor_map *x_map);
// The same for a step's node, which must also be work for the kernel.
bool bz_hopper_describes(const bz_node *node, const bz_target *gpu, bz_product *product,
                         bz_tensor_map *x_map);
// All of a step, and the maps of its main and side products' inputs.
typedef struct {
    const bz_kernel_step *step;
    const bz_node *main, *side, *next, *before; // all but the first may be NULL
    bz_product product, side_product;
    bz_tensor_map x_map, side_map;
} bz_product_step;
void bz_offer_product(const bz_product_step *whole, const bz_tiling *tiling,
                      bz_candidates *candidates);
// Derives the members from `whole_steps` on, but for `row_tiles`. False when the tiling does not
// fit.
bool bz_complete_tiling(const bz_product *product, const bz_target *gpu, int occupancy,
                        bz_tiling *tiling);
bool bz_window_allows_patches(const bz_window *window);
// The most promising tilings, best first. Returns how many.
int bz_choose_tilings(const bz_product *product, const bz_target *gpu, bz_tiling *out);
