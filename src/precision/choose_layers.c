// Decides which activations stay 8-bit. All begin so. While the held-out samples miss the target,
// the noisiest get a scale for each row, and then those that hurt most for their work go back to
// floats.
#include "precision/calibrator.h"
#include "precision/sensitivity.h"
#include "precision/stand_in.h"

#include <math.h>
#include <stdlib.h>

#define MOST_ROUNDS 10
// No output, whatever the task reads, may be further off than this under the default tolerance.
#define MOST_ERROR 0.25

#define TOO_SMALL "gain no time"
#define TOO_NOISY "cost too much accuracy"

typedef struct {
    const bz_observed *observed; // NULL for the skips, which are decided together
    double work;                 // the share of the whole that it speeds up
    double noise;                // squared relative error of the outputs, or NAN until measured
    const char *reason;          // why it stays in floats, or NULL
} layer;

typedef struct {
    bz_calibrator *calibrator;
    bz_choice_of_levels *choices;
    layer *layers; // one for each choice, and then the skips
    int count;
    bz_score score;
    double excess; // the noise's variance over what the target allows; at most 1 passes
    double stand_in_error;
    int worst_batch; // of the held-out ones, in the last trial
    int guarded;     // how many of those met the guard
    int first_batch; // that noise is measured on
} chooser;

static bool is_product_input(const layer *one) {
    return one->observed && one->observed->facts.role == BZ_PRODUCT_INPUT;
}

static bool is_candidate(const layer *one) { return !one->reason && one->work > 0; }

static const char *find_objection(const bz_observed *observed, brazen_dtype levels,
                                  const bz_target *target) {
    const bz_activation *facts = &observed->facts;
    if (facts->role == BZ_FIRST_RESULT) return NULL;
    if (facts->is_pinned) return "are less than the float plan needs";
    if (observed->is_small || bz_needs_own_step(facts, target)) return TOO_SMALL;
    return facts->is_input && levels == BRAZEN_F8 ? TOO_NOISY : NULL; // pixels of four bits
}

static brazen_status begin_layers(chooser *c, brazen_error *err) {
    const double skips_work = 0.15; // about what their traffic costs a residual network
    bz_calibrator *calibrator = c->calibrator;
    const bz_survey *survey = &calibrator->survey;
    const bz_target *target = &calibrator->out->merging.target;
    c->choices = BZ_NEW(&calibrator->arena, bz_choice_of_levels, survey->activations.count);
    c->layers = BZ_NEW(&calibrator->arena, layer, survey->activations.count + 1);
    if (!c->choices || !c->layers) return bz_out_of_memory(err);
    bool has_skips = false;
    for (int i = 0; i < survey->activations.count; i++) {
        const bz_observed *observed = &survey->activations.items[i];
        const bz_activation *facts = &observed->facts;
        if (observed->rows == 0 ||
            (facts->role == BZ_WAITING_BRANCH && calibrator->job->levels == BRAZEN_F8))
            continue;
        bz_choice_of_levels *choice = &c->choices[c->count];
        if (!bz_choose_levels(observed, calibrator->job->levels, target, &calibrator->out->arena,
                              choice))
            return bz_out_of_memory(err);
        const char *reason = find_objection(observed, calibrator->job->levels, target);
        c->layers[c->count++] = (layer){observed, facts->flops / survey->flops, NAN, reason};
        has_skips |= !reason && choice->rule.serves_skips;
    }
    c->layers[c->count] = (layer){NULL, has_skips ? skips_work : 0, NAN};
    return BRAZEN_OK;
}

static brazen_status write_rules(const chooser *c, brazen_error *err) {
    bz_calibration *out = c->calibrator->out;
    out->rules.items = NULL;
    out->rules.count = 0;
    bool has_products = false;
    for (int i = 0; i < c->count; i++) has_products |= is_candidate(&c->layers[i]);
    for (int i = 0; i < c->count && has_products; i++) {
        if (c->layers[i].reason) continue;
        bz_level_rule *rule = BZ_PUSH(&out->arena, &out->rules);
        if (!rule) return bz_out_of_memory(err);
        *rule = c->choices[i].rule;
        rule->serves_skips &= !c->layers[c->count].reason;
    }
    return BRAZEN_OK;
}

// ---- Trials ----

static brazen_status tally_held_out(chooser *c, bz_probe *probe, bz_tally *tally,
                                    brazen_error *err) {
    bz_calibrator *calibrator = c->calibrator;
    const brazen_context *context = probe->context;
    double worst = 0;
    c->guarded = 0;
    for (int i = 0; i < calibrator->held_out.count; i++) {
        const bz_held_out_batch *batch = &calibrator->held_out.items[i];
        BZ_TRY(bz_progress(bz_reporter_of(calibrator), "checking 8 bits on held-out samples", i,
                           calibrator->held_out.count, err));
        BZ_TRY(bz_load_batch(calibrator, batch, err));
        bz_start_probe(probe, calibrator->stream.inputs);
        BZ_TRY(bz_finish_probe(probe, err));
        const bz_batch_outputs results = {probe->outputs, calibrator->survey.output_count,
                                          calibrator->stream.batch, batch->count};
        c->guarded += context->executor->take_fault(context->chosen->state).kind != BZ_NO_FAULT;
        const double before = tally->errors.sum;
        BZ_TRY(bz_add_to_tally(&calibrator->task, results, batch->expected, tally, err));
        if (tally->errors.sum - before > worst) c->worst_batch = i;
        worst = fmax(worst, tally->errors.sum - before);
    }
    return BRAZEN_OK;
}

static double tolerance_of(const chooser *c) {
    const double given = c->calibrator->job->check.tolerance;
    return given > 0 ? given : bz_metrics[c->score.metric].tolerance;
}

static double find_excess(const chooser *c) {
    const bz_metric_info *metric = &bz_metrics[c->score.metric];
    const double tolerance = tolerance_of(c);
    const double share = fmax(c->score.loss, c->score.risk) / tolerance;
    const double of_error = c->score.error / (MOST_ERROR * fmax(1, tolerance / metric->tolerance));
    const double excess = pow(share, 2.0 / metric->noise_power);
    // What a detector gives for places with no object is noise in any precision.
    return c->score.metric == BZ_MATCHED_BOXES ? excess : fmax(excess, of_error * of_error);
}

static brazen_status run_trial(chooser *c, brazen_error *err) {
    bz_calibrator *calibrator = c->calibrator;
    const bz_check_options *check = &calibrator->job->check;
    BZ_TRY(write_rules(c, err));
    bz_pass_options passes = *check->backend->passes;
    bz_use_calibration(calibrator->out, &passes);
    bz_backend_options backend = *check->backend;
    backend.passes = &passes;
    backend.device = NULL; // any kernels give the same levels
    bz_probe probe;
    bz_tally tally = {0};
    brazen_status status = bz_probe_source(calibrator->job->source, &calibrator->request, &backend,
                                           check->device, &probe, err);
    if (status == BRAZEN_OK) status = tally_held_out(c, &probe, &tally, err);
    if (status == BRAZEN_OK)
        status = bz_run_stand_in(&probe, calibrator->stand_in, calibrator->stand_in_outputs,
                                 &c->stand_in_error, err);
    bz_close_probe(&probe);
    BZ_TRY(status);
    c->score = bz_score_tally(&calibrator->task, &tally);
    c->excess = find_excess(c);
    return BRAZEN_OK;
}

// ---- Which layers hurt ----

static bool needs_measuring(const layer *one) { return is_candidate(one) && isnan(one->noise); }

// As many as about the work that calibrating took, or on a GPU several times that.
static int count_noise_batches(const chooser *c, int layer_count) {
    enum { MOST_BATCHES = 8, GPU_ALLOWANCE = 4 };
    const bz_calibrator *calibrator = c->calibrator;
    int64_t items = calibrator->out->calibrated_count;
    if (calibrator->job->check.device->ordinal >= 0) items *= GPU_ALLOWANCE;
    const int64_t batches = items / calibrator->stream.batch / (layer_count + 1);
    return (int)bz_max(1, bz_min(batches, bz_min(MOST_BATCHES, calibrator->held_out.count)));
}

static brazen_status sum_noises(chooser *c, bz_noise_probe *probe, double *sums,
                                brazen_error *err) {
    bz_calibrator *calibrator = c->calibrator;
    int layer_count = 0, done = 0;
    for (int i = 0; i <= c->count; i++) layer_count += needs_measuring(&c->layers[i]);
    const int batches = count_noise_batches(c, layer_count);
    for (int batch = 0; batch < batches; batch++) {
        const int count = calibrator->held_out.count;
        const int index = (c->first_batch + batch * count / batches) % count;
        BZ_TRY(bz_load_batch(calibrator, &calibrator->held_out.items[index], err));
        BZ_TRY(bz_set_noise_sample(probe, calibrator->stream.inputs, err));
        for (int i = 0; i <= c->count; i++) {
            if (!needs_measuring(&c->layers[i])) continue;
            BZ_TRY(bz_progress(bz_reporter_of(calibrator), "finding the layers that hurt", done++,
                               (int64_t)batches * layer_count, err));
            double noise;
            BZ_TRY(bz_measure_noise(probe, i, i < c->count ? c->choices[i].noise_ratio : 1, &noise,
                                    err));
            sums[i] += noise / batches;
        }
    }
    return BRAZEN_OK;
}

static brazen_status measure_noises(chooser *c, brazen_error *err) {
    bz_calibrator *calibrator = c->calibrator;
    double *sums = BZ_NEW(&calibrator->arena, double, c->count + 1);
    if (!sums) return bz_out_of_memory(err);
    bz_noise_probe probe;
    brazen_status status = bz_open_noise_probe(
        calibrator->job->source, &calibrator->before_selection, &calibrator->fp32,
        calibrator->job->check.device, c->choices, c->count, &probe, err);
    if (status == BRAZEN_OK) status = sum_noises(c, &probe, sums, err);
    bz_close_noise_probe(&probe);
    for (int i = 0; i <= c->count; i++)
        if (needs_measuring(&c->layers[i])) c->layers[i].noise = sums[i];
    return status;
}

static double total_noise(const chooser *c) {
    double sum = 0;
    for (int i = 0; i <= c->count; i++)
        if (is_candidate(&c->layers[i])) sum += c->layers[i].noise;
    return sum;
}

// ---- Remedies ----

// Each keeps its new choice only if that is measured to be much quieter.
static brazen_status scale_noisy_rows(chooser *c, brazen_error *err) {
    bz_calibrator *calibrator = c->calibrator;
    bz_arena *arena = &calibrator->arena;
    const bz_choice_of_levels *before =
        bz_copy(arena, c->choices, (size_t)c->count * sizeof *before);
    const layer *measured = bz_copy(arena, c->layers, (size_t)c->count * sizeof *measured);
    if (!before || !measured) return bz_out_of_memory(err);
    const double allowed = total_noise(c) / c->excess;
    bool any = false;
    for (int i = 0; i < c->count; i++) {
        layer *one = &c->layers[i];
        if (!is_candidate(one) || one->noise < allowed * one->work ||
            !bz_could_scale_rows(one->observed, &calibrator->out->merging.target))
            continue;
        if (!bz_choose_row_levels(one->observed, &calibrator->out->arena, &c->choices[i]))
            return bz_out_of_memory(err);
        one->noise = NAN;
        any = true;
    }
    if (any) BZ_TRY(measure_noises(c, err));
    for (int i = 0; i < c->count; i++) {
        if (!c->choices[i].rule.by_rows) continue;
        if (c->layers[i].noise < 0.7 * measured[i].noise) continue;
        c->choices[i] = before[i];
        c->layers[i] = measured[i];
    }
    return BRAZEN_OK;
}

// The candidates, those that hurt most for their work first. A plan has the first few in floats.
typedef struct {
    layer **layers;
    int count;
} ranking;

static int by_harm(const void *a, const void *b) {
    const layer *x = *(layer *const *)a, *y = *(layer *const *)b;
    const double harm = x->noise * y->work, other = y->noise * x->work;
    return harm != other ? (harm < other) - (harm > other) : (x > y) - (x < y);
}

static brazen_status rank_layers(const chooser *c, ranking *out, brazen_error *err) {
    *out = (ranking){BZ_NEW(&c->calibrator->arena, layer *, c->count + 1)};
    if (!out->layers) return bz_out_of_memory(err);
    for (layer *one = c->layers; one <= c->layers + c->count; one++)
        if (is_candidate(one)) out->layers[out->count++] = one;
    qsort(out->layers, (size_t)out->count, sizeof(layer *), by_harm);
    return BRAZEN_OK;
}

static void widen_first(ranking ranked, int count) {
    for (int i = 0; i < ranked.count; i++) ranked.layers[i]->reason = i < count ? TOO_NOISY : NULL;
}

// A count of changed answers overstates a miss, so no round trusts it for more than a part. Later
// rounds take larger steps, so that the search ends.
static int next_count(const chooser *c, ranking ranked, int count, int round) {
    const double least_step = 1.1 + 0.1 * round * round, largest_step = 2 + round * round;
    double noise = total_noise(c);
    const double goal = noise / fmax(least_step, fmin(1.05 * c->excess, largest_step));
    do noise -= ranked.layers[count++]->noise;
    while (count < ranked.count && (noise > goal || round == MOST_ROUNDS));
    return count;
}

// Layers that make much of the noise with little of the work are worth a wider margin.
static int count_worst(const chooser *c, ranking ranked) {
    const double times_its_share = 8, most_work = 0.06;
    double noise = total_noise(c), work = 0;
    int count = 0;
    for (; count < ranked.count; count++) {
        const layer *one = ranked.layers[count];
        work += one->work;
        if (work > most_work || one->noise < times_its_share * one->work * noise) break;
        noise -= one->noise;
    }
    return count;
}

// Halves the gap between a count that misses and one that passes, while that has room to spare.
static brazen_status win_back(chooser *c, ranking ranked, int missing, int passing,
                              brazen_error *err) {
    enum { MOST_TRIALS = 3 };
    const double room_to_spare = 0.7, clear_pass = 0.9;
    chooser best = *c;
    for (int i = 0; i < MOST_TRIALS && passing - missing > 1 && best.excess < room_to_spare; i++) {
        const int middle = (missing + passing) / 2;
        widen_first(ranked, middle);
        BZ_TRY(run_trial(c, err));
        *(c->excess <= clear_pass ? &passing : &missing) = middle;
        if (passing == middle) best = *c;
    }
    *c = best;
    widen_first(ranked, passing);
    return BRAZEN_OK;
}

static brazen_status widen_noisiest(chooser *c, brazen_error *err) {
    ranking ranked;
    BZ_TRY(rank_layers(c, &ranked, err));
    const int least = count_worst(c, ranked);
    int missing = 0, count = 0;
    for (int round = 0; !(c->excess <= 1) && count < ranked.count; round++) {
        missing = (int)bz_max(count, least - 1);
        count = (int)bz_max(next_count(c, ranked, count, round), least);
        widen_first(ranked, count);
        BZ_TRY(run_trial(c, err));
    }
    return win_back(c, ranked, missing, count, err);
}

static brazen_status meet_target(chooser *c, brazen_error *err) {
    const double negligible_work = 1e-3;
    BZ_TRY(run_trial(c, err));
    if (c->excess <= 1) return BRAZEN_OK;
    for (layer *one = c->layers; one < c->layers + c->count; one++)
        if (is_candidate(one) && one->work < negligible_work && !one->observed->facts.is_padded)
            one->reason = TOO_SMALL;
    c->first_batch = c->worst_batch;
    BZ_TRY(measure_noises(c, err));
    const double before = total_noise(c);
    if (c->calibrator->job->levels == BRAZEN_I8) BZ_TRY(scale_noisy_rows(c, err));
    if (total_noise(c) < 0.95 * before) BZ_TRY(run_trial(c, err));
    return widen_noisiest(c, err);
}

// ---- The whole ----

static brazen_status record_float_layers(const chooser *c, brazen_error *err) {
    bz_calibration *out = c->calibrator->out;
    for (const layer *one = c->layers; one <= c->layers + c->count; one++) {
        if (!one->reason || (one->observed && !is_product_input(one))) continue;
        bz_float_layer *slot = BZ_PUSH(&out->arena, &out->float_layers);
        const char *module = one->observed ? one->observed->facts.module : "the skip connections";
        if (!slot || !(slot->module = bz_strdup(&out->arena, module))) return bz_out_of_memory(err);
        slot->reason = one->reason;
    }
    return BRAZEN_OK;
}

// Another plan may be noisier by as much as the target has to spare. One sample's error also varies
// by chance, and far more so if it is unlike the others'.
static void set_stand_in_limits(const chooser *c, bz_calibration *out) {
    const double chance = 1.25, most_growth = 3, chance_if_unlike = 3;
    const bool is_typical = c->stand_in_error <= 2 * c->score.error;
    const double growth = fmin(chance / sqrt(fmin(c->excess, 1)), most_growth);
    const double limit = growth * fmax(c->stand_in_error, c->score.error);
    if (!isfinite(limit) || (!is_typical && c->stand_in_error > MOST_ERROR)) return;
    out->stand_in_limit = limit;
    out->limit_in_class = is_typical ? limit : chance_if_unlike * limit;
}

brazen_status bz_choose_layers(bz_calibrator *calibrator, brazen_error *err) {
    const bz_calibration_job *job = calibrator->job;
    bz_calibration *out = calibrator->out;
    chooser c = {calibrator};
    out->limit_in_class = INFINITY;
    BZ_TRY(begin_layers(&c, err));
    if (!job->skips_check) {
        BZ_TRY(meet_target(&c, err));
        if (c.guarded)
            bz_note(
                bz_reporter_of(calibrator),
                "warning: %d of %d held-out runs were far outside the calibrated ranges. Such runs "
                "are repeated in FP32, and fail in a stripped engine; give more `samples`",
                c.guarded, calibrator->held_out.count);
        out->metric = bz_metrics[c.score.metric].name;
        out->tolerance = tolerance_of(&c);
        out->loss = c.score.loss;
        out->error = c.score.error;
        set_stand_in_limits(&c, out);
        out->is_emulated = job->check.emulates;
        out->device = bz_strdup(&out->arena, job->check.device->name);
        if (!out->device) return bz_out_of_memory(err);
    }
    BZ_TRY(write_rules(&c, err));
    return record_float_layers(&c, err);
}
