// brazen_compare: a context's plan against an FP32 graph or against stored tensors.
#include "api/check/pairing.h"
#include "api/check/report.h"
#include "api/check/samples.h"
#include "api/settings.h"
#include "api/stored_source.h"
#include "base/number.h"

#include <math.h>
#include <string.h>

// One of the plan's outputs.
typedef struct {
    brazen_tensor expected; // has no data if there is nothing to compare it with
    bz_measure measure;     // on `sample`
    const bz_sample *sample;
    int64_t rows, agreeing_rows; // in their top class
} outcome;

typedef struct {
    brazen_context *context;
    brazen_compare_options options;
    bz_arena arena;
    brazen_graph *source, *opened; // the engine's own graph, and the model that `reference` names
    bz_tensor_file file;           // the stored tensors, if those are the reference
    bool *is_used;                 // by stored tensor
    bz_probe subject, reference;
    bz_samples samples;
    outcome *outcomes;
    const bz_sample *worst;
    double worst_share; // of its tolerance
} comparer;

// ---- The reference: stored tensors ----

static brazen_status read_reference(comparer *c, brazen_error *err) {
    brazen_compare_options *options = &c->options;
    if (!!options->reference + !!options->other + !!options->expected_count > 1)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "give one thing to compare with, not two");
    for (int i = 0; i < options->expected_count; i++) {
        const brazen_tensor *tensor = options->expected ? &options->expected[i] : NULL;
        if (!tensor || !tensor->name || !tensor->data || tensor->memory != BRAZEN_HOST ||
            !brazen_dtype_size(tensor->dtype) || bz_check_shape(tensor->shape, NULL) != BRAZEN_OK)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "expected tensor %d needs a name, a type and data in host memory", i);
    }
    c->file.tensors.items = (brazen_tensor *)options->expected;
    c->file.tensors.count = options->expected_count;
    if (options->reference && bz_is_tensor_file(options->reference)) {
        BZ_TRY(bz_read_tensor_file(options->reference, &c->arena, &c->file, err));
    } else if (options->reference) {
        const brazen_model_options model = {.reporter = c->context->reporter};
        BZ_TRY(brazen_model_open(options->reference, &model, &c->opened, err));
        options->other = c->opened;
    }
    c->is_used = BZ_NEW(&c->arena, bool, c->file.tensors.count);
    return c->is_used ? BRAZEN_OK : bz_out_of_memory(err);
}

// Stored results belong to one set of inputs, whose shapes then choose the plan.
static brazen_status prepare_for_stored(comparer *c, brazen_error *err) {
    const brazen_engine *engine = c->context->engine;
    brazen_compare_options *options = &c->options;
    if (options->sample_count > 1 || (!options->sample_count && !options->reference))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "stored results need exactly one set of inputs");
    brazen_sample *sample = BZ_NEW(&c->arena, brazen_sample, 1);
    if (!sample) return bz_out_of_memory(err);
    *sample = options->sample_count ? *options->samples : (brazen_sample){options->reference};
    bz_tensor_file own_file;
    if (sample->path) BZ_TRY(bz_read_tensor_file(sample->path, &c->arena, &own_file, err));
    if ((sample->path || !options->sample_count) &&
        bz_inputs_in_file(sample->path ? &own_file : &c->file, engine->inputs, engine->input_count,
                          &c->arena, sample, err) != BRAZEN_OK)
        return bz_prefix(err, BRAZEN_BAD_FILE,
                         "'%s' should hold inputs and results (a checkpoint goes after the model, "
                         "without --reference)",
                         sample->path ? sample->path : options->reference);
    sample->path = NULL;
    options->samples = sample;
    options->sample_count = 1;
    brazen_tensor *shapes = BZ_NEW(&c->arena, brazen_tensor, bz_max(sample->input_count, 0));
    if (!shapes) return bz_out_of_memory(err);
    for (int i = 0; sample->inputs && i < sample->input_count; i++) {
        shapes[i] = sample->inputs[i];
        if (bz_is_float(shapes[i].dtype) && bz_elements(shapes[i].shape) > 1)
            shapes[i].dtype = 0, shapes[i].data = NULL;
    }
    return brazen_context_prepare(c->context, shapes, sample->input_count, err);
}

static brazen_status expect(comparer *c, int output, const brazen_tensor *expected,
                            brazen_error *err) {
    const brazen_tensor *own = &c->subject.outputs[output];
    if (!bz_same_shape_but_for_ones(own->shape, expected->shape))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "output '%s' has shape %s, but its reference has %s", own->name,
                       bz_shape_text(own->shape).text, bz_shape_text(expected->shape).text);
    c->outcomes[output].expected = *expected;
    return BRAZEN_OK;
}

static brazen_status expect_stored(comparer *c, bool holds_inputs, brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    const bz_tensor_file *file = &c->file;
    for (int i = 0; i < plan->input_count; i++) {
        const brazen_tensor *input = bz_tensor_in_file(file, plan->inputs[i].name);
        if (input) c->is_used[input - file->tensors.items] = true;
    }
    // With the inputs given apart, a tuple may hold them all the same.
    holds_inputs |= file->tensors.count == plan->input_count + plan->output_count;
    const int first = file->is_positional && holds_inputs ? plan->input_count : 0;
    for (int i = 0; i < first && i < file->tensors.count; i++) c->is_used[i] = true;
    for (int i = 0; i < plan->output_count; i++) {
        const brazen_tensor *tensor = bz_tensor_in_file(file, plan->outputs[i].name);
        if (!tensor && file->is_positional && first + i < file->tensors.count)
            tensor = &file->tensors.items[first + i];
        if (!tensor) continue;
        c->is_used[tensor - file->tensors.items] = true;
        BZ_TRY(expect(c, i, tensor, err));
    }
    return BRAZEN_OK;
}

// ---- The reference: a graph ----

static bool has_value(const brazen_graph *graph, const char *name) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0) return true;
    const brazen_value *value = bz_table_get(&graph->names, name);
    return value && value->producer;
}

// The subject's inputs under the graph's names for them: the same ones, or else by position.
static brazen_tensor *inputs_for(comparer *c, const brazen_graph *graph,
                                 const brazen_tensor *inputs) {
    const int count = c->subject.plan->input_count;
    brazen_tensor *renamed = bz_copy(&c->arena, inputs, (size_t)count * sizeof *inputs);
    bool has_all = true;
    for (int i = 0; i < count; i++) {
        const brazen_value *value = bz_table_get(&graph->names, inputs[i].name);
        has_all &= value && (graph == c->source || !value->producer);
    }
    for (int i = 0; renamed && !has_all && i < count && i < graph->inputs.count; i++)
        renamed[i].name = graph->inputs.items[i]->name;
    return renamed;
}

static brazen_status compile_reference(comparer *c, const brazen_graph *graph, brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    if (graph != c->source && graph->inputs.count != plan->input_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the models take %d and %d inputs",
                       plan->input_count, graph->inputs.count);
    const char **outputs = BZ_NEW(&c->arena, const char *, plan->output_count);
    bz_specialization request = {inputs_for(c, graph, plan->inputs), plan->input_count, outputs};
    if (!outputs || !request.inputs) return bz_out_of_memory(err);
    for (int i = 0; i < plan->output_count; i++)
        if (has_value(graph, plan->outputs[i].name))
            outputs[request.output_count++] = plan->outputs[i].name;
    if (request.output_count < plan->output_count) request.output_count = 0;
    const brazen_context *context = c->context;
    const brazen_status status =
        bz_probe_reference(graph, &request, true, &context->device, context->threads,
                           &context->reporter, &c->reference, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the reference");
}

// Outputs pair by name. One whose name the other model lacks takes the next of its shape.
static brazen_status expect_computed(comparer *c, brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    const brazen_tensor *others = c->reference.outputs;
    const int other_count = c->reference.plan->output_count;
    for (int i = 0, next = 0; i < plan->output_count; i++) {
        const brazen_tensor *other = bz_find_port(others, other_count, plan->outputs[i].name);
        for (int k = next; !other && k < other_count; k++) {
            if (bz_find_port(plan->outputs, plan->output_count, others[k].name) ||
                !bz_same_shape_but_for_ones(others[k].shape, plan->outputs[i].shape))
                continue;
            other = &others[k];
            next = k + 1;
        }
        if (other) BZ_TRY(expect(c, i, other, err));
    }
    return BRAZEN_OK;
}

static brazen_status check_pairs(const comparer *c, brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    int paired = 0;
    for (int i = 0; i < plan->output_count; i++) paired += c->outcomes[i].expected.data != NULL;
    if (!paired)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the reference has none of the model's outputs, such as '%s' of shape %s",
                       plan->outputs->name, bz_shape_text(plan->outputs->shape).text);
    for (int i = 0; i < plan->output_count; i++)
        if (!c->outcomes[i].expected.data)
            bz_note(&c->context->reporter,
                    "warning: the reference lacks the output '%s', which is only checked for NaN",
                    plan->outputs[i].name);
    return BRAZEN_OK;
}

// ---- Outputs ----

static brazen_status start_both(comparer *c, const bz_sample *sample, brazen_error *err) {
    bz_start_probe(&c->subject, sample->inputs);
    if (!c->reference.plan) return BRAZEN_OK;
    const brazen_tensor *inputs =
        inputs_for(c, c->options.other ? c->options.other : c->source, sample->inputs);
    if (!inputs) return bz_out_of_memory(err);
    bz_start_probe(&c->reference, inputs);
    return BRAZEN_OK;
}

static int64_t top_class(const brazen_tensor *tensor, int64_t row, int64_t classes) {
    int64_t best = -1;
    double most = -INFINITY;
    for (int64_t i = 0; i < classes; i++) {
        const double score = bz_load_float(tensor->dtype, tensor->data, row * classes + i);
        if (score > most) most = score, best = i;
    }
    return best;
}

static void count_top_classes(const comparer *c, const brazen_tensor *result, outcome *o) {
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

static double share_of_tolerance(const comparer *c, const bz_measure *measure,
                                 const bz_sample *sample) {
    return bz_worst_error(measure) / c->options.tolerance /
           (sample->is_extreme ? BZ_EXTREME_ALLOWANCE : 1);
}

// An extreme sample is reported only where it fails.
static brazen_status measure_output(comparer *c, int index, const bz_sample *sample,
                                    brazen_error *err) {
    outcome *o = &c->outcomes[index];
    const brazen_tensor *result = &c->subject.outputs[index];
    bz_measure measure;
    if (!bz_measure_tensors(result, o->expected.data ? &o->expected : result, false, &measure))
        return bz_out_of_memory(err);
    const double share = share_of_tolerance(c, &measure, sample);
    if (sample->is_extreme && share <= 1) return BRAZEN_OK;
    if (o->expected.data) count_top_classes(c, result, o);
    if (!o->sample || share > share_of_tolerance(c, &o->measure, o->sample)) {
        o->measure = measure;
        o->sample = sample;
    }
    if (!c->worst || share > c->worst_share) c->worst = sample, c->worst_share = share;
    return BRAZEN_OK;
}

static brazen_status run_samples(comparer *c, brazen_error *err) {
    for (int i = 0; i < c->samples.count; i++) {
        const bz_sample *sample = &c->samples.items[i];
        BZ_TRY(bz_progress(&c->context->reporter, "comparing", i, c->samples.count, err));
        BZ_TRY(start_both(c, sample, err));
        BZ_TRY(bz_finish_probe(&c->subject, err));
        if (c->reference.plan) BZ_TRY(bz_finish_probe(&c->reference, err));
        for (int k = 0; k < c->subject.plan->output_count; k++)
            BZ_TRY(measure_output(c, k, sample, err));
    }
    return BRAZEN_OK;
}

static json_t *outputs_json(const comparer *c) {
    json_t *list = json_array();
    for (int i = 0; i < c->subject.plan->output_count; i++) {
        const outcome *o = &c->outcomes[i];
        if (!o->expected.data && !o->measure.non_finite) continue;
        json_t *json = json_pack("{ss so sb}", "name", c->subject.outputs[i].name, "sample",
                                 bz_json_text(o->sample->name), "passed",
                                 share_of_tolerance(c, &o->measure, o->sample) <= 1);
        json = bz_add_measure(json, &o->measure);
        if (o->rows)
            json = bz_json_set(json, "top_agreement",
                               json_real((double)o->agreeing_rows / (double)o->rows));
        list = bz_json_append(list, json);
    }
    return list;
}

// ---- Layers ----

// Returns through `any` whether the file has an inner value of the plan.
static brazen_status pair_stored_layers(comparer *c, bz_layers *layers, json_t **report, bool *any,
                                        brazen_error *err) {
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

static brazen_status compare_layers(comparer *c, json_t **report, brazen_error *err) {
    bz_layers layers;
    bool has_stored = false;
    if (!bz_list_layers(c->subject.plan, &c->arena, &layers)) return bz_out_of_memory(err);
    if (c->file.tensors.count) BZ_TRY(pair_stored_layers(c, &layers, report, &has_stored, err));
    if (!has_stored && !c->reference.plan && c->source) {
        for (int i = 0; i < layers.count; i++) layers.items[i].expected = NULL;
        *report = bz_json_set(*report, "layers_against", json_string("its own FP32 graph"));
        BZ_TRY(compile_reference(c, c->source, err));
    }
    if (c->reference.plan &&
        !bz_pair_with_plan(&layers, c->source, c->reference.plan,
                           c->options.other ? c->options.other : c->source, &c->arena))
        return bz_out_of_memory(err);
    BZ_TRY(start_both(c, c->worst, err));
    BZ_TRY(bz_trace(&c->subject, c->reference.plan ? &c->reference : NULL, &layers, false,
                    &c->context->reporter, err));
    *report = bz_json_set(*report, "layers_sample", bz_json_text(c->worst->name));
    *report = bz_add_layers(*report, c->subject.plan, &layers, c->options.tolerance);
    return BRAZEN_OK;
}

// ---- The whole ----

static brazen_status write_page(comparer *c, const json_t *report, brazen_error *err) {
    const int count = c->subject.plan->output_count;
    brazen_tensor *expected = BZ_NEW(&c->arena, brazen_tensor, count);
    if (!expected) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) expected[i] = c->outcomes[i].expected;
    return bz_write_page(c->options.page, report, c->subject.outputs, expected, count, err);
}

static brazen_status set_up(comparer *c, brazen_error *err) {
    brazen_compare_options *options = &c->options;
    const brazen_engine *engine = c->context->engine;
    if (!(options->tolerance >= 0) || isinf(options->tolerance) || options->sample_count < 0 ||
        options->expected_count < 0 || (options->sample_count && !options->samples))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the tolerance or a list's count is not valid");
    BZ_TRY(read_reference(c, err));
    const bool is_stored = c->file.tensors.count, holds_inputs = !options->sample_count;
    if (is_stored) BZ_TRY(prepare_for_stored(c, err));
    if ((!is_stored && !options->other) || (options->layers && bz_engine_has_source(engine)))
        BZ_TRY(bz_load_source(engine, NULL, &c->source, err));
    BZ_TRY(bz_probe_context(c->context, &c->subject, err));
    const bz_plan *plan = c->subject.plan;
    if (options->tolerance == 0)
        options->tolerance = bz_default_tolerance(bz_precision_named(plan->precision));
    BZ_TRY(bz_make_samples(plan, bz_engine_annotation(engine, "recipe"), options->samples,
                           options->sample_count, &c->arena, &c->samples, err));
    c->outcomes = BZ_NEW(&c->arena, outcome, plan->output_count);
    if (!c->outcomes) return bz_out_of_memory(err);
    if (is_stored) return expect_stored(c, holds_inputs, err);
    BZ_TRY(compile_reference(c, options->other ? options->other : c->source, err));
    return expect_computed(c, err);
}

static brazen_status compare(comparer *c, json_t **report, brazen_error *err) {
    BZ_TRY(set_up(c, err));
    BZ_TRY(check_pairs(c, err));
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
    comparer c = {context};
    if (options) c.options = *options;
    c.options.layers |= c.options.page != NULL;
    json_t *json = NULL;
    brazen_status status = compare(&c, &json, err);
    if (status == BRAZEN_OK && !(*report = json_dumps(json, JSON_REAL_PRECISION(9))))
        status = bz_out_of_memory(err);
    json_decref(json);
    bz_close_probe(&c.subject);
    bz_close_probe(&c.reference);
    brazen_graph_destroy(c.source);
    brazen_graph_destroy(c.opened);
    bz_arena_free(&c.arena);
    return status;
}
