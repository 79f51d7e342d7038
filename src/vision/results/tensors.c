// The model's outputs as they are.
#include "base/image_layout.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL;
    return bz_unpack_recipe(json, "result", err, "{s?s, s?s}", "kind", &kind, "output",
                            &out->outputs[0]);
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    const bz_recipe *recipe = &job->predictor->recipe;
    const bz_plan *plan = bz_context_plan(job->predictor->context);
    const brazen_tensor *input = bz_find_port(plan->inputs, plan->input_count, recipe->input);
    const int64_t batch = bz_image_size(recipe->layout, input->shape, 'n');
    for (int i = 0; i < job->output_count; i++) {
        brazen_tensor result = job->outputs[i];
        result.name = bz_strdup(&job->predictor->arena, result.name); // outlives the choice of plan
        if (result.shape.rank && result.shape.dims[0] == batch) result.shape.dims[0] = 1;
        BZ_TRY(bz_add_result(job, result, err));
    }
    return BRAZEN_OK;
}

const bz_result_kind bz_tensors_result = {
    .name = "tensors", .id = BRAZEN_RESULT_TENSORS, .parse = parse, .finish = finish};
