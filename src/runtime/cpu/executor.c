// The CPU's executor: runs a program's steps in a workspace.
#include "base/clock.h"
#include "base/processors.h"
#include "runtime/cpu/chain.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/noted_range.h"
#include "runtime/cpu/program.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const bz_cpu_program *program;
    bz_cpu_workspace *workspace;
    atomic_int step_fault; // of the step that is running
    bz_cpu_noted_range range;
    bz_fault first_fault;
    char *habits; // a bz_cpu_habits for each thread
    void *buffers[];
} cpu_state;

static bool accepts(const bz_plan *plan, const bz_device *device) {
    return bz_code_runs_on(&plan->target, &device->target) && plan->version == BZ_CPU_PLAN_VERSION;
}

static brazen_status allocate_weights(const bz_device *device, size_t bytes, uint64_t *address,
                                      brazen_error *err) {
    (void)device;
    *address = (uintptr_t)bz_cpu_allocate((int64_t)bytes, 1);
    return *address ? BRAZEN_OK : bz_out_of_memory(err);
}

static void free_weights(const bz_device *device, uint64_t address) {
    (void)device;
    free(bz_cpu_pointer(address));
}

static brazen_status load(const bz_plan *plan, bz_weight_lease *weights, void **program,
                          brazen_error *err) {
    return bz_cpu_load(plan, bz_cpu_supported_kernels(0), weights, program, err);
}

static brazen_status create_workspace(const bz_device *device, void **out, brazen_error *err) {
    bz_cpu_workspace *workspace = *out = calloc(1, sizeof *workspace);
    if (!workspace) return bz_out_of_memory(err);
    workspace->thread_count = device->threads > 0 ? device->threads : bz_default_threads();
    return BRAZEN_OK;
}

static void destroy_workspace(void *workspace) {
    bz_cpu_empty_workspace(workspace);
    free(workspace);
}

// No run on the CPU is queued.
static brazen_status wait_for_runs(void *workspace, brazen_error *err) {
    (void)workspace, (void)err;
    return BRAZEN_OK;
}

static brazen_status make_room(bz_cpu_workspace *workspace, const bz_cpu_program *program,
                               brazen_error *err) {
    return bz_cpu_fit_workspace(workspace, program->plan->arena_bytes, program->shared_floats,
                                program->thread_floats)
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

// In whole cache lines, since each thread writes its own.
static size_t habits_size(const bz_plan *plan) {
    const size_t bytes = sizeof(bz_cpu_habits) + (size_t)plan->step_count * sizeof(bz_cpu_span);
    return (size_t)bz_round_up((int64_t)bytes, 64) + 64;
}

static brazen_status create(void *opaque, void *workspace, void **out, brazen_error *err) {
    const bz_cpu_program *program = opaque;
    *out = NULL;
    BZ_TRY(make_room(workspace, program, err));
    const size_t bytes = (size_t)program->plan->buffer_count * sizeof(void *);
    const size_t threads = (size_t)((const bz_cpu_workspace *)workspace)->thread_count;
    cpu_state *state = *out =
        calloc(1, sizeof *state + bytes + threads * habits_size(program->plan));
    if (!state) return bz_out_of_memory(err);
    state->habits = (char *)state->buffers + bytes;
    state->program = program;
    state->workspace = workspace;
    memcpy(state->buffers, program->constants, bytes);
    return BRAZEN_OK;
}

// Another plan may have moved the arena since the last run.
static brazen_status bind_tensors(cpu_state *state, const bz_run *run, brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    BZ_TRY(make_room(state->workspace, state->program, err));
    for (int i = 0; i < plan->buffer_count; i++) {
        const bz_buffer *buffer = &plan->buffers[i];
        if (buffer->home == BZ_IN_ARENA)
            state->buffers[i] = (char *)state->workspace->arena.data + buffer->index;
        if (buffer->home != BZ_IN_INPUT && buffer->home != BZ_IN_OUTPUT) continue;
        const brazen_tensor *tensor =
            &(buffer->home == BZ_IN_INPUT ? run->inputs : run->outputs)[buffer->index];
        if (tensor->memory != BRAZEN_HOST)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "a tensor is in GPU memory, but the context runs on the CPU");
        state->buffers[i] = tensor->data;
    }
    return BRAZEN_OK;
}

typedef struct {
    cpu_state *state;
    int first, end;
    double *least_ms; // each step's least time so far, or NULL
    brazen_status status;
    brazen_error *err;
} stretch;

static void begin_step(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    if (step->op->pack && !step->packed) step->op->pack(call);
    bz_cpu_stage_arrays(call);
    bz_cpu_begin_range(call);
    bz_cpu_run_column_links(call);
    if (step->op->begin) step->op->begin(call);
}

static brazen_status run_one_step(cpu_state *state, bz_cpu_team *team, int index, bool is_fed,
                                  brazen_error *err) {
    const bz_cpu_step *step = &state->program->steps[index];
    bz_cpu_call call = bz_cpu_call_in(state->workspace, step, state->buffers, team), feeder;
    bool has_read_file = false;
    call.step_index = index;
    call.fault = &state->step_fault;
    call.range = &state->range;
    call.has_read_file = &has_read_file;
    call.notes_overflow = bz_guards_against_overflow(state->program->plan);
    if (is_fed) {
        feeder = call;
        feeder.step = step->feeder;
        feeder.packed = step->feeder->packed;
        feeder.shared += step->feeder_shared_at;
        begin_step(&feeder);
        call.feeder = &feeder;
    }
    begin_step(&call);
    step->op->run(&call);
    const bz_fault_kind kind = (bz_fault_kind)atomic_exchange(call.fault, BZ_NO_FAULT);
    if (kind && !state->first_fault.kind) state->first_fault = (bz_fault){kind, index};
    for (int i = 1; has_read_file && i < step->main_count; i++)
        BZ_TRY(bz_unless_changed((bz_bytes){state->buffers[step->in[i].buffer]}, BRAZEN_OK, err));
    return BRAZEN_OK;
}

static bool feeds_next(const cpu_state *state, bz_cpu_team *team, int index) {
    const bz_cpu_step *step = &state->program->steps[index];
    if (!step[1].feeder) return false;
    if (!step->op->declines_to_feed) return true;
    const bz_cpu_call call = bz_cpu_call_in(state->workspace, step, state->buffers, team);
    return !step->op->declines_to_feed(&call);
}

static void lead_steps(bz_cpu_team *team, void *argument) {
    stretch *steps = argument;
    for (int i = steps->first; i < steps->end && steps->status == BRAZEN_OK; i++) {
        const bool feeds = i + 1 < steps->end && feeds_next(steps->state, team, i);
        if (feeds && steps->least_ms) steps->least_ms[i] = 0;
        i += feeds;
        const double start = steps->least_ms ? bz_seconds() : 0;
        steps->status = run_one_step(steps->state, team, i, feeds, steps->err);
        if (steps->least_ms)
            steps->least_ms[i] = fmin(steps->least_ms[i], 1e3 * (bz_seconds() - start));
    }
}

static brazen_status run_steps(cpu_state *state, const bz_run *run, int first, int end,
                               double *least_ms, brazen_error *err) {
    if (first == 0) BZ_TRY(bind_tensors(state, run, err));
    stretch steps = {state, first, end, least_ms, .err = err};
    const bz_cpu_workspace *workspace = state->workspace;
    const bz_plan *plan = state->program->plan;
    for (int i = 0; i < workspace->thread_count; i++) {
        bz_cpu_habits *habits = (bz_cpu_habits *)(state->habits + (size_t)i * habits_size(plan));
        habits->latest_step = -1;
        habits->step_count = plan->step_count;
        workspace->threads[i].habits = habits;
    }
    bz_cpu_lead_team(workspace->threads, workspace->thread_count, lead_steps, &steps);
    return steps.status;
}

static brazen_status run_all(void *opaque, const bz_run *run, brazen_error *err) {
    cpu_state *state = opaque;
    return run_steps(state, run, 0, state->program->plan->step_count, NULL, err);
}

static bz_fault take_fault(void *opaque) {
    cpu_state *state = opaque;
    const bz_fault fault = state->first_fault;
    state->first_fault = (bz_fault){BZ_NO_FAULT};
    return fault;
}

static brazen_status run_step(void *state, const bz_run *run, int step, brazen_error *err) {
    return run_steps(state, run, step, step + 1, NULL, err);
}

static brazen_status read_buffer(void *opaque, const bz_run *run, int buffer, void *to,
                                 brazen_error *err) {
    (void)run, (void)err; // its first step has bound the tensors
    const cpu_state *state = opaque;
    const size_t bytes = (size_t)state->program->plan->buffers[buffer].bytes;
    if (bytes) memcpy(to, state->buffers[buffer], bytes);
    return BRAZEN_OK;
}

static brazen_status time_runs(void *state, const bz_run *run, bool with_copies, int count,
                               double *milliseconds, brazen_error *err) {
    (void)with_copies;
    for (int i = 0; i < count; i++) {
        const double start = bz_seconds();
        BZ_TRY(run_all(state, run, err));
        milliseconds[i] = 1e3 * (bz_seconds() - start);
    }
    return BRAZEN_OK;
}

// The CPU copies nothing, and its runs end before their calls do.
static brazen_status trace_runs(void *state, const bz_run *run, bool with_copies, int in_flight,
                                int count, bz_run_trace *traces, brazen_error *err) {
    (void)with_copies, (void)in_flight;
    const double origin = bz_seconds();
    for (int i = 0; i < count; i++) {
        const double start = 1e3 * (bz_seconds() - origin);
        BZ_TRY(run_all(state, run, err));
        const double end = 1e3 * (bz_seconds() - origin);
        traces[i] = (bz_run_trace){{start, end}, {start, start}, {start, end}, {end, end}};
    }
    return BRAZEN_OK;
}

// Each step's least time in whole runs, so that it meets the caches as it usually does.
static brazen_status time_steps(void *opaque, const bz_run *run, double *milliseconds,
                                brazen_error *err) {
    enum { FEWEST_RUNS = 3, MOST_RUNS = 50 };
    cpu_state *state = opaque;
    const int count = state->program->plan->step_count;
    for (int i = 0; i < count; i++) milliseconds[i] = INFINITY;
    const double deadline = bz_seconds() + 2;
    for (int runs = 0; runs < FEWEST_RUNS || (runs < MOST_RUNS && bz_seconds() < deadline); runs++)
        BZ_TRY(run_steps(state, run, 0, count, milliseconds, err));
    return BRAZEN_OK;
}

const bz_executor bz_cpu_executor = {
    .accepts = accepts,
    .allocate_weights = allocate_weights,
    .free_weights = free_weights,
    .load = load,
    .unload = bz_cpu_unload,
    .create_workspace = create_workspace,
    .destroy_workspace = destroy_workspace,
    .wait = wait_for_runs,
    .create = create,
    .destroy = free,
    .run = run_all,
    .take_fault = take_fault,
    .run_step = run_step,
    .read = read_buffer,
    .time = time_runs,
    .trace = trace_runs,
    .time_steps = time_steps,
};
