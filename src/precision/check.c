#include "precision/check.h"

#include "base/tolerance.h"
#include "precision/input_range.h"
#include "precision/jitter.h"

#include <math.h>
#include <string.h>

enum { MOST_ROUNDS = 20, MOST_PRUNING_TRIALS = 24 };
#define MOST_FOR_JITTER 0.25 // a larger tolerance would pass a plan that is plainly wrong

typedef struct {
    bz_judge judge;
    bz_trial best;
    bool *shows_cancellation; // by sample: a low-contrast one for which something was widened
    int drift_rounds;
    bz_check_options jittery; // the judge's, once they allow for jitter
} checker;

// ---- Repair ----

static brazen_status widen_for_range(checker *c, bool *widened, brazen_error *err) {
    bz_judge *judge = &c->judge;
    for (int i = 0; i < judge->samples.count; i++) {
        if (!c->best.nears_limit[i]) continue;
        bz_repair repair;
        BZ_TRY(bz_trace_trial(judge, &c->best, i, &repair, err));
        *widened |= bz_widen_large_values(&repair);
    }
    // Where an extreme sample misses, the digits that BF16 gave up are the first suspect.
    for (int i = 0; i < judge->samples.count && !*widened; i++) {
        const double error = c->best.errors[i];
        if (judge->samples.items[i].is_extreme && isfinite(error) &&
            error > judge->options->tolerance)
            *widened = bz_restore_digits(judge->table);
    }
    return BRAZEN_OK;
}

// A pale picture leaves any model little to respond to, and its error then grows by degrees. Where
// it leaps, a kernel has taken away a large common part, and that is a fault of the plan.
static brazen_status widen_for_low_contrast(checker *c, bool *widened, brazen_error *err) {
    bz_judge *judge = &c->judge;
    const double tolerance = judge->options->tolerance;
    for (int i = 0; i < judge->samples.count && !*widened; i++) {
        const double suspect = c->shows_cancellation[i] ? tolerance / 4 : tolerance;
        if (!judge->samples.items[i].is_low_contrast || c->best.errors[i] <= suspect) continue;
        bz_repair repair;
        BZ_TRY(bz_trace_trial(judge, &c->best, i, &repair, err));
        *widened = bz_widen_before_jumps(&repair, BZ_CANCELLATION_RATIO);
        c->shows_cancellation[i] |= *widened;
    }
    return BRAZEN_OK;
}

static brazen_status widen_for_error(checker *c, bool *widened, brazen_error *err) {
    bz_repair repair;
    BZ_TRY(bz_trace_trial(&c->judge, &c->best, c->best.worst, &repair, err));
    *widened = bz_widen_before_jumps(&repair, BZ_JUMP_RATIO) ||
               (c->best.share > 1 && bz_widen_against_drift(&repair, &c->drift_rounds));
    return BRAZEN_OK;
}

// A plan that has needed repair is taken to half the tolerance where that is easy, since other
// inputs will do worse than the samples.
static brazen_status repair(checker *c, brazen_error *err) {
    bool wants_margin = false;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        const double before = c->best.share;
        wants_margin |= before > 1;
        bool widened = false;
        BZ_TRY(widen_for_range(c, &widened, err));
        if (!widened && (before <= 1 || c->judge.samples.items[c->best.worst].is_low_contrast))
            BZ_TRY(widen_for_low_contrast(c, &widened, err));
        if (!widened && before > (wants_margin ? 0.5 : 1))
            BZ_TRY(widen_for_error(c, &widened, err));
        if (!widened) break;
        bz_close_probe(&c->best.probe);
        BZ_TRY(bz_run_trial(&c->judge, "checking the repair", 0, INFINITY, &c->best, err));
        if (before <= 1 && c->best.share > 0.75 * before) wants_margin = false;
    }
    return BRAZEN_OK;
}

// ---- Pruning: guesses that made no difference are taken back ----

// Or pruning would give the low-contrast samples most of the tolerance again. How much cancels
// varies widely with a picture's grey level, so the margin is wide.
static void keep_low_contrast_gains(checker *c) {
    bz_judge *judge = &c->judge;
    bool any = false;
    for (int i = 0; i < judge->samples.count; i++) any |= c->shows_cancellation[i];
    for (int i = 0; any && i < judge->samples.count; i++) {
        if (!judge->samples.items[i].is_low_contrast) continue;
        const double reached = fmax(judge->options->tolerance / 4, 2 * c->best.errors[i]);
        bz_set_limit(judge, &c->best, i, fmin(reached, judge->limits[i]));
    }
}

// Pruning may use up a little of the margin, but never its last quarter.
static double share_after_pruning(double share) {
    const double a_little_more = fmax(0.25, 1.25 * share);
    return fmax(share, fmin(a_little_more, 0.75));
}

static brazen_status try_without(checker *c, bz_wide_value **values, int count, double allowed,
                                 bool *works, brazen_error *err) {
    for (int i = 0; i < count; i++) values[i]->is_dropped = true;
    bz_trial trial;
    const brazen_status status = bz_run_trial(&c->judge, "narrowing what need not be wide",
                                              c->best.worst, allowed, &trial, err);
    *works = status == BRAZEN_OK && trial.share <= allowed &&
             trial.near_limit_count <= c->best.near_limit_count;
    bz_close_probe(*works ? &c->best.probe : &trial.probe);
    if (*works) c->best = trial;
    for (int i = 0; i < count; i++) values[i]->is_dropped = *works;
    return status;
}

// Tries halves, then quarters and so on, for as long as the trials last. Among more guesses than
// could be tried one by one, less than a quarter is not worth a trial.
static brazen_status prune(checker *c, brazen_error *err) {
    bz_precision_table *table = c->judge.table;
    bz_wide_value **guesses = BZ_NEW(&c->judge.arena, bz_wide_value *, table->values.count);
    if (!guesses) return bz_out_of_memory(err);
    int count = 0, trials = 0;
    for (int i = 0; i < table->values.count; i++)
        if (bz_is_guess(table->values.items[i].reason)) guesses[count++] = &table->values.items[i];
    keep_low_contrast_gains(c);
    const double allowed = share_after_pruning(c->best.share);
    for (int size = INT_MAX; size > 1 && count > 0;) {
        size = (int)bz_ceil_div(bz_min(size, count), 2);
        if (count > MOST_PRUNING_TRIALS && size < count / 4) break;
        for (int at = 0; at < count && trials < MOST_PRUNING_TRIALS; trials++) {
            const int taken = (int)bz_min(size, count - at);
            bool works;
            BZ_TRY(try_without(c, guesses + at, taken, allowed, &works, err));
            if (!works) {
                at += taken;
                continue;
            }
            count -= taken;
            memmove(guesses + at, guesses + at + taken, (size_t)(count - at) * sizeof(void *));
        }
    }
    return BRAZEN_OK;
}

// ---- The whole ----

static bool has_usable_sample(const bz_judge *judge) {
    for (int i = 0; i < judge->samples.count; i++)
        if (!judge->samples.items[i].is_extreme && !judge->is_void[i]) return true;
    return false;
}

// Of a plan that passes, the ordinary samples say most.
static double headline_error(const checker *c) {
    if (!has_usable_sample(&c->judge)) return INFINITY;
    if (c->best.share > 1) return c->best.errors[c->best.worst];
    double worst = 0;
    for (int i = 0; i < c->judge.samples.count; i++)
        if (!c->judge.samples.items[i].is_extreme) worst = fmax(worst, c->best.errors[i]);
    return worst;
}

// The error of the sample that asked for a repair.
static double error_before(const checker *c, const bz_trial *first) {
    double error = first->errors[first->worst];
    for (int i = 0; first->share <= 1 && i < c->judge.samples.count; i++)
        if (c->shows_cancellation[i]) error = fmax(error, first->errors[i]);
    return error;
}

// Engines travel, so samples are recorded without their folders.
static bool make_record(const checker *c, const bz_trial *first, bz_check_record *out) {
    const bz_judge *judge = &c->judge;
    const bz_check_options *options = judge->options;
    bz_arena *arena = &judge->table->arena;
    *out = (bz_check_record){.device = bz_strdup(arena, options->device->name),
                             .is_met = c->best.share <= 1 && has_usable_sample(judge),
                             .lacks_samples = !has_usable_sample(judge),
                             .is_emulated = options->emulates,
                             .has_built_in_samples = !options->samples.given_count,
                             .tolerance = options->tolerance,
                             .error = headline_error(c),
                             .error_before = error_before(c, first)};
    for (int i = 0; i < judge->samples.count; i++) {
        const bz_sample *sample = &judge->samples.items[i];
        bz_sample_result *result = BZ_PUSH(arena, &out->samples);
        if (!result) return false;
        *result =
            (bz_sample_result){bz_strdup(arena, basename(sample->name)),
                               judge->is_void[i] ? NAN : c->best.errors[i], options->tolerance};
        if (!result->name) return false;
    }
    return out->device && bz_list_widened(judge->table, out->is_met, &out->widened);
}

// No plan can be held to less than FP32 itself moves by. A tolerance of the user's own stays.
static brazen_status allow_for_jitter(checker *c, brazen_error *err) {
    bz_judge *judge = &c->judge;
    const bz_check_options *options = judge->options;
    const char *policy = bz_policy_name(options->backend->passes);
    if (options->make_subject ||
        options->tolerance != bz_default_tolerance(bz_digits_of_precision(policy)))
        return BRAZEN_OK;
    double jitter;
    BZ_TRY(bz_measure_jitter(judge, &jitter, err));
    if (jitter <= options->tolerance) return BRAZEN_OK;
    c->jittery = *options;
    c->jittery.tolerance = fmin(ceil(200 * jitter) / 100, MOST_FOR_JITTER);
    judge->options = &c->jittery;
    for (int i = 0; i < judge->samples.count; i++) judge->limits[i] = c->jittery.tolerance;
    bz_note(
        options->backend->reporter,
        "in FP32 this quantised model's outputs move by %.2g when the last bits of its input do, "
        "so %s is held to %.2g; `tolerance` or `precision=fp32` overrules it",
        jitter, policy, c->jittery.tolerance);
    return BRAZEN_OK;
}

static brazen_status run_check(checker *c, bz_check_record *record, brazen_error *err) {
    BZ_TRY(bz_begin_trials(&c->judge, &c->best, err));
    BZ_TRY(allow_for_jitter(c, err));
    bz_range_search *search = NULL; // an export has no guard that could use it
    if (!c->judge.options->make_subject) BZ_TRY(bz_begin_range_search(&c->judge, &search, err));
    BZ_TRY(bz_run_first_trial(&c->judge, &c->best, err));
    const bz_trial first = c->best;
    c->shows_cancellation = BZ_NEW(&c->judge.arena, bool, c->judge.samples.count);
    if (!c->shows_cancellation) return bz_out_of_memory(err);
    if (has_usable_sample(&c->judge)) {
        BZ_TRY(repair(c, err));
        if (c->best.share <= 1) BZ_TRY(prune(c, err));
    }
    if (!make_record(c, &first, record)) return bz_out_of_memory(err);
    if (!search || !record->is_met) return BRAZEN_OK;
    return bz_find_input_ranges(search, &c->best.probe, &record->input_ranges, err);
}

brazen_status bz_check_precision(bz_precision_table *table, const bz_check_options *options,
                                 bz_check_record *record, bz_probe *plan, brazen_error *err) {
    checker c = {.judge = {table, options}};
    const brazen_status status = run_check(&c, record, err);
    *plan = c.best.probe;
    bz_close_judge(&c.judge);
    return status;
}
