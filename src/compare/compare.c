// brazen_compare: runs both sides of a comparison, and measures outputs and layers.
#include "base/json.h"
#include "base/number.h"
#include "compare/comparison.h"
#include "compare/pairing.h"
#include "compare/report.h"

#include <math.h>
#include <string.h>

// ---- Outputs ----

static int64_t top_class(const brazen_tensor *tensor, int64_t row, int64_t classes) {
    int64_t best = -1;
    double most = -INFINITY;
    for (int64_t i = 0; i < classes; i++) {
        const double score = bz_load_float(tensor->dtype, tensor->data, row * classes + i);
        if (score > most) most = score, best = i;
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

static double share_of_tolerance(const bz_comparison *c, const bz_measure *measure,
                                 const bz_sample *sample) {
    return bz_worst_error(measure) / c->options.tolerance / bz_allowance(sample);
}

static void keep_worst(bz_comparison *c, const bz_measure *measure, const bz_sample *sample,
                       bz_outcome *o) {
    const double share = share_of_tolerance(c, measure, sample);
    if (!o->sample || share > share_of_tolerance(c, &o->measure, o->sample)) {
        o->measure = *measure;
        o->sample = sample;
    }
    if (!c->worst || share > c->worst_share) c->worst = sample, c->worst_share = share;
}

// A choice is reported only where it fails.
static void note_choices(bz_comparison *c, const bz_sample *sample) {
    for (int i = 0; i < c->own.choices.count; i++) {
        const bz_measure *measure = &c->own.choices.items[i].measure;
        if (share_of_tolerance(c, measure, sample) > 1)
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
        if (!bz_measure_tensors(result, expected->data ? expected : result, false, &measures[i]))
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
        if (expected->data && !bz_measure_tensors(own, expected, false, &far_side[i]))
            return bz_out_of_memory(err);
    }
    BZ_TRY(bz_follow_subject(&c->own, &c->subject, sample->inputs, err));
    note_choices(c, sample);
    for (int i = 0; i < count; i++) {
        const brazen_tensor *own = bz_reference_output(&c->own, c->outcomes[i].name);
        if (!bz_measure_tensors(&c->subject.outputs[i], own, false, &near_side))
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
        fails |= share_of_tolerance(c, &measures[i], sample) > 1;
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
            if (sample->is_extreme && share_of_tolerance(c, &measures[k], sample) <= 1) continue;
            bz_outcome *o = &c->outcomes[k];
            if (o->expected.data) count_top_classes(c, &c->subject.outputs[k], o);
            keep_worst(c, &measures[k], sample, o);
        }
    }
    return BRAZEN_OK;
}

static json_t *outcome_json(const bz_comparison *c, const bz_outcome *o) {
    json_t *json = json_pack("{so so sb}", "name", bz_json_text(o->name), "sample",
                             bz_json_text(o->sample->name), "passed",
                             share_of_tolerance(c, &o->measure, o->sample) <= 1);
    json = bz_add_measure(json, &o->measure);
    if (!o->rows) return json;
    return bz_json_set(json, "top_agreement",
                       json_real((double)o->agreeing_rows / (double)o->rows));
}

static json_t *outputs_json(const bz_comparison *c) {
    json_t *list = json_array();
    for (int i = 0; i < c->subject.plan->output_count; i++) {
        const bz_outcome *o = &c->outcomes[i];
        if (o->expected.data || o->measure.non_finite)
            list = bz_json_append(list, outcome_json(c, o));
    }
    for (int i = 0; i < c->own.choices.count; i++) {
        const bz_outcome *o = &c->choice_outcomes[i];
        if (o->sample)
            list = bz_json_append(list, bz_json_set(outcome_json(c, o), "choice", json_true()));
    }
    return list;
}

// ---- Layers ----

// Returns through `any` whether the file has an inner value of the plan.
static brazen_status pair_stored_layers(bz_comparison *c, bz_layers *layers, json_t **report,
                                        bool *any, brazen_error *err) {
    const int count = c->file.tensors.count;
    bool *is_paired = BZ_NEW(&c->arena, bool, count);
    if (!is_paired || !bz_pair_with_tensors(layers, c->source, c->file.tensors.items, count,
                                            is_paired, &c->arena))
        return bz_out_of_memory(err);
    json_t *unmatched = json_array();
    for (int i = 0; i < count; i++) {
        *any |= is_paired[i] && !c->is_used[i];
        if (!is_paired[i] && !c->is_used[i])
            unmatched = bz_json_append(unmatched, bz_json_text(c->file.tensors.items[i].name));
    }
    *report = bz_json_set(*report, "unmatched", unmatched);
    return BRAZEN_OK;
}

static brazen_status compare_layers(bz_comparison *c, json_t **report, brazen_error *err) {
    bz_layers layers;
    bool has_stored = false;
    if (!bz_list_layers(c->subject.plan, &c->arena, &layers)) return bz_out_of_memory(err);
    if (c->file.tensors.count) BZ_TRY(pair_stored_layers(c, &layers, report, &has_stored, err));
    bz_probe *reference = c->other.plan ? &c->other : NULL;
    if (!has_stored && !reference && c->source) {
        for (int i = 0; i < layers.count; i++) layers.items[i].expected = NULL;
        if (c->file.tensors.count)
            *report = bz_json_set(*report, "layers_against", json_string("its own FP32 graph"));
        BZ_TRY(bz_open_own_graph(c, err));
        reference = &c->own.probe;
    }
    if (reference && !bz_pair_with_plan(&layers, c->source, reference->plan,
                                        c->options.other ? c->options.other : c->source, &c->arena))
        return bz_out_of_memory(err);
    BZ_TRY(reference == &c->own.probe
               ? bz_start_together(&c->own, &c->subject, c->worst->inputs, err)
               : bz_start_comparison(c, c->worst, err));
    BZ_TRY(bz_trace(&c->subject, reference, &layers, false, &c->context->reporter, err));
    *report = bz_json_set(*report, "layers_sample", bz_json_text(c->worst->name));
    *report = bz_add_layers(*report, c->subject.plan, &layers, c->options.tolerance);
    return BRAZEN_OK;
}

// ---- The whole ----

static brazen_status write_page(bz_comparison *c, const json_t *report, brazen_error *err) {
    const int count = c->subject.plan->output_count;
    brazen_tensor *expected = BZ_NEW(&c->arena, brazen_tensor, count);
    if (!expected) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) expected[i] = c->outcomes[i].expected;
    return bz_write_page(c->options.page, report, c->subject.outputs, expected, count, err);
}

static brazen_status compare(bz_comparison *c, json_t **report, brazen_error *err) {
    BZ_TRY(bz_set_up_comparison(c, err));
    BZ_TRY(run_samples(c, err));
    const brazen_compare_options *options = &c->options;
    json_t *samples = json_array();
    for (int i = 0; i < c->samples.count; i++)
        samples = bz_json_append(samples, bz_json_text(c->samples.items[i].name));
    const char *against = options->reference        ? options->reference
                          : options->other          ? "the other model"
                          : options->expected_count ? "the given tensors"
                                                    : "its own FP32 graph";
    *report = json_pack("{sb sf ss ss so so so}", "passed", c->worst_share <= 1, "tolerance",
                        options->tolerance, "device", c->context->device.id, "precision",
                        c->subject.plan->precision, "against", bz_json_text(against), "samples",
                        samples, "outputs", outputs_json(c));
    if (options->layers) BZ_TRY(compare_layers(c, report, err));
    if (!*report) return bz_out_of_memory(err);
    return options->page ? write_page(c, *report, err) : BRAZEN_OK;
}

brazen_status brazen_compare(brazen_context *context, const brazen_compare_options *options,
                             char **report, brazen_error *err) {
    *report = NULL;
    bz_comparison c = {context};
    if (options) c.options = *options;
    c.options.layers |= c.options.page != NULL;
    json_t *json = NULL;
    brazen_status status = compare(&c, &json, err);
    status = bz_unless_source_changed(c.source, status, err);
    status = bz_unless_source_changed(c.options.other, status, err);
    if (status == BRAZEN_OK && !(*report = bz_json_dump(json, JSON_REAL_PRECISION(9))))
        status = bz_out_of_memory(err);
    json_decref(json);
    bz_close_probe(&c.subject);
    bz_close_probe(&c.other);
    bz_close_reference(&c.own);
    brazen_graph_destroy(c.source);
    brazen_graph_destroy(c.opened);
    bz_arena_free(&c.arena);
    return status;
}
