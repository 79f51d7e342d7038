// 3x3 convolutions with fewer multiplications. A tile of side x side outputs is transformed to
// (side + 2)^2 points, each of which is a product over the channels, and then transformed back.
//
// The packed weights are the bias and then panels, each of them [points][channels][width]. They
// have the 16 points of F(2x2), which are among the 36 of F(4x4). The other 20 are in the
// extension, so that plans for small and large images share what they can.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#include <math.h>
#include <string.h>

#define MOST_TILES 54   // in a task
#define STRIP_PIXELS 16 // across the tiles that go to the epilogue together

enum { COMMON_POINTS = 16, MOST_POINTS = 36 };

// The points in the order of their weights, as 6 * row + column in the transform of F(4x4).
static const int stored_points[MOST_POINTS] = {0,  1,  2,  5,  6,  7,  8,  11, 12, 13, 14, 17,
                                               30, 31, 32, 35, 3,  4,  9,  10, 15, 16, 18, 19,
                                               20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 33, 34};

typedef struct {
    int side, points;
    int64_t channels, padded_channels, padded_filters, panel, panels;
    int64_t down, across, tiles; // the last counts through the batch
    int64_t task_tiles;
    int64_t zeros_at;                 // in `packed`: a pixel of padding
    int64_t inputs_at, sums_at;       // in a thread's scratch: [points][tiles][channels or width]
    int64_t input_stride, sum_stride; // between points
    int64_t marks_at;                 // in shared memory, for bz_cpu_redo_near_non_finite
} winograd;

// Roughly the time of one way to run the step, in multiplications for each pair of channels. The
// weights stream from memory, which takes about as long as using each of them 20 times.
static double cost(const bz_cpu_step *step, int side) {
    const int64_t *out = step->shape.dims;
    const int points = (side + 2) * (side + 2);
    const double tiles = (double)(out[0] * bz_ceil_div(out[1], side) * bz_ceil_div(out[2], side));
    const double transforms = side == 1 ? 0 : 12 / (double)step->in[0].width + 12 / (double)out[3];
    return points * (tiles * transforms + (tiles > 20 ? tiles : 20));
}

// A side of 1 is the direct way.
static int best_side(const bz_cpu_step *step) {
    const int side = cost(step, 4) < cost(step, 2) ? 4 : 2;
    return cost(step, side) < 0.9 * cost(step, 1) ? side : 1;
}

static bool suits(const bz_cpu_step *step) {
    const bz_window *window = &step->params.window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return step->params.groups == 1 && step->in[0].width >= 16 && step->shape.dims[3] >= 8 &&
           step->in[1].constant && step->in[2].constant && best_side(step) > 1;
}

// Small weights stay in the level 2 cache beside a few tiles. Larger ones stream through it, and
// then a task takes many tiles so that they do so seldom.
static int64_t tiles_in_task(const bz_cpu_step *step, const winograd *self) {
    const int64_t weights = self->points * self->channels * self->padded_filters;
    const int64_t tile =
        self->points * (self->padded_channels + bz_min(self->panel, self->padded_filters));
    const int64_t fitting = (step->cache_floats * 13 / 16 - weights) / tile;
    const int64_t most = fitting >= 2 * BZ_TILE_ROWS ? bz_min(fitting, 24) : MOST_TILES;
    return bz_cpu_even_part(self->tiles, most, BZ_TILE_ROWS);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    winograd *self = step->details;
    const int64_t *out = step->shape.dims, lanes = step->kernels->lanes;
    bz_cpu_want_array(step, 0, BRAZEN_F32);
    self->side = best_side(step);
    self->points = (self->side + 2) * (self->side + 2);
    self->channels = step->in[0].width;
    self->padded_channels = bz_round_up(self->channels, lanes);
    self->padded_filters = bz_round_up(out[3], lanes);
    self->panel = lanes * step->kernels->tile_vectors;
    self->panels = bz_ceil_div(out[3], self->panel);
    self->down = bz_ceil_div(out[1], self->side);
    self->across = bz_ceil_div(out[2], self->side);
    self->tiles = out[0] * self->down * self->across;
    self->task_tiles = tiles_in_task(step, self);
    bz_cpu_set_width(&step->in[1], 9 * self->channels);

    bz_cpu_reserve(&step->packed_floats,
                   self->padded_filters * (1 + COMMON_POINTS * self->channels));
    step->extension_floats = self->padded_filters * (self->points - COMMON_POINTS) * self->channels;
    self->zeros_at = bz_cpu_reserve(&step->packed_floats, self->channels);
    // An odd number of cache lines between points keeps them from sharing cache sets.
    const int64_t width = bz_min(self->panel, self->padded_filters);
    self->input_stride = bz_round_up(self->task_tiles * self->padded_channels, 32) + 16;
    self->sum_stride = bz_round_up(self->task_tiles * width, 32) + 16;
    self->inputs_at = bz_cpu_reserve(&step->thread_floats, self->points * self->input_stride);
    self->sums_at = bz_cpu_reserve(&step->thread_floats, self->points * self->sum_stride);
    step->thread_floats =
        bz_max(step->thread_floats, bz_round_up(9 * self->channels * width, BZ_MAX_LANES));
    self->marks_at = bz_cpu_prepare_redo(step);
    return true;
}

// The weights of the `index`th stored point, in the panel of `width` that starts at `filter`.
static float *point_weights(const bz_cpu_call *call, int64_t filter, int64_t width, int index) {
    const winograd *self = call->step->details;
    if (index < COMMON_POINTS)
        return call->packed + self->padded_filters +
               (filter * COMMON_POINTS + index * width) * self->channels;
    return call->step->extension +
           (filter * (MOST_POINTS - COMMON_POINTS) + (index - COMMON_POINTS) * width) *
               self->channels;
}

typedef struct {
    int first, end;
} point_range;

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                       int64_t index) {
    static const double line[6][3] = {{1. / 4, 0, 0},
                                      {-1. / 6, -1. / 6, -1. / 6},
                                      {-1. / 6, 1. / 6, -1. / 6},
                                      {1. / 24, 1. / 12, 1. / 6},
                                      {1. / 24, -1. / 12, 1. / 6},
                                      {0, 0, 1}};
    static const int32_t taps[9] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    const winograd *self = call->step->details;
    const point_range *points = job;
    const int64_t filter = index * self->panel,
                  width = bz_min(self->panel, self->padded_filters - filter);
    const int64_t floats = self->channels * width;
    // Other plans may be reading the packed bias while the extension is made.
    float *bias = points->first ? thread->terms : call->packed + filter;
    bz_cpu_pack_panel(call, thread, filter, bz_min(width, call->step->width - filter), bias,
                      thread->scratch, false);
    for (int i = points->first; i < points->end; i++) {
        const double *down = line[stored_points[i] / 6], *across = line[stored_points[i] % 6];
        float factors[9];
        for (int tap = 0; tap < 9; tap++) factors[tap] = (float)(down[tap / 3] * across[tap % 3]);
        call->step->kernels->blend(point_weights(call, filter, width, i), thread->scratch, floats,
                                   taps, factors, 9, 1, floats);
    }
}

static void pack(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
    memset(call->packed + self->zeros_at, 0, (size_t)self->channels * sizeof(float));
    bz_cpu_parallel(call, self->panels, pack_panel, &(point_range){0, COMMON_POINTS});
}

static void pack_extension(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
    bz_cpu_parallel(call, self->panels, pack_panel, &(point_range){COMMON_POINTS, MOST_POINTS});
}

// Where a tile's first output is.
typedef struct {
    int64_t image, row, column;
} corner;

static corner corner_of(const winograd *self, int64_t tile) {
    const int64_t line = tile / self->across;
    return (corner){line / self->down, line % self->down * self->side,
                    tile % self->across * self->side};
}

static void advance(const bz_cpu_step *step, corner *at, int64_t pixels) {
    at->column += pixels;
    if (at->column >= step->shape.dims[2])
        at->column = 0, at->row += ((const winograd *)step->details)->side;
    if (at->row >= step->shape.dims[1]) at->row = 0, at->image++;
}

// The row or column that a tile reads, or -1 for zeros.
static int64_t source(const bz_cpu_step *step, int axis, int64_t padded) {
    const int64_t size = step->in[0].shape.dims[1 + axis];
    const int64_t at = padded - step->params.window.pad_before[axis];
    if (step->params.pad_mode == BZ_PAD_EDGE) return bz_max(0, bz_min(at, size - 1));
    return at < size ? bz_max(at, -1) : -1;
}

static void fetch(const float *from, int64_t floats) {
    for (int64_t i = 0; i < floats; i += 16) __builtin_prefetch(from + i, 0, 2);
}

static void transform_inputs(const bz_cpu_call *call, float *to, corner at, int64_t tiles) {
    const bz_cpu_step *step = call->step;
    const winograd *self = step->details;
    const int64_t *strides = step->in[0].strides;
    const float *const x = bz_cpu_array(call, 0), *const zeros = call->packed + self->zeros_at;
    const int span = self->side + 2;
    for (int64_t tile = 0; tile < tiles; tile++, advance(step, &at, self->side)) {
        const float *pixels[36];
        int64_t columns[6];
        for (int j = 0; j < span; j++) columns[j] = source(step, 1, at.column + j);
        for (int i = 0; i < span; i++) {
            const int64_t row = source(step, 0, at.row + i),
                          line = at.image * strides[0] + row * strides[1];
            for (int j = 0; j < span; j++)
                pixels[i * span + j] =
                    (row | columns[j]) < 0 ? zeros : x + line + columns[j] * strides[2];
        }
        // The transform jumps between pixels, which hides from the processor what comes next.
        for (int i = 0; i < span && at.column + 2 * self->side < step->shape.dims[2]; i++)
            fetch(pixels[i * span + span - 1] + self->channels, self->side * self->channels);
        step->kernels->winograd_input(to + tile * self->padded_channels, self->input_stride, pixels,
                                      self->channels, step->params.relu_input, self->side);
    }
}

static void multiply_points(const bz_cpu_call *call, float *scratch, int64_t tiles, int64_t filter,
                            int64_t width) {
    const winograd *self = call->step->details;
    const int64_t floats = self->channels * width,
                  row_tiles = bz_cpu_tile_rows(tiles, BZ_TILE_ROWS).count;
    for (int i = 0; i < self->points; i++) {
        const int point = self->side == 2 ? i : stored_points[i];
        const float *weights = point_weights(call, filter, width, i);
        const float *next = i + 1 < self->points
                                ? point_weights(call, filter, width, i + 1)
                                : point_weights(call, filter, width, 0) + COMMON_POINTS * floats;
        bz_cpu_multiply_rows(
            call->step->kernels,
            (bz_cpu_tile){.k_size = self->channels,
                          .b = weights,
                          .c = scratch + self->sums_at + point * self->sum_stride,
                          .c_stride = width,
                          .prefetch = (uintptr_t)next,
                          .prefetch_step = bz_min(64, bz_ceil_div(4 * width, row_tiles))},
            scratch + self->inputs_at + point * self->input_stride, self->padded_channels, tiles);
    }
}

// A NaN or an infinity among a tile's inputs reaches every filter, so one filter shows it.
static bool has_finite_points(const winograd *self, const float *sums, int64_t tiles,
                              int64_t width) {
    for (int point = 0; point < self->points; point++)
        for (int64_t tile = 0; tile < tiles; tile++)
            if (!isfinite(sums[point * self->sum_stride + tile * width])) return false;
    return true;
}

static void transform_outputs(const bz_cpu_call *call, bz_cpu_thread *thread, corner at,
                              int64_t tiles, int64_t filter, int64_t width) {
    const bz_cpu_step *step = call->step;
    const winograd *self = step->details;
    const int64_t *out = step->shape.dims, row_stride = STRIP_PIXELS * width;
    const float *sums = thread->scratch + self->sums_at;
    while (tiles) {
        int64_t pixels = 0;
        for (; tiles && pixels < STRIP_PIXELS && at.column + pixels < out[2];
             tiles--, pixels += self->side, sums += width)
            step->kernels->winograd_output(thread->tile + pixels * width, row_stride, sums,
                                           self->sum_stride, call->packed + filter, width,
                                           self->side);
        for (int64_t i = 0; i < self->side && at.row + i < out[1]; i++)
            bz_cpu_finish(call, thread,
                          (bz_cpu_block){(at.image * out[1] + at.row + i) * out[2] + at.column,
                                         bz_min(pixels, out[2] - at.column), filter,
                                         bz_min(width, out[3] - filter)},
                          bz_cpu_float_rows(thread->tile + i * row_stride, width));
        advance(step, &at, pixels);
    }
}

// A task is one panel for a block of tiles. A thread keeps the block's transformed inputs.
static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const winograd *self = call->step->details;
    atomic_bool *const met_non_finite = *(atomic_bool *const *)job;
    const int64_t first = index / self->panels * self->task_tiles;
    const int64_t tiles = bz_min(self->task_tiles, self->tiles - first);
    const int64_t filter = index % self->panels * self->panel;
    const int64_t width = bz_min(self->panel, self->padded_filters - filter);
    const corner at = corner_of(self, first);
    if (thread->holds != first)
        transform_inputs(call, thread->scratch + self->inputs_at, at, tiles);
    thread->holds = first;
    multiply_points(call, thread->scratch, tiles, filter, width);
    if (filter == 0 && !has_finite_points(self, thread->scratch + self->sums_at, tiles, width))
        *met_non_finite = true;
    transform_outputs(call, thread, at, tiles, filter, width);
}

static void run(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
    atomic_bool met_non_finite = false;
    bz_cpu_parallel(call, bz_ceil_div(self->tiles, self->task_tiles) * self->panels, run_task,
                    &(atomic_bool *){&met_non_finite});
    if (met_non_finite) bz_cpu_redo_near_non_finite(call, self->marks_at, self->side - 1);
}

const bz_cpu_op bz_cpu_winograd = {.name = "Conv",
                                   .operands = 3,
                                   .details_size = sizeof(winograd),
                                   .check = bz_cpu_check_conv,
                                   .suits = suits,
                                   .prepare = prepare,
                                   .pack = pack,
                                   .pack_extension = pack_extension,
                                   .run = run};
