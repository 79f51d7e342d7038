#include "compare/comparison.h"

#include "api/settings.h"
#include "api/stored_source.h"
#include "base/number.h"
#include "base/tolerance.h"
#include "base/true_shape.h"
#include "compare/pairing.h"
#include "measure/selection.h"
#include "precision/calibration.h"

#include <math.h>
#include <string.h>

// ---- The reference: stored tensors ----

static brazen_status read_reference(bz_comparison *c, brazen_error *err) {
    brazen_compare_options *options = &c->options;
    if (!!options->reference + !!options->other + !!options->expected_count > 1)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "give one thing to compare with, not two");
    for (int i = 0; i < options->expected_count; i++) {
        const brazen_tensor *tensor = options->expected ? &options->expected[i] : NULL;
        if (!tensor || !tensor->name || !bz_is_host_tensor(tensor))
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
static brazen_status prepare_for_stored(bz_comparison *c, brazen_error *err) {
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
                         "without `reference`)",
                         sample->path ? sample->path : options->reference);
    sample->path = NULL;
    options->samples = sample;
    options->sample_count = 1;
    brazen_tensor *shapes = BZ_NEW(&c->arena, brazen_tensor, bz_max(sample->input_count, 0));
    if (!shapes) return bz_out_of_memory(err);
    for (int i = 0; sample->inputs && i < sample->input_count; i++) {
        shapes[i] = sample->inputs[i];
        // Any float type will do for data, as the probe converts it.
        if (bz_is_float(shapes[i].dtype) && bz_elements(shapes[i].shape) > 1)
            shapes[i] = (brazen_tensor){shapes[i].name, .shape = shapes[i].shape};
    }
    return brazen_context_prepare(c->context, shapes, sample->input_count, err);
}

static brazen_status expect(bz_comparison *c, int output, const brazen_tensor *expected,
                            brazen_error *err) {
    const brazen_tensor *own = &c->subject.outputs[output];
    if (!bz_same_shape_but_for_ones(own->shape, expected->shape))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "output '%s' has shape %s, but its reference has %s", own->name,
                       bz_shape_text(own->shape).text, bz_shape_text(expected->shape).text);
    c->outcomes[output].expected = *expected;
    if (!expected->data) c->outcomes[output].expected.data = own->data; // it has no elements
    return BRAZEN_OK;
}

// A stored result has its true shape, so it is padded as the plan's is.
static brazen_status expect_padded(bz_comparison *c, int output, const brazen_tensor *stored,
                                   brazen_error *err) {
    const brazen_tensor *outputs = c->subject.outputs;
    const char *name = bz_format(&c->arena, "%s" BZ_SHAPE_SUFFIX, outputs[output].name);
    if (!name) return bz_out_of_memory(err);
    const brazen_tensor *shape = bz_find_port(outputs, c->subject.plan->output_count, name);
    brazen_tensor padded = {stored->name, stored->dtype, outputs[output].shape};
    const int rank = padded.shape.rank;
    bool fits = shape && stored->shape.rank == rank;
    int64_t strides[BRAZEN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        fits &= stored->shape.dims[axis] <= padded.shape.dims[axis];
        strides[axis] = bz_elements_between(padded.shape, axis + 1, rank);
    }
    if (!fits) return expect(c, output, stored, err);
    padded.data = bz_alloc(&c->arena, brazen_tensor_bytes(&padded), 1);
    if (!padded.data) return bz_out_of_memory(err);
    const bz_layout real = bz_layout_strided(rank, stored->shape.dims, strides, 0);
    bz_layout_write(padded.dtype, padded.data, &real, 0, stored->dtype, stored->data,
                    bz_elements(stored->shape));
    c->outcomes[shape - outputs].expected =
        (brazen_tensor){name, BRAZEN_I64, shape->shape, (void *)stored->shape.dims};
    return expect(c, output, &padded, err);
}

static brazen_status expect_stored(bz_comparison *c, bool holds_inputs, brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    const bz_tensor_file *file = &c->file;
    for (int i = 0; i < plan->input_count; i++) {
        const brazen_tensor *input = bz_tensor_in_file(file, plan->inputs[i].name);
        if (input) c->is_used[input - file->tensors.items] = true;
    }
    const int count = bz_own_output_count(plan->outputs, plan->output_count);
    // With the inputs given apart, a tuple may hold them all the same.
    holds_inputs |= file->tensors.count == plan->input_count + count;
    const int first = file->is_positional && holds_inputs ? plan->input_count : 0;
    for (int i = 0; i < first && i < file->tensors.count; i++) c->is_used[i] = true;
    for (int i = 0; i < count; i++) {
        const brazen_tensor *tensor = bz_tensor_in_file(file, plan->outputs[i].name);
        if (!tensor && file->is_positional && first + i < file->tensors.count)
            tensor = &file->tensors.items[first + i];
        if (!tensor) continue;
        c->is_used[tensor - file->tensors.items] = true;
        BZ_TRY(expect_padded(c, i, tensor, err));
    }
    return BRAZEN_OK;
}

// ---- The reference: a graph ----

static bool has_value(const brazen_graph *graph, const char *name) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0) return true;
    const brazen_value *value = bz_dict_get(&graph->names, name);
    return value && value->producer;
}

// The subject's inputs under the other model's names for them: the same ones, or else by position.
static brazen_tensor *inputs_for_other(bz_comparison *c, const brazen_tensor *inputs) {
    const brazen_graph *graph = c->options.other;
    const int count = c->subject.plan->input_count;
    brazen_tensor *renamed = bz_copy(&c->arena, inputs, (size_t)count * sizeof *inputs);
    bool has_all = true;
    for (int i = 0; i < count; i++) {
        const brazen_value *value = bz_dict_get(&graph->names, inputs[i].name);
        has_all &= value && !value->producer;
    }
    for (int i = 0; renamed && !has_all && i < count && i < graph->inputs.count; i++)
        renamed[i].name = graph->inputs.items[i]->name;
    return renamed;
}

// Asks for the subject's outputs, or for the graph's own if it lacks any of those.
static brazen_status request_like_subject(bz_comparison *c, const brazen_graph *graph,
                                          const brazen_tensor *inputs, bz_specialization *out,
                                          brazen_error *err) {
    const bz_plan *plan = c->subject.plan;
    const int count = bz_own_output_count(plan->outputs, plan->output_count);
    const char **outputs = BZ_NEW(&c->arena, const char *, count);
    if (!outputs || !inputs) return bz_out_of_memory(err);
    *out = (bz_specialization){inputs, plan->input_count, outputs, count,
                               .reporter = &c->context->reporter};
    for (int i = 0; i < count; i++) {
        outputs[i] = plan->outputs[i].name;
        if (!has_value(graph, outputs[i])) out->output_count = 0;
    }
    return BRAZEN_OK;
}

static brazen_status open_other(bz_comparison *c, brazen_error *err) {
    const brazen_graph *graph = c->options.other;
    const bz_plan *plan = c->subject.plan;
    if (graph->inputs.count != plan->input_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the models take %d and %d inputs",
                       plan->input_count, graph->inputs.count);
    bz_specialization request;
    BZ_TRY(request_like_subject(c, graph, inputs_for_other(c, plan->inputs), &request, err));
    const bz_device *device = &c->context->device;
    const brazen_status status = bz_probe_reference(graph, &request, true, device, device->threads,
                                                    request.reporter, &c->other, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the reference");
}

brazen_status bz_open_own_graph(bz_comparison *c, brazen_error *err) {
    if (c->own.probe.plan) return BRAZEN_OK;
    if (!c->source) BZ_TRY(bz_load_source(c->context->engine, NULL, &c->source, err));
    bz_specialization request;
    BZ_TRY(request_like_subject(c, c->source, c->subject.plan->inputs, &request, err));
    const bz_device *device = &c->context->device;
    const brazen_status status = bz_open_whole_reference(c->source, &request, device, &c->own, err);
    if (status != BRAZEN_OK) return bz_prefix(err, status, "the reference");
    c->choice_outcomes = BZ_NEW(&c->arena, bz_outcome, c->own.choices.count);
    if (!c->choice_outcomes) return bz_out_of_memory(err);
    for (int i = 0; i < c->own.choices.count; i++)
        c->choice_outcomes[i].name = c->own.choices.items[i].scores.name;
    return BRAZEN_OK;
}

// Outputs pair by name. One whose name the other model lacks takes the next of its shape.
static brazen_status expect_computed(bz_comparison *c, brazen_error *err) {
    BZ_TRY(c->options.other ? open_other(c, err) : bz_open_own_graph(c, err));
    const bz_probe *reference = c->options.other ? &c->other : bz_last_part(&c->own);
    const bz_plan *plan = c->subject.plan;
    const brazen_tensor *others = reference->outputs;
    const int other_count = reference->plan->output_count;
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

static brazen_status check_pairs(const bz_comparison *c, brazen_error *err) {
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

// ---- Either ----

// An 8-bit plan is held to what its check found, with room for one bad sample.
static double usual_tolerance(const brazen_engine *engine, const bz_plan *plan) {
    const double least = 0.1, unchecked = 0.25;
    if (!bz_levels_named(plan->precision))
        return bz_default_tolerance(bz_digits_of_precision(plan->precision));
    const json_t *check =
        json_object_get(json_object_get(engine->manifest, "calibration"), "check");
    const json_t *error = json_object_get(check, "error");
    return json_is_number(error) ? fmax(least, 3 * json_number_value(error)) : unchecked;
}

// Scales hold only for inputs like those that they were calibrated on.
static void keep_ordinary_samples(bz_comparison *c) {
    const int count = c->samples.count;
    while (c->samples.count > 1 && c->samples.items[c->samples.count - 1].is_extreme)
        c->samples.count--;
    if (c->samples.count < count)
        bz_note(&c->context->reporter, "warning: a drawn picture says little of an 8-bit plan; "
                                       "give real inputs with `samples`");
}

brazen_status bz_set_up_comparison(bz_comparison *c, brazen_error *err) {
    brazen_compare_options *options = &c->options;
    const brazen_engine *engine = c->context->engine;
    if (!(options->tolerance >= 0) || isinf(options->tolerance) || options->sample_count < 0 ||
        options->expected_count < 0 || (options->sample_count && !options->samples))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the tolerance or a list's count is not valid");
    BZ_TRY(read_reference(c, err));
    const bool is_stored = c->file.tensors.count, holds_inputs = !options->sample_count;
    if (is_stored) BZ_TRY(prepare_for_stored(c, err));
    if (bz_compares_with_own_graph(c) || (options->layers && bz_engine_has_source(engine)))
        BZ_TRY(bz_load_source(engine, NULL, &c->source, err));
    BZ_TRY(bz_probe_context(c->context, &c->subject, err));
    const bz_plan *plan = c->subject.plan;
    if (options->tolerance == 0) options->tolerance = usual_tolerance(engine, plan);
    bz_settings settings;
    BZ_TRY(bz_engine_settings(engine, &c->arena, &settings, err));
    const bz_sample_sources sources = {{bz_engine_annotation(engine, "recipe"), settings.recipe},
                                       options->samples,
                                       options->sample_count};
    BZ_TRY(bz_make_samples(plan, &sources, &c->arena, &c->samples, err));
    if (bz_levels_named(plan->precision)) keep_ordinary_samples(c);
    c->outcomes = BZ_NEW(&c->arena, bz_outcome, plan->output_count);
    if (!c->outcomes) return bz_out_of_memory(err);
    for (int i = 0; i < plan->output_count; i++) c->outcomes[i].name = plan->outputs[i].name;
    BZ_TRY(is_stored ? expect_stored(c, holds_inputs, err) : expect_computed(c, err));
    return check_pairs(c, err);
}

brazen_status bz_start_comparison(bz_comparison *c, const bz_sample *sample, brazen_error *err) {
    bz_start_probe(&c->subject, sample->inputs);
    if (!c->other.plan) return BRAZEN_OK;
    const brazen_tensor *inputs = inputs_for_other(c, sample->inputs);
    if (!inputs) return bz_out_of_memory(err);
    bz_start_probe(&c->other, inputs);
    return BRAZEN_OK;
}
