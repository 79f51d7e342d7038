#include "api/planner.h"

#include "compile/cuda/vision_code.h"
#include "vision/recipe.h"

// One plan in the making.
typedef struct {
    const bz_planner *planner;
    const bz_destination *destination;
    bz_specialization request;
    bz_pass_options passes;
    bz_backend_options backend;
    bz_precision_table table;
    bz_probe checked; // the plan itself, where the check has compiled it
} plan_job;

bz_sample_sources bz_samples_for(const brazen_graph *source, const bz_settings *settings,
                                 const brazen_build_options *options) {
    const bz_recipe_in_use recipe = {json_object_get(source->annotations, "recipe"),
                                     settings->recipe};
    return (bz_sample_sources){recipe, options->samples, options->sample_count, source};
}

static brazen_status decide_types(plan_job *job, bool *is_met, brazen_error *err) {
    const bz_planner *planner = job->planner;
    const bz_settings *settings = &planner->settings;
    bz_device cpu;
    bz_cpu_describe(&cpu);
    const bz_device *device = job->destination->gpu ? job->destination->gpu : &cpu;
    bz_backend_options backend = job->backend;
    if (device == &cpu) backend.target = &cpu.target;
    if (device == &cpu && bz_is_gpu(job->backend.target)) backend.emulated = job->backend.target;
    const bz_check_options options = {
        .request = &job->request,
        .backend = &backend,
        .device = device,
        .emulates = backend.emulated,
        .tolerance = settings->tolerance > 0 ? settings->tolerance
                                             : bz_default_tolerance(job->passes.precision),
        .samples = bz_samples_for(planner->source, settings, planner->options)};
    const bz_check_rule rule = settings->no_check ? BZ_NEVER_CHECK : planner->check_rule;
    BZ_TRY(
        bz_decide_types(&job->table, &options, rule, planner->checks, is_met, &job->checked, err));
    if (options.emulates || !*is_met) bz_close_probe(&job->checked);
    return BRAZEN_OK;
}

static brazen_status choose_precision(plan_job *job, brazen_error *err) {
    BZ_TRY(bz_pin_layers(&job->table, job->planner->settings.keep_fp32, err));
    if (job->passes.precision == BRAZEN_F32) return BRAZEN_OK;
    bool is_met;
    BZ_TRY(decide_types(job, &is_met, err));
    if (is_met) return bz_use_table(&job->table, &job->passes, err);
    job->passes.precision = BRAZEN_F32;
    return BRAZEN_OK;
}

void bz_warn_if_mostly_fp32(const bz_plan *plan, const brazen_reporter *reporter) {
    if (plan->fp32_share <= 0.5) return;
    bz_note(reporter,
            "warning: %.0f%% of the plan's work is in FP32, so it is little faster than an FP32 "
            "plan; `keep_fp32`, `tolerance` and `samples` decide what is widened",
            100 * plan->fp32_share);
}

static bool may_take_photos(const brazen_graph *source, const bz_plan *plan) {
    bool found = json_object_get(source->annotations, "recipe");
    for (int i = 0; i < plan->input_count; i++) found |= bz_takes_photos(&plan->inputs[i]);
    return found;
}

// The check's trials leave no files, so the plan is compiled once more.
static brazen_status ask_for_dump(plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    bz_close_probe(&job->checked);
    const size_t number = 1 + json_array_size(json_object_get(planner->writer->manifest, "plans"));
    job->passes.dump_folder =
        bz_format(&job->table.arena, "%s/plan-%zu", planner->options->dump, number);
    return job->passes.dump_folder ? BRAZEN_OK : bz_out_of_memory(err);
}

// A plan that the check has compiled is copied, so that what ships is what was checked.
static brazen_status write_plan(plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    BZ_TRY(choose_precision(job, err));
    if (planner->options->dump) BZ_TRY(ask_for_dump(job, err));
    const brazen_engine *checked = job->checked.engine;
    json_t *entry = NULL;
    BZ_TRY(checked ? bz_copy_plan(planner->writer, checked, checked->plans, &entry, err)
                   : bz_compile_plan(planner->writer, planner->source, &job->request, &job->backend,
                                     &entry, err));
    const bool fell_back = job->passes.precision != job->table.precision;
    if (fell_back && json_object_set_new(entry, "fp32_share", json_real(1)) != 0)
        return bz_out_of_memory(err);
    bz_plan plan = {0};
    BZ_TRY(bz_parse_plan_entry(entry, &job->table.arena, &plan, err));
    BZ_TRY(bz_check_workspace(plan.arena_bytes, planner->options->workspace, err));
    bz_warn_if_mostly_fp32(&plan, job->backend.reporter);
    if (!bz_is_gpu(job->backend.target) || !may_take_photos(planner->source, &plan))
        return BRAZEN_OK;
    return bz_add_vision_code(planner->writer, job->backend.target, job->backend.reporter, entry,
                              err);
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
    plan_job job = {.planner = planner,
                    .destination = destination,
                    .request = {request->inputs, request->input_count, outputs.items, outputs.count,
                                is_cut ? 0 : settings->io_type, &options->reporter,
                                destination->has_earlier_plan,
                                .narrows_doubles = settings->precision != 0},
                    .passes = {.precision = precision,
                               .target = imitates_gpu ? &bz_common_gpu_target : target,
                               .reporter = &options->reporter,
                               .skipped = settings->skip_passes},
                    .backend = {.target = target,
                                .device = destination->tunes ? destination->gpu : NULL,
                                .timing_cache = options->timing_cache,
                                .threads = options->threads,
                                .passes = &job.passes,
                                .reporter = &options->reporter},
                    .table = {planner->source, precision}};
    const brazen_status status = write_plan(&job, err);
    bz_close_probe(&job.checked);
    bz_arena_free(&job.table.arena);
    return status;
}
