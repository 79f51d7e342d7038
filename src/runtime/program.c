#include "runtime/program.h"

#include <stdlib.h>

// Their order does not count.
static uint64_t digest_shapes(const brazen_tensor *inputs, int count) {
    uint64_t sum = 0;
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < inputs[i].shape.rank && axis < BRAZEN_MAX_RANK; axis++)
            sum += (uint64_t)inputs[i].shape.dims[axis] << 8 * axis;
    return sum;
}

bool bz_program_answers(const bz_program *program, const bz_plan_request *request,
                        const bz_plan *own, const brazen_engine *engine) {
    if (own) return program->stored == own || program->replaces == own;
    return program->shapes == digest_shapes(request->inputs, request->input_count) &&
           program->in_fp32 == request->in_fp32 && program->growth == request->growth &&
           request->input_count == program->plan.input_count &&
           bz_plan_answers(program->stored, request, engine);
}

size_t bz_program_own_bytes(const bz_program *program) {
    enum { STEP_BYTES = 32 << 10 }; // a step's records and marks, its code and its graph node
    return bz_unshared_bytes(&program->weights) +
           ((size_t)program->plan.step_count + 1) * STEP_BYTES;
}

static void destroy_program(bz_program *program) {
    if (program->loaded) bz_executor_for(&program->device)->unload(program->loaded);
    bz_end_lease(&program->weights);
    bz_free_plan(&program->plan);
    if (program->file.is_owned) brazen_engine_destroy(program->file.engine);
    free(program);
}

static bz_program *reuse_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const bz_plan *own) {
    bz_lock_briefly(&engine->lock);
    bz_program *program = engine->programs;
    while (program && !(program->device.ordinal == device->ordinal &&
                        bz_program_answers(program, request, own, engine)))
        program = program->next;
    if (program) program->users++;
    bz_unlock(&engine->lock);
    return program;
}

// Afterwards the program needs nothing of the file, which may change.
static brazen_status read_and_load(const brazen_engine *file, bz_program *program,
                                   brazen_error *err) {
    BZ_TRY(bz_unless_engine_changed(file, BRAZEN_OK, err));
    bz_plan *plan = &program->plan;
    BZ_TRY(bz_read_plan(&file->blobs, program->stored, plan, err));
    if (plan->vision_code.size) {
        plan->vision_code.data =
            bz_copy(&plan->arena, plan->vision_code.data, plan->vision_code.size);
        if (!plan->vision_code.data) return bz_out_of_memory(err);
    }
    return bz_executor_for(&program->device)->load(plan, &program->weights, &program->loaded, err);
}

// What one program is wanted for.
typedef struct {
    brazen_engine *engine;
    const bz_device *device;
    const bz_plan_request *request;
    const brazen_reporter *reporter;
} demand;

static brazen_status load_program(const demand *wanted, bz_program *program, brazen_error *err) {
    if (!program->stored) {
        BZ_TRY(bz_make_missing_plan(wanted->engine, wanted->device, wanted->request,
                                    wanted->reporter, &program->file, err));
        program->stored = &program->file.engine->plans[0];
        program->file.engine->blobs.is_transient = program->file.is_owned;
    }
    BZ_TRY(bz_progress(wanted->reporter, "loading the plan", 0, 0, err));
    const brazen_engine *file = program->file.engine ? program->file.engine : wanted->engine;
    BZ_TRY(bz_unless_engine_changed(file, read_and_load(file, program, err), err));
    program->shapes = digest_shapes(program->stored->inputs, program->stored->input_count);
    bz_publish_weights(&program->weights);
    bz_end_loading(&program->plan);
    if (program->file.is_owned) bz_close_engine_file(program->file.engine);
    return BRAZEN_OK;
}

// Without a `stored` plan, one is made.
static brazen_status new_program(const demand *wanted, const bz_plan *stored, bz_program **out,
                                 brazen_error *err) {
    bz_program *program = malloc(sizeof *program);
    if (!program) return bz_out_of_memory(err);
    *program = (bz_program){.users = 1,
                            .stored = stored,
                            .in_fp32 = wanted->request->in_fp32,
                            .growth = wanted->request->growth,
                            .device = *wanted->device,
                            .weights = {&wanted->engine->weights, &program->device}};
    const brazen_status status = load_program(wanted, program, err);
    if (status == BRAZEN_OK) *out = program;
    else destroy_program(program);
    return status;
}

// `flaw` completes "the plan ...".
static brazen_status replace_plan(demand wanted, const bz_plan *own, const char *flaw,
                                  bz_program **out, brazen_error *err) {
    const bz_plan_request same = {own->inputs, own->input_count, own->selection};
    wanted.request = &same;
    BZ_TRY(new_program(&wanted, NULL, out, err));
    (*out)->replaces = own;
    bz_note(wanted.reporter,
            "the plan for %s %s, so an untuned one stands in; `brazen build ENGINE` stores a tuned "
            "one",
            own->target.name, flaw);
    return BRAZEN_OK;
}

static brazen_status load_or_replace(const demand *wanted, const bz_plan *own, bz_program **out,
                                     brazen_error *err) {
    const bz_fit_text drawback = bz_plan_drawback(own, wanted->device);
    if (*drawback.text && bz_can_make_plans(wanted->engine)) {
        const brazen_status status = replace_plan(*wanted, own, drawback.text, out, err);
        if (status == BRAZEN_OK || status == BRAZEN_CANCELLED) return status;
    }
    brazen_status status = new_program(wanted, own, out, err);
    if (status == BRAZEN_OK && *drawback.text)
        bz_note(wanted->reporter,
                "the plan for %s %s; building it again on this machine mends that",
                own->target.name, drawback.text);
    if (status != BRAZEN_NO_PLAN) return status;

    const bz_fit_text refusal = bz_describe_needed_driver(own, wanted->device);
    if (bz_can_make_plans(wanted->engine))
        status = replace_plan(*wanted, own, refusal.text, out, err);
    if (status == BRAZEN_OK) return status;
    return bz_prefix(err, status, "the plan for %s %s", own->target.name, refusal.text);
}

static brazen_status add_program(const demand *wanted, const bz_plan *own, bz_program **out,
                                 brazen_error *err) {
    brazen_engine *engine = wanted->engine;
    const brazen_status status =
        own ? load_or_replace(wanted, own, out, err) : new_program(wanted, NULL, out, err);
    if (status != BRAZEN_OK)
        return own ? status
                   : bz_explain_missing_plan(engine, wanted->device, wanted->request, status, err);
    bz_lock_briefly(&engine->lock);
    (*out)->next = engine->programs;
    engine->programs = *out;
    bz_unlock(&engine->lock);
    return BRAZEN_OK;
}

brazen_status bz_acquire_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const brazen_reporter *reporter,
                                 bz_program **out, brazen_error *err) {
    const bz_plan *own =
        request->in_fp32 || request->growth ? NULL : bz_find_plan(engine, engine, device, request);
    *out = reuse_program(engine, device, request, own);
    if (*out) return BRAZEN_OK;
    bz_lock_for_work(&engine->loading);
    *out = reuse_program(engine, device, request, own); // another thread may have been first
    const brazen_status status =
        *out ? BRAZEN_OK : add_program(&(demand){engine, device, request, reporter}, own, out, err);
    bz_unlock(&engine->loading);
    return status;
}

void bz_release_program(brazen_engine *engine, bz_program *program) {
    bz_lock_briefly(&engine->lock);
    const bool was_last = --program->users == 0;
    bz_program **link = &engine->programs;
    while (*link != program) link = &(*link)->next;
    if (was_last) *link = program->next;
    bz_unlock(&engine->lock);
    if (was_last) destroy_program(program);
}

void bz_leave_program_idle(brazen_engine *engine, bz_program *program) {
    bz_lock_briefly(&engine->lock);
    program->users--;
    bz_unlock(&engine->lock);
}

// Takes it off the engine's list. NULL when there is none.
static bz_program *take_idle_program(brazen_engine *engine) {
    bz_lock_briefly(&engine->lock);
    bz_program **link = &engine->programs;
    while (*link && (*link)->users) link = &(*link)->next;
    bz_program *idle = *link;
    if (idle) *link = idle->next;
    bz_unlock(&engine->lock);
    return idle;
}

void bz_drop_idle_programs(brazen_engine *engine) {
    for (bz_program *idle; (idle = take_idle_program(engine));) destroy_program(idle);
}
