#include "api/plan_job.h"

#include "compile/cuda/vision_code.h"
#include "vision/recipe.h"

bz_sample_sources bz_samples_for(const brazen_graph *source, const bz_settings *settings,
                                 const brazen_build_options *options) {
    const bz_recipe_in_use recipe = {json_object_get(source->annotations, "recipe"),
                                     settings->recipe};
    return (bz_sample_sources){recipe, options->samples, options->sample_count, source};
}

bz_check_options bz_check_options_of(bz_plan_job *job) {
    const bz_planner *planner = job->planner;
    const bz_settings *settings = &planner->settings;
    const bz_device *gpu = job->destination->gpu;
    bz_cpu_describe(&job->cpu);
    job->at_hand = job->backend;
    if (job->puts_off_tuning) job->at_hand.device = NULL;
    if (!gpu) job->at_hand.target = &job->cpu.target;
    if (!gpu && bz_is_gpu(job->backend.target)) job->at_hand.emulated = job->backend.target;
    return (bz_check_options){.request = &job->request,
                              .backend = &job->at_hand,
                              .device = gpu ? gpu : &job->cpu,
                              .emulates = job->at_hand.emulated,
                              .tolerance = settings->tolerance,
                              .samples =
                                  bz_samples_for(planner->source, settings, planner->options)};
}

static brazen_status decide_types(bz_plan_job *job, bool *is_met, brazen_error *err) {
    const bz_planner *planner = job->planner;
    const bz_settings *settings = &planner->settings;
    bz_check_options options = bz_check_options_of(job);
    // With 8 bits, the user's tolerance is theirs.
    if (options.tolerance == 0 || settings->levels)
        options.tolerance =
            bz_default_tolerance(bz_digits_of_precision(bz_policy_name(&job->passes)));
    const bz_check_rule rule = settings->no_check ? BZ_NEVER_CHECK : planner->check_rule;
    BZ_TRY(
        bz_decide_types(&job->table, &options, rule, planner->checks, is_met, &job->checked, err));
    if (options.emulates || !*is_met) bz_close_probe(&job->checked);
    return BRAZEN_OK;
}

static brazen_status choose_precision(bz_plan_job *job, brazen_error *err) {
    BZ_TRY(bz_pin_layers(&job->table, job->planner->settings.keep_fp32, err));
    const bool rounds = job->passes.precision != BRAZEN_F32 || job->passes.rounds_to_tf32;
    if (job->planner->settings.rounds_to_tf32 && !rounds)
        bz_note(job->backend.reporter, "%s has no TF32, so its plan is fp32",
                job->backend.target->name);
    if (!rounds && !job->planner->settings.levels) return BRAZEN_OK;
    bool is_met = true;
    if (rounds) BZ_TRY(decide_types(job, &is_met, err));
    if (is_met) return bz_use_table(&job->table, &job->passes, err);
    job->passes.precision = BRAZEN_F32;
    job->passes.rounds_to_tf32 = false;
    job->fell_back = true;
    return BRAZEN_OK;
}

void bz_warn_if_mostly_fp32(const bz_plan *plan, const brazen_reporter *reporter) {
    if (plan->fp32_share <= 0.5) return;
    bz_note(reporter,
            "warning: %.0f%% of the plan's work is in FP32, so it is little faster than an FP32 "
            "plan; `keep_fp32`, `tolerance` and `samples` decide what is widened",
            100 * plan->fp32_share);
}

static bool may_take_photos(const brazen_graph *source, const brazen_tensor *inputs, int count) {
    bool found = json_object_get(source->annotations, "recipe");
    for (int i = 0; i < count; i++) found |= bz_takes_photos(&inputs[i]);
    return found;
}

// The check's trials leave no files, so the plan is compiled once more.
static brazen_status ask_for_dump(bz_plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    bz_close_probe(&job->checked);
    const size_t number = 1 + json_array_size(json_object_get(planner->writer->manifest, "plans"));
    job->passes.dump_folder =
        bz_format(&job->table.arena, "%s/plan-%zu", planner->options->dump, number);
    return job->passes.dump_folder ? BRAZEN_OK : bz_out_of_memory(err);
}

// A plan that the check has compiled is copied, so that what ships is what was checked.
static brazen_status write_plan(bz_plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    BZ_TRY(choose_precision(job, err));
    if (planner->settings.levels) BZ_TRY(bz_choose_eight_bits(job, err));
    if (job->puts_off_tuning && !job->passes.level_rule_count) bz_close_probe(&job->checked);
    if (planner->options->dump) BZ_TRY(ask_for_dump(job, err));
    const brazen_engine *checked = job->checked.engine;
    json_t *entry = NULL;
    BZ_TRY(checked ? bz_copy_plan(planner->writer, checked, checked->plans, &entry, err)
                   : bz_compile_plan(planner->writer, planner->source, &job->request, &job->backend,
                                     &entry, err));
    if (job->fell_back && json_object_set_new(entry, "fp32_share", json_real(1)) != 0)
        return bz_out_of_memory(err);
    if (planner->settings.levels) BZ_TRY(bz_describe_eight_bits(job, entry, err));
    bz_plan plan = {0};
    BZ_TRY(bz_parse_plan_entry(entry, &job->table.arena, &plan, err));
    BZ_TRY(bz_check_workspace(plan.arena_bytes, planner->options->workspace, err));
    bz_warn_if_mostly_fp32(&plan, job->backend.reporter);
    if (!bz_is_gpu(job->backend.target) ||
        !may_take_photos(planner->source, plan.inputs, plan.input_count))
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
    bz_plan_job job = {
        .planner = planner,
        .destination = destination,
        .request = {request->inputs, request->input_count, outputs.items, outputs.count,
                    is_cut ? 0 : settings->io_type, &options->reporter,
                    destination->has_earlier_plan, .narrows_doubles = settings->precision != 0,
                    .growth = request->growth},
        .passes = {.precision = precision,
                   .rounds_to_tf32 = settings->rounds_to_tf32 && bz_has_tf32(target),
                   .target = bz_imitates_gpu(target, precision) ? &bz_common_gpu_target : target,
                   .reporter = &options->reporter,
                   .skipped = settings->skip_passes},
        .backend = {.target = target,
                    .device = destination->tunes ? destination->gpu : NULL,
                    .timing_cache = options->timing_cache,
                    .threads = options->threads,
                    .precedes_vision_code =
                        may_take_photos(planner->source, request->inputs, request->input_count),
                    .passes = &job.passes,
                    .reporter = &options->reporter},
        .table = {planner->source, precision},
        .puts_off_tuning = settings->levels && destination->tunes};
    const brazen_status status = write_plan(&job, err);
    bz_close_probe(&job.checked);
    json_decref(job.findings);
    bz_arena_free(&job.table.arena);
    return status;
}
