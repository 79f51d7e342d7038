// The inner loops. They are written once, in isa/*.h, and compiled for each instruction set.
// Strides and offsets count floats. A result never depends on where in a call its element falls,
// which is what makes any division of work between threads give the same bits.
#pragma once

#include "base/layout.h"
#include "runtime/cpu/links.h"

#define BZ_TILE_ROWS 6
#define BZ_MAX_PAIR_ROWS 32
#define BZ_MAX_LANES 16

// Where nearly all of a tensor's levels lie, as U8: from `floor` on, in one of these many.
static const int bz_cpu_window_widths[] = {128, 96, 64, 32};
#define BZ_WINDOW_WIDTHS BZ_COUNT(bz_cpu_window_widths)
typedef struct {
    int floor, width_index;
} bz_cpu_level_window;

// Takes a matrix unit's sums through an addend and a clamp to an output of F32 or BF16, or through
// `levels` to one of bytes. The unit
// stores each block while it multiplies the next, so one may still wait here when a tile is done.
#define BZ_DRAIN_COLUMNS 32
typedef struct {
    brazen_dtype type, addend_type; // the latter is 0 where there is none
    float ceiling;                  // unless it is 0, results are kept between 0 and this
    const bz_layout *within;        // an output row's columns, in runs of whole blocks
    int64_t end_column;
    // For the tile at hand: its first column, and where its rows start. NULL drops a row.
    int64_t column;
    char *const *rows;
    const char *const *addend_rows;
    bool overflowed; // a finite number became infinite, or passed the limit of `levels`
    bz_cpu_requantizing levels;

    struct bz_cpu_drain_block {
        char *const *rows;
        const char *const *addend_rows;
        int64_t row_count, columns, shift, addend_shift; // the last two in bytes
    } waiting;
    _Alignas(64) float sums[BZ_MAX_PAIR_ROWS][BZ_DRAIN_COLUMNS];
} bz_cpu_drain;

// One tile of a product: c = start + a b + addend, of a few rows and a few whole vectors.
typedef struct {
    // Row i of `a` is `segments` runs of `k_size` numbers: a[i][offsets[segment] + k].
    const float *const *a;
    const int64_t *offsets;
    int64_t segments, k_size;
    const float *b;              // dense: one row of the tile's width for each k
    const float *start, *addend; // either may be NULL
    float *c;
    int64_t start_stride, addend_stride, c_stride;
    int64_t more_panels, b_step; // further tiles of these rows, side by side; their `b` lie apart
    bool with_relu, up_to_six;
    // A sum of minus zero becomes zero. Only in that does skipping zeros differ from adding them.
    bool unsigns_zeros;
    bool c_is_cold; // it is worth fetching while the sums are made
    // Each float of `a` and `b` is two BF16 numbers, of neighbours in K. The rows are then evenly
    // spaced.
    bool in_bf16;
    bz_cpu_drain *drain; // a matrix unit takes this in place of `c`, and has no other epilogue
    // Memory that is needed soon. It is fetched `prefetch_step` bytes for each k.
    uintptr_t prefetch;
    int64_t prefetch_step;
    // For a level unit that has `note_panel`: the notes on `b`, which lie `notes_step` apart for
    // each panel; where in K the tile starts; and the levels that `a` mostly has.
    const float *notes;
    int64_t notes_step, first_k;
    bz_cpu_level_window window;
} bz_cpu_tile;

#define BZ_AMPLE_SPARSE_VECTORS 8 // fewer sums than this wait for one another
#define BZ_MOST_SPARSE_VECTORS 12

// A stretch of K in some rows of a left side, without its zeros. Both arrays need a spare vector.
typedef struct {
    float *values;
    uint8_t *places; // in the stretch
    int32_t *ends;   // for each row, in those two
    int64_t rows;
} bz_cpu_sparse_rows;

// Multiplies only what is not zero, a row at a time, by weights that stay in the level 1 cache.
// Each sum takes its terms in the order that `multiply` does.
typedef struct {
    int stretch; // the longest
    void (*drop_zeros)(const bz_cpu_sparse_rows *to, const float *const *rows, int64_t offset,
                       int64_t k_size);
    // In place of the tile's `a`. Its `b` is the start of the first panel, and the sum starts at
    // `first_k`; `prefetch` is the same place in the panels that are needed next.
    void (*multiply)(const bz_cpu_tile *tile, const bz_cpu_sparse_rows *a, int64_t vectors);
} bz_cpu_sparse_unit;

// A way to multiply 8-bit levels. Each float of a tile's `a` and `b` is a word of levels that are
// neighbours in K, and each of `start` and `c` an I32. There is no addend and no ReLU.
typedef struct bz_cpu_level_unit {
    brazen_dtype factors; // of `a`: U8 or I8, beside I8 weights; or I16, like the weights
    int tile_rows;        // if more than BZ_TILE_ROWS, they are as when `in_bf16`
    void (*multiply)(const bz_cpu_tile *tile, int64_t rows, int64_t vectors);
    bool (*ask)(void);                         // of the system, where that is needed
    const struct bz_cpu_level_unit *otherwise; // the next best; the last takes I16
    // Or NULL. Notes take a float for each column, and for each word of K a byte for each window.
    void (*note_panel)(float *notes, const float *weights, int64_t k_size, int64_t vectors);
} bz_cpu_level_unit;

// Copies rows of I8 or U8. Those that change sign are shifted by 128; I16 takes them as they are.
typedef struct {
    brazen_dtype to_type, from_type;
    void *to;
    const void *from;
    int64_t to_stride, from_stride, rows, columns; // in levels
} bz_cpu_level_move;

// A matrix of floats. When `is_uniform`, each row is one vector that stands for all its elements.
typedef struct {
    const float *data;
    int64_t stride;
    bool is_uniform;
} bz_cpu_floats;

typedef void bz_cpu_function(float *to, int64_t stride, bz_cpu_floats a, bz_cpu_floats b,
                             int64_t rows, int64_t columns);

// One output row of a depthwise convolution. Taps beyond the ends of a line read zeros, or its
// nearest pixel.
typedef struct {
    const float *const *lines; // the `height` rows of the input that the windows cover
    // For the first vector of channels: [height][width][group_size][lanes], and [lanes]. Those of
    // each further vector lie `vector_floats` on.
    const float *weights, *bias;
    int64_t vector_floats;
    float *y;
    int64_t pixels, channels, y_stride;
    int64_t line_pixels, x_stride, left; // the first window starts `left` pixels before the line
    int height, width, stride, dilation;
    int group_size; // the channels that a filter reads: a power of two, at most a vector
    bool repeats_edge;
    float ceiling; // unless it is 0, results are kept between 0 and this
} bz_cpu_depthwise_row;

// For each of some pixels, the maximum of a grid of F32 or BF16 pixels, or their sum over
// `divisor`.
typedef struct {
    float *to;
    brazen_dtype from_type;
    const void *from;
    int64_t counts[2], steps[2], channels;
    int64_t pixels, to_stride, from_stride; // the last is from one grid to the next
    bool is_max;
    float divisor;
} bz_cpu_pool_run;

// One tile of Winograd's method has 6 `points` in a line, or 4 x 4, or 6 x 6. They lie
// `point_stride` apart, in whole vectors.
typedef struct {
    const char *const *pixels; // one for each point; `shift` bytes are added to each
    float *to;
    int64_t shift, point_stride, channels;
    int points;
    bool with_relu, in_bf16; // BF16 pixels have whole vectors of channels
} bz_cpu_winograd_input;

// y = those points as pixels + bias + addend. A line of points gives one row.
typedef struct {
    const float *from, *bias, *addend; // the last may be NULL
    float *y;
    int64_t point_stride, channels;
    int64_t y_steps[2], addend_steps[2]; // to the next row and the next column
    int points, side, kept[2];           // of its `side` rows and columns, `kept` are stored
    bool with_relu;
} bz_cpu_winograd_output;

// The 6 x 6 points of one tile of levels, less 128 if they are U8, as pairs of I16.
typedef struct {
    const uint8_t *const *pixels; // one for each point; `shift` is added to each
    float *to;
    int64_t shift, point_stride, channels; // the last is even, and two vectors at least
    brazen_dtype dtype;
} bz_cpu_level_winograd_input;

// The 4 x 4 pixels of one tile's points, plus `start`. All are I32, in whole vectors.
typedef struct {
    const float *from, *start;
    float *to;
    int64_t point_stride, row_stride, pixel_stride, channels;
} bz_cpu_level_winograd_output;

// A step of a running softmax, in base 2, down each column of factor * scores[keys][width]. The
// scores become weights, `highest` and `total` move on, and the `sum_rows` rows of `sums` shrink to
// match.
typedef struct {
    float *scores, *highest, *total, *sums;
    int64_t keys, width, sum_rows; // `width` is in whole vectors
    float factor;                  // above zero
    bool in_bf16;                  // the weights are left as pair_rows leaves them
} bz_cpu_softmax_step;

typedef struct {
    const char *name;
    int lanes, tile_vectors;     // floats in a vector; vectors across a full tile
    int pair_rows_at_once;       // in a full tile that is `in_bf16`; 0 where none may be
    bool (*ask_for_pairs)(void); // of the system, where that is needed

    void (*multiply)(const bz_cpu_tile *tile, int64_t rows, int64_t vectors);
    void (*empty_drain)(bz_cpu_drain *drain); // NULL without a matrix unit
    const bz_cpu_sparse_unit *sparse_unit;    // NULL where loads are too slow for one
    const bz_cpu_level_unit *level_unit;
    void (*move_levels)(const bz_cpu_level_move *move);
    bool (*run_chain)(const bz_cpu_chain_block *block); // returns whether it saw an overflow
    bool (*drain_levels)(const bz_cpu_requantizing *how,
                         const bz_cpu_level_block *block); // likewise
    void (*depthwise)(const bz_cpu_depthwise_row *row);

    void (*winograd_input)(const bz_cpu_winograd_input *tile);
    // Returns false if the tile's first filter met an infinity or a NaN.
    bool (*winograd_output)(const bz_cpu_winograd_output *tile);
    void (*level_winograd_input)(const bz_cpu_level_winograd_input *tile);
    void (*level_winograd_output)(const bz_cpu_level_winograd_output *tile);

    bz_cpu_function *copy, *silu, *hard_swish, *relu6;
    bz_cpu_function *functions[BZ_SCALAR_COUNT]; // NULL where there is no vector form
    void (*widen)(float *to, brazen_dtype from_type, const void *from, int64_t count); // 16 bits
    // Returns whether a finite number became infinite.
    bool (*narrow)(brazen_dtype to_type, void *to, const float *from, int64_t count);
    void (*widen_bytes)(const bz_cpu_level_move *move, float zero_point); // to floats, less that
    void (*narrow_to_bytes)(brazen_dtype to_type, void *to, const float *from, int64_t count);

    // `from` has at least a vector of rows, and four columns. Neither side need be aligned.
    void (*transpose)(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns);

    void (*norm)(float *to, const float *from, int64_t count, bool centred, float epsilon);
    // Each column's mean, and the sum of its squared deviations from that.
    void (*moments)(float *means, float *squares, const float *x, int64_t stride, int64_t rows,
                    int64_t columns);
    void (*softmax)(float *to, const float *from, int64_t count);
    void (*weigh_scores)(const bz_cpu_softmax_step *step);
    // In place, joins each two rows of floats that BF16 holds exactly into one row of pairs.
    void (*pair_rows)(float *x, int64_t rows, int64_t columns);

    // to[p][c] = the sum over t of weights[p][t] * from[indices[p][t] * stride + c].
    void (*blend)(float *to, const float *from, int64_t stride, const int32_t *indices,
                  const float *weights, int64_t taps, int64_t pixels, int64_t channels);
    void (*pool)(const bz_cpu_pool_run *run);
    void (*pool_bytes)(const bz_cpu_pool_run *run); // the maximum of I8 or U8, as that type
} bz_cpu_kernels;

extern const bz_cpu_kernels bz_cpu_portable, bz_cpu_avx2, bz_cpu_avx_vnni, bz_cpu_avx512,
    bz_cpu_avx512_vnni, bz_cpu_avx512_bf16, bz_cpu_amx, bz_cpu_neon, bz_cpu_neon_dot;
