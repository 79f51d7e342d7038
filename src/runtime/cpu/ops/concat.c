// Concat. With one row for each `a`, the operands lie side by side in the result.
#include "runtime/cpu/step.h"

static bool check(const bz_cpu_step *step) {
    const int64_t *out = step->shape.dims;
    if (step->shape.rank != 3) return false;
    int64_t left = out[1];
    for (int i = 0; i < step->main_count; i++) {
        const brazen_shape *shape = &step->in[i].shape;
        left -= shape->dims[1];
        if (shape->rank != 3 || shape->dims[0] != out[0] || shape->dims[2] != out[2] || left < 0)
            return false;
    }
    return left == 0;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    step->width = bz_elements_between(step->shape, 1, 3);
    for (int i = 0; i < step->main_count; i++)
        bz_cpu_set_width(&step->in[i], bz_elements_between(step->in[i].shape, 1, 3));
    return true;
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_matrix result = bz_cpu_room_for(call, thread, bz_cpu_moved_kind(step), block);
    const int64_t end = block.column + block.columns;
    int64_t start = 0;
    for (const bz_cpu_view *part = step->in; start < end; start += part++->width) {
        const int64_t first = bz_max(start, block.column);
        const int64_t columns = bz_min(start + part->width, end) - first;
        if (columns > 0)
            bz_cpu_read(call, part, (bz_cpu_block){block.row, block.rows, first - start, columns},
                        bz_cpu_shifted(result, 0, first - block.column));
    }
    bz_cpu_finish_room(call, thread, block, result);
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, run_block); }

static void feed(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    const int64_t columns = bz_min(block.columns, BZ_CPU_BLOCK), rows = BZ_CPU_BLOCK / columns;
    for (int64_t i = 0; i < block.rows; i += rows)
        for (int64_t j = 0; j < block.columns; j += columns)
            run_block(call, thread, NULL,
                      (bz_cpu_block){block.row + i, bz_min(rows, block.rows - i), block.column + j,
                                     bz_min(columns, block.columns - j)});
}

const bz_cpu_op bz_cpu_concat = {.name = "Concat",
                                 .operands = BZ_CPU_ANY,
                                 .check = check,
                                 .takes_doubles = true,
                                 .prepare = prepare,
                                 .run = run,
                                 .feed = feed};
