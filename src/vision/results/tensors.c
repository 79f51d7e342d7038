// The model's outputs as they are.
#include "base/true_shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL;
    return bz_unpack_recipe(json, "result", err, "{s?s, s?s}", "kind", &kind, "output",
                            &out->outputs[0]);
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    for (int i = 0; i < job->output_count; i++) {
        brazen_tensor result = job->outputs[i];
        const size_t bytes = brazen_tensor_bytes(&result);
        result.name = bz_strdup(&job->prediction->arena, result.name); // outlives the plan
        result.data = bz_copy(&job->prediction->arena, result.data, bytes);
        BZ_TRY(bz_add_result(job, result, err));
    }
    brazen_prediction *prediction = job->prediction;
    prediction->results.count =
        bz_trim_outputs(prediction->results.items, prediction->results.count);
    return BRAZEN_OK;
}

const bz_result_kind bz_tensors_result = {
    .name = "tensors", .id = BRAZEN_RESULT_TENSORS, .parse = parse, .finish = finish};
