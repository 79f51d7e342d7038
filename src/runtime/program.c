#include "runtime/program.h"

#include <stdlib.h>

// How many programs that no context uses stay loaded, in case one is wanted again.
#define IDLE_PROGRAMS 2

static void destroy_program(bz_program *program) {
    if (program->loaded) bz_executor_for(&program->device)->unload(program->loaded);
    bz_free_plan(&program->whole);
    brazen_engine_destroy(program->holder);
    free(program);
}

static void destroy_programs(bz_program *first) {
    for (bz_program *next; first; first = next) {
        next = first->next;
        destroy_program(first);
    }
}

// The engine's own plan, where it has one, is the only answer.
static bz_program *reuse_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const bz_stored_plan *own) {
    bz_lock_briefly(&engine->lock);
    bz_program *program = engine->programs;
    while (program && !(program->device.ordinal == device->ordinal &&
                        (own ? program->stored == own
                             : request->input_count == program->stored->head.input_count &&
                                   bz_plan_answers(program->stored, request, engine))))
        program = program->next;
    if (program) program->users++;
    bz_unlock(&engine->lock);
    return program;
}

static brazen_status load_program(brazen_engine *engine, const bz_plan_request *request,
                                  const brazen_reporter *reporter, bz_program *program,
                                  brazen_error *err) {
    if (!program->stored) {
        BZ_TRY(bz_make_missing_plan(engine, &program->device, request, reporter, &program->holder,
                                    err));
        program->stored = &program->holder->plans[0];
    }
    BZ_TRY(bz_progress(reporter, "loading the plan", 0, 0, err));
    BZ_TRY(bz_read_plan(program->holder ? program->holder : engine, program->stored,
                        &program->whole, err));
    void *loaded = NULL;
    BZ_TRY(bz_executor_for(&program->device)
               ->load(&program->whole.plan, &program->device, &loaded, err));
    program->loaded = loaded;
    return BRAZEN_OK;
}

static brazen_status add_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const bz_stored_plan *own,
                                 const brazen_reporter *reporter, bz_program **out,
                                 brazen_error *err) {
    bz_program *program = calloc(1, sizeof *program);
    if (!program) return bz_out_of_memory(err);
    *program = (bz_program){.stored = own, .device = *device, .users = 1};
    const brazen_status status = load_program(engine, request, reporter, program, err);
    if (status != BRAZEN_OK) {
        destroy_program(program);
        return status;
    }
    bz_lock_briefly(&engine->lock);
    program->next = engine->programs;
    engine->programs = program;
    bz_unlock(&engine->lock);
    *out = program;
    return BRAZEN_OK;
}

brazen_status bz_acquire_program(brazen_engine *engine, const bz_device *device,
                                 const bz_plan_request *request, const brazen_reporter *reporter,
                                 bz_program **out, brazen_error *err) {
    const bz_stored_plan *own = bz_find_plan(engine, engine, device, request);
    *out = reuse_program(engine, device, request, own);
    if (*out) return BRAZEN_OK;
    bz_lock_for_work(&engine->loading);
    *out = reuse_program(engine, device, request, own); // another thread may have been first
    const brazen_status status =
        *out ? BRAZEN_OK : add_program(engine, device, request, own, reporter, out, err);
    bz_unlock(&engine->loading);
    return status;
}

void bz_release_program(brazen_engine *engine, bz_program *program) {
    bz_lock_briefly(&engine->lock);
    program->users--;
    bz_program *dropped = NULL;
    int idle = program->users == 0;
    for (bz_program **link = &engine->programs, *other; (other = *link);) {
        const bool is_surplus = other != program && other->users == 0 && ++idle > IDLE_PROGRAMS;
        if (other == program || is_surplus) *link = other->next;
        else link = &other->next;
        if (is_surplus) {
            other->next = dropped;
            dropped = other;
        }
    }
    program->next = engine->programs;
    engine->programs = program;
    bz_unlock(&engine->lock);
    destroy_programs(dropped);
}

void bz_drop_idle_programs(brazen_engine *engine) {
    bz_lock_briefly(&engine->lock);
    bz_program *dropped = NULL;
    for (bz_program **link = &engine->programs, *program; (program = *link);) {
        if (program->users) {
            link = &program->next;
            continue;
        }
        *link = program->next;
        program->next = dropped;
        dropped = program;
    }
    bz_unlock(&engine->lock);
    destroy_programs(dropped);
}
