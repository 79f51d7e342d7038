// Running both sides of a comparison on each sample, and measuring the outputs.
#include "base/number.h"
#include "compare/comparison.h"
#include "measure/scores.h"

#include <math.h>
#include <string.h>

static int64_t top_class(const brazen_tensor *tensor, int64_t row, int64_t classes) {
    int64_t best = -1;
    double most = -INFINITY;
    for (int64_t i = 0; i < classes; i++) {
        const double score = bz_load_float(tensor->dtype, tensor->data, row * classes + i);
        if (!(score > most)) continue;
        most = score;
        best = i;
    }
    return best;
}

static void count_top_classes(const bz_comparison *c, const brazen_tensor *result, bz_outcome *o) {
    const json_t *recipe = bz_engine_annotation(c->context->engine, "recipe");
    const char *kind =
        json_string_value(json_object_get(json_object_get(recipe, "result"), "kind"));
    const int64_t classes = result->shape.rank == 2 ? result->shape.dims[1] : 0;
    if (classes < 2 || !bz_is_float(result->dtype) ||
        (recipe && (!kind || strcmp(kind, "classes") != 0)))
        return;
    for (int64_t row = 0; row < result->shape.dims[0]; row++, o->rows++)
        o->agreeing_rows +=
            top_class(result, row, classes) == top_class(&o->expected, row, classes);
}

static double share_of_tolerance(const bz_comparison *c, const bz_measure *measure) {
    return bz_worst_error(measure) / c->options.tolerance;
}

static void keep_worst(bz_comparison *c, const bz_measure *measure, const bz_sample *sample,
                       bz_outcome *o) {
    const double share = share_of_tolerance(c, measure);
    if (!o->sample || share > share_of_tolerance(c, &o->measure)) {
        o->measure = *measure;
        o->sample = sample;
    }
    if (c->worst && share <= c->worst_share) return;
    c->worst = sample;
    c->worst_share = share;
}

// A choice is reported only where it fails.
static void note_choices(bz_comparison *c, const bz_sample *sample) {
    for (int i = 0; i < c->own.choices.count; i++) {
        const bz_measure *measure = &c->own.choices.items[i].measure;
        if (share_of_tolerance(c, measure) > 1)
            keep_worst(c, measure, sample, &c->choice_outcomes[i]);
    }
}

static brazen_status run_both(bz_comparison *c, const bz_sample *sample, brazen_error *err) {
    if (bz_compares_with_own_graph(c)) {
        BZ_TRY(bz_follow_subject(&c->own, &c->subject, sample->inputs, err));
        note_choices(c, sample);
        return BRAZEN_OK;
    }
    BZ_TRY(bz_start_comparison(c, sample, err));
    BZ_TRY(bz_finish_probe(&c->subject, err));
    return c->other.plan ? bz_finish_probe(&c->other, err) : BRAZEN_OK;
}

static brazen_status measure_outputs(bz_comparison *c, bz_measure *measures, brazen_error *err) {
    for (int i = 0; i < c->subject.plan->output_count; i++) {
        const brazen_tensor *result = &c->subject.outputs[i], *expected = &c->outcomes[i].expected;
        if (!bz_measure_result(c->source, result, expected->data ? expected : result, false,
                               &measures[i]))
            return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

// Two right programs may choose differently among ties and near ties. The engine's own graph then
// goes between them: it must match each side under that side's choices, and the worse error counts.
static brazen_status measure_across_choices(bz_comparison *c, const bz_sample *sample,
                                            bz_measure *measures, brazen_error *err) {
    const int count = c->subject.plan->output_count;
    bz_measure *far_side = BZ_NEW(&c->arena, bz_measure, count), near_side;
    if (!far_side) return bz_out_of_memory(err);
    const brazen_tensor *known = c->other.plan ? c->other.outputs : c->file.tensors.items;
    const int known_count = c->other.plan ? c->other.plan->output_count : c->file.tensors.count;
    BZ_TRY(
        bz_run_reference(&c->own, sample->inputs, known, known_count, c->options.tolerance, err));
    for (int i = 0; i < count; i++) {
        const brazen_tensor *own = bz_reference_output(&c->own, c->outcomes[i].name);
        const brazen_tensor *expected = &c->outcomes[i].expected;
        if (expected->data && !bz_measure_result(c->source, own, expected, false, &far_side[i]))
            return bz_out_of_memory(err);
    }
    BZ_TRY(bz_follow_subject(&c->own, &c->subject, sample->inputs, err));
    note_choices(c, sample);
    for (int i = 0; i < count; i++) {
        const brazen_tensor *own = bz_reference_output(&c->own, c->outcomes[i].name);
        if (!bz_measure_result(c->source, &c->subject.outputs[i], own, false, &near_side))
            return bz_out_of_memory(err);
        const bz_measure *worse =
            bz_worst_error(&far_side[i]) > bz_worst_error(&near_side) ? &far_side[i] : &near_side;
        if (bz_worst_error(worse) < bz_worst_error(&measures[i])) measures[i] = *worse;
    }
    return BRAZEN_OK;
}

static brazen_status allow_for_choices(bz_comparison *c, const bz_sample *sample,
                                       bz_measure *measures, brazen_error *err) {
    bool fails = false;
    for (int i = 0; i < c->subject.plan->output_count; i++)
        fails |= share_of_tolerance(c, &measures[i]) > 1;
    if (!fails || bz_compares_with_own_graph(c) || !bz_engine_has_source(c->context->engine))
        return BRAZEN_OK;
    BZ_TRY(bz_open_own_graph(c, err));
    return c->own.choices.count ? measure_across_choices(c, sample, measures, err) : BRAZEN_OK;
}

static brazen_status run_samples(bz_comparison *c, brazen_error *err) {
    const int count = c->subject.plan->output_count;
    bz_measure *measures = BZ_NEW(&c->arena, bz_measure, count);
    if (!measures) return bz_out_of_memory(err);
    for (int i = 0; i < c->samples.count; i++) {
        const bz_sample *sample = &c->samples.items[i];
        BZ_TRY(bz_progress(&c->context->reporter, "comparing", i, c->samples.count, err));
        BZ_TRY(run_both(c, sample, err));
        BZ_TRY(measure_outputs(c, measures, err));
        BZ_TRY(allow_for_choices(c, sample, measures, err));
        for (int k = 0; k < count; k++) {
            // An extreme sample is reported only where it fails.
            if (sample->is_extreme && share_of_tolerance(c, &measures[k]) <= 1) continue;
            bz_outcome *o = &c->outcomes[k];
            if (o->expected.data) count_top_classes(c, &c->subject.outputs[k], o);
            keep_worst(c, &measures[k], sample, o);
        }
    }
    return BRAZEN_OK;
}

static bz_output_finding *add_finding(bz_comparison *c, const bz_outcome *o,
                                      bz_findings *findings) {
    bz_output_finding *slot = BZ_PUSH(&c->arena, &findings->outputs);
    if (!slot) return NULL;
    *slot = (bz_output_finding){.name = o->name,
                                .sample = o->sample->name,
                                .passed = share_of_tolerance(c, &o->measure) <= 1,
                                .measure = o->measure,
                                .top_agreement =
                                    o->rows ? (double)o->agreeing_rows / (double)o->rows : NAN};
    return slot;
}

brazen_status bz_compare_outputs(bz_comparison *c, bz_findings *findings, brazen_error *err) {
    BZ_TRY(run_samples(c, err));
    findings->passed = c->worst_share <= 1;
    for (int i = 0; i < c->subject.plan->output_count; i++) {
        const bz_outcome *o = &c->outcomes[i];
        if (!o->expected.data && !o->measure.non_finite) continue;
        bz_output_finding *finding = add_finding(c, o, findings);
        if (!finding) return bz_out_of_memory(err);
        finding->result = &c->subject.outputs[i];
        finding->expected = o->expected.data ? &o->expected : NULL;
    }
    for (int i = 0; i < c->own.choices.count; i++) {
        if (!c->choice_outcomes[i].sample) continue;
        bz_output_finding *finding = add_finding(c, &c->choice_outcomes[i], findings);
        if (!finding) return bz_out_of_memory(err);
        finding->is_choice = true;
    }
    return BRAZEN_OK;
}
