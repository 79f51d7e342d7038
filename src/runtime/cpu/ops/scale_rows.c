// ScaleRows: rows brought to the range of 8-bit levels, each by a scale of its own.
#include "runtime/cpu/step.h"

#include "base/extremes.h"

#include <math.h>

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "RN N N -> RW") &&
           step->shape.dims[1] == step->in[0].shape.dims[1] + BZ_EXPONENT_COLUMNS;
}

static int64_t rows_in_task(const bz_cpu_step *step) { return bz_max(1, 16384 / step->width); }

// A thread has the result's rows, and then a row each of x, the means and the factors.
static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_reserve(&step->thread_floats, (rows_in_task(step) + 3) * step->width);
    return true;
}

static void scale_row(float *to, const float *x, const float *means, const float *factors,
                      int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) to[i] = (x[i] - means[i]) * factors[i];
    const float peak = bz_peak(to, count);
    const float exponent = bz_row_exponent(peak), inverse = exp2f(-exponent / BZ_EXPONENT_STEPS);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) to[i] *= inverse;
    for (int i = 0; i < BZ_EXPONENT_COLUMNS; i++) to[count + i] = exponent;
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_op_params *params = &step->params;
    const int64_t rows = rows_in_task(step), width = step->width,
                  count = width - BZ_EXPONENT_COLUMNS;
    const bz_cpu_block block = {index * rows, bz_min(rows, step->shape.dims[0] - index * rows), 0,
                                width};
    float *const room = thread->scratch + rows * width;
    const bz_cpu_block first = {0, 1, 0, count};
    const float *means = bz_cpu_read_floats(call, &step->in[1], first, room + width).data;
    const float *factors = bz_cpu_read_floats(call, &step->in[2], first, room + 2 * width).data;
    for (int64_t row = 0; row < block.rows; row++) {
        const bz_cpu_block one = {block.row + row, 1, 0, count};
        const float *x = bz_cpu_read_floats(call, &step->in[0], one, room).data;
        if (params->normalize_input) {
            step->kernels->norm(room, x, count, params->centred, (float)params->epsilon);
            x = room;
        }
        scale_row(thread->scratch + row * width, x, means, factors, count);
    }
    bz_cpu_finish(call, thread, block, bz_cpu_float_rows(thread->scratch, width));
}

static void run(const bz_cpu_call *call) {
    bz_cpu_parallel(call, bz_ceil_div(call->step->shape.dims[0], rows_in_task(call->step)),
                    run_task, NULL);
}

const bz_cpu_op bz_cpu_scale_rows = {
    .name = "ScaleRows", .operands = 3, .check = check, .prepare = prepare, .run = run};
