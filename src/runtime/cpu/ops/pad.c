#include "runtime/cpu/step.h"

#include <string.h>

static bool check(const bz_cpu_step *step) {
    const bz_op_params *params = &step->params;
    brazen_shape shape = step->in[0].shape;
    if (!bz_elements(shape) && params->pad_mode != BZ_PAD_CONSTANT) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] += params->pad_before[axis] + params->pad_after[axis];
    return shape.rank > 0 && bz_same_shape(shape, step->shape);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, bz_cpu_moved_kind(step));
    return true;
}

// Where along an axis an output comes from, or -1 for the fill.
static int64_t source(const bz_cpu_step *step, int axis, int64_t output) {
    const bz_pad_mode mode = step->params.pad_mode;
    const int64_t size = step->in[0].shape.dims[axis], at = output - step->params.pad_before[axis];
    if (at >= 0 && at < size) return at;
    if (mode == BZ_PAD_CONSTANT) return -1;
    if (mode == BZ_PAD_EDGE || size <= 1) return at < 0 ? 0 : size - 1;
    const int64_t period = mode == BZ_PAD_WRAP ? size : 2 * size - 2;
    const int64_t phase = at % period + (at % period < 0 ? period : 0);
    return phase < size ? phase : period - phase;
}

// The row of the input that a row of the result comes from, or NULL.
static const char *source_row(const bz_cpu_call *call, int64_t row, int64_t element_size) {
    const bz_cpu_step *step = call->step;
    int64_t position = 0;
    for (int axis = step->shape.rank - 2; axis >= 0; row /= step->shape.dims[axis--]) {
        const int64_t at = source(step, axis, row % step->shape.dims[axis]);
        if (at < 0) return NULL;
        position += at * step->in[0].strides[axis];
    }
    return (const char *)bz_cpu_array(call, 0) + position * element_size;
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_matrix result = bz_cpu_tile_for(thread, bz_cpu_moved_kind(step), block);
    const int64_t size = (int64_t)brazen_dtype_size(result.dtype),
                  end = block.column + block.columns;
    const int last = step->shape.rank - 1;
    char fill[sizeof(int64_t)], *to = result.data;
    bz_store_float(result.dtype, fill, 0, step->params.fill);
    for (int64_t row = block.row; row < block.row + block.rows; row++) {
        const char *from = source_row(call, row, size);
        for (int64_t column = block.column, count; column < end;
             column += count, to += count * size) {
            const int64_t at = from ? source(step, last, column) : -1;
            const bool is_inside = at >= 0 && at == column - step->params.pad_before[last];
            count = is_inside ? bz_min(end - column, step->in[0].width - at) : 1;
            memcpy(to, at < 0 ? fill : from + at * size, (size_t)(count * size));
        }
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, run_block); }

const bz_cpu_op bz_cpu_pad = {.name = "Pad",
                              .operands = 1,
                              .check = check,
                              .takes_doubles = true,
                              .prepare = prepare,
                              .run = run};
