// Whether one plan gets 8 bits, and in which layers: it has to be as accurate as the plan that was
// calibrated, and faster than its float twin.
#include "api/eight_bits.h"
#include "api/plan_job.h"
#include "precision/race.h"
#include "precision/stand_in.h"

typedef struct {
    bz_plan_job *job;
    bz_check_options at_hand;
    bz_pass_options passes; // the 8-bit plan's
    bz_twins twins;
    bz_probe mixed; // the 8-bit plan without its slow layers
    bz_layer_names names;
    bool was_calibrated; // at these shapes, just now
    bool is_accepted;
} contest;

static const char *levels_name(const bz_plan_job *job) {
    return bz_levels_name(job->planner->settings.levels);
}

static const char *floats_name(const bz_plan_job *job) {
    return bz_precision_name(job->passes.precision);
}

static brazen_status add_finding(bz_plan_job *job, const char *key, json_t *value,
                                 brazen_error *err) {
    job->findings = bz_json_set(job->findings ? job->findings : json_object(), key, value);
    return job->findings ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status calibrate(bz_plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    const bz_calibration_job work = {planner->source, bz_check_options_of(job),
                                     planner->options->sample_reader, planner->settings.levels,
                                     planner->settings.no_check};
    if (!work.samples || !work.samples->count) return bz_ask_for_samples(work.levels, err);
    BZ_TRY(bz_calibrate(&work, planner->calibration, err));
    if (!planner->calibration->rules.count)
        bz_note(job->backend.reporter,
                "warning: no product gains from %s within the tolerance, so the plans are %s; "
                "`tolerance` moves the target",
                levels_name(job), floats_name(job));
    return BRAZEN_OK;
}

static brazen_status compile_twins(contest *c, brazen_error *err) {
    bz_plan_job *job = c->job;
    const brazen_graph *source = job->planner->source;
    bz_backend_options backend = *c->at_hand.backend;
    if (!job->checked.plan)
        BZ_TRY(bz_probe_source(source, &job->request, &backend, c->at_hand.device, &job->checked,
                               err));
    backend.passes = &c->passes;
    backend.device = job->backend.device;
    c->names = (bz_layer_names){&c->passes, &job->table.arena};
    BZ_TRY(bz_probe_instrumented(source, &job->request, &backend, bz_note_layer_names, &c->names,
                                 c->at_hand.device, &c->twins.narrow, err));
    return bz_draw_stand_in(job->planner->calibration, c->at_hand.samples.recipe,
                            c->twins.narrow.plan, &job->table.arena, &c->twins.inputs, err);
}

// ---- Accuracy ----

static brazen_status check_accuracy(contest *c, brazen_error *err) {
    bz_plan_job *job = c->job;
    // Where real samples have just judged the scales, only the tuned kernels are in question.
    const double slack = c->was_calibrated ? 2 : 1;
    double error;
    BZ_TRY(
        bz_judge_scales(job->planner->calibration, &c->twins, slack, &c->is_accepted, &error, err));
    if (!c->is_accepted)
        bz_note(job->backend.reporter,
                "warning: the %s scales fail their check at these shapes, so the plan is %s; to "
                "calibrate for them, build with `samples` at these shapes",
                levels_name(job), floats_name(job));
    return add_finding(job, "eight_bit_error", bz_json_number(error), err);
}

// ---- Speed ----

// The plan without its slow layers takes the place of the whole one, if it is clearly faster.
static brazen_status try_without_slow_layers(contest *c, double times[2], brazen_error *err) {
    const double clear_gain = 1.02;
    bz_plan_job *job = c->job;
    bz_slow_layers slow;
    BZ_TRY(bz_find_slow_layers(&c->twins.narrow, &job->checked, &c->names, &slow, err));
    if (!slow.modules.count) return BRAZEN_OK;
    bz_pass_options passes = c->passes;
    passes.level_rules = slow.other_rules.items;
    passes.level_rule_count = slow.other_rules.count;
    bz_backend_options backend = job->backend;
    backend.passes = &passes;
    BZ_TRY(bz_probe_source(job->planner->source, &job->request, &backend, c->at_hand.device,
                           &c->mixed, err));
    double again[3];
    BZ_TRY(bz_time_plans((bz_probe *[]){&c->twins.narrow, &job->checked, &c->mixed},
                         BZ_COUNT(again), c->twins.inputs, backend.reporter, again, err));
    if (!(again[2] * clear_gain < again[0])) return BRAZEN_OK;
    bz_close_probe(&c->twins.narrow);
    c->twins.narrow = c->mixed;
    c->mixed = (bz_probe){0};
    c->passes = passes;
    times[0] = again[2];
    times[1] = again[1];
    return add_finding(job, "slow_layers",
                       bz_json_names((bz_names){slow.modules.items, slow.modules.count}), err);
}

static brazen_status time_twins(contest *c, double times[2], brazen_error *err) {
    return bz_time_plans((bz_probe *[]){&c->twins.narrow, c->twins.wide}, 2, c->twins.inputs,
                         c->job->backend.reporter, times, err);
}

static brazen_status tune_float_twin(contest *c, brazen_error *err) {
    bz_plan_job *job = c->job;
    job->puts_off_tuning = false;
    bz_close_probe(c->twins.wide);
    return bz_probe_source(job->planner->source, &job->request, &job->backend, c->at_hand.device,
                           c->twins.wide, err);
}

// Tuning the float twin, or a third plan for a caller who is waiting, pays only in a close race.
static brazen_status check_speed(contest *c, brazen_error *err) {
    const double clear_lead = 1.3;
    bz_plan_job *job = c->job;
    double times[2];
    BZ_TRY(time_twins(c, times, err));
    const bool is_close = times[0] * clear_lead > times[1];
    if (is_close && job->puts_off_tuning) {
        BZ_TRY(tune_float_twin(c, err));
        BZ_TRY(time_twins(c, times, err));
    }
    if (is_close || job->planner->check_rule == BZ_ALWAYS_CHECK)
        BZ_TRY(try_without_slow_layers(c, times, err));
    if (job->puts_off_tuning) BZ_TRY(add_finding(job, "float_untuned", json_true(), err));
    c->is_accepted = times[0] < times[1];
    if (!c->is_accepted)
        bz_note(job->backend.reporter,
                "warning: at these shapes %s takes %.3g ms and %s %.3g ms, so the plan is %s",
                levels_name(job), times[0], floats_name(job), times[1], floats_name(job));
    BZ_TRY(add_finding(job, "eight_bit_ms", json_real(times[0]), err));
    return add_finding(job, "float_ms", json_real(times[1]), err);
}

// ---- The whole ----

static brazen_status hold_contest(contest *c, bool is_imitation, brazen_error *err) {
    bz_plan_job *job = c->job;
    const bool times = !c->at_hand.emulates && !is_imitation;
    if (!job->planner->settings.no_check && (times || !c->was_calibrated)) {
        BZ_TRY(compile_twins(c, err));
        BZ_TRY(check_accuracy(c, err));
        if (times && c->is_accepted) BZ_TRY(check_speed(c, err));
    }
    if (c->is_accepted) {
        job->passes = c->passes;
        bz_close_probe(&job->checked);
        job->checked = c->twins.narrow;
        c->twins.narrow = (bz_probe){0};
    }
    if (c->at_hand.emulates) bz_close_probe(&job->checked);
    return BRAZEN_OK;
}

brazen_status bz_choose_eight_bits(bz_plan_job *job, brazen_error *err) {
    const bz_planner *planner = job->planner;
    const bz_target *target = job->backend.target;
    const bool is_imitation = bz_imitates_gpu(target, job->table.precision);
    if (planner->settings.levels == BRAZEN_F8 && !target->has_fp8 && !is_imitation) {
        bz_note(job->backend.reporter,
                "%s has no FP8, so its plan is %s; `precision=int8` suits it", target->name,
                floats_name(job));
        return BRAZEN_OK;
    }
    const bool calibrates = !planner->calibration->levels && planner->check_rule == BZ_ALWAYS_CHECK;
    if (calibrates) BZ_TRY(calibrate(job, err));
    if (!planner->calibration->rules.count) return BRAZEN_OK;
    contest c = {job, bz_check_options_of(job), job->passes, .was_calibrated = calibrates,
                 .is_accepted = true};
    c.twins = (bz_twins){planner->source, &job->request, .wide = &job->checked};
    bz_use_calibration(planner->calibration, &c.passes);
    const brazen_status status = hold_contest(&c, is_imitation, err);
    bz_close_probe(&c.twins.narrow);
    bz_close_probe(&c.mixed);
    return status;
}

brazen_status bz_describe_eight_bits(const bz_plan_job *job, json_t *entry, brazen_error *err) {
    json_t *members = job->findings ? json_copy(job->findings) : json_object();
    if (job->passes.level_rule_count && json_object_get(entry, "eight_bit_share")) {
        members = bz_json_set(members, "precision", json_string(levels_name(job)));
        members = bz_json_set(members, "float_precision", json_string(floats_name(job)));
    }
    return json_object_update_new(entry, members) == 0 ? BRAZEN_OK : bz_out_of_memory(err);
}
