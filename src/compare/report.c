// A comparison's findings as JSON.
#include "base/json.h"
#include "compare/findings.h"

#include <math.h>

static json_t *add_measure(json_t *object, const bz_measure *measure) {
    const struct {
        const char *key;
        double value;
    } figures[] = {{"error", measure->error},     {"hidden_error", measure->hidden_error},
                   {"max_abs", measure->max_abs}, {"mse", measure->mse},
                   {"cosine", measure->cosine},   {"peak", measure->peak},
                   {"rms", measure->rms}};
    for (int i = 0; i < BZ_COUNT(figures); i++)
        object = bz_json_set(object, figures[i].key, bz_json_number(figures[i].value));
    return bz_json_set(object, "non_finite", json_integer(measure->non_finite));
}

static json_t *output_json(const bz_output_finding *output) {
    json_t *json = json_pack("{so so sb}", "name", bz_json_text(output->name), "sample",
                             bz_json_text(output->sample), "passed", output->passed);
    json = add_measure(json, &output->measure);
    if (output->is_choice) json = bz_json_set(json, "choice", json_true());
    if (isnan(output->top_agreement)) return json;
    return bz_json_set(json, "top_agreement", json_real(output->top_agreement));
}

static json_t *layer_json(const bz_plan *plan, const bz_layer_finding *layer) {
    const bz_plan_mark *mark = layer->mark;
    json_t *json = bz_json_set(json_object(), "name", bz_json_text(layer->name));
    json = bz_json_set(json, "module", bz_json_text(mark->module));
    json = bz_json_set(json, "kernel", json_integer(mark->step));
    json = bz_json_set(json, "tactic", bz_json_text(plan->steps[mark->step].tactic));
    json = bz_json_set(json, "modules", bz_json_text(layer->modules));
    json = bz_json_set(json, "dtype", json_string(brazen_dtype_name(mark->dtype)));
    json = bz_json_set(json, "shape", bz_json_shape(mark->shape));
    return add_measure(json, &layer->measure);
}

static json_t *add_layers(json_t *report, const bz_findings *findings) {
    if (findings->has_stored_reference) {
        const bz_names unmatched = {findings->unmatched.items, findings->unmatched.count};
        report = bz_json_set(report, "unmatched", bz_json_names(unmatched));
    }
    if (findings->layers_use_own_graph)
        report = bz_json_set(report, "layers_against", json_string("its own FP32 graph"));
    report = bz_json_set(report, "layers_sample", bz_json_text(findings->layers_sample));
    json_t *layers = json_array();
    for (int i = 0; i < findings->layers.count; i++)
        layers = bz_json_append(layers, layer_json(findings->plan, &findings->layers.items[i]));
    report = bz_json_set(report, "layers", layers);
    const bz_layer_finding *jump = findings->first_jump;
    return bz_json_set(report, "first_jump",
                       jump ? json_integer(jump - findings->layers.items) : json_null());
}

json_t *bz_findings_json(const bz_findings *findings) {
    json_t *samples = json_array(), *outputs = json_array();
    for (int i = 0; i < findings->samples.count; i++)
        samples = bz_json_append(samples, bz_json_text(findings->samples.items[i].name));
    for (int i = 0; i < findings->outputs.count; i++)
        outputs = bz_json_append(outputs, output_json(&findings->outputs.items[i]));
    json_t *report = bz_json_set(json_object(), "passed", json_boolean(findings->passed));
    report = bz_json_set(report, "tolerance", json_real(findings->tolerance));
    report = bz_json_set(report, "device", json_string(findings->device));
    report = bz_json_set(report, "precision", json_string(findings->plan->precision));
    report = bz_json_set(report, "against", bz_json_text(findings->against));
    report = bz_json_set(report, "samples", samples);
    report = bz_json_set(report, "outputs", outputs);
    return findings->layers_sample ? add_layers(report, findings) : report;
}
