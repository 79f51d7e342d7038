// Loads CPU plans and runs their steps.
#include "runtime/cpu/executor.h"

#include "base/clock.h"
#include "base/processors.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FEW_WEIGHTS (1 << 18) // one thread packs fewer than this

typedef struct {
    const bz_plan *plan;
    bz_arena arena;
    bz_cpu_step *steps;
    float *packed;
    int64_t shared_floats, thread_floats; // the most that any step needs
} cpu_program;

typedef struct {
    const cpu_program *program;
    char *arena;
    void **buffers;
    float *shared, *private;
    bz_cpu_thread *threads;
    int thread_count;
    atomic_int step_fault; // of the step that is running
    bz_fault first_fault;
} cpu_state;

// Large blocks ask for huge pages, which save page faults at load and TLB misses in every run.
static void *allocate(int64_t count, size_t size) {
    enum { HUGE_PAGE = 2 << 20 };
    size_t bytes;
    void *memory;
    if (__builtin_mul_overflow(bz_max(count, 1), size, &bytes) || bytes > (size_t)BZ_MAX_ELEMENTS ||
        posix_memalign(&memory, bytes < HUGE_PAGE ? BZ_BUFFER_ALIGNMENT : HUGE_PAGE, bytes) != 0)
        return NULL;
    bz_ask_for_huge_pages(memory, bytes);
    return memory;
}

static void destroy(void *opaque) {
    cpu_state *state = opaque;
    if (!state) return;
    free(state->arena);
    free(state->buffers);
    free(state->shared);
    free(state->private);
    free(state->threads);
    free(state);
}

// A state without `for_runs` is enough to pack weights.
static cpu_state *new_state(const cpu_program *program, int threads, bool for_runs) {
    const bz_plan *plan = program->plan;
    cpu_state *state = calloc(1, sizeof *state);
    if (!state) return NULL;
    const int64_t own = BZ_CPU_TILE_FLOATS + BZ_CPU_TERM_FLOATS + program->thread_floats;
    state->program = program;
    state->thread_count = threads > 0 ? threads : bz_default_threads();
    state->arena = allocate(for_runs ? plan->arena_bytes : 0, 1);
    state->shared = allocate(for_runs ? program->shared_floats : 0, sizeof(float));
    state->buffers = allocate(plan->buffer_count, sizeof(void *));
    state->private = allocate(own, sizeof(float) * (size_t)state->thread_count);
    state->threads = allocate(state->thread_count, sizeof(bz_cpu_thread));
    if (!state->arena || !state->shared || !state->buffers || !state->private || !state->threads) {
        destroy(state);
        return NULL;
    }
    for (int i = 0; i < state->thread_count; i++) {
        bz_cpu_thread *thread = &state->threads[i];
        thread->tile = state->private + i * own;
        thread->terms = thread->tile + BZ_CPU_TILE_FLOATS;
        thread->scratch = thread->terms + BZ_CPU_TERM_FLOATS;
    }
    for (int i = 0; i < plan->buffer_count; i++) {
        const bz_buffer *buffer = &plan->buffers[i];
        state->buffers[i] = buffer->home == BZ_IN_ARENA && for_runs ? state->arena + buffer->index
                                                                    : (void *)buffer->data;
    }
    return state;
}

static bz_cpu_call call_of(cpu_state *state, bz_cpu_team *team, int index) {
    const bz_cpu_step *step = &state->program->steps[index];
    float *packed = step->packed ? step->packed : state->shared + step->shared_floats;
    return (bz_cpu_call){.step = step,
                         .buffers = state->buffers,
                         .packed = packed,
                         .shared = state->shared,
                         .threads = state->threads,
                         .thread_count = state->thread_count,
                         .team = team,
                         .fault = &state->step_fault};
}

void bz_cpu_note_fault(const bz_cpu_call *call, bz_fault_kind kind) {
    int noted = atomic_load(call->fault);
    while (noted < (int)kind && !atomic_compare_exchange_weak(call->fault, &noted, (int)kind))
        continue;
}

static void unload(void *opaque) {
    cpu_program *program = opaque;
    if (!program) return;
    bz_arena_free(&program->arena);
    free(program->packed);
    free(program);
}

static bool packs_once(const bz_cpu_step *step) {
    for (int i = 1; i < step->main_count; i++)
        if (!step->in[i].constant) return false;
    return step->op->pack != NULL;
}

static brazen_status prepare_step(cpu_program *program, int index, brazen_error *err) {
    const bz_plan *plan = program->plan;
    bz_cpu_step *step = &program->steps[index];
    BZ_TRY(bz_cpu_parse_step(plan, plan->steps[index].body, &program->arena, step, err));
    step->width = step->shape.rank ? step->shape.dims[step->shape.rank - 1] : 1;
    step->short_epilogue = bz_cpu_match_short_epilogue(step);
    step->details = bz_alloc(&program->arena, 1, step->op->details_size);
    if (step->details && step->op->link) BZ_TRY(step->op->link(step, err));
    if (!step->details || (step->op->prepare && !step->op->prepare(step, &program->arena)) ||
        step->packed_floats > BZ_MAX_ELEMENTS)
        return bz_out_of_memory(err);
    for (int i = step->main_count; i < step->in_count + step->out_count; i++)
        bz_cpu_set_width(&step->in[i], step->width);
    program->shared_floats = bz_max(
        program->shared_floats, step->shared_floats + (packs_once(step) ? 0 : step->packed_floats));
    program->thread_floats = bz_max(program->thread_floats, step->thread_floats);
    return BRAZEN_OK;
}

// Checking and packing bring a file's pages into this process, where they would count twice.
static void drop_pages(const bz_buffer *buffer) {
    if (buffer->is_mapped) bz_drop_pages((bz_bytes){buffer->data, (size_t)buffer->bytes});
}

static void pack_steps(bz_cpu_team *team, void *argument) {
    cpu_state *state = argument;
    const cpu_program *program = state->program;
    const bz_buffer *buffers = program->plan->buffers;
    for (int i = 0; i < program->plan->buffer_count; i++) drop_pages(&buffers[i]);
    float *next = program->packed;
    for (int i = 0; i < program->plan->step_count; i++) {
        bz_cpu_step *step = &program->steps[i];
        if (!packs_once(step)) continue;
        step->packed = next;
        next += step->packed_floats;
        const bz_cpu_call call = call_of(state, team, i);
        step->op->pack(&call);
        drop_pages(&buffers[step->in[1].buffer]);
    }
}

static brazen_status pack_weights(cpu_program *program, int threads, brazen_error *err) {
    int64_t floats = 0;
    for (int i = 0; i < program->plan->step_count && floats <= BZ_MAX_ELEMENTS; i++)
        if (packs_once(&program->steps[i])) floats += program->steps[i].packed_floats;
    program->packed = allocate(floats, sizeof(float));
    cpu_state *state =
        program->packed ? new_state(program, floats < FEW_WEIGHTS ? 1 : threads, false) : NULL;
    if (!state) return bz_out_of_memory(err);
    bz_cpu_lead_team(state->thread_count, pack_steps, state);
    destroy(state);
    return BRAZEN_OK;
}

static brazen_status build_program(cpu_program *program, const bz_cpu_kernels *kernels, int threads,
                                   brazen_error *err) {
    const int64_t cache_floats = bz_cpu_cache_floats();
    program->steps = BZ_NEW(&program->arena, bz_cpu_step, program->plan->step_count);
    if (!program->steps) return bz_out_of_memory(err);
    for (int i = 0; i < program->plan->step_count; i++) {
        program->steps[i].kernels = kernels;
        program->steps[i].cache_floats = cache_floats;
        const brazen_status status = prepare_step(program, i, err);
        if (status == BRAZEN_BAD_FILE)
            return bz_prefix(err, status, "step %d of the CPU plan is damaged", i);
        BZ_TRY(status);
    }
    return pack_weights(program, threads, err);
}

brazen_status bz_cpu_load(const bz_plan *plan, const bz_cpu_kernels *kernels, int threads,
                          void **out, brazen_error *err) {
    *out = NULL;
    cpu_program *program = calloc(1, sizeof *program);
    if (!program) return bz_out_of_memory(err);
    program->plan = plan;
    const brazen_status status = build_program(program, kernels, threads, err);
    if (status == BRAZEN_OK) *out = program;
    else unload(program);
    return status;
}

static bool accepts(const bz_plan *plan, const bz_device *device) {
    return device->ordinal < 0 && strcmp(plan->target, "cpu") == 0 &&
           plan->version == BZ_CPU_PLAN_VERSION;
}

static brazen_status load(const bz_plan *plan, const bz_device *device, void **program,
                          brazen_error *err) {
    return bz_cpu_load(plan, bz_cpu_supported_kernels(0), device->threads, program, err);
}

static brazen_status create(void *program, int threads, void **state, brazen_error *err) {
    *state = new_state(program, threads, true);
    return *state ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status bind_tensors(cpu_state *state, const bz_run *run, brazen_error *err) {
    const bz_plan *plan = state->program->plan;
    for (int i = 0; i < plan->buffer_count; i++) {
        const bz_buffer *buffer = &plan->buffers[i];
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
} stretch;

static void lead_steps(bz_cpu_team *team, void *argument) {
    const stretch *steps = argument;
    for (int i = steps->first; i < steps->end; i++) {
        const double start = steps->least_ms ? bz_seconds() : 0;
        const bz_cpu_call call = call_of(steps->state, team, i);
        if (call.step->op->pack && !call.step->packed) call.step->op->pack(&call);
        bz_cpu_stage_arrays(&call);
        call.step->op->run(&call);
        const bz_fault_kind kind = (bz_fault_kind)atomic_exchange(call.fault, BZ_NO_FAULT);
        if (kind && !steps->state->first_fault.kind)
            steps->state->first_fault = (bz_fault){kind, i};
        if (steps->least_ms)
            steps->least_ms[i] = fmin(steps->least_ms[i], 1e3 * (bz_seconds() - start));
    }
}

static brazen_status run_steps(cpu_state *state, const bz_run *run, int first, int end,
                               double *least_ms, brazen_error *err) {
    BZ_TRY(bind_tensors(state, run, err));
    bz_cpu_lead_team(state->thread_count, lead_steps, &(stretch){state, first, end, least_ms});
    return BRAZEN_OK;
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
    cpu_state *state = opaque;
    BZ_TRY(bind_tensors(state, run, err));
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
    .load = load,
    .unload = unload,
    .create = create,
    .destroy = destroy,
    .run = run_all,
    .take_fault = take_fault,
    .run_step = run_step,
    .read = read_buffer,
    .time = time_runs,
    .time_steps = time_steps,
};
