// Dividing a step's work between threads.
//
// One team lasts a whole run. Its first thread goes through the steps and opens a round
// for each piece of work, and the others join the rounds that they are in time for. So a thread
// that another process has displaced holds nobody up between tasks, as it would at a barrier.
#include "base/threads.h"
#include "runtime/cpu/step.h"

#define DISMISSED (-2)

struct bz_cpu_team {
    _Alignas(64) atomic_int_fast64_t round; // odd while it is open
    const bz_cpu_call *call;
    bz_cpu_task *task;
    const void *job;
    void (*lead)(bz_cpu_team *, void *);
    void *argument;
    _Alignas(64) atomic_int busy; // how many of the others are in the round
};

static void take_tasks(const bz_cpu_team *team, int self) {
    const bz_cpu_call *call = team->call;
    for (int i = 0; i < call->thread_count; i++) {
        bz_cpu_thread *owner = &call->threads[(self + i) % call->thread_count];
        while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) < owner->end_task) {
            const int64_t index =
                atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed);
            if (index < owner->end_task) team->task(call, &call->threads[self], team->job, index);
        }
    }
}

static void follow(bz_cpu_team *team, int self) {
    int spins = 0;
    for (int64_t last = 0, round; (round = team->round) != DISMISSED;) {
        if (round == last || round % 2 == 0) {
            bz_wait_a_little(&spins);
            continue;
        }
        team->busy++;
        // Either the leader sees that this thread is busy, or this thread sees the round closed.
        if (team->round == round) take_tasks(team, self);
        team->busy--;
        last = round;
        spins = 0;
    }
}

static void take_part(void *job, int member) {
    bz_cpu_team *team = job;
    if (member == 0) {
        team->lead(team, team->argument);
        team->round = DISMISSED;
    } else {
        follow(team, member);
    }
}

void bz_cpu_lead_team(int threads, void (*lead)(bz_cpu_team *, void *), void *argument) {
    bz_work_as_team(threads, take_part, &(bz_cpu_team){.lead = lead, .argument = argument});
}

void bz_cpu_parallel(const bz_cpu_call *call, int64_t count, bz_cpu_task *task, const void *job) {
    bz_cpu_thread *const threads = call->threads;
    const int size = call->thread_count;
    if (size == 1 || count <= 1) {
        threads[0].holds = -1;
        for (int64_t index = 0; index < count; index++) task(call, threads, job, index);
        return;
    }
    for (int i = 0; i < size; i++) {
        atomic_store_explicit(&threads[i].next_task, count * i / size, memory_order_relaxed);
        threads[i].end_task = count * (i + 1) / size;
        threads[i].holds = -1;
    }
    bz_cpu_team *team = call->team;
    team->call = call, team->task = task, team->job = job;
    team->round++;
    take_tasks(team, 0);
    team->round++;
    for (int spins = 0; team->busy;) bz_wait_a_little(&spins);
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
