// A convolution that multiplies in BF16. A matrix unit wants its left side as evenly spaced rows in
// one piece, so each task first gathers its windows, with padding and ReLU, in the thread's cache.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

extern const bz_cpu_op bz_cpu_winograd;

typedef struct {
    bz_cpu_product product;
    int64_t marks_at; // with `skips_zero_weights`
} bf16_conv;

static int64_t window_elements(const bz_cpu_step *step) {
    return bz_elements_between(step->in[1].shape, 1, 4);
}

// Each gathered number should serve a vector of filters at least. Vectors of BF16 multiply at most
// twice as fast as FP32, which is less than Winograd's method saves.
static bool suits(const bz_cpu_step *step) {
    const bool has_matrix_unit = step->kernels->pair_rows_at_once > BZ_TILE_ROWS;
    return step->shape.dims[3] / step->params.groups >= step->kernels->lanes &&
           window_elements(step) > 0 && (has_matrix_unit || !bz_cpu_winograd.suits(step)) &&
           bz_cpu_takes_pairs(step, 0, window_elements(step));
}

static void apply_relu(uint16_t *numbers, int64_t count) {
    enum { MINUS_ZERO = 0x8000, MINUS_INFINITY = 0xFF80 }; // NaN lies above
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        numbers[i] = numbers[i] >= MINUS_ZERO && numbers[i] <= MINUS_INFINITY ? 0 : numbers[i];
}

// The input's row or column for a tap of the window, or -1 for zeros.
static int64_t source(const bz_cpu_step *step, int axis, int64_t output, int tap) {
    const bz_window *window = &step->params.window;
    const int64_t size = step->in[0].shape.dims[1 + axis];
    const int64_t at = output * window->stride[axis] + (int64_t)tap * window->dilation[axis] -
                       window->pad_before[axis];
    if (at >= 0 && at < size) return at;
    return step->params.pad_mode != BZ_PAD_EDGE ? -1 : at < 0 ? 0 : size - 1;
}

// One row of one window. `line` is the group's first channel in the input's row, or NULL for zeros.
static void gather_line(const bz_cpu_step *step, const uint16_t *line, int64_t column,
                        uint16_t *to) {
    const bz_window *window = &step->params.window;
    const int64_t channels = step->in[1].shape.dims[3], pixel_stride = step->in[0].strides[2];
    const size_t tap_bytes = (size_t)channels * sizeof *to;
    const int taps = window->size[1];
    const int64_t left = column * window->stride[1] - window->pad_before[1];
    const bool is_one_run = pixel_stride == channels && window->dilation[1] == 1 && left >= 0 &&
                            left + taps <= step->in[0].shape.dims[2];
    if (line && is_one_run) {
        memcpy(to, line + left * pixel_stride, (size_t)taps * tap_bytes);
        return;
    }
    for (int tap = 0; tap < taps; tap++, to += channels) {
        const int64_t x = line ? source(step, 1, column, tap) : -1;
        if (x < 0) memset(to, 0, tap_bytes);
        else memcpy(to, line + x * pixel_stride, tap_bytes);
    }
}

static void gather_windows(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group,
                           int64_t first, int64_t count, void *rows) {
    (void)thread;
    const bz_cpu_step *step = call->step;
    const int64_t *out = step->shape.dims, *strides = step->in[0].strides,
                  *w = step->in[1].shape.dims;
    const uint16_t *const x = (const uint16_t *)bz_cpu_array(call, 0) + group * w[3];
    uint16_t *to = rows;
    for (int64_t pixel = first; pixel < first + count; pixel++) {
        const int64_t line = pixel / out[2], image = line / out[1];
        for (int tap = 0; tap < w[1]; tap++, to += w[2] * w[3]) {
            const int64_t y = source(step, 0, line - image * out[1], tap);
            gather_line(step, y < 0 ? NULL : x + image * strides[0] + y * strides[1],
                        pixel - line * out[2], to);
        }
    }
    if (step->params.relu_input) apply_relu(rows, count * window_elements(step));
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bf16_conv *self = step->details;
    bz_cpu_want_array(step, 0, BRAZEN_BF16);
    self->product = (bz_cpu_product){.groups = step->params.groups,
                                     .rows = bz_elements_between(step->shape, 0, 3),
                                     .columns = step->shape.dims[3] / step->params.groups,
                                     .gather = gather_windows,
                                     .segments = 1,
                                     .k_size = window_elements(step) / 2,
                                     .in_bf16 = true};
    bz_cpu_prepare_product(step, &self->product);
    if (step->params.skips_zero_weights) self->marks_at = bz_cpu_prepare_redo(step);
    return true;
}

static void pack(const bz_cpu_call *call) {
    bz_cpu_pack_product(call, &((const bf16_conv *)call->step->details)->product);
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
