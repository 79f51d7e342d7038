// Linear and Conv on 8-bit integers. The product's "floats" are words, each of a few levels that
// are neighbours in K, and its sums are I32. The epilogue scales them.
//
// A kernel takes one type on its left. Levels of the other sign are shifted by 128 on their way to
// it, and the sums start from what undoes that.
#include "runtime/cpu/ops/level_window.h"
#include "runtime/cpu/ops/levels.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

#define MATRIX_WORDS 16 // what a matrix unit takes of K at once

typedef struct {
    bz_cpu_product product;
    brazen_dtype factors;          // the type of the levels in a word of the left side
    int64_t word_levels, channels; // the latter of one group

    // The windows are read from the operand, or from a padded copy of it.
    bool copies;
    brazen_dtype source_type;
    int64_t copy_at, copy_rows, copy_columns;
    // Window r is `runs` runs of `run_levels`, at starts(r) + offsets[run]. The two count words if
    // the kernel reads them where they lie, and levels if they are gathered.
    bz_layout starts;
    int64_t runs, run_levels, *offsets;
} level_product;

static bool is_conv(const bz_cpu_step *step) { return step->shape.rank == 4; }

static bool check(const bz_cpu_step *step) { return bz_cpu_shapes_match(step, "MK NK N -> MN"); }

static const char *source(const bz_cpu_call *call) {
    const level_product *self = call->step->details;
    return self->copies ? (const char *)(call->shared + self->copy_at) : bz_cpu_array(call, 0);
}

static void gather(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                   int64_t count, void *rows) {
    (void)thread;
    const level_product *self = call->step->details;
    const int last = self->starts.digits - 1;
    const int64_t line = last < 0 ? 1 : self->starts.sizes[last];
    const bz_cpu_matrix all = {self->source_type, (void *)source(call),
                               last < 0 ? 0 : self->starts.strides[last], 1};
    const bz_cpu_matrix to = {self->factors, rows, self->product.k_size * self->word_levels, 1};
    for (int64_t done = 0, windows; done < count; done += windows) {
        const int64_t start = bz_layout_at(&self->starts, first + done) + group * self->channels;
        windows = bz_min(count - done, line - (first + done) % line);
        for (int64_t run = 0; run < self->runs; run++)
            bz_cpu_move_levels(call, bz_cpu_shifted(to, done, run * self->run_levels),
                               bz_cpu_shifted(all, 0, start + self->offsets[run]), windows,
                               self->run_levels);
    }
}

static const bz_window *window_of(const bz_cpu_step *step) {
    static const bz_window one_tap = {{1, 1}, {1, 1}, {1, 1}};
    return is_conv(step) ? &step->params.window : &one_tap;
}

// Sets the strides, in levels, of the image that windows are read from. Returns whether it is in
// whole words of the kernel's type.
static bool lay_out_image(bz_cpu_step *step, level_product *self, int64_t strides[3]) {
    const bz_cpu_view *x = &step->in[0];
    const bz_window *window = window_of(step);
    const bool has_whole_words = self->channels % self->word_levels == 0;
    bool is_usable = x->dtype == self->factors && has_whole_words;
    for (int axis = 0; axis < x->shape.rank - 1; axis++) {
        strides[axis] = x->strides[axis];
        is_usable &= strides[axis] % self->word_levels == 0;
    }
    self->source_type = x->dtype;
    if (!is_conv(step)) return is_usable;
    self->copy_rows = bz_cpu_window_span(window, 0, step->shape.dims[1]);
    self->copy_columns = bz_cpu_window_span(window, 1, step->shape.dims[2]);
    self->copies = window->pad_before[0] || window->pad_before[1] ||
                   self->copy_rows > x->shape.dims[1] || self->copy_columns > x->shape.dims[2] ||
                   (!is_usable && has_whole_words && window->size[0] > window->stride[0]);
    if (!self->copies) return is_usable;
    if (has_whole_words) self->source_type = self->factors;
    strides[2] = x->width;
    strides[1] = self->copy_columns * strides[2];
    strides[0] = self->copy_rows * strides[1];
    self->copy_at = bz_cpu_reserve(&step->shared_floats,
                                   bz_ceil_div(x->shape.dims[0] * strides[0], self->word_levels));
    return has_whole_words;
}

// Leaves `starts` and `offsets` in units of `unit` levels.
static bool find_windows(const bz_cpu_step *step, level_product *self, int64_t strides[3],
                         int64_t unit, bz_arena *arena) {
    const bz_window *window = window_of(step);
    const int64_t tap_step = window->size[1] > 1 ? window->dilation[1] * strides[2] : 0;
    const int64_t across = tap_step == self->channels ? 1 : window->size[1];
    self->runs = window->size[0] * across;
    self->run_levels = window->size[1] / across * self->channels;
    self->offsets = BZ_NEW(arena, int64_t, self->runs);
    for (int64_t run = 0; self->offsets && run < self->runs; run++)
        self->offsets[run] =
            (run / across * window->dilation[0] * strides[1] + run % across * tap_step) / unit;
    const int axes = step->shape.rank - 1;
    for (int axis = 0; axis < axes; axis++)
        strides[axis] = step->shape.dims[axis] == 1
                            ? 0
                            : strides[axis] * (axis ? window->stride[axis - 1] : 1) / unit;
    self->starts = bz_layout_strided(axes, step->shape.dims, strides, 0);
    return self->offsets != NULL;
}

// A matrix unit wants evenly spaced rows. At a stride of 1, every pixel of the padded copy can
// start one, and those whose windows run over an edge are dropped. That beats gathering unless they
// are many, or the runs are short.
static bool slides_over_edges(const bz_cpu_step *step, const level_product *self) {
    const int *stride = step->params.window.stride;
    const int64_t *out = step->shape.dims;
    const int64_t spare_lines = out[0] > 1 ? self->copy_rows - out[1] : 0;
    return self->copies && stride[0] == 1 && stride[1] == 1 && self->channels >= 2 * MATRIX_WORDS &&
           3 * self->copy_columns * (out[1] + spare_lines) <= 4 * out[1] * out[2];
}

static void start_at_every_pixel(const bz_cpu_step *step, level_product *self) {
    const int64_t *out = step->shape.dims, pixel_words = step->in[0].width / self->word_levels;
    bz_cpu_product *product = &self->product;
    product->line_rows = self->copy_columns, product->kept_rows = out[2];
    product->image_lines = self->copy_rows, product->kept_lines = out[1];
    product->rows = ((out[0] - 1) * self->copy_rows + out[1] - 1) * self->copy_columns + out[2];
    product->a_rows = bz_layout_strided(1, &product->rows, &pixel_words, 0);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    level_product *self = step->details;
    const bz_cpu_level_unit *unit = bz_cpu_choose_level_unit(step);
    const brazen_shape weights = step->in[1].shape;
    self->factors = unit->factors;
    self->word_levels = (int64_t)(sizeof(float) / brazen_dtype_size(unit->factors));
    self->channels = weights.dims[weights.rank - 1];
    const int64_t levels = bz_elements_between(weights, 1, weights.rank);
    int64_t words = bz_ceil_div(levels, self->word_levels), strides[3] = {0};

    bz_cpu_want_array(step, 0, step->in[0].dtype);
    bool is_direct = lay_out_image(step, self, strides);
    const bool is_matrix_unit = unit->tile_rows > BZ_TILE_ROWS;
    if (is_matrix_unit)
        is_direct &= is_conv(step) ? slides_over_edges(step, self)
                                   : words <= MATRIX_WORDS || words % MATRIX_WORDS == 0;
    if (is_matrix_unit && !is_direct && words > MATRIX_WORDS)
        words = bz_round_up(words, MATRIX_WORDS);
    if (!find_windows(step, self, strides, is_direct ? self->word_levels : 1, arena)) return false;

    const int64_t groups = is_conv(step) ? step->params.groups : 1;
    const int64_t segments = is_direct ? self->runs : 1;
    self->product = (bz_cpu_product){.groups = groups,
                                     .rows = bz_elements(step->shape) / step->width,
                                     .columns = step->width / groups,
                                     .a_rows = self->starts,
                                     .a_group_stride = self->channels / self->word_levels,
                                     .segments = segments,
                                     .k_size = words / segments,
                                     .offsets = is_direct ? self->offsets : NULL,
                                     .gather = is_direct ? NULL : gather,
                                     .level_unit = unit};
    if (is_matrix_unit && is_direct && is_conv(step)) start_at_every_pixel(step, self);
    bz_cpu_prepare_product(step, &self->product);
    bz_cpu_set_width(&step->in[1], levels);
    step->packing = (int)(words * 2 + (unit != step->kernels->level_unit));
    bz_cpu_prepare_scales(step);
    const int64_t panel = (int64_t)step->kernels->lanes * step->kernels->tile_vectors;
    step->thread_floats =
        bz_max(step->thread_floats, bz_round_up((panel + 1) * words, BZ_MAX_LANES));
    return true;
}

// What the operand's levels gain on their way to that type.
static int32_t shift_to(const bz_cpu_step *step, brazen_dtype dtype) {
    if (dtype == BRAZEN_I16 || dtype == step->in[0].dtype) return 0;
    return dtype == BRAZEN_U8 ? 128 : -128;
}

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel) {
    const level_product *self = call->step->details;
    const int64_t words = self->product.segments * self->product.k_size;
    bz_cpu_pack_levels(call, thread, panel, self->factors, words,
                       shift_to(call->step, self->factors));
    const bz_cpu_level_unit *unit = self->product.level_unit;
    if (unit->note_panel)
        unit->note_panel(panel.notes, panel.weights, words,
                         panel.width / call->step->kernels->lanes);
}

static void pack(const bz_cpu_call *call) {
    bz_cpu_pack_scales(call);
    bz_cpu_each_panel(call, &((const level_product *)call->step->details)->product, pack_panel);
}

static void fill_pixels(const bz_cpu_call *call, bz_cpu_matrix to, int64_t count) {
    const int level = (int)call->step->params.fill + shift_to(call->step, to.dtype);
    int16_t *const shorts = to.data;
    count *= to.row_stride;
    if (to.dtype != BRAZEN_I16) memset(to.data, level, (size_t)count);
    else
#pragma omp simd
        for (int64_t i = 0; i < count; i++) shorts[i] = (int16_t)level;
}

static void copy_pixels(const bz_cpu_call *call, bz_cpu_matrix to, bz_cpu_matrix from,
                        int64_t count) {
    const int64_t channels = to.row_stride;
    if (from.row_stride == channels) bz_cpu_move_levels(call, to, from, 1, count * channels);
    else bz_cpu_move_levels(call, to, from, count, channels);
}

static void copy_line(const bz_cpu_call *call, int64_t line) {
    const bz_cpu_step *step = call->step;
    const level_product *self = step->details;
    const int64_t *x = step->in[0].shape.dims, *strides = step->in[0].strides;
    const bz_cpu_matrix copy = {self->source_type, call->shared + self->copy_at, x[3], 1};
    const bz_cpu_matrix to = bz_cpu_shifted(copy, line * self->copy_columns, 0);
    const bool repeats_edge = step->params.pad_mode == BZ_PAD_EDGE;
    const int64_t y = line % self->copy_rows - step->params.window.pad_before[0];
    if (!repeats_edge && (y < 0 || y >= x[1])) {
        fill_pixels(call, to, self->copy_columns);
        return;
    }
    const int64_t start =
        line / self->copy_rows * strides[0] + bz_max(0, bz_min(y, x[1] - 1)) * strides[1];
    bz_cpu_matrix from = {step->in[0].dtype, (char *)bz_cpu_array(call, 0) + start, strides[2], 1};
    const int64_t left = bz_min(step->params.window.pad_before[1], self->copy_columns);
    const int64_t end = bz_min(left + x[2], self->copy_columns);
    copy_pixels(call, bz_cpu_shifted(to, left, 0), from, end - left);
    from.row_stride = 0;
    for (int side = 0; side < 2; side++) {
        const bz_cpu_matrix margin = bz_cpu_shifted(to, side ? end : 0, 0);
        const int64_t count = side ? self->copy_columns - end : left;
        if (!repeats_edge) fill_pixels(call, margin, count);
        else
            copy_pixels(call, margin, bz_cpu_shifted(from, 0, side * (x[2] - 1) * strides[2]),
                        count);
    }
}

#define LINES_IN_TASK 4

static void copy_lines(const bz_cpu_call *call, bz_cpu_thread *thread, const void *lines,
                       int64_t index) {
    (void)thread;
    const int64_t end = bz_min(*(const int64_t *)lines, (index + 1) * LINES_IN_TASK);
    for (int64_t line = index * LINES_IN_TASK; line < end; line++) copy_line(call, line);
}

static void run(const bz_cpu_call *call) {
    const level_product *self = call->step->details;
    const int64_t lines = self->copies ? call->step->shape.dims[0] * self->copy_rows : 0;
    bz_cpu_parallel(call, bz_ceil_div(lines, LINES_IN_TASK), copy_lines, &lines);
    bz_cpu_product product = self->product;
    if (product.level_unit->note_panel) product.window = bz_cpu_find_level_window(call);
    bz_cpu_run_product(call, &product, (const float *)source(call));
}

#define LEVEL_PRODUCT                                                                              \
    .operands = 3, .details_size = sizeof(level_product), .suits = bz_cpu_multiplies_integers,     \
    .prepare = prepare, .pack = pack, .run = run

const bz_cpu_op bz_cpu_level_linear = {.name = "Linear", .check = check, LEVEL_PRODUCT};
const bz_cpu_op bz_cpu_level_conv = {.name = "Conv", .check = bz_cpu_check_conv, LEVEL_PRODUCT};
