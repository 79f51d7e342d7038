// A convolution that multiplies in BF16. A matrix unit wants its left side as evenly spaced rows.
//
// So a task copies, for each row of the window, a strip of padded lines end to end. Windows then
// start a stride apart all along it, and those that straddle two lines are computed and dropped.
// At a stride of 1, each strip is the one before, some lines on, so they can overlap in memory.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

extern const bz_cpu_op bz_cpu_winograd;

typedef struct {
    bz_cpu_product product;
    int64_t channels, padded_channels; // of a group; the latter are whole pairs
    int64_t strip_floats;              // from one strip to the next
    bool strips_overlap;
    int64_t marks_at; // with `skips_zero_weights`
} bf16_conv;

// Each gathered number should serve a vector of filters at least. Vectors of BF16 multiply at most
// twice as fast as FP32, which is less than Winograd's method saves.
static bool suits(const bz_cpu_step *step) {
    const bool has_matrix_unit = step->kernels->pair_rows_at_once > BZ_TILE_ROWS;
    return step->shape.dims[3] / step->params.groups >= step->kernels->lanes &&
           bz_elements(step->in[0].shape) && (has_matrix_unit || !bz_cpu_winograd.suits(step)) &&
           bz_cpu_takes_pairs(step, 0, 2);
}

static void apply_relu(uint16_t *numbers, int64_t count) {
    enum { MINUS_ZERO = 0x8000, MINUS_INFINITY = 0xFF80 }; // NaN lies above
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        numbers[i] = numbers[i] >= MINUS_ZERO && numbers[i] <= MINUS_INFINITY ? 0 : numbers[i];
}

// NULL stands for zeros.
static void copy_pixels(const bf16_conv *self, uint16_t *to, const uint16_t *from, int64_t stride,
                        int64_t count) {
    const int64_t channels = self->channels, padded = self->padded_channels;
    if (count <= 0) return;
    if (!from || padded > channels) memset(to, 0, (size_t)(count * padded) * sizeof *to);
    if (!from) return;
    if (stride == channels && padded == channels) {
        memcpy(to, from, (size_t)(count * channels) * sizeof *to);
        return;
    }
    for (int64_t i = 0; i < count; i++, to += padded, from += stride) {
        if (channels == 3) memcpy(to, from, 3 * sizeof *to); // without a call
        else memcpy(to, from, (size_t)channels * sizeof *to);
    }
}

// Columns [first, end) of the line, which may lie beyond it on either side.
static void copy_line(const bz_cpu_step *step, uint16_t *to, const uint16_t *line, int64_t first,
                      int64_t end) {
    const bf16_conv *self = step->details;
    const int64_t width = step->in[0].shape.dims[2], stride = step->in[0].strides[2];
    const int64_t left = bz_min(bz_max(first, 0), end), right = bz_max(bz_min(end, width), left);
    const bool repeats = line && step->params.pad_mode == BZ_PAD_EDGE;
    copy_pixels(self, to, repeats ? line : NULL, 0, left - first);
    to += (left - first) * self->padded_channels;
    copy_pixels(self, to, line && left < right ? line + left * stride : NULL, stride, right - left);
    to += (right - left) * self->padded_channels;
    copy_pixels(self, to, repeats ? line + (width - 1) * stride : NULL, 0, end - right);
}

// The input's line under a row of the window, for an output line that counts through the batch.
static const uint16_t *find_line(const bz_cpu_step *step, const uint16_t *x, int64_t line,
                                 int tap) {
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, *strides = step->in[0].strides;
    const int64_t lines = ((const bf16_conv *)step->details)->product.image_lines,
                  image = line / lines;
    const int64_t y = (line - image * lines) * window->stride[0] +
                      (int64_t)tap * window->dilation[0] - window->pad_before[0];
    const int64_t nearest = bz_max(0, bz_min(y, step->in[0].shape.dims[1] - 1));
    if (image >= out[0] || (y != nearest && step->params.pad_mode != BZ_PAD_EDGE)) return NULL;
    return x + image * strides[0] + nearest * strides[1];
}

static void gather_strips(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group,
                          int64_t first, int64_t count, void *strips) {
    (void)thread;
    const bz_cpu_step *step = call->step;
    const bf16_conv *self = step->details;
    const bz_window *window = &step->params.window;
    const uint16_t *const x = (const uint16_t *)bz_cpu_array(call, 0) + group * self->channels;
    const int64_t pitch = self->product.line_rows * window->stride[1];
    const int64_t start = first * window->stride[1], pixels = bz_cpu_window_span(window, 1, count);
    const int64_t shared =
        self->strips_overlap ? bz_max(0, pixels - window->dilation[0] * pitch) : 0;
    for (int tap = 0; tap < window->size[0]; tap++) {
        const int64_t copied = tap ? shared : 0; // with the strip before
        uint16_t *const strip = (uint16_t *)((float *)strips + tap * self->strip_floats);
        for (int64_t done = copied, line = (start + done) / pitch; done < pixels; line++) {
            const int64_t column = start + done - line * pitch;
            const int64_t run = bz_min(pitch - column, pixels - done),
                          left = column - window->pad_before[1];
            copy_line(step, strip + done * self->padded_channels, find_line(step, x, line, tap),
                      left, left + run);
            done += run;
        }
        if (step->params.relu_input)
            apply_relu(strip + copied * self->padded_channels,
                       (pixels - copied) * self->padded_channels);
    }
}

// The zeros after one line can also be those before the next.
static int64_t rows_in_line(const bz_cpu_step *step) {
    const bz_window *window = &step->params.window;
    const int64_t outputs = step->shape.dims[2], span = bz_cpu_window_span(window, 1, outputs);
    const int64_t after = bz_max(0, span - window->pad_before[1] - step->in[0].shape.dims[2]);
    const int64_t shared =
        step->params.pad_mode == BZ_PAD_EDGE ? 0 : bz_min(window->pad_before[1], after);
    return bz_max(outputs, bz_ceil_div(span - shared, window->stride[1]));
}

// The padding between two images is then multiplied too, so there must be little of it.
static bool can_overlap_strips(const bz_cpu_step *step, int64_t line_rows) {
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, padding = bz_cpu_window_span(window, 0, 1) - 1;
    return window->stride[0] == 1 && window->dilation[0] * line_rows < BZ_MOST_TASK_ROWS &&
           (out[0] == 1 || 24 * padding <= out[1]);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    bf16_conv *self = step->details;
    bz_cpu_product *product = &self->product;
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims;
    bz_cpu_want_array(step, 0, BRAZEN_BF16);
    self->channels = step->in[1].shape.dims[3];
    self->padded_channels = bz_round_up(self->channels, 2);
    const int64_t pairs = self->padded_channels / 2;
    const int64_t runs = window->dilation[1] == 1 ? 1 : window->size[1]; // in a row of the window
    const int64_t line_rows = rows_in_line(step);
    self->strips_overlap = can_overlap_strips(step, line_rows);
    const int64_t image_lines =
        self->strips_overlap ? bz_cpu_window_span(window, 0, out[1]) : out[1];
    int64_t *offsets = BZ_NEW(arena, int64_t, window->size[0] * runs);
    if (!offsets) return false;
    *product = (bz_cpu_product){
        .groups = step->params.groups,
        .rows = ((out[0] - 1) * image_lines + out[1] - 1) * line_rows + out[2],
        .columns = out[3] / step->params.groups,
        .segments = window->size[0] * runs,
        .k_size = window->size[1] / runs * pairs,
        .offsets = offsets,
        .gather = gather_strips,
        .gathered_stride = window->stride[1] * pairs,
        .line_rows = line_rows,
        .kept_rows = out[2],
        .image_lines = image_lines,
        .kept_lines = out[1],
        .row_floats = (self->strips_overlap ? 1 : window->size[0]) * window->stride[1] * pairs,
        .in_bf16 = true};
    bz_cpu_prepare_product(step, product);
    bz_cpu_set_width(&step->in[1], bz_elements_between(step->in[1].shape, 1, 4));

    const int64_t longest = bz_cpu_window_span(window, 1, product->task_rows) * pairs;
    self->strip_floats = self->strips_overlap
                             ? window->dilation[0] * line_rows * product->gathered_stride
                             : bz_round_up(longest, BZ_MAX_LANES);
    product->gathered_at =
        bz_cpu_reserve(&step->thread_floats, (window->size[0] - 1) * self->strip_floats + longest);
    for (int64_t i = 0; i < product->segments; i++)
        offsets[i] = i / runs * self->strip_floats + i % runs * window->dilation[1] * pairs;
    if (self->channels % 2) // room to pack a panel
        step->thread_floats = bz_max(step->thread_floats,
                                     2 * product->segments * product->k_size * BZ_CPU_FEED_COLUMNS);
    if (step->params.skips_zero_weights) self->marks_at = bz_cpu_prepare_redo(step);
    return true;
}

// Puts a channel of zeros after each tap's.
static void pack_odd_channels(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel) {
    const bf16_conv *self = call->step->details;
    const int64_t taps = call->step->in[1].width / self->channels,
                  rows = taps * self->padded_channels;
    const size_t row_bytes = (size_t)panel.width * sizeof(float);
    float *const weights = thread->scratch;
    bz_cpu_pack_panel(call, thread, panel.filter, panel.columns, panel.bias, weights, false);
    for (int64_t tap = taps - 1; tap >= 0; tap--) {
        float *const to = weights + tap * self->padded_channels * panel.width;
        memmove(to, weights + tap * self->channels * panel.width,
                (size_t)self->channels * row_bytes);
        memset(to + self->channels * panel.width, 0, row_bytes);
    }
    call->step->kernels->pair_rows(weights, rows, panel.width);
    memcpy(panel.weights, weights, (size_t)rows / 2 * row_bytes);
}

static void pack(const bz_cpu_call *call) {
    const bf16_conv *self = call->step->details;
    bz_cpu_each_panel(call, &self->product, self->channels % 2 ? pack_odd_channels : NULL);
}

static void run(const bz_cpu_call *call) {
    const bf16_conv *self = call->step->details;
    bz_cpu_run_product(call, &self->product, NULL);
    if (call->step->params.skips_zero_weights) bz_cpu_redo_near_non_finite(call, self->marks_at, 0);
}

const bz_cpu_op bz_cpu_bf16_conv = {.name = "Conv",
                                    .operands = 3,
                                    .details_size = sizeof(bf16_conv),
                                    .check = bz_cpu_check_conv,
                                    .suits = suits,
                                    .prepare = prepare,
                                    .pack = pack,
                                    .run = run};
