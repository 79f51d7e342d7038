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
        result.name = bz_strdup(&job->prediction->arena, result.name); // outlives the plan
        void *copy = NULL;
        BZ_TRY(bz_reserve_result(job, result, &copy, err));
        BZ_TRY(bz_queue_copy(job->worker, copy, result.memory, result.data,
                             brazen_tensor_bytes(&result), err));
    }
    if (bz_keeps_results(job)) return BRAZEN_OK;
    brazen_prediction *prediction = job->prediction;
    prediction->results.count =
        bz_trim_outputs(prediction->results.items, prediction->results.count);
    return BRAZEN_OK;
}

const bz_result_kind bz_tensors_result = {.name = "tensors",
                                          .id = BRAZEN_RESULT_TENSORS,
                                          .is_finished_on_host = true,
                                          .parse = parse,
                                          .finish = finish};
