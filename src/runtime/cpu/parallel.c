// Dividing a step's work between threads.
#include "runtime/cpu/step.h"

#include <omp.h>

void bz_cpu_parallel(const bz_cpu_call *call, int64_t count, bz_cpu_task *task, const void *job) {
    bz_cpu_thread *const threads = call->threads;
    const int team = call->thread_count;
    if (team == 1 || count <= 1) {
        threads[0].holds = -1;
        for (int64_t index = 0; index < count; index++) task(call, threads, job, index);
        return;
    }
    for (int i = 0; i < team; i++) {
        atomic_store_explicit(&threads[i].next_task, count * i / team, memory_order_relaxed);
        threads[i].end_task = count * (i + 1) / team;
        threads[i].holds = -1;
    }
    // The team keeps its size, since libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(team)
    {
        const int self = omp_get_thread_num();
        for (int i = 0; i < team; i++) {
            bz_cpu_thread *owner = &threads[(self + i) % team];
            while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) <
                   owner->end_task) {
                const int64_t index =
                    atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed);
                if (index < owner->end_task) task(call, &threads[self], job, index);
            }
        }
    }
}

typedef struct {
    int64_t rows, columns, block_rows, block_columns, across;
    bz_cpu_block_task *task;
    const void *job;
} block_grid;

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      int64_t index) {
    const block_grid *grid = job;
    const int64_t row = index / grid->across * grid->block_rows;
    const int64_t column = index % grid->across * grid->block_columns;
    grid->task(call, thread, grid->job,
               (bz_cpu_block){row, bz_min(grid->block_rows, grid->rows - row), column,
                              bz_min(grid->block_columns, grid->columns - column)});
}

void bz_cpu_each_block(const bz_cpu_call *call, int64_t rows, int64_t columns, int64_t widest,
                       bz_cpu_block_task *task, const void *job) {
    if (rows == 0 || columns == 0) return;
    block_grid grid = {.rows = rows, .columns = columns, .task = task, .job = job};
    grid.block_columns = bz_min(columns, bz_min(widest, BZ_CPU_BLOCK));
    grid.block_rows = BZ_CPU_BLOCK / grid.block_columns;
    grid.across = bz_ceil_div(columns, grid.block_columns);
    bz_cpu_parallel(call, bz_ceil_div(rows, grid.block_rows) * grid.across, run_block, &grid);
}

void bz_cpu_each_result_block(const bz_cpu_call *call, bz_cpu_block_task *task) {
    const bz_cpu_step *step = call->step;
    bz_cpu_each_block(call, bz_elements(step->shape) / step->width, step->width, BZ_CPU_BLOCK, task,
                      step->details);
}
