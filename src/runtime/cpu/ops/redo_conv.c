#include "runtime/cpu/ops/redo_conv.h"

#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/window.h"

#include <math.h>

typedef struct {
    bool *is_non_finite; // by input pixel
    bool *is_suspect;    // by output pixel
    atomic_bool *found_any;
    int margin;
    bz_cpu_view filters; // one in each row
} redo;

static int64_t count_pixels(brazen_shape image) { return bz_elements_between(image, 0, 3); }

int64_t bz_cpu_prepare_redo(bz_cpu_step *step) {
    const brazen_shape x = step->in[0].shape, w = step->in[1].shape;
    const int64_t line = x.dims[2] * x.dims[3];
    const int64_t filter_and_pixel = bz_elements_between(w, 1, 4) + w.dims[3];
    step->thread_floats =
        bz_max(step->thread_floats, bz_round_up(bz_max(line, filter_and_pixel), BZ_MAX_LANES));
    const int64_t marks = count_pixels(x) + count_pixels(step->shape);
    return bz_cpu_reserve(&step->shared_floats, bz_ceil_div(marks, sizeof(float)));
}

static bool all_finite(const float *x, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += x[i] * 0;
    return sum == 0;
}

static void mark_input_line(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                            int64_t line) {
    const redo *self = job;
    const bz_cpu_view *x = &call->step->in[0];
    const bz_cpu_block block = {line * x->shape.dims[2], x->shape.dims[2], 0, x->shape.dims[3]};
    const bz_cpu_matrix pixels = bz_cpu_read_floats(call, x, block, thread->scratch);
    for (int64_t i = 0; i < block.rows; i++) {
        const bool is_finite = all_finite(bz_cpu_shifted(pixels, i, 0).data, block.columns);
        self->is_non_finite[block.row + i] = !is_finite;
        if (!is_finite) *self->found_any = true;
    }
}

// The input's rows (axis 0) or columns that may have reached an output: [first, last].
static void find_reach(const bz_cpu_step *step, int margin, int axis, int64_t output,
                       int64_t *first, int64_t *last) {
    const bz_window *window = &step->params.window;
    const int64_t start = output * window->stride[axis] - window->pad_before[axis];
    const int64_t end = start + bz_cpu_window_span(window, axis, 1);
    const int64_t edge = step->in[0].shape.dims[1 + axis] - 1;
    *first = bz_min(bz_max(start - margin, 0), edge);
    *last = bz_min(bz_max(end - 1 + margin, 0), edge);
}

static void mark_output_line(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                             int64_t line) {
    (void)thread;
    const redo *self = job;
    const int64_t *in = call->step->in[0].shape.dims, *out = call->step->shape.dims;
    const bool *image = self->is_non_finite + line / out[1] * in[1] * in[2];
    int64_t top, bottom, left, right;
    find_reach(call->step, self->margin, 0, line % out[1], &top, &bottom);
    for (int64_t column = 0; column < out[2]; column++) {
        find_reach(call->step, self->margin, 1, column, &left, &right);
        bool is_suspect = false;
        for (int64_t i = top; i <= bottom; i++)
            for (int64_t j = left; j <= right; j++) is_suspect |= image[i * in[2] + j];
        self->is_suspect[line * out[2] + column] = is_suspect;
    }
}

// One output without its bias. `pixel` is room for a group's channels.
static float convolve(const bz_cpu_call *call, const float *filter, int64_t group, int64_t output,
                      float *pixel) {
    const bz_op_params *params = &call->step->params;
    const bz_window *window = &params->window;
    const int64_t *out = call->step->shape.dims, channels = call->step->in[1].shape.dims[3];
    const int64_t taps = (int64_t)window->size[0] * window->size[1];
    const int64_t top = output / out[2] % out[1] * window->stride[0];
    const int64_t left = output % out[2] * window->stride[1];
    float sum = 0;
    for (int64_t tap = 0; tap < taps && !isnan(sum); tap++, filter += channels) {
        const bz_cpu_patch patch = {.image = output / out[2] / out[1],
                                    .row = top + tap / window->size[1] * window->dilation[0],
                                    .rows = 1,
                                    .column = left + tap % window->size[1] * window->dilation[1],
                                    .columns = 1,
                                    .channel = group * channels,
                                    .channels = channels};
        bz_cpu_read_patch(call, patch, pixel, channels);
        const bool skips_zeros = params->skips_zero_weights;
#pragma omp simd reduction(+ : sum)
        for (int64_t c = 0; c < channels; c++)
            sum += (skips_zeros && filter[c] == 0 ? 0 : pixel[c]) * filter[c];
    }
    return sum;
}

static void redo_channel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                         int64_t channel) {
    const redo *self = job;
    const bz_cpu_step *step = call->step;
    const int64_t k_size = self->filters.width;
    const int64_t group = channel / (step->shape.dims[3] / step->params.groups);
    float *const filter = thread->scratch;
    float bias = 0;
    bz_cpu_read(call, &self->filters, (bz_cpu_block){channel, 1, 0, k_size},
                bz_cpu_float_rows(filter, k_size));
    bz_cpu_read(call, &step->in[2], (bz_cpu_block){0, 1, channel, 1}, bz_cpu_float_rows(&bias, 1));
    bz_cpu_scale_weights(call, channel, 1, filter, k_size, 1);
    for (int64_t output = 0, end = count_pixels(step->shape); output < end; output++) {
        if (!self->is_suspect[output]) continue;
        thread->tile[0] = bias + convolve(call, filter, group, output, filter + k_size);
        bz_cpu_finish(call, thread, (bz_cpu_block){output, 1, channel, 1},
                      bz_cpu_float_rows(thread->tile, 1));
    }
}

void bz_cpu_redo_near_non_finite(const bz_cpu_call *call, int64_t marks_at, int margin) {
    const bz_cpu_step *step = call->step;
    const brazen_shape x = step->in[0].shape;
    if (bz_elements(x) == 0) return;
    atomic_bool found_any = false;
    bool *const marks = (bool *)(call->shared + marks_at);
    redo self = {marks, marks + count_pixels(x), &found_any, margin, step->in[1]};
    bz_cpu_parallel(call, x.dims[0] * x.dims[1], mark_input_line, &self);
    if (!found_any) return;
    *call->has_read_file = true;
    bz_cpu_set_width(&self.filters, bz_elements_between(self.filters.shape, 1, 4));
    bz_cpu_parallel(call, step->shape.dims[0] * step->shape.dims[1], mark_output_line, &self);
    bz_cpu_parallel(call, step->shape.dims[3], redo_channel, &self);
}
