// Norm and Softmax, which work on whole rows.
#include "runtime/cpu/step.h"

static bool check(const bz_cpu_step *step) { return bz_cpu_shapes_match(step, "RN -> RN"); }

static int64_t rows_in_task(const bz_cpu_step *step) { return bz_max(1, 4096 / step->width); }

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_reserve(&step->thread_floats, rows_in_task(step) * step->width);
    return true;
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *is_softmax,
                     int64_t index) {
    const bz_cpu_step *step = call->step;
    const int64_t rows = rows_in_task(step), width = step->width;
    const bz_cpu_block block = {index * rows, bz_min(rows, step->shape.dims[0] - index * rows), 0,
                                width};
    const bz_cpu_matrix x = bz_cpu_read_floats(call, &step->in[0], block, thread->scratch);
    for (int64_t row = 0; row < block.rows; row++) {
        float *const to = thread->scratch + row * width;
        const float *const from = bz_cpu_shifted(x, row, 0).data;
        if (*(const bool *)is_softmax) step->kernels->softmax(to, from, width);
        else
            step->kernels->norm(to, from, width, step->params.centred, (float)step->params.epsilon);
    }
    bz_cpu_finish(call, thread, block, bz_cpu_float_rows(thread->scratch, width));
}

static void run(const bz_cpu_call *call, bool is_softmax) {
    bz_cpu_parallel(call, bz_ceil_div(call->step->shape.dims[0], rows_in_task(call->step)),
                    run_task, &is_softmax);
}
static void run_norm(const bz_cpu_call *call) { run(call, false); }
static void run_softmax(const bz_cpu_call *call) { run(call, true); }

const bz_cpu_op bz_cpu_norm = {
    .name = "Norm", .operands = 1, .check = check, .prepare = prepare, .run = run_norm};
const bz_cpu_op bz_cpu_softmax = {
    .name = "Softmax", .operands = 1, .check = check, .prepare = prepare, .run = run_softmax};
