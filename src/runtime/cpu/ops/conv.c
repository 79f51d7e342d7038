// Any convolution, as a product whose rows are windows read where they lie in the image. An image
// that needs padding, a ReLU or converting is first copied once. Where windows lie largely in the
// padding, as widely dilated ones do, each tap is found on its own and padding is skipped.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

typedef struct {
    bz_cpu_product product;
    bool copies, skips_padding;
    int64_t copy_at, copy_rows, copy_columns;
    int64_t marks_at; // with `skips_zero_weights`
} conv;

static void lay_out_input(bz_cpu_step *step, conv *self, int64_t strides[3]) {
    const bz_window *window = &step->params.window;
    const int64_t *x = step->in[0].shape.dims;
    self->copy_rows = bz_cpu_window_span(window, 0, step->shape.dims[1]);
    self->copy_columns = bz_cpu_window_span(window, 1, step->shape.dims[2]);
    self->skips_padding = bz_cpu_share_multiplied(step) < 1;
    self->copies = !self->skips_padding &&
                   (step->params.relu_input || window->pad_before[0] || window->pad_before[1] ||
                    self->copy_rows > x[1] || self->copy_columns > x[2]);
    if (self->copies) {
        strides[2] = x[3];
        strides[1] = self->copy_columns * strides[2];
        strides[0] = self->copy_rows * strides[1];
        self->copy_at = bz_cpu_reserve(&step->shared_floats, x[0] * strides[0]);
    } else {
        bz_cpu_want_array(step, 0, BRAZEN_F32);
        for (int axis = 0; axis < 3; axis++) strides[axis] = step->in[0].strides[axis];
    }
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
    const int64_t runs = tap_step == channels && !self->skips_padding ? 1 : window->size[1];
    int64_t *offsets = BZ_NEW(arena, int64_t, window->size[0] * runs);
    if (!offsets) return false;
    for (int64_t i = 0; !self->skips_padding && i < window->size[0]; i++)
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
    if (self->skips_padding) {
        self->product.find_segment = find_tap;
        self->product.zeros_at = bz_cpu_reserve(&step->shared_floats, channels);
    }
    bz_cpu_prepare_product(step, &self->product);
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
    if (self->skips_padding)
        memset(call->shared + self->product.zeros_at, 0,
               (size_t)self->product.k_size * sizeof(float));
    if (self->copies)
        bz_cpu_parallel(call, call->step->shape.dims[0] * self->copy_rows, copy_row, self);
}

static const float *image(const bz_cpu_call *call) {
    const conv *self = call->step->details;
    return self->copies ? call->shared + self->copy_at : bz_cpu_array(call, 0);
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
