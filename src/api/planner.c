#include "api/planner.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/nvrtc.h"
#include "precision/check.h"
#include "runtime/request.h"

#include <string.h>

static bool may_take_photos(const bz_planner *planner) {
    const brazen_graph *source = planner->source;
    if (json_object_get(source->annotations, "recipe")) return true;
    return source->inputs.count == 1 && bz_is_float(source->inputs.items[0]->tensor.dtype) &&
           source->inputs.items[0]->tensor.shape.rank >= 4;
}

// The kernels that prepare photos and finish results, so that running needs no compiler.
static brazen_status add_vision_code(const bz_planner *planner, const bz_target *target,
                                     json_t *plan, brazen_error *err) {
    bz_cuda_unit unit = {"vision", bz_format(&planner->writer->arena, "%s%s",
                                             bz_cuda_source("vision_kernels.cuh"),
                                             bz_cuda_source("vision.cu"))};
    if (!unit.source) return bz_out_of_memory(err);
    const bz_nvrtc_options options = {.target = target, .reporter = &planner->options->reporter};
    const char *name = NULL;
    brazen_status status = bz_cuda_compile(&unit, 1, &options, err);
    if (status == BRAZEN_OK)
        status = bz_write_blob(planner->writer, unit.code.data, unit.code.size, &name, err);
    bz_cuda_free_code(&unit, 1);
    BZ_TRY(status);
    return json_object_set_new(plan, "vision_code", json_string(name)) == 0 ? BRAZEN_OK
                                                                            : bz_out_of_memory(err);
}

// One plan in the making.
typedef struct {
    const bz_planner *planner;
    const bz_destination *destination;
    bz_specialization request;
    bz_pass_options passes;
    bz_backend_options backend;
    bz_precision_table table;
    bz_probe checked; // the plan itself, where the check has compiled it
} draft;

static void report_check(const draft *d, const json_t *record) {
    const brazen_reporter *reporter = d->backend.reporter;
    const char *precision = bz_precision_name(d->passes.precision);
    const json_t *before = json_object_get(record, "error_before");
    const size_t count = json_array_size(json_object_get(record, "widened"));
    char was[32] = "NaN or infinity";
    if (json_is_number(before))
        snprintf(was, sizeof was, "an error of %.2g", json_real_value(before));
    if (!json_is_true(json_object_get(record, "met")))
        bz_note(reporter,
                "warning: %s gives %s, and the tolerance of %g cannot be met short of FP32, so the "
                "plan is FP32; `tolerance` and `samples` change the check, and `no_check` skips it",
                precision, was, json_real_value(json_object_get(record, "tolerance")));
    else if (count)
        bz_note(reporter, "plain %s gives %s; with %zu value%s widened, the error is %.2g",
                precision, was, count, count == 1 ? "" : "s",
                json_real_value(json_object_get(record, "error")));
}

static brazen_status run_check(draft *d, json_t *checks, brazen_error *err) {
    const bz_planner *planner = d->planner;
    bz_device cpu;
    bz_cpu_describe(&cpu);
    const bz_device *device = d->destination->gpu ? d->destination->gpu : &cpu;
    bz_backend_options backend = d->backend;
    if (device == &cpu) backend.target = &cpu.target;
    const double tolerance = planner->settings.tolerance;
    const bz_check_options options = {
        .request = &d->request,
        .backend = &backend,
        .device = device,
        .emulates = !bz_same_target(backend.target, d->backend.target),
        .tolerance = tolerance > 0 ? tolerance : bz_default_tolerance(d->passes.precision),
        .samples = planner->options->samples,
        .sample_count = planner->options->sample_count};
    bz_widen_as_before(&d->table, d->passes.precision);
    json_t *record = NULL;
    BZ_TRY(bz_check_precision(&d->table, &options, &record, &d->checked, err));
    if (options.emulates || !json_is_true(json_object_get(record, "met")))
        bz_close_probe(&d->checked);
    report_check(d, record);
    return json_object_set_new(checks, bz_precision_name(d->passes.precision), record) == 0
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

// The first plan at a precision is checked, and the rest follow its record.
static brazen_status choose_precision(draft *d, brazen_error *err) {
    const bz_settings *settings = &d->planner->settings;
    BZ_TRY(bz_pin_layers(&d->table, settings->keep_fp32, err));
    if (d->passes.precision == BRAZEN_F32) return BRAZEN_OK;
    json_t *checks = json_object_get(d->planner->writer->manifest, "checks");
    const char *key = bz_precision_name(d->passes.precision);
    if (json_object_get(checks, key))
        bz_widen_as_recorded(&d->table, json_object_get(json_object_get(checks, key), "widened"));
    else if (!settings->no_check) BZ_TRY(run_check(d, checks, err));
    if (!json_is_false(json_object_get(json_object_get(checks, key), "met")))
        return bz_use_table(&d->table, &d->passes, err);
    d->passes.precision = BRAZEN_F32;
    return BRAZEN_OK;
}

static brazen_status write_plan(draft *d, brazen_error *err) {
    const bz_planner *planner = d->planner;
    BZ_TRY(choose_precision(d, err));
    const brazen_engine *checked = d->checked.engine;
    json_t *plan = NULL;
    BZ_TRY(checked ? bz_copy_plan(planner->writer, checked, checked->plans, &plan, err)
                   : bz_compile_plan(planner->writer, planner->source, &d->request, &d->backend,
                                     &plan, err));
    BZ_TRY(bz_check_workspace(json_integer_value(json_object_get(plan, "arena_bytes")),
                              planner->options->workspace, err));
    if (!bz_is_gpu(d->backend.target) || !may_take_photos(planner)) return BRAZEN_OK;
    return add_vision_code(planner, d->backend.target, plan, err);
}

static bool has_plan_for(const json_t *manifest, const char *target) {
    const json_t *plans = json_object_get(manifest, "plans");
    for (size_t i = 0; i < json_array_size(plans); i++) {
        const char *own = json_string_value(json_object_get(json_array_get(plans, i), "target"));
        if (own && strcmp(own, target) == 0) return true;
    }
    return false;
}

// Only a target's first plan may store large tables of its own, so that further plans are small.
static bool is_further_plan(const bz_engine_writer *writer, const char *target) {
    bool found = has_plan_for(writer->manifest, target);
    for (const brazen_engine *parent = writer->parent; parent; parent = parent->parent)
        found |= has_plan_for(parent->manifest, target);
    return found;
}

brazen_status bz_add_plan(const bz_planner *planner, const bz_destination *destination,
                          const bz_plan_request *request, brazen_error *err) {
    const brazen_build_options *options = planner->options;
    const bz_settings *settings = &planner->settings;
    const bz_names outputs = request->outputs.count ? request->outputs : settings->outputs;
    // A plan that starts inside the model is fed by Brazen's own code, not by the caller.
    const bool is_cut = bz_starts_inside(planner->source, request->inputs, request->input_count);
    const bz_target *target = &destination->target;
    const brazen_dtype precision = bz_precision_on(settings, target);
    // No CPU multiplies FP16 quickly, so such a plan is there to show how a GPU would round.
    const bool imitates_gpu = !bz_is_gpu(target) && precision == BRAZEN_F16;
    draft d = {.planner = planner,
               .destination = destination,
               .request = {request->inputs, request->input_count, outputs.items, outputs.count,
                           is_cut ? 0 : settings->io_type, &options->reporter,
                           is_further_plan(planner->writer, target->name),
                           .narrows_doubles = settings->precision != 0},
               .passes = {.precision = precision,
                          .target = imitates_gpu ? &bz_common_gpu_target : target,
                          .reporter = &options->reporter},
               .backend = {.target = target,
                           .device = destination->tunes ? destination->gpu : NULL,
                           .timing_cache = options->timing_cache,
                           .threads = options->threads,
                           .passes = &d.passes,
                           .reporter = &options->reporter},
               .table.source = planner->source};
    const brazen_status status = write_plan(&d, err);
    bz_close_probe(&d.checked);
    bz_arena_free(&d.table.arena);
    return status;
}
