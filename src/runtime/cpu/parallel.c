// Dividing a step's work between threads.
//
// One team lasts a whole run. Its first thread goes through the steps and opens a round for each
// piece of work, which ends when its tasks are done. So a thread that another process has displaced
// holds nobody up between tasks, as it would at a barrier.
//
// Tasks are numbered on through all the rounds. So opening a round resets nothing, and a thread
// that comes late finds the numbers that it knows of taken.
#include "base/threads.h"
#include "runtime/cpu/step.h"

#define DISMISSED (-1)

struct bz_cpu_team {
    bz_cpu_thread *threads;
    int size;
    void (*lead)(bz_cpu_team *, void *);
    void *argument;

    // The round. Only a thread that has taken one of its tasks may read more than its numbers.
    _Alignas(64) atomic_int_fast64_t first_task, end_task;
    const bz_cpu_call *call;
    bz_cpu_task *task;
    const void *job;

    _Alignas(64) atomic_int_fast64_t done_tasks;
};

// Takes the next of the tasks [first, end), which are `owner`'s, or gives `end`.
static int64_t take_task(bz_cpu_thread *owner, int64_t first, int64_t end) {
    int_fast64_t next = atomic_load_explicit(&owner->next_task, memory_order_relaxed);
    while (bz_max(next, first) < end)
        if (atomic_compare_exchange_weak(&owner->next_task, &next, bz_max(next, first) + 1))
            return bz_max(next, first);
    return end;
}

static void take_tasks(bz_cpu_team *team, int self, int64_t first, int64_t count) {
    bz_cpu_thread *const thread = &team->threads[self];
    thread->holds = -1;
    for (int i = 0, owner = self; i < team->size; i++) {
        const int64_t start = first + bz_ceil_div(count * owner, team->size);
        const int64_t end = first + bz_ceil_div(count * (owner + 1), team->size);
        int64_t done = 0;
        for (int64_t task; (task = take_task(&team->threads[owner], start, end)) < end; done++) {
            thread->is_at_last_task = task + 1 == end;
            team->task(team->call, thread, team->job, task - first);
        }
        if (done && atomic_fetch_add(&team->done_tasks, done) + done == first + count) return;
        if (++owner == team->size) owner = 0;
    }
}

static void follow(bz_cpu_team *team, int self) {
    int spins = 0;
    for (int64_t last = 0, end; (end = team->end_task) != DISMISSED;) {
        if (end == last) {
            bz_wait_a_little(&spins);
            continue;
        }
        const int64_t first = team->first_task; // if it is a later round's, it is not below `end`
        if (first < end) take_tasks(team, self, first, end - first);
        last = end;
        spins = 0;
    }
}

static void take_part(void *job, int member) {
    bz_cpu_team *team = job;
    if (member == 0) {
        team->lead(team, team->argument);
        team->end_task = DISMISSED;
    } else {
        follow(team, member);
    }
}

void bz_cpu_lead_team(bz_cpu_thread *threads, int size, void (*lead)(bz_cpu_team *, void *),
                      void *argument) {
    for (int i = 0; i < size; i++)
        atomic_store_explicit(&threads[i].next_task, 0, memory_order_relaxed);
    bz_work_as_team(size, take_part, &(bz_cpu_team){threads, size, lead, argument});
}

void bz_cpu_parallel(const bz_cpu_call *call, int64_t count, bz_cpu_task *task, const void *job) {
    bz_cpu_team *team = call->team;
    if (team->size == 1 || count <= 1) {
        team->threads->holds = -1;
        for (int64_t index = 0; index < count; index++) {
            team->threads->is_at_last_task = index + 1 == count;
            task(call, team->threads, job, index);
        }
        return;
    }
    const int64_t first = team->end_task;
    team->call = call, team->task = task, team->job = job;
    atomic_store_explicit(&team->first_task, first, memory_order_relaxed);
    atomic_store_explicit(&team->end_task, first + count, memory_order_release);
    take_tasks(team, 0, first, count);
    for (int spins = 0; team->done_tasks != first + count;) bz_wait_a_little(&spins);
}

bz_cpu_span bz_cpu_next_weights(const bz_cpu_call *call, const bz_cpu_thread *thread) {
    enum { FURTHEST = 4 }; // steps ahead
    const bz_cpu_habits *habits = thread->habits;
    const int64_t end = bz_min(habits->step_count, call->step_index + 1 + FURTHEST);
    for (int i = call->step_index + 1; i < end; i++)
        if (habits->first_weights[i].bytes) return habits->first_weights[i];
    return (bz_cpu_span){0};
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
