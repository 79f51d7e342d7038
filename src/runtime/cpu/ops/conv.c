// Any convolution, as a product whose rows are windows read where they lie in the image, or in a
// copy where they need padding, a ReLU or converting.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

typedef enum {
    READS_IN_PLACE,
    COPIES_IMAGE,  // once, for all threads
    COPIES_LINES,  // each task those that it needs, of its own group's channels
    COPIES_EDGES,  // only the windows that reach the padding, where those are few
    SKIPS_PADDING, // each tap is found on its own, where many lie there, as widely dilated ones do
} input_way;

typedef struct {
    bz_cpu_product product;
    input_way way;
    bz_cpu_range inner[2]; // the rows and the columns of outputs whose windows meet no padding
    int64_t lines_at;      // in a thread's scratch
    int64_t in_a_line; // how many copied windows lie side by side there, in lines like the image's
    int64_t copy_at, copy_rows, copy_columns;
    int64_t marks_at; // with `skips_zero_weights`
} conv;

static bz_cpu_range inner_outputs(const bz_cpu_step *step, int axis) {
    const bz_window *window = &step->params.window;
    const int64_t stride = window->stride[axis], before = window->pad_before[axis];
    const int64_t room =
        step->in[0].shape.dims[1 + axis] + before - bz_cpu_window_span(window, axis, 1);
    const int64_t end = room < 0 ? 0 : bz_min(room / stride + 1, step->shape.dims[1 + axis]);
    return (bz_cpu_range){bz_min(bz_ceil_div(before, stride), end), end};
}

// The copies must not overlap, and a copy of a short run costs about as much as one of a cache
// line.
static bool has_few_edges(bz_cpu_step *step, const conv *self, int64_t edge_windows) {
    bz_cpu_view *x = &step->in[0];
    const bz_window *window = &step->params.window;
    const int64_t channels = step->in[1].shape.dims[3];
    const double copied = (double)edge_windows * window->size[0] * window->size[1] *
                          (double)(bz_max(channels, 16) * step->params.groups);
    return !step->params.relu_input && bz_cpu_lies_as_floats(x) && x->strides[2] >= x->width &&
           x->strides[1] >= x->shape.dims[2] * x->strides[2] && window->dilation[0] == 1 &&
           window->dilation[1] == 1 && x->shape.dims[2] >= window->size[1] &&
           2 * copied < (double)(self->copy_rows * self->copy_columns * x->width);
}

static input_way choose_way(bz_cpu_step *step, const conv *self) {
    const bz_cpu_range *inner = self->inner;
    const int64_t edge_windows = step->shape.dims[1] * step->shape.dims[2] -
                                 (inner[0].end - inner[0].first) * (inner[1].end - inner[1].first);
    if (bz_cpu_share_multiplied(step) < 1) return SKIPS_PADDING;
    if (!edge_windows && !step->params.relu_input) return READS_IN_PLACE;
    if (has_few_edges(step, self, edge_windows)) return COPIES_EDGES;
    return step->params.groups > 1 ? COPIES_LINES : COPIES_IMAGE;
}

static void lay_out_input(bz_cpu_step *step, conv *self, int64_t strides[3]) {
    const bz_window *window = &step->params.window;
    const int64_t *x = step->in[0].shape.dims;
    self->copy_rows = bz_cpu_window_span(window, 0, step->shape.dims[1]);
    self->copy_columns = bz_cpu_window_span(window, 1, step->shape.dims[2]);
    for (int axis = 0; axis < 2; axis++) self->inner[axis] = inner_outputs(step, axis);
    self->way = choose_way(step, self);
    if (self->way == COPIES_IMAGE || self->way == COPIES_LINES) {
        strides[2] = self->way == COPIES_IMAGE ? x[3] : step->in[1].shape.dims[3];
        strides[1] = self->copy_columns * strides[2];
        strides[0] = self->copy_rows * strides[1];
        if (self->way == COPIES_IMAGE)
            self->copy_at = bz_cpu_reserve(&step->shared_floats, x[0] * strides[0]);
    } else {
        bz_cpu_want_array(step, 0, BRAZEN_F32);
        for (int axis = 0; axis < 3; axis++) strides[axis] = step->in[0].strides[axis];
    }
}

static bool holds_rows(const bz_cpu_thread *thread, const conv *self, int64_t group,
                       int64_t first) {
    return thread->holds == bz_cpu_rows_key(&self->product, group, first);
}

// Of the output, that one task touches.
static int64_t most_task_lines(const bz_cpu_step *step, const conv *self) {
    const bz_cpu_product *product = &self->product;
    return bz_max(product->task_rows, product->sparse.task_rows) / step->shape.dims[2] + 2;
}

// `x` is the group's first channel in the image.
static void copy_window(const bz_cpu_step *step, float *to, const float *x, int64_t row,
                        int64_t column) {
    const bz_window *window = &step->params.window;
    const int64_t *in = step->in[0].shape.dims, *strides = step->in[0].strides;
    const size_t bytes = (size_t)step->in[1].shape.dims[3] * sizeof(float);
    for (int i = 0; i < window->size[0]; i++) {
        const int64_t y = row * window->stride[0] - window->pad_before[0] + i;
        for (int j = 0; j < window->size[1]; j++) {
            const int64_t at = column * window->stride[1] - window->pad_before[1] + j;
            const int64_t nearest[2] = {bz_max(0, bz_min(y, in[1] - 1)),
                                        bz_max(0, bz_min(at, in[2] - 1))};
            float *const tap = to + i * strides[1] + j * strides[2];
            if ((nearest[0] == y && nearest[1] == at) || step->params.pad_mode == BZ_PAD_EDGE)
                memcpy(tap, x + nearest[0] * strides[1] + nearest[1] * strides[2], bytes);
            else memset(tap, 0, bytes);
        }
    }
}

static void copy_edges(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                       int64_t count, const float **rows) {
    const bz_cpu_step *step = call->step;
    const conv *self = step->details;
    const int *size = step->params.window.size;
    const int64_t *out = step->shape.dims, *strides = step->in[0].strides;
    const float *const x =
        (const float *)bz_cpu_array(call, 0) + group * self->product.a_group_stride;
    bz_cpu_find_rows(&self->product.a_rows, x, 0, first, count, rows);
    for (int64_t line = first / out[2], column = first % out[2], i = 0, copies = 0; i < count;
         line++, column = 0) {
        const int64_t row = line % out[1];
        const bool is_inner = row >= self->inner[0].first && row < self->inner[0].end;
        for (; column < out[2] && i < count; column++, i++) {
            if (is_inner && column >= self->inner[1].first && column < self->inner[1].end) continue;
            float *const to = thread->scratch + self->lines_at +
                              copies / self->in_a_line * size[0] * strides[1] +
                              copies % self->in_a_line * size[1] * strides[2];
            if (!holds_rows(thread, self, group, first))
                copy_window(step, to, x + line / out[1] * strides[0], row, column);
            rows[i] = to;
            copies++;
        }
    }
}

// For as many as the lines that one task touches can have.
static void reserve_edges(bz_cpu_step *step, conv *self) {
    const int *size = step->params.window.size;
    const int64_t *out = step->shape.dims, lines = most_task_lines(step, self),
                  images = lines / out[1] + 2;
    const int64_t most =
        bz_min(BZ_MOST_TASK_ROWS,
               lines * (out[2] - self->inner[1].end + self->inner[1].first) +
                   images * out[2] * (out[1] - self->inner[0].end + self->inner[0].first));
    self->in_a_line = step->in[0].shape.dims[2] / size[1];
    self->lines_at = bz_cpu_reserve(&step->thread_floats, bz_ceil_div(most, self->in_a_line) *
                                                              size[0] * step->in[0].strides[1]);
}

// The padded line, counting through the batch, where an output's window starts.
static int64_t first_line(const bz_cpu_step *step, int64_t output) {
    const int64_t line = output / step->shape.dims[2], height = step->shape.dims[1];
    return line / height * ((const conv *)step->details)->copy_rows +
           line % height * step->params.window.stride[0];
}

static void copy_lines(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                       int64_t count, const float **rows) {
    const bz_cpu_step *step = call->step;
    const conv *self = step->details;
    const int64_t channels = step->in[1].shape.dims[3], line_floats = self->copy_columns * channels;
    const int64_t top = first_line(step, first);
    const int64_t end =
        first_line(step, first + count - 1) + bz_cpu_window_span(&step->params.window, 0, 1);
    float *const lines = thread->scratch + self->lines_at;
    for (int64_t line = top; !holds_rows(thread, self, group, first) && line < end; line++)
        bz_cpu_read_patch(call,
                          (bz_cpu_patch){line / self->copy_rows, line % self->copy_rows, 1, 0,
                                         self->copy_columns, group * channels, channels},
                          lines + (line - top) * line_floats, channels);
    bz_cpu_find_rows(&self->product.a_rows, lines, -top * line_floats, first, count, rows);
}

static void reserve_lines(bz_cpu_step *step, conv *self) {
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, lines = most_task_lines(step, self);
    const int64_t images = bz_min(out[0], lines / out[1] + 2);
    const int64_t most =
        bz_min(out[0] * self->copy_rows,
               lines * window->stride[0] + images * bz_cpu_window_span(window, 0, 1));
    self->lines_at =
        bz_cpu_reserve(&step->thread_floats, most * self->copy_columns * step->in[1].shape.dims[3]);
}

static void find_tap(const bz_cpu_call *call, int64_t group, int64_t first, int64_t count,
                     int64_t tap, const float **rows) {
    const bz_cpu_step *step = call->step;
    const bz_cpu_product *product = &((const conv *)step->details)->product;
    const bz_window *window = &step->params.window;
    const int64_t *in = step->in[0].shape.dims, *out = step->shape.dims,
                  *strides = step->in[0].strides;
    const float *const x = (const float *)bz_cpu_array(call, 0) + group * product->k_size;
    const int64_t top = tap / window->size[1] * window->dilation[0] - window->pad_before[0];
    const int64_t left = tap % window->size[1] * window->dilation[1] - window->pad_before[1];
    for (int64_t line = first / out[2], column = first % out[2], i = 0; i < count;
         line++, column = 0) {
        const int64_t y = top + line % out[1] * window->stride[0], image = line / out[1];
        for (; column < out[2] && i < count; column++, i++) {
            const int64_t at = left + column * window->stride[1];
            rows[i] = y < 0 || y >= in[1] || at < 0 || at >= in[2]
                          ? call->shared + product->zeros_at
                          : x + image * strides[0] + y * strides[1] + at * strides[2];
        }
    }
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    conv *self = step->details;
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, channels = step->in[1].shape.dims[3];
    int64_t strides[3], steps[3];
    lay_out_input(step, self, strides);

    // A whole row of the window is one run when its pixels touch.
    const int64_t tap_step = window->size[1] > 1 ? window->dilation[1] * strides[2] : 0;
    const int64_t runs = tap_step == channels && self->way != SKIPS_PADDING ? 1 : window->size[1];
    int64_t *offsets = BZ_NEW(arena, int64_t, window->size[0] * runs);
    if (!offsets) return false;
    for (int64_t i = 0; self->way != SKIPS_PADDING && i < window->size[0]; i++)
        for (int64_t j = 0; j < runs; j++)
            offsets[i * runs + j] = i * window->dilation[0] * strides[1] + j * tap_step;

    for (int axis = 0; axis < 3; axis++)
        steps[axis] = out[axis] == 1 ? 0 : strides[axis] * (axis ? window->stride[axis - 1] : 1);
    self->product = (bz_cpu_product){.groups = step->params.groups,
                                     .rows = out[0] * out[1] * out[2],
                                     .columns = out[3] / step->params.groups,
                                     .a_rows = bz_layout_strided(3, out, steps, 0),
                                     .a_group_stride = channels,
                                     .segments = channels ? window->size[0] * runs : 1,
                                     .k_size = window->size[1] / runs * channels,
                                     .offsets = offsets,
                                     .row_floats = bz_cpu_new_pixels(window) * channels};
    if (self->way == SKIPS_PADDING) {
        self->product.find_segment = find_tap;
        self->product.zeros_at = bz_cpu_reserve(&step->shared_floats, channels);
    }
    if (self->way == COPIES_EDGES) {
        self->product.a_rows.offset =
            -window->pad_before[0] * strides[1] - window->pad_before[1] * strides[2];
        self->product.find_rows = copy_edges;
    }
    if (self->way == COPIES_LINES) self->product.find_rows = copy_lines;
    bz_cpu_prepare_product(step, &self->product);
    if (self->way == COPIES_EDGES) reserve_edges(step, self);
    if (self->way == COPIES_LINES) reserve_lines(step, self);
    if (step->params.skips_zero_weights) self->marks_at = bz_cpu_prepare_redo(step);
    return true;
}

static void pack(const bz_cpu_call *call) {
    bz_cpu_pack_product(call, &((const conv *)call->step->details)->product);
}

static void copy_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    (void)thread;
    const conv *self = job;
    const int64_t channels = call->step->in[0].width;
    const bz_cpu_patch patch = {
        index / self->copy_rows, index % self->copy_rows, 1, 0, self->copy_columns, 0, channels};
    bz_cpu_read_patch(call, patch, call->shared + self->copy_at + index * patch.columns * channels,
                      channels);
}

static void begin(const bz_cpu_call *call) {
    const conv *self = call->step->details;
    if (self->way == SKIPS_PADDING)
        memset(call->shared + self->product.zeros_at, 0,
               (size_t)self->product.k_size * sizeof(float));
    if (self->way == COPIES_IMAGE)
        bz_cpu_parallel(call, call->step->shape.dims[0] * self->copy_rows, copy_row, self);
}

static const float *image(const bz_cpu_call *call) {
    const conv *self = call->step->details;
    if (self->way == COPIES_LINES) return NULL;
    return self->way == COPIES_IMAGE ? call->shared + self->copy_at : bz_cpu_array(call, 0);
}

static void run(const bz_cpu_call *call) {
    const conv *self = call->step->details;
    bz_cpu_run_product(call, &self->product, image(call));
    if (call->step->params.skips_zero_weights) bz_cpu_redo_near_non_finite(call, self->marks_at, 0);
}

static void feed(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    const conv *self = call->step->details;
    bz_cpu_feed_product(call, &self->product, image(call), thread, block);
}

const bz_cpu_op bz_cpu_conv = {.name = "Conv",
                               .operands = 3,
                               .details_size = sizeof(conv),
                               .check = bz_cpu_check_conv,
                               .prepare = prepare,
                               .pack = pack,
                               .begin = begin,
                               .run = run,
                               .feed = feed};
