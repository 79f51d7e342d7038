// 3x3 convolutions of 8-bit integers by Winograd's F(4x4, 3x3), with the direct way's very sums.
//
// The points of a tile's levels, and of a filter, are whole numbers that fit 16 bits, once the
// method's fractions are multiplied by 24 along each axis. All further sums may wrap, and give 576
// times each result in 32 bits. The 9 in that has an inverse there, and the 64 leaves 26 bits. With
// the levels centred, those hold any result of a filter whose weights' sizes sum to under 2^18.
//
// The packed weights are what undoes the centring, and then panels of [points][words][width].
#include "runtime/cpu/ops/levels.h"
#include "runtime/cpu/ops/window.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 4, SPAN = 6, POINTS = SPAN * SPAN, TAPS = 9, TASK_FILTERS = 64 };

typedef struct {
    bz_cpu_kernels kernels; // whose `multiply` takes pairs of I16
    int64_t down, across, tiles, task_tiles;
    int64_t words, panel, padded_filters;
    int64_t padding_at;                     // in `packed`: a pixel of it
    int64_t inputs_at, sums_at, results_at; // in a thread's scratch
    int64_t input_stride, sum_stride;       // between points
} level_winograd;

static bool has_small_filters(const bz_cpu_view *weights) {
    enum { MOST = 1 << 18 };
    const int64_t filters = weights->shape.dims[0], count = bz_elements(weights->shape) / filters;
    if (count * (weights->dtype == BRAZEN_I8 ? 128 : 255) < MOST) return true;
    if (weights->dtype != BRAZEN_I8 || !bz_layout_is_contiguous(&weights->layout)) return false;
    const int8_t *levels = (const int8_t *)weights->constant + weights->layout.offset;
    for (int64_t filter = 0; filter < filters; filter++, levels += count) {
        int sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < count; i++) sum += abs(levels[i]);
        if (sum >= MOST) return false;
    }
    return true;
}

// Times are in products of 16-bit factors, for each pair of channels. Weights stream from memory,
// which takes about as long as using each of them `least_uses` times.
static bool saves_time(const bz_cpu_step *step) {
    const bz_cpu_level_unit *unit = bz_cpu_choose_level_unit(step);
    if (unit->tile_rows > BZ_TILE_ROWS || unit->factors == BRAZEN_I8) return false;
    const int64_t *out = step->shape.dims;
    const double tiles = (double)(out[0] * bz_ceil_div(out[1], SIDE) * bz_ceil_div(out[2], SIDE));
    const double least_uses = 1.5 * step->kernels->lanes;
    const double transforms = 12.0 / (double)step->in[0].width + 12.0 / (double)out[3];
    const double direct = unit->factors == BRAZEN_I16 ? 1 : unit->note_panel ? 0.6 : 0.5;
    return POINTS * (fmax(tiles, least_uses) + tiles * transforms) <
           0.9 * direct * TAPS * (double)(out[0] * out[1] * out[2]);
}

static bool suits(const bz_cpu_step *step) {
    const bz_window *window = &step->params.window;
    const int64_t channels = step->in[0].width;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return bz_cpu_multiplies_integers(step) && step->params.groups == 1 && channels % 2 == 0 &&
           channels >= 2 * step->kernels->lanes && bz_elements(step->in[0].shape) &&
           step->in[1].constant && saves_time(step) && has_small_filters(&step->in[1]);
}

// An odd number of cache lines between points keeps them from sharing cache sets.
static int64_t point_stride(int64_t floats) { return bz_round_up(floats, 32) + 16; }

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    enum { FEWEST_TILES = 24, MOST_TILES = 54 };
    (void)arena;
    level_winograd *self = step->details;
    const int64_t *out = step->shape.dims, channels = step->in[0].width;
    self->kernels = *step->kernels;
    self->kernels.multiply = bz_cpu_short_unit(step->kernels)->multiply;
    self->down = bz_ceil_div(out[1], SIDE);
    self->across = bz_ceil_div(out[2], SIDE);
    self->tiles = out[0] * self->down * self->across;
    self->words = channels / 2;
    self->panel = bz_cpu_panel_width(step->kernels);
    self->padded_filters = bz_round_up(out[3], step->kernels->lanes);
    // Weights that stay in the level 2 cache need few tiles to repay their fetching.
    const int64_t weights = POINTS * self->words * self->padded_filters;
    self->task_tiles = weights <= step->cache_floats / 2 ? FEWEST_TILES : MOST_TILES;
    self->task_tiles = bz_cpu_even_part(self->tiles, self->task_tiles, BZ_TILE_ROWS);

    bz_cpu_want_array(step, 0, step->in[0].dtype);
    bz_cpu_set_width(&step->in[1], TAPS * channels);
    step->packing = (int)step->params.fill;
    bz_cpu_reserve(&step->packed_floats, self->padded_filters + weights);
    bz_cpu_prepare_scales(step);
    self->padding_at = bz_cpu_reserve(&step->packed_floats, bz_ceil_div(channels, 4));

    int64_t *const floats = &step->thread_floats;
    self->input_stride = point_stride(self->task_tiles * self->words);
    self->sum_stride = point_stride(self->task_tiles * self->panel);
    self->inputs_at = bz_cpu_reserve(floats, POINTS * self->input_stride);
    self->sums_at = bz_cpu_reserve(floats, POINTS * self->sum_stride);
    self->results_at = bz_cpu_reserve(floats, SIDE * SIDE * self->task_tiles * TASK_FILTERS);
    *floats =
        bz_max(*floats, bz_round_up((2 * self->panel + 1) * TAPS * self->words, BZ_MAX_LANES));
    return true;
}

// ---- Weights ----

static float *panel_weights(const bz_cpu_call *call, int64_t filter) {
    const level_winograd *self = call->step->details;
    return call->packed + self->padded_filters + filter * POINTS * self->words;
}

// `taps` are [TAPS][count].
static void transform_weights(uint16_t *to, const uint16_t *taps, int64_t count, int point) {
    // The output's transform multiplies the second and the third by 2, and the last by 4.
    static const int factors[SPAN][3] = {{6, 0, 0}, {-2, -2, -2}, {-2, 2, -2},
                                         {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};
    memset(to, 0, (size_t)count * sizeof *to);
    for (int tap = 0; tap < TAPS; tap++, taps += count) {
        const int16_t factor =
            (int16_t)(factors[point / SPAN][tap / 3] * factors[point % SPAN][tap % 3]);
        if (factor == 0) continue;
#pragma omp simd
        for (int64_t i = 0; i < count; i++) to[i] = (uint16_t)(to[i] + factor * taps[i]);
    }
}

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                       int64_t index) {
    const level_winograd *self = job;
    const int64_t filter = index * self->panel, words = TAPS * self->words;
    const int64_t width = bz_min(self->panel, self->padded_filters - filter);
    float *const taps = thread->scratch + (width + 1) * words;
    const bz_cpu_panel panel = {filter, bz_min(width, call->step->width - filter), width,
                                call->packed + filter, taps};
    bz_cpu_pack_levels(call, thread, panel, BRAZEN_I16, words,
                       call->step->in[0].dtype == BRAZEN_U8 ? -128 : 0);
    for (int point = 0; point < POINTS; point++)
        transform_weights((uint16_t *)(panel_weights(call, filter) + point * self->words * width),
                          (const uint16_t *)taps, 2 * self->words * width, point);
}

static void pack(const bz_cpu_call *call) {
    const level_winograd *self = call->step->details;
    bz_cpu_pack_scales(call);
    memset(call->packed + self->padding_at, (int)call->step->params.fill,
           (size_t)(2 * self->words));
    bz_cpu_parallel(call, bz_ceil_div(self->padded_filters, self->panel), pack_panel, self);
}

// ---- Tiles ----

// Tiles that lie side by side, by their first output.
typedef struct {
    int64_t image, row, column, tiles;
} tile_run;

static tile_run run_from(const level_winograd *self, int64_t tile, int64_t most) {
    const int64_t line = tile / self->across, left = tile % self->across;
    return (tile_run){line / self->down, line % self->down * SIDE, left * SIDE,
                      bz_min(most, self->across - left)};
}

// `top` and `left` are the input's row and column for the first point.
static void find_pixels(const bz_cpu_call *call, int64_t image, int64_t top, int64_t left,
                        const uint8_t **pixels) {
    const bz_cpu_step *step = call->step;
    const int64_t *size = step->in[0].shape.dims, *strides = step->in[0].strides;
    const uint8_t *const x = (const uint8_t *)bz_cpu_array(call, 0) + image * strides[0];
    const float *const padding = call->packed + ((const level_winograd *)step->details)->padding_at;
    for (int64_t i = top; i < top + SPAN; i++) {
        const int64_t row = bz_max(0, bz_min(i, size[1] - 1));
        for (int64_t j = left; j < left + SPAN; j++) {
            const int64_t column = bz_max(0, bz_min(j, size[2] - 1));
            const bool pads = (row != i || column != j) && step->params.pad_mode != BZ_PAD_EDGE;
            *pixels++ =
                pads ? (const uint8_t *)padding : x + row * strides[1] + column * strides[2];
        }
    }
}

static void transform_inputs(const bz_cpu_call *call, float *to, tile_run run) {
    const bz_cpu_step *step = call->step;
    const level_winograd *self = step->details;
    const int64_t *size = step->in[0].shape.dims, top = run.row - step->params.window.pad_before[0];
    const uint8_t *pixels[POINTS];
    bz_cpu_level_winograd_input tile = {pixels,           to, 0, self->input_stride, size[3],
                                        step->in[0].dtype};
    bool was_inside = false;
    for (int64_t i = 0; i < run.tiles; i++, tile.to += self->words) {
        const int64_t left = run.column + i * SIDE - step->params.window.pad_before[1];
        const bool is_inside =
            top >= 0 && left >= 0 && top + SPAN <= size[1] && left + SPAN <= size[2];
        tile.shift = is_inside && was_inside ? tile.shift + SIDE * step->in[0].strides[2] : 0;
        if (!is_inside || !was_inside) find_pixels(call, run.image, top, left, pixels);
        was_inside = is_inside;
        step->kernels->level_winograd_input(&tile);
    }
}

// Leaves one panel's results at `to`, as part of [SIDE][tiles][SIDE][`pixel_stride`].
static void multiply_panel(const bz_cpu_call *call, float *scratch, int64_t tiles, int64_t filter,
                           float *to, int64_t pixel_stride) {
    const level_winograd *self = call->step->details;
    const int64_t width = bz_min(self->panel, self->padded_filters - filter);
    const float *weights = panel_weights(call, filter);
    for (int point = 0; point < POINTS; point++, weights += self->words * width)
        bz_cpu_multiply_rows(
            &self->kernels,
            (bz_cpu_tile){.k_size = self->words,
                          .b = weights,
                          .c = scratch + self->sums_at + point * self->sum_stride,
                          .c_stride = width,
                          .prefetch = (uintptr_t)weights + (uintptr_t)(8 * self->words * width),
                          .prefetch_step =
                              bz_min(64, bz_ceil_div(4 * width, bz_ceil_div(tiles, BZ_TILE_ROWS)))},
            scratch + self->inputs_at + point * self->input_stride, self->words, tiles);
    bz_cpu_level_winograd_output tile = {.from = scratch + self->sums_at,
                                         .start = call->packed + filter,
                                         .to = to,
                                         .point_stride = self->sum_stride,
                                         .row_stride = tiles * SIDE * pixel_stride,
                                         .pixel_stride = pixel_stride,
                                         .channels = width};
    for (int64_t i = 0; i < tiles; i++, tile.from += width, tile.to += SIDE * pixel_stride)
        call->step->kernels->level_winograd_output(&tile);
}

// `results` has a row for each pixel, and the tiles' next line is `line_rows` of those on.
static void finish_run(const bz_cpu_call *call, bz_cpu_thread *thread, tile_run run,
                       bz_cpu_block filters, bz_cpu_matrix results, int64_t line_rows) {
    const int64_t *out = call->step->shape.dims;
    filters.rows = bz_min(run.tiles * SIDE, out[2] - run.column);
    for (int64_t i = 0; i < bz_min(SIDE, out[1] - run.row); i++) {
        filters.row = (run.image * out[1] + run.row + i) * out[2] + run.column;
        bz_cpu_finish(call, thread, filters, bz_cpu_shifted(results, i * line_rows, 0));
    }
}

// A task is some filters for a block of tiles. A thread keeps the transformed inputs of its block.
static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const level_winograd *self = call->step->details;
    const int64_t across = bz_ceil_div(self->padded_filters, TASK_FILTERS);
    const bz_cpu_range block =
        bz_cpu_part_of(self->tiles, BZ_TILE_ROWS, *(const int64_t *)job, index / across);
    const int64_t tiles = block.end - block.first, filter = index % across * TASK_FILTERS;
    const int64_t width = bz_min(TASK_FILTERS, self->padded_filters - filter);
    for (int64_t done = 0; thread->holds != block.first && done < tiles;) {
        const tile_run run = run_from(self, block.first + done, tiles - done);
        transform_inputs(call, thread->scratch + self->inputs_at + done * self->words, run);
        done += run.tiles;
    }
    thread->holds = block.first;

    float *const results = thread->scratch + self->results_at;
    for (int64_t j = 0; j < width; j += self->panel)
        multiply_panel(call, thread->scratch, tiles, filter + j, results + j, width);
    const bz_cpu_block filters = {.column = filter,
                                  .columns = bz_min(width, call->step->width - filter)};
    for (int64_t done = 0; done < tiles;) {
        const tile_run run = run_from(self, block.first + done, tiles - done);
        finish_run(call, thread, run, filters,
                   (bz_cpu_matrix){BRAZEN_I32, results + done * SIDE * width, width, 1},
                   tiles * SIDE);
        done += run.tiles;
    }
}

// More blocks, until each thread has as many tasks.
static void run(const bz_cpu_call *call) {
    enum { PLENTY_EACH = 8 };
    const level_winograd *self = call->step->details;
    const int64_t across = bz_ceil_div(self->padded_filters, TASK_FILTERS),
                  threads = call->thread_count;
    int64_t blocks = bz_ceil_div(self->tiles, self->task_tiles);
    while (blocks * across % threads && blocks * across < PLENTY_EACH * threads &&
           blocks < bz_ceil_div(self->tiles, 2 * BZ_TILE_ROWS))
        blocks++;
    bz_cpu_parallel(call, blocks * across, run_task, &blocks);
}

const bz_cpu_op bz_cpu_level_winograd = {.name = "Conv",
                                         .operands = 3,
                                         .details_size = sizeof(level_winograd),
                                         .check = bz_cpu_check_conv,
                                         .suits = suits,
                                         .prepare = prepare,
                                         .pack = pack,
                                         .run = run};
