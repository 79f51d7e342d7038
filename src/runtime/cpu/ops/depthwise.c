// Convolutions with one filter for each channel. A task copies a padded patch of a few channels,
// so that the kernel meets no edges. Each block of channels packs its bias and then its taps.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

#define BLOCK_CHANNELS 64

typedef struct {
    int64_t rows, columns; // of the output, in one task
    int64_t down, across, blocks, taps;
} depthwise;

static bool suits(const bz_cpu_step *step) {
    const int64_t channels = step->in[0].width;
    return channels > 1 && step->params.groups == channels && step->shape.dims[3] == channels &&
           !step->params.skips_zero_weights;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    depthwise *self = step->details;
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims;
    self->across = bz_ceil_div(out[2], 56);
    self->columns = bz_ceil_div(out[2], self->across);
    self->down = bz_ceil_div(out[1], bz_max(1, 14 / window->stride[0]));
    self->rows = bz_ceil_div(out[1], self->down);
    self->down = bz_ceil_div(out[1], self->rows);
    self->across = bz_ceil_div(out[2], self->columns);
    self->blocks = bz_ceil_div(out[3], BLOCK_CHANNELS);
    self->taps = (int64_t)window->size[0] * window->size[1];
    bz_cpu_set_width(&step->in[1], self->taps);
    bz_cpu_reserve(&step->packed_floats, self->blocks * (self->taps + 1) * BLOCK_CHANNELS);
    bz_cpu_reserve(&step->thread_floats, bz_cpu_window_span(window, 0, self->rows) *
                                             bz_cpu_window_span(window, 1, self->columns) *
                                             BLOCK_CHANNELS);
    return true;
}

static void pack(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    memset(call->packed, 0, (size_t)step->packed_floats * sizeof(float));
    for (int64_t first = 0; first < step->width; first += BLOCK_CHANNELS) {
        const int64_t channels = bz_min(BLOCK_CHANNELS, step->width - first);
        const int64_t width = bz_round_up(channels, step->kernels->lanes);
        float *const bias = call->packed + first * (self->taps + 1);
        bz_cpu_read(call, &step->in[2], (bz_cpu_block){0, 1, first, channels},
                    bz_cpu_float_rows(bias, 0));
        bz_cpu_read(call, &step->in[1], (bz_cpu_block){first, channels, 0, self->taps},
                    (bz_cpu_matrix){BRAZEN_F32, bias + width, 1, width});
        bz_cpu_round_weights(step, bias + width, self->taps * width);
    }
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const depthwise *self = job;
    const bz_cpu_step *step = call->step;
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, place = index / self->blocks;
    const int64_t channel = index % self->blocks * BLOCK_CHANNELS;
    const int64_t left = place % self->across * self->columns;
    const int64_t top = place / self->across % self->down * self->rows;
    const int64_t rows = bz_min(self->rows, out[1] - top),
                  columns = bz_min(self->columns, out[2] - left);
    const bz_cpu_patch patch = {place / self->across / self->down,       top * window->stride[0],
                                bz_cpu_window_span(window, 0, rows),     left * window->stride[1],
                                bz_cpu_window_span(window, 1, columns),  channel,
                                bz_min(BLOCK_CHANNELS, out[3] - channel)};
    const int64_t width = bz_round_up(patch.channels, step->kernels->lanes);
    bz_cpu_read_patch(call, patch, thread->scratch, width);

    const float *const bias = call->packed + channel * (self->taps + 1);
    bz_cpu_depthwise_row row = {.weights = bias + width,
                                .bias = bias,
                                .y = thread->tile,
                                .pixels = columns,
                                .channels = width,
                                .row_step = window->dilation[0] * patch.columns * width,
                                .height = window->size[0],
                                .width = window->size[1],
                                .stride = window->stride[1],
                                .dilation = window->dilation[1]};
    for (int64_t i = 0; i < rows; i++) {
        row.x = thread->scratch + i * window->stride[0] * patch.columns * width;
        step->kernels->depthwise(&row);
        const int64_t pixel = (patch.image * out[1] + top + i) * out[2] + left;
        bz_cpu_finish(call, thread, (bz_cpu_block){pixel, columns, channel, patch.channels},
                      bz_cpu_float_rows(row.y, width));
    }
}

static void run(const bz_cpu_call *call) {
    const depthwise *self = call->step->details;
    bz_cpu_parallel(call, call->step->shape.dims[0] * self->down * self->across * self->blocks,
                    run_task, self);
}

const bz_cpu_op bz_cpu_depthwise = {.name = "Conv",
                                    .operands = 3,
                                    .details_size = sizeof(depthwise),
                                    .check = bz_cpu_check_conv,
                                    .suits = suits,
                                    .prepare = prepare,
                                    .pack = pack,
                                    .run = run};
