#include "runtime/cpu/ops/combine.h"
#include "runtime/cpu/ops/window.h"

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "BHWC -> BPQC") &&
           bz_cpu_window_fits(step, step->params.pad_after) &&
           (step->params.combine == BZ_COMBINE_MAX || step->params.combine == BZ_COMBINE_MEAN);
}

static brazen_dtype kind_of(const bz_cpu_step *step) {
    const brazen_dtype dtype = step->in[0].dtype;
    return step->params.combine == BZ_COMBINE_MAX && !bz_is_float(dtype) ? bz_cpu_moved_kind(step)
                                                                         : bz_cpu_kind(step, dtype);
}

static brazen_dtype read_as(const bz_cpu_step *step) {
    return step->in[0].dtype == BRAZEN_BF16 ? BRAZEN_BF16 : kind_of(step);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, read_as(step));
    return true;
}

// One output's window along an axis: the taps that are in the image, and how many a mean counts.
typedef struct {
    int64_t first, count, counted;
} taps;

static int64_t taps_before(const bz_window *window, int axis, int64_t distance) {
    const int dilation = window->dilation[axis];
    if (distance <= 0) return 0;
    return bz_min(window->size[axis], dilation > 1 ? bz_ceil_div(distance, dilation) : distance);
}

static taps find_taps(const bz_cpu_step *step, int axis, int64_t output) {
    const bz_window *window = &step->params.window;
    const int64_t size = step->in[0].shape.dims[1 + axis];
    const int64_t start = output * window->stride[axis] - window->pad_before[axis];
    const int64_t skipped = taps_before(window, axis, -start);
    const int64_t count = taps_before(window, axis, size - start) - skipped;
    return (taps){count ? start + skipped * window->dilation[axis] : 0, count,
                  step->params.counts_padding
                      ? taps_before(window, axis, size + window->pad_after[axis] - start)
                      : count};
}

static void pool_integers(int64_t *to, const int64_t *from, const int64_t counts[2],
                          const int64_t steps[2], int64_t channels, bz_combine combine,
                          int64_t divisor) {
    for (int64_t c = 0; c < channels; c++) {
        bz_scalar_value all = bz_cpu_identity(combine, false);
        for (int64_t i = 0; i < counts[0]; i++)
            for (int64_t j = 0; j < counts[1]; j++)
                all = bz_cpu_combined(
                    combine, false, all,
                    bz_cpu_load_number(BRAZEN_I64, from, i * steps[0] + j * steps[1] + c));
        to[c] = combine == BZ_COMBINE_MEAN ? all.integer / divisor : all.integer;
    }
}

// How many outputs from `column` on have windows like its own: all those that meet no edge.
static int64_t alike_from(const bz_cpu_step *step, int64_t column) {
    const bz_window *window = &step->params.window;
    const int64_t start = column * window->stride[1] - window->pad_before[1];
    const int64_t room = step->in[0].shape.dims[2] - start - bz_cpu_window_span(window, 1, 1);
    return start < 0 || room < 0 ? 1 : 1 + room / window->stride[1];
}

static void pool_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                       bz_cpu_block block) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const int64_t *out = step->shape.dims, *strides = step->in[0].strides;
    const int *dilation = step->params.window.dilation;
    const bz_cpu_matrix result = bz_cpu_room_for(call, thread, kind_of(step), block);
    const bz_cpu_matrix x = {read_as(step), (void *)bz_cpu_array(call, 0), 0, 1};
    int64_t column = block.row % out[2], row = block.row / out[2] % out[1],
            image = block.row / out[2] / out[1];
    for (int64_t i = 0, pixels; i < block.rows; i += pixels) {
        pixels = result.dtype != BRAZEN_I64 ? bz_min(alike_from(step, column), block.rows - i) : 1;
        const taps down = find_taps(step, 0, row), across = find_taps(step, 1, column);
        const int64_t counts[2] = {down.count, across.count};
        const int64_t steps[2] = {down.count > 1 ? dilation[0] * strides[1] : 0,
                                  across.count > 1 ? dilation[1] * strides[2] : 0};
        const int64_t divisor = bz_max(1, down.counted * across.counted);
        const int64_t corner =
            image * strides[0] + down.first * strides[1] + across.first * strides[2];
        const void *from = bz_cpu_shifted(x, 0, corner + block.column).data;
        void *to = bz_cpu_shifted(result, i, 0).data;
        if (result.dtype != BRAZEN_I64)
            (result.dtype == BRAZEN_F32 ? step->kernels->pool : step->kernels->pool_bytes)(
                &(bz_cpu_pool_run){to,
                                   x.dtype,
                                   from,
                                   {counts[0], counts[1]},
                                   {steps[0], steps[1]},
                                   block.columns,
                                   pixels,
                                   result.row_stride,
                                   pixels > 1 ? step->params.window.stride[1] * strides[2] : 0,
                                   step->params.combine == BZ_COMBINE_MAX,
                                   (float)divisor});
        else pool_integers(to, from, counts, steps, block.columns, step->params.combine, divisor);
        if ((column += pixels) == out[2]) column = 0, row++;
        if (row == out[1]) row = 0, image++;
    }
    bz_cpu_finish_room(call, thread, block, result);
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, pool_block); }

const bz_cpu_op bz_cpu_pool = {
    .name = "Pool", .operands = 1, .check = check, .prepare = prepare, .run = run};
