// What the result kinds share.
#include "vision/results/results.h"

#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"

#include <string.h>

brazen_status bz_require_member(const char *value, const char *member, brazen_error *err) {
    return value ? BRAZEN_OK : bz_fail(err, BRAZEN_BAD_MODEL, "result.%s is missing", member);
}

const brazen_tensor *bz_only_output(const bz_recipe *recipe, const bz_model_ports *ports) {
    const brazen_tensor *output = ports->outputs;
    const bool fits =
        ports->output_count == 1 && bz_is_float(output->dtype) && output->shape.rank >= 2 &&
        output->shape.dims[0] == bz_image_size(recipe->layout, ports->input.shape, 'n');
    return fits ? output : NULL;
}

brazen_status bz_find_output(const bz_finishing *job, const char *name, const brazen_tensor **out,
                             brazen_error *err) {
    *out = bz_find_port(job->outputs, job->output_count, name);
    if (*out && bz_is_float((*out)->dtype) && bz_elements((*out)->shape) > 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "the recipe reads '%s', but the model has no floating-point output of that name",
                   name);
}

bool bz_gives_probabilities(const bz_finishing *job, const char *output) {
    const json_t *names = bz_engine_annotation(job->predictor->context->engine, "probabilities");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, output) == 0) return true;
    }
    return false;
}

brazen_status bz_add_result(const bz_finishing *job, brazen_tensor tensor, brazen_error *err) {
    brazen_prediction *prediction = job->prediction;
    brazen_tensor *result =
        tensor.data && tensor.name ? BZ_PUSH(&prediction->arena, &prediction->results) : NULL;
    if (!result) return bz_out_of_memory(err);
    *result = tensor;
    return BRAZEN_OK;
}
