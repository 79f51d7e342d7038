#include "precision/trial.h"

#include "measure/scores.h"
#include "precision/ladder.h"
#include "precision/logits.h"

#include <math.h>

#define SLOW_EMULATION_FLOPS 2e11

static const brazen_reporter *reporter_of(const bz_judge *judge) {
    return judge->options->backend->reporter;
}

// ---- Watching the range: a quick look, which says whether a trace is needed ----

typedef struct {
    bz_layers layers;
    bool *holds_factor; // by buffer: whether it holds attention's q or k
} watch;

static bool set_up_watch(const brazen_graph *source, bz_probe *probe, watch *out) {
    out->holds_factor = BZ_NEW(&probe->arena, bool, probe->plan->buffer_count);
    if (!out->holds_factor || !bz_list_layers(probe->plan, &probe->arena, &out->layers))
        return false;
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_layer *stored[2];
        if (!bz_find_logit_factors(source->nodes.items[n], &out->layers, stored)) continue;
        for (int i = 0; i < 2; i++) out->holds_factor[stored[i]->mark->buffer] = true;
    }
    return true;
}

static brazen_status run_watching(bz_probe *probe, const watch *w, const bz_sample *sample,
                                  bool *nears_limit, brazen_error *err) {
    bz_start_probe(probe, sample->inputs);
    for (int i = 0, last = -1; i < w->layers.count && !*nears_limit; i++) {
        const bz_plan_mark *mark = w->layers.items[i].mark;
        if (!bz_has_short_range(mark->dtype) || mark->buffer == last) continue;
        while (probe->steps_done <= mark->step) BZ_TRY(bz_step_probe(probe, err));
        last = mark->buffer;
        const double peak = bz_safe_peak(mark->dtype);
        BZ_TRY(bz_marked_buffer_exceeds(probe, mark, w->holds_factor[last] ? sqrt(peak) : peak,
                                        nears_limit, err));
    }
    return bz_finish_probe(probe, err);
}

// ---- The reference ----

static brazen_status open_reference(bz_judge *judge, brazen_error *err) {
    const bz_check_options *options = judge->options;
    if (judge->reference.probe.plan) return BRAZEN_OK;
    BZ_TRY(bz_open_reference(judge->table->source, &judge->request, false, options->device,
                             options->backend->threads, &judge->reference, err));
    judge->reference_marks = (bz_dict){0};
    return bz_index_marks(judge->reference.probe.plan, &judge->arena, &judge->reference_marks)
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

static bool is_mostly_nan(const brazen_tensor *output) {
    const int64_t elements = bz_is_float(output->dtype) ? bz_elements(output->shape) : 0;
    const int64_t step = 1 + elements / 4096;
    int64_t found = 0;
    for (int64_t i = 0; i < elements; i += step)
        found += isnan(bz_load_float(output->dtype, output->data, i)) ? step : 0;
    return 2 * found > elements;
}

// With choices, what to expect depends on the trial, and nothing is kept.
brazen_status bz_expect(bz_judge *judge, const brazen_tensor *inputs, brazen_tensor **out,
                        brazen_error *err) {
    const bz_probe *probe = &judge->reference.probe;
    BZ_TRY(open_reference(judge, err));
    BZ_TRY(bz_run_reference(&judge->reference, inputs, NULL, 0, 0, err));
    *out = judge->reference.choices.count
               ? probe->outputs
               : bz_copy_tensors(&judge->arena, probe->outputs, probe->plan->output_count);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status expect(bz_judge *judge, int index, brazen_error *err) {
    const bz_sample *sample = &judge->samples.items[index];
    const bz_probe *probe = &judge->reference.probe;
    BZ_TRY(bz_expect(judge, sample->inputs, &judge->expected[index], err));
    for (int i = 0; i < probe->plan->output_count; i++)
        judge->is_void[index] |= is_mostly_nan(&probe->outputs[i]);
    if (judge->is_void[index] && !sample->is_extreme)
        bz_note(reporter_of(judge),
                "warning: the model gives NaN on the sample '%s' even in FP32, so no plan can "
                "pass on that one",
                sample->name);
    return BRAZEN_OK;
}

// ---- Results: the outputs, and then the choices ----

static int count_results(const bz_judge *judge, const bz_probe *probe) {
    return probe->plan->output_count + judge->reference.choices.count;
}

static void warn_if_port_overflows(bz_judge *judge, const brazen_tensor *output, int index,
                                   double peak, int sample) {
    if (!bz_has_short_range(output->dtype) || peak <= bz_type_row(output->dtype)->largest ||
        judge->overflows_port[index])
        return;
    judge->overflows_port[index] = true;
    bz_note(reporter_of(judge),
            "warning: output '%s' reaches %.3g on the sample '%s', which its type %s cannot hold; "
            "build with `io_type=fp32`",
            output->name, peak, judge->samples.items[sample].name,
            bz_precision_name(output->dtype));
}

// The probe has run the sample, and the reference has followed any choices.
static brazen_status measure_results(bz_judge *judge, const bz_probe *probe, int sample,
                                     bz_result *results, brazen_error *err) {
    const int output_count = probe->plan->output_count;
    for (int i = 0; i < output_count; i++) {
        const brazen_tensor *output = &probe->outputs[i];
        bz_measure measure;
        if (!bz_measure_result(judge->table->source, output, &judge->expected[sample][i], true,
                               &measure))
            return bz_out_of_memory(err);
        warn_if_port_overflows(judge, output, i, measure.peak, sample);
        results[i] = (bz_result){output->name, bz_worst_error(&measure)};
    }
    for (int i = 0; i < judge->reference.choices.count; i++) {
        const bz_choice *choice = &judge->reference.choices.items[i];
        results[output_count + i] =
            (bz_result){choice->places.name, bz_worst_error(&choice->measure)};
    }
    return BRAZEN_OK;
}

// Choices are left out: among inputs that are all but gone, every place ties.
brazen_status bz_error_of_run(bz_judge *judge, bz_probe *probe, const brazen_tensor *inputs,
                              const brazen_tensor *expected, double *error, brazen_error *err) {
    if (judge->reference.choices.count)
        BZ_TRY(bz_follow_subject(&judge->reference, probe, inputs, err));
    *error = 0;
    for (int i = 0; i < probe->plan->output_count; i++) {
        bz_measure measure;
        if (!bz_measure_result(judge->table->source, &probe->outputs[i], &expected[i], true,
                               &measure))
            return bz_out_of_memory(err);
        *error = fmax(*error, bz_worst_error(&measure));
    }
    return BRAZEN_OK;
}

// ---- Trials ----

static brazen_status compile_trial(bz_judge *judge, bz_trial *trial, brazen_error *err) {
    const bz_check_options *options = judge->options;
    bz_backend_options backend = *options->backend;
    bz_pass_options passes = *backend.passes;
    backend.passes = &passes;
    *trial = (bz_trial){0};
    BZ_TRY(bz_use_table(judge->table, &passes, err));
    if (options->make_subject)
        return options->make_subject(options->user, &backend, &trial->probe, err);
    return bz_probe_source(judge->table->source, options->request, &backend, options->device,
                           &trial->probe, err);
}

static void find_worst(const bz_judge *judge, bz_trial *trial) {
    trial->share = 0;
    for (int i = 0; i < judge->samples.count; i++) {
        const double share = trial->errors[i] / judge->limits[i];
        if (share <= trial->share) continue;
        trial->share = share;
        trial->worst = i;
    }
}

void bz_set_limit(bz_judge *judge, bz_trial *trial, int sample, double limit) {
    judge->limits[sample] = limit;
    find_worst(judge, trial);
}

static brazen_status judge_trial(bz_judge *judge, bz_trial *trial, const char *stage,
                                 int first_sample, double hopeless_share, brazen_error *err) {
    bz_probe *probe = &trial->probe;
    const int count = judge->samples.count, result_count = count_results(judge, probe);
    bz_result *results = BZ_NEW(&probe->arena, bz_result, result_count);
    trial->errors = BZ_NEW(&judge->arena, double, count);
    trial->nears_limit = BZ_NEW(&judge->arena, bool, count);
    watch w;
    if (!results || !trial->errors || !trial->nears_limit ||
        !set_up_watch(judge->table->source, probe, &w))
        return bz_out_of_memory(err);
    for (int done = 0; done < count && trial->share <= hopeless_share; done++) {
        const int i = (first_sample + done) % count;
        const bz_sample *sample = &judge->samples.items[i];
        BZ_TRY(bz_progress(reporter_of(judge), stage, done, count, err));
        BZ_TRY(run_watching(probe, &w, sample, &trial->nears_limit[i], err));
        trial->near_limit_count += trial->nears_limit[i];
        if (judge->reference.choices.count)
            BZ_TRY(bz_follow_subject(&judge->reference, probe, sample->inputs, err));
        BZ_TRY(measure_results(judge, probe, i, results, err));
        for (int k = 0; k < result_count; k++)
            trial->errors[i] = fmax(trial->errors[i], results[k].error);
        find_worst(judge, trial);
    }
    return BRAZEN_OK;
}

brazen_status bz_run_trial(bz_judge *judge, const char *stage, int first_sample,
                           double hopeless_share, bz_trial *out, brazen_error *err) {
    BZ_TRY(compile_trial(judge, out, err));
    return judge_trial(judge, out, stage, first_sample, hopeless_share, err);
}

brazen_status bz_trace_trial(bz_judge *judge, bz_trial *trial, int sample, bz_repair *out,
                             brazen_error *err) {
    BZ_TRY(open_reference(judge, err));
    bz_probe *probe = &trial->probe;
    const int result_count = count_results(judge, probe);
    bz_layers *layers = BZ_NEW(&probe->arena, bz_layers, 1);
    bz_result *results = BZ_NEW(&probe->arena, bz_result, result_count);
    if (!layers || !results || !bz_list_layers(probe->plan, &probe->arena, layers))
        return bz_out_of_memory(err);
    for (int i = 0; i < probe->plan->mark_count; i++) {
        const char *name = probe->plan->marks[i].name;
        bz_pair_layer(layers, name, bz_dict_get(&judge->reference_marks, name));
    }
    BZ_TRY(bz_start_together(&judge->reference, probe, judge->samples.items[sample].inputs, err));
    BZ_TRY(bz_trace(probe, &judge->reference.probe, layers, true, reporter_of(judge), err));
    *out = (bz_repair){.table = judge->table,
                       .plan = probe->plan,
                       .layers = layers,
                       .results = results,
                       .result_count = result_count,
                       .tolerance = judge->limits[sample],
                       .attempts = judge->attempts};
    return measure_results(judge, probe, sample, results, err);
}

// ---- Beginning ----

// The request keeps a copy of the plan's ports, which outlives the plan.
static brazen_status make_samples(bz_judge *judge, const bz_plan *plan, brazen_error *err) {
    const bz_check_options *options = judge->options;
    const brazen_graph *source = judge->table->source;
    bz_arena *arena = &judge->arena;
    brazen_tensor *inputs = bz_copy_tensors(arena, plan->inputs, plan->input_count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < plan->input_count; i++)
        if (!plan->inputs[i].data) inputs[i].data = NULL;
    judge->request = *options->request;
    judge->request.inputs = inputs;
    judge->request.input_count = plan->input_count;
    BZ_TRY(bz_make_samples(plan, &options->samples, arena, &judge->samples, err));
    if (!judge->samples.items[judge->samples.count - 1].is_extreme)
        BZ_TRY(bz_add_low_contrast_samples(plan, options->samples.recipe, arena, &judge->samples,
                                           err));
    const int count = judge->samples.count;
    judge->limits = BZ_NEW(arena, double, count);
    judge->expected = BZ_NEW(arena, brazen_tensor *, count);
    judge->is_void = BZ_NEW(arena, bool, count);
    judge->overflows_port = BZ_NEW(arena, bool, plan->output_count);
    judge->attempts = BZ_NEW(arena, int, source->values.count);
    if (!judge->limits || !judge->expected || !judge->is_void || !judge->overflows_port ||
        !judge->attempts)
        return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) judge->limits[i] = options->tolerance;
    return BRAZEN_OK;
}

static double count_flops(const bz_plan *plan) {
    double flops = 0;
    for (int i = 0; i < plan->step_count; i++) flops += plan->steps[i].flops;
    return flops;
}

static brazen_status expect_all(bz_judge *judge, brazen_error *err) {
    BZ_TRY(open_reference(judge, err));
    const int count = judge->samples.count;
    for (int i = 0; i < count; i++) {
        BZ_TRY(bz_progress(reporter_of(judge), "running samples in FP32", i, count, err));
        BZ_TRY(expect(judge, i, err));
    }
    return BRAZEN_OK;
}

// On the CPU each plan holds a copy of the weights in host memory, and compiling one is quick.
static bool plans_take_turns(const bz_judge *judge) { return judge->options->device->ordinal < 0; }

brazen_status bz_begin_trials(bz_judge *judge, bz_trial *first, brazen_error *err) {
    BZ_TRY(compile_trial(judge, first, err));
    BZ_TRY(make_samples(judge, first->probe.plan, err));
    if (judge->options->emulates && count_flops(first->probe.plan) > SLOW_EMULATION_FLOPS)
        bz_note(reporter_of(judge), "the GPU is absent, so the precision is checked on the CPU, "
                                    "which is slow at this size; `no_check` skips that");
    if (plans_take_turns(judge)) bz_close_probe(&first->probe);
    return expect_all(judge, err);
}

brazen_status bz_run_first_trial(bz_judge *judge, bz_trial *first, brazen_error *err) {
    if (plans_take_turns(judge)) {
        if (!judge->reference.choices.count) bz_close_reference(&judge->reference);
        BZ_TRY(compile_trial(judge, first, err));
    }
    return judge_trial(judge, first, "checking the precision", 0, INFINITY, err);
}

void bz_close_judge(bz_judge *judge) {
    bz_close_reference(&judge->reference);
    bz_arena_free(&judge->arena);
}
