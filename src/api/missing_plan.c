// Plans that an engine lacks are made when a context needs them, and kept in the cache. The first
// for a device holds the weights in that device's form and the precision check. Later ones borrow
// from it, so they are small.
#include "api/cache.h"
#include "api/eight_bits.h"
#include "api/planner.h"
#include "api/shapes.h"
#include "api/stored_source.h"
#include "runtime/program.h"

#include <malloc.h>

const bool bz_has_compiler = true;

typedef struct {
    brazen_engine *engine;
    const bz_device *device;
    bz_plan_request request;
    brazen_build_options options;
    bz_arena arena;
    brazen_engine *parent; // which the plan that is being made borrows from
} plan_search;

static brazen_status write_plan(plan_search *m, bz_planner *planner, brazen_engine **out,
                                brazen_error *err) {
    BZ_TRY(bz_engine_settings(m->engine, &m->arena, &planner->settings, err));
    if (m->request.in_fp32) {
        planner->settings.precision = BRAZEN_F32;
        planner->settings.levels = 0;
        planner->settings.rounds_to_tf32 = false;
    }
    BZ_TRY(bz_inherit_calibration(planner->source, &planner->settings, planner->calibration, err));
    const bz_target *own = &m->device->target;
    bz_destination destination = {bz_target_on(own, own), bz_is_gpu(own) ? m->device : NULL};
    const brazen_dtype precision = bz_precision_on(&planner->settings, own);
    for (const brazen_engine *from = m->parent; from; from = from->parent) {
        if (!bz_read_check_record(from->manifest, precision, planner->checks))
            return bz_out_of_memory(err);
        for (int i = 0; i < from->plan_count; i++)
            destination.has_earlier_plan |= bz_same_target(&from->plans[i].target, own);
    }
    BZ_TRY(bz_add_plan(planner, &destination, &m->request, err));
    if (!bz_write_check_records(planner->checks, planner->writer->manifest))
        return bz_out_of_memory(err);
    return bz_finish_engine(planner->writer, out, err);
}

static brazen_status write_plan_file(void *user, const char *path, brazen_engine **out,
                                     brazen_error *err) {
    plan_search *m = user;
    bz_engine_writer writer;
    brazen_graph *source = NULL;
    brazen_status status = bz_begin_engine(&writer, path, m->parent, err);
    if (status == BRAZEN_OK) status = bz_load_source(m->engine, &writer, &source, err);
    bz_check_records checks = {0};
    bz_calibration calibration = {0};
    bz_planner planner = {.source = source,
                          .options = &m->options,
                          .writer = &writer,
                          .checks = &checks,
                          .check_rule = BZ_CHECK_NEW_SIZE_CLASSES,
                          .calibration = &calibration};
    if (status == BRAZEN_OK) status = write_plan(m, &planner, out, err);
    bz_discard_engine(&writer);
    bz_arena_free(&checks.arena);
    bz_arena_free(&calibration.arena);
    brazen_graph_destroy(source);
    return status == BRAZEN_OK ? status : bz_unless_engine_changed(m->parent, status, err);
}

static bool answers(const plan_search *m, const brazen_engine *file) {
    return file && bz_find_plan(file, m->engine, m->device, &m->request);
}

static bz_hash first_key(const plan_search *m) {
    const bz_target *target = &m->device->target;
    const int facts[] = {target->multiprocessors, target->cuda_version, m->request.in_fp32,
                         m->request.growth};
    bz_hash key = bz_hash_more(bz_library_key(), &m->engine->identity, sizeof(bz_hash));
    key = bz_hash_more(bz_hash_text_more(key, target->name), facts, sizeof facts);
    for (int i = 0; i < m->request.outputs.count; i++)
        key = bz_hash_text_more(key, m->request.outputs.items[i]);
    return key;
}

// Only values that decide shapes belong in the key, and the first plan shows which do.
static brazen_status later_key(plan_search *m, const brazen_engine *first, bz_hash *key,
                               brazen_error *err) {
    const int count = m->request.input_count;
    brazen_tensor *inputs = BZ_NEW(&m->arena, brazen_tensor, count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        inputs[i] = m->request.inputs[i];
        if (!bz_input_decides_shapes(first, inputs[i].name)) inputs[i].data = NULL;
        if (!inputs[i].data) inputs[i].dtype = 0;
    }
    *key = bz_hash_inputs(bz_hash_more(first_key(m), &first->identity, sizeof(bz_hash)), inputs,
                          count);
    return BRAZEN_OK;
}

// An entry of any shape will do for a first plan. FP32 plans for overflows stay in memory.
static brazen_status find_or_make(plan_search *m, brazen_engine *parent, bz_hash key,
                                  brazen_engine **out, brazen_error *err) {
    bz_cached entry = {0};
    if (!m->request.in_fp32) bz_find_cached("plans", key, parent, &entry);
    if (answers(m, entry.engine)) {
        bz_warn_if_mostly_fp32(entry.engine->plans, &m->options.reporter);
    } else if (!entry.engine || parent != m->engine) {
        brazen_engine_destroy(entry.engine);
        entry.engine = NULL;
        m->parent = parent;
        BZ_TRY(m->request.in_fp32
                   ? write_plan_file(m, NULL, &entry.engine, err)
                   : bz_make_cached(&entry, write_plan_file, m, &m->options.reporter, err));
        malloc_trim(0); // or the weights that passes made stay resident
    }
    *out = entry.engine;
    return BRAZEN_OK;
}

static brazen_status find_first(plan_search *m, brazen_engine **out, brazen_error *err) {
    brazen_engine *engine = m->engine;
    const bz_hash key = first_key(m);
    bz_first_plan *first = engine->first_plans;
    while (first && !bz_same_hash(first->key, key)) first = first->next;
    if (first) {
        *out = first->file;
        return BRAZEN_OK;
    }
    BZ_TRY(find_or_make(m, engine, key, out, err));
    first = BZ_NEW(&engine->arena, bz_first_plan, 1);
    if (!first) {
        brazen_engine_destroy(*out);
        return bz_out_of_memory(err);
    }
    *first = (bz_first_plan){engine->first_plans, key, *out};
    engine->first_plans = first;
    return BRAZEN_OK;
}

static brazen_status find_plan(plan_search *m, bz_plan_file *out, brazen_error *err) {
    if (m->request.input_count == 0) {
        const bz_interface model = bz_engine_interface(m->engine);
        bz_plan_request usual;
        BZ_TRY(bz_resolve_shapes(&model, &(brazen_shapes){0}, NULL, &m->arena, &usual, err));
        m->request.inputs = usual.inputs;
        m->request.input_count = usual.input_count;
    }
    brazen_engine *first;
    BZ_TRY(find_first(m, &first, err));
    if (answers(m, first)) {
        *out = (bz_plan_file){first};
        return BRAZEN_OK;
    }
    bz_hash key;
    BZ_TRY(later_key(m, first, &key, err));
    BZ_TRY(find_or_make(m, first, key, &out->engine, err));
    out->is_owned = true;
    return BRAZEN_OK;
}

brazen_status bz_make_missing_plan(brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, const brazen_reporter *reporter,
                                   bz_plan_file *out, brazen_error *err) {
    *out = (bz_plan_file){0};
    if (!bz_engine_has_source(engine)) return bz_fail_without_plan(engine, device, request, err);
    plan_search m = {engine, device, *request};
    if (reporter) m.options.reporter = *reporter;
    const brazen_status status = find_plan(&m, out, err);
    bz_arena_free(&m.arena);
    return status;
}
