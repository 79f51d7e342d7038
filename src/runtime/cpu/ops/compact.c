// Compact, a row at a time and in place: a place is never written ahead of the truth that it is
// for.
#include "runtime/cpu/step.h"

#include <string.h>

static bool check(const bz_cpu_step *step) { return bz_cpu_shapes_match(step, "RN -> RN"); }

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_reserve(&step->thread_floats, 2 * step->width);
    return true;
}

static void run_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job, int64_t row) {
    (void)job;
    const bz_cpu_block block = {row, 1, 0, call->step->width};
    int64_t *const numbers = (int64_t *)thread->scratch, count = 0;
    const bz_cpu_matrix matrix = {BRAZEN_I64, numbers, block.columns, 1};
    bz_cpu_read(call, &call->step->in[0], block, matrix);
    for (int64_t i = 0; i < block.columns; i++)
        if (numbers[i]) numbers[count++] = i;
    memset(numbers + count, 0, (size_t)(block.columns - count) * sizeof *numbers);
    bz_cpu_finish(call, thread, block, matrix);
}

static void run(const bz_cpu_call *call) {
    bz_cpu_parallel(call, call->step->shape.dims[0], run_row, NULL);
}

const bz_cpu_op bz_cpu_compact = {
    .name = "Compact", .operands = 1, .check = check, .prepare = prepare, .run = run};
