#include "compare/report.h"

#include <math.h>
#include <string.h>

json_t *bz_add_measure(json_t *object, const bz_measure *measure) {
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

// What a sound layer's error may be.
static double rounding_noise(const char *precision) {
    return strcmp(precision, "fp32") == 0 ? 1e-5 : strcmp(precision, "fp16") == 0 ? 5e-4 : 4e-3;
}

static bool is_jump(double error, double before, double noise, double tolerance) {
    return error > 10 * fmax(before, noise) ||
           (error > tolerance && error > 3 * fmax(before, noise));
}

static json_t *layer_json(const bz_plan *plan, const bz_layer *layer) {
    const bz_plan_mark *mark = layer->mark;
    const bz_step *step = &plan->steps[mark->step];
    // Merged products, such as q, k and v, each store a part of the kernel's result.
    const bool is_part = bz_elements(mark->shape) * (int64_t)brazen_dtype_size(mark->dtype) <
                         plan->buffers[mark->buffer].bytes;
    const char *modules = is_part && *mark->module ? mark->module : step->modules;
    json_t *json =
        json_pack("{so ss si ss ss ss so}", "name",
                  bz_json_text(layer->expected ? layer->expected->name : mark->name), "module",
                  mark->module, "kernel", mark->step, "tactic", step->tactic, "modules", modules,
                  "dtype", brazen_dtype_name(mark->dtype), "shape", bz_json_shape(mark->shape));
    return bz_add_measure(json, &layer->measure);
}

json_t *bz_add_layers(json_t *report, const bz_plan *plan, const bz_layers *layers,
                      double tolerance) {
    json_t *list = json_array();
    json_int_t jump = -1;
    double before = 0;
    for (const bz_layer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        if (!bz_is_paired(layer)) continue;
        const double error = bz_worst_error(&layer->measure);
        if (jump < 0 && is_jump(error, before, rounding_noise(plan->precision), tolerance))
            jump = (json_int_t)json_array_size(list);
        before = fmax(before, error);
        list = bz_json_append(list, layer_json(plan, layer));
    }
    report = bz_json_set(report, "layers", list);
    return bz_json_set(report, "first_jump", jump < 0 ? json_null() : json_integer(jump));
}
