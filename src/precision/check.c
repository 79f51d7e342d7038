#include "precision/check.h"

#include "base/number.h"
#include "measure/samples.h"
#include "precision/logits.h"
#include "precision/repair.h"

#include <math.h>
#include <string.h>

#define SLOW_EMULATION_FLOPS 2e11
enum { MOST_ROUNDS = 20, MOST_PRUNING_TRIALS = 24 };

// A plan with one state of the table, and how it did.
typedef struct {
    bz_probe probe;
    double *errors;    // by sample, of its worst output
    bool *nears_limit; // by sample: whether a value stored in FP16 is too large
    int worst;         // the sample that uses most of its tolerance
    double share;      // of its tolerance
    int crowded_count; // of samples that near the limit
} trial;

typedef struct {
    bz_precision_table *table;
    const bz_check_options *options;
    const brazen_reporter *reporter;
    bz_arena arena;
    bz_specialization reference_request;
    bz_probe reference;
    bz_table reference_marks;
    bz_samples samples;
    brazen_tensor **expected; // by sample
    bool *cannot_hold;        // by output: its own type is too narrow, which no widening mends
    int *attempts;
    trial best;
} checker;

static double tolerance_for(const checker *c, int sample) {
    return c->options->tolerance * (c->samples.items[sample].is_extreme ? BZ_EXTREME_ALLOWANCE : 1);
}

// ---- Trials ----

static bool passes_limit(const uint16_t *numbers, int64_t count, double limit) {
    const uint16_t limit_bits = bz_float_to_f16((float)limit);
    int found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; i++) found |= (numbers[i] & 0x7FFF) > limit_bits;
    return found;
}

// By buffer: whether it holds a q or a k. NULL when memory runs out.
static bool *find_factor_buffers(const brazen_graph *source, bz_probe *probe,
                                 const bz_layers *layers) {
    bool *holds_factor = BZ_NEW(&probe->arena, bool, probe->plan->buffer_count);
    for (int n = 0; holds_factor && n < source->nodes.count; n++) {
        const bz_layer *stored[2];
        if (bz_find_logit_factors(source->nodes.items[n], layers, stored))
            holds_factor[stored[0]->mark->buffer] = holds_factor[stored[1]->mark->buffer] = true;
    }
    return holds_factor;
}

// Only a quick look, which says whether a trace is needed.
static brazen_status run_watching(bz_probe *probe, const bz_layers *layers,
                                  const bool *holds_factor, bool *nears_limit, brazen_error *err) {
    for (int i = 0, last = -1; i < layers->count && !*nears_limit; i++) {
        const bz_plan_mark *mark = layers->items[i].mark;
        if (mark->dtype != BRAZEN_F16 || mark->buffer == last) continue;
        while (probe->steps_done <= mark->step) BZ_TRY(bz_step_probe(probe, err));
        const void *buffer;
        BZ_TRY(bz_read_marked_buffer(probe, mark, &buffer, err));
        last = mark->buffer;
        *nears_limit =
            passes_limit(buffer, probe->plan->buffers[last].bytes / 2,
                         holds_factor[last] ? sqrt(BZ_FP16_SAFE_PEAK) : BZ_FP16_SAFE_PEAK);
    }
    return bz_finish_probe(probe, err);
}

static brazen_status measure_outputs(checker *c, const bz_probe *probe, int sample,
                                     bz_measure *measures, double *worst, brazen_error *err) {
    *worst = 0;
    for (int i = 0; i < probe->plan->output_count; i++) {
        const brazen_tensor *output = &probe->outputs[i];
        if (!bz_measure_tensors(output, &c->expected[sample][i], true, &measures[i]))
            return bz_out_of_memory(err);
        if (output->dtype == BRAZEN_F16 && measures[i].peak > 65504 && !c->cannot_hold[i]) {
            c->cannot_hold[i] = true;
            bz_note(c->reporter,
                    "warning: output '%s' reaches %.3g on the sample '%s', which its type FP16 "
                    "cannot hold; build with `io_type=fp32`",
                    output->name, measures[i].peak, c->samples.items[sample].name);
        }
        *worst = fmax(*worst, bz_worst_error(&measures[i]));
    }
    return BRAZEN_OK;
}

static brazen_status compile_trial(checker *c, trial *t, brazen_error *err) {
    bz_backend_options backend = *c->options->backend;
    bz_pass_options passes = *backend.passes;
    backend.passes = &passes;
    BZ_TRY(bz_use_table(c->table, &passes, err));
    return bz_probe_source(c->table->source, c->options->request, &backend, c->options->device,
                           &t->probe, err);
}

static brazen_status judge_trial(checker *c, trial *t, const char *stage, brazen_error *err) {
    const int count = c->samples.count;
    bz_layers layers;
    bz_measure *measures = BZ_NEW(&c->arena, bz_measure, t->probe.plan->output_count);
    t->errors = BZ_NEW(&c->arena, double, count);
    t->nears_limit = BZ_NEW(&c->arena, bool, count);
    if (!measures || !t->errors || !t->nears_limit ||
        !bz_list_layers(t->probe.plan, &t->probe.arena, &layers))
        return bz_out_of_memory(err);
    const bool *holds_factor = find_factor_buffers(c->table->source, &t->probe, &layers);
    if (!holds_factor) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        BZ_TRY(bz_progress(c->reporter, stage, i, count, err));
        bz_start_probe(&t->probe, c->samples.items[i].inputs);
        BZ_TRY(run_watching(&t->probe, &layers, holds_factor, &t->nears_limit[i], err));
        BZ_TRY(measure_outputs(c, &t->probe, i, measures, &t->errors[i], err));
        t->crowded_count += t->nears_limit[i];
        const double share = t->errors[i] / tolerance_for(c, i);
        if (share > t->share) t->share = share, t->worst = i;
    }
    return BRAZEN_OK;
}

static brazen_status run_trial(checker *c, trial *t, const char *stage, brazen_error *err) {
    *t = (trial){0};
    BZ_TRY(compile_trial(c, t, err));
    return judge_trial(c, t, stage, err);
}

static brazen_status open_reference(checker *c, brazen_error *err) {
    const bz_check_options *options = c->options;
    if (c->reference.plan) return BRAZEN_OK;
    BZ_TRY(bz_probe_reference(c->table->source, &c->reference_request, false, options->device,
                              options->backend->threads, c->reporter, &c->reference, err));
    c->reference_marks = (bz_table){0};
    return bz_index_marks(c->reference.plan, &c->arena, &c->reference_marks)
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

// The samples are made for a copy of the plan's ports, which outlives the plan.
static brazen_status make_samples(checker *c, brazen_error *err) {
    const bz_check_options *options = c->options;
    const brazen_graph *source = c->table->source;
    bz_plan ports = *c->best.probe.plan;
    brazen_tensor *inputs = bz_copy_tensors(&c->arena, ports.inputs, ports.input_count);
    c->cannot_hold = BZ_NEW(&c->arena, bool, ports.output_count);
    c->attempts = BZ_NEW(&c->arena, int, source->values.count);
    if (!inputs || !c->cannot_hold || !c->attempts) return bz_out_of_memory(err);
    for (int i = 0; i < ports.input_count; i++)
        if (!ports.inputs[i].data) inputs[i].data = NULL;
    c->reference_request = *options->request;
    c->reference_request.inputs = ports.inputs = inputs;
    c->reference_request.input_count = ports.input_count;
    return bz_make_samples(&ports, json_object_get(source->annotations, "recipe"), options->samples,
                           options->sample_count, &c->arena, &c->samples, err);
}

// Where the reference is NaN, nothing is compared.
static bool is_mostly_nan(const brazen_tensor *outputs, int count) {
    for (const brazen_tensor *output = outputs; output < outputs + count; output++) {
        const int64_t elements = bz_is_float(output->dtype) ? bz_elements(output->shape) : 0;
        const int64_t step = 1 + elements / 4096;
        int64_t found = 0;
        for (int64_t i = 0; i < elements; i += step)
            found += isnan(bz_load_float(output->dtype, output->data, i)) ? step : 0;
        if (2 * found > elements) return true;
    }
    return false;
}

static brazen_status run_reference(checker *c, brazen_error *err) {
    BZ_TRY(open_reference(c, err));
    c->expected = BZ_NEW(&c->arena, brazen_tensor *, c->samples.count);
    if (!c->expected) return bz_out_of_memory(err);
    for (int i = 0; i < c->samples.count; i++) {
        BZ_TRY(bz_progress(c->reporter, "running samples in FP32", i, c->samples.count, err));
        bz_start_probe(&c->reference, c->samples.items[i].inputs);
        BZ_TRY(bz_finish_probe(&c->reference, err));
        c->expected[i] =
            bz_copy_tensors(&c->arena, c->reference.outputs, c->reference.plan->output_count);
        if (!c->expected[i]) return bz_out_of_memory(err);
        if (!c->samples.items[i].is_extreme &&
            is_mostly_nan(c->expected[i], c->reference.plan->output_count))
            bz_note(c->reporter,
                    "warning: the model gives NaN on the sample '%s' even in FP32, so that checks "
                    "nothing; give real inputs with `samples`",
                    c->samples.items[i].name);
    }
    return BRAZEN_OK;
}

// ---- Repair ----

static brazen_status trace_sample(checker *c, int sample, bz_repair *out, brazen_error *err) {
    BZ_TRY(open_reference(c, err));
    bz_probe *probe = &c->best.probe;
    bz_layers *layers = BZ_NEW(&probe->arena, bz_layers, 1);
    bz_measure *outputs = BZ_NEW(&probe->arena, bz_measure, probe->plan->output_count);
    if (!layers || !outputs || !bz_list_layers(probe->plan, &probe->arena, layers))
        return bz_out_of_memory(err);
    for (int i = 0; i < probe->plan->mark_count; i++) {
        const char *name = probe->plan->marks[i].name;
        bz_pair_layer(layers, name, bz_table_get(&c->reference_marks, name));
    }
    bz_start_probe(probe, c->samples.items[sample].inputs);
    bz_start_probe(&c->reference, c->samples.items[sample].inputs);
    BZ_TRY(bz_trace(probe, &c->reference, layers, true, c->reporter, err));
    *out = (bz_repair){c->table,
                       probe,
                       layers,
                       outputs,
                       tolerance_for(c, sample),
                       c->attempts,
                       c->table->values.count};
    double worst;
    return measure_outputs(c, probe, sample, outputs, &worst, err);
}

// A plan that has needed repair is taken to half the tolerance where that is easy, since other
// inputs will do worse than the samples.
static brazen_status widen_more(checker *c, bool wants_margin, bool *widened, brazen_error *err) {
    const trial *t = &c->best;
    bz_repair repair;
    *widened = false;
    for (int i = 0; i < c->samples.count; i++) {
        if (!t->nears_limit[i]) continue;
        BZ_TRY(trace_sample(c, i, &repair, err));
        *widened |= bz_widen_large_values(&repair);
    }
    // An extreme sample's allowance is for the model's own rounding, not for what BF16 adds to it.
    for (int i = 0; i < c->samples.count && !*widened; i++)
        if (c->samples.items[i].is_extreme && isfinite(t->errors[i]) &&
            t->errors[i] > c->options->tolerance)
            *widened = bz_widen_bf16_values(c->table);
    if (*widened || t->share <= (wants_margin ? 0.5 : 1)) return BRAZEN_OK;
    BZ_TRY(trace_sample(c, t->worst, &repair, err));
    *widened = bz_widen_before_jumps(&repair) || (t->share > 1 && bz_widen_against_drift(&repair));
    return BRAZEN_OK;
}

static brazen_status repair(checker *c, brazen_error *err) {
    bool wants_margin = false, widened;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        wants_margin |= c->best.share > 1;
        BZ_TRY(widen_more(c, wants_margin, &widened, err));
        if (!widened) break;
        const double before = c->best.share;
        bz_close_probe(&c->best.probe);
        BZ_TRY(run_trial(c, &c->best, "checking the repair", err));
        if (before <= 1 && c->best.share > 0.75 * before) wants_margin = false;
    }
    return BRAZEN_OK;
}

// ---- Pruning: guesses that made no difference are taken back ----

static brazen_status try_without(checker *c, bz_wide_value **values, int count, double allowed,
                                 bool *works, brazen_error *err) {
    for (int i = 0; i < count; i++) values[i]->is_dropped = true;
    trial t;
    const brazen_status status = run_trial(c, &t, "narrowing what need not be wide", err);
    *works = status == BRAZEN_OK && t.share <= allowed && t.crowded_count <= c->best.crowded_count;
    bz_close_probe(*works ? &c->best.probe : &t.probe);
    if (*works) c->best = t;
    for (int i = 0; i < count; i++) values[i]->is_dropped = *works;
    return status;
}

// Tries halves, then quarters and so on, for as long as the trials last.
static brazen_status prune(checker *c, brazen_error *err) {
    bz_precision_table *table = c->table;
    bz_wide_value **values = BZ_NEW(&c->arena, bz_wide_value *, table->values.count);
    if (!values) return bz_out_of_memory(err);
    int count = 0, trials = 0;
    for (int i = 0; i < table->values.count; i++)
        if (table->values.items[i].reason >= BZ_TOO_SMALL)
            values[count++] = &table->values.items[i];
    // A little of the margin may go, but never the last quarter.
    const double allowed = fmax(c->best.share, fmin(0.75, fmax(0.25, 1.25 * c->best.share)));
    for (int size = count; size > 1 && count > 1;) {
        size = (int)bz_ceil_div(bz_min(size, count), 2);
        for (int at = 0; at < count && trials < MOST_PRUNING_TRIALS; trials++) {
            const int taken = (int)bz_min(size, count - at);
            bool works;
            BZ_TRY(try_without(c, values + at, taken, allowed, &works, err));
            if (works) count -= taken;
            else at += taken;
            if (works) memmove(values + at, values + at + taken, (count - at) * sizeof(void *));
        }
    }
    return BRAZEN_OK;
}

// ---- The whole ----

// Engines travel, so samples are recorded without their folders.
static json_t *make_record(const checker *c, double first_error) {
    const bz_check_options *options = c->options;
    json_t *samples = json_array();
    for (int i = 0; i < c->samples.count; i++) {
        const bool is_void = is_mostly_nan(c->expected[i], c->best.probe.plan->output_count);
        samples = bz_json_append(
            samples,
            json_pack("{so so sf}", "name", bz_json_text(basename(c->samples.items[i].name)),
                      "error", bz_json_number(is_void ? NAN : c->best.errors[i]), "tolerance",
                      tolerance_for(c, i)));
    }
    const bool is_met = c->best.share <= 1;
    return json_pack("{sb sf so so so sb sb so so}", "met", is_met, "tolerance", options->tolerance,
                     "error", bz_json_number(c->best.errors[c->best.worst]), "error_before",
                     bz_json_number(first_error), "device", bz_json_text(options->device->name),
                     "emulated", options->emulates, "built_in_samples", !options->sample_count,
                     "samples", samples, "widened", bz_widened_json(c->table, is_met));
}

static double count_flops(const bz_plan *plan) {
    double flops = 0;
    for (int i = 0; i < plan->step_count; i++) flops += plan->steps[i].flops;
    return flops;
}

static brazen_status run_check(checker *c, json_t **record, brazen_error *err) {
    BZ_TRY(compile_trial(c, &c->best, err));
    BZ_TRY(make_samples(c, err));
    if (c->options->emulates && count_flops(c->best.probe.plan) > SLOW_EMULATION_FLOPS)
        bz_note(c->reporter, "the GPU is absent, so the precision is checked on the CPU, which is "
                             "slow at this size; `no_check` skips that");
    // On the CPU each plan holds a copy of the weights in host memory, and compiling one is quick.
    const bool take_turns = c->options->device->ordinal < 0;
    if (take_turns) bz_close_probe(&c->best.probe);
    BZ_TRY(run_reference(c, err));
    if (take_turns) {
        bz_close_probe(&c->reference);
        BZ_TRY(compile_trial(c, &c->best, err));
    }
    BZ_TRY(judge_trial(c, &c->best, "checking the precision", err));
    const double first_error = c->best.errors[c->best.worst];
    BZ_TRY(repair(c, err));
    if (c->best.share <= 1) BZ_TRY(prune(c, err));
    *record = c->table->is_out_of_memory ? NULL : make_record(c, first_error);
    return *record ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_check_precision(bz_precision_table *table, const bz_check_options *options,
                                 json_t **record, bz_probe *plan, brazen_error *err) {
    checker c = {table, options, options->backend->reporter};
    const brazen_status status = run_check(&c, record, err);
    *plan = c.best.probe;
    bz_close_probe(&c.reference);
    bz_arena_free(&c.arena);
    return status;
}
