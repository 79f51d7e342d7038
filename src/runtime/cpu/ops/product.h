// The loops around the micro-kernel, for Linear, MatMul and Conv: a product whose left side is read
// where it lies and whose right side is packed.
//
// Each group's packed weights are its bias and then panels. A panel is as wide as a full tile (the
// last has just enough whole vectors) and holds one row for each step in K.
#pragma once

#include "runtime/cpu/step.h"

#define BZ_MOST_TASK_ROWS 384

typedef struct {
    int64_t groups, rows, columns; // the last two are of one group
    bool groups_stack;             // they follow one another down the result, not across it
    // The left side's row r of group g is `segments` runs of `k_size` floats, which start at
    // a_rows(r) + g * a_group_stride + offsets[segment].
    bz_layout a_rows;
    int64_t a_group_stride, segments, k_size;
    const int64_t *offsets;
    // If this is set, it gives where `count` such rows start, and may copy some to the thread's
    // scratch. They are still there while the thread `holds` their bz_cpu_rows_key.
    void (*find_rows)(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                      int64_t count, const float **rows);
    // Or else, where it lies nowhere: writes `count` of a group's rows, densely, for one task.
    void (*gather)(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                   int64_t count, void *to);
    // Or else, where some of it is padding: gives where `count` rows' segment starts, or
    // `zeros_at`.
    void (*find_segment)(const bz_cpu_call *call, int64_t group, int64_t first, int64_t count,
                         int64_t segment, const float **rows);
    int64_t zeros_at; // in shared memory
    // If this is set, the gathered rows lie so far apart, and the op sets `gathered_at` itself.
    int64_t gathered_stride;
    // If these are set, only the first `kept_rows` of each `line_rows` are rows of the result.
    int64_t line_rows, kept_rows;
    int64_t image_lines, kept_lines; // and likewise of those lines
    // What each further row adds to the memory of the left side, if windows overlap; else 0.
    int64_t row_floats;
    bool in_bf16; // the left side is BF16, and all of the above count its pairs as floats
    const bz_cpu_level_unit *level_unit; // if the sides are words of levels, likewise
    bz_cpu_level_window window;          // as in a tile

    // Set by bz_cpu_prepare_product.
    int64_t padded_columns, group_floats;
    int64_t notes_at, column_notes; // in a group's packed weights; floats for each column
    int64_t tile_rows, task_rows, task_columns, pass_segments, pass_k_size;
    int64_t gathered_at; // in a thread's scratch
    struct {
        int64_t task_rows, task_columns;       // 0 where it never skips zeros
        int64_t stretch;                       // of K, in a pass
        int64_t flags_at;                      // in the packed weights: 0 for each finite panel
        int64_t sums_at, values_at, places_at; // in a thread's scratch
    } sparse;
} bz_cpu_product;

static inline int64_t bz_cpu_panel_width(const bz_cpu_kernels *kernels) {
    return (int64_t)kernels->lanes * kernels->tile_vectors;
}

static inline int64_t bz_cpu_rows_key(const bz_cpu_product *product, int64_t group, int64_t first) {
    return group * product->rows + first;
}
// rows[i] = a + shift + layout(first + i)
void bz_cpu_find_rows(const bz_layout *layout, const float *a, int64_t shift, int64_t first,
                      int64_t count, const float **rows);

// The rows of the result that lie among `count` of the product's from `first` on, up to the next
// that is dropped. `skipped` of the product's come before them.
typedef struct {
    int64_t skipped, row, rows;
} bz_cpu_kept_rows;
bz_cpu_kept_rows bz_cpu_next_kept_rows(const bz_cpu_product *product, int64_t first, int64_t count);

// Operand 1 is the weights, with one row for each column of the result, and operand 2 any bias.
void bz_cpu_prepare_product(bz_cpu_step *step, bz_cpu_product *product);
void bz_cpu_pack_product(const bz_cpu_call *call, const bz_cpu_product *product);
// The same, for an op that packs the panels in a way of its own.
typedef struct {
    int64_t filter, columns, width; // its first row of the weights, how many, and in whole vectors
    float *bias, *weights, *notes;
} bz_cpu_panel;
typedef void bz_cpu_panel_task(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel);
void bz_cpu_each_panel(const bz_cpu_call *call, const bz_cpu_product *product,
                       bz_cpu_panel_task *task);
void bz_cpu_run_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a);
// As bz_cpu_op's `feed`, for a product of one group.
void bz_cpu_feed_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a,
                         bz_cpu_thread *thread, bz_cpu_block block);

// ---- Parts for ops with loops of their own ----

// Has the tile fetch `span` in the course of `turns` steps in K.
static inline void bz_cpu_fetch_during(bz_cpu_tile *tile, bz_cpu_span span, int64_t turns,
                                       bool is_matrix_unit) {
    // The vector kernels fetch one cache line in a turn.
    const int64_t most = is_matrix_unit ? 128 : 64;
    tile->prefetch = span.bytes ? span.start : (uintptr_t)tile;
    tile->prefetch_step = bz_min(most, bz_ceil_div(span.bytes, bz_max(1, turns)));
}

// Packs `columns` rows of operand 1 from row `filter` on as one panel, and their bias.
void bz_cpu_pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t filter,
                       int64_t columns, float *bias, float *weights, bool in_bf16);

// Whether the operand, in rows of `k_size`, can go to the kernel as pairs of BF16 numbers.
static inline bool bz_cpu_takes_pairs(const bz_cpu_step *step, int operand, int64_t k_size) {
    const bz_cpu_kernels *kernels = step->kernels;
    return kernels->pair_rows_at_once && step->in[operand].dtype == BRAZEN_BF16 &&
           k_size % 2 == 0 && (!kernels->ask_for_pairs || kernels->ask_for_pairs());
}
static inline int64_t bz_cpu_tile_height(const bz_cpu_kernels *kernels, bool in_bf16) {
    return in_bf16 ? kernels->pair_rows_at_once : BZ_TILE_ROWS;
}
// Reads a block as BF16 and transposes its pairs, into rows of `width` floats that end in zeros.
// The block passes through the thread's tile.
void bz_cpu_read_pairs(const bz_cpu_call *call, bz_cpu_thread *thread, const bz_cpu_view *view,
                       bz_cpu_block block, float *to, int64_t width);

// Runs `tile` down any number of rows, of which row i starts at a[i * a_stride]. Its `c` is dense
// and one panel wide, and its `start` is NULL or `c`.
void bz_cpu_multiply_rows(const bz_cpu_kernels *kernels, bz_cpu_tile tile, const float *a,
                          int64_t a_stride, int64_t rows);

// The size, in whole `unit`s, that cuts `total` evenly into the fewest parts of at most `most`.
int64_t bz_cpu_even_part(int64_t total, int64_t most, int64_t unit);

typedef struct {
    int64_t first, end;
} bz_cpu_range;
// One of `parts` that cover `total` in whole `unit`s, and differ by at most one of those.
static inline bz_cpu_range bz_cpu_part_of(int64_t total, int64_t unit, int64_t parts,
                                          int64_t index) {
    const int64_t units = bz_ceil_div(total, unit);
    return (bz_cpu_range){units * index / parts * unit,
                          bz_min(total, units * (index + 1) / parts * unit)};
}

// Rounds weights to the type of the first operand, if that has 16 bits and the op has a bias.
void bz_cpu_round_weights(const bz_cpu_step *step, float *weights, int64_t count);

// Levels that are multiplied as floats take their scales into the weights: `rows` of `width`, which
// start with `columns` from `filter` on.
void bz_cpu_scale_weights(const bz_cpu_call *call, int64_t filter, int64_t columns, float *weights,
                          int64_t rows, int64_t width);

// Cuts `rows` into tiles whose heights differ by at most one, since a very short tile is slow. A
// matrix unit's tiles, which are the taller kind, stay full.
typedef struct {
    int64_t rows, count, height, taller; // the first `taller` have one row more
} bz_cpu_tiling;
static inline bz_cpu_tiling bz_cpu_tile_rows(int64_t rows, int64_t height) {
    if (height > BZ_TILE_ROWS) return (bz_cpu_tiling){rows, bz_ceil_div(rows, height), height};
    const uint32_t count = (uint32_t)bz_ceil_div(rows, BZ_TILE_ROWS);
    return (bz_cpu_tiling){rows, count, (uint32_t)rows / count, (uint32_t)rows % count};
}
static inline int64_t bz_cpu_tile_start(bz_cpu_tiling tiling, int64_t tile) {
    return bz_min(tiling.rows, tile * tiling.height + bz_min(tile, tiling.taller));
}
