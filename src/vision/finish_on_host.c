#include "vision/finish_on_host.h"

#include "vision/predictor.h"
#include "vision/results/results.h"

#include <stdlib.h>

brazen_status bz_finish_on_host(const bz_recipe *recipe, const brazen_tensor *outputs, int count,
                                bz_size input, brazen_prediction **out, brazen_error *err) {
    brazen_predictor predictor = {.recipe = *recipe, .worker.threads = 1, .host.threads = 1};
    *out = calloc(1, sizeof **out);
    brazen_status status = *out ? bz_create_pool(-1, &predictor.pool, err) : bz_out_of_memory(err);
    if (status == BRAZEN_OK) {
        (*out)->pool = predictor.pool;
        const bz_finishing job = {.predictor = &predictor,
                                  .worker = &predictor.host,
                                  .prediction = *out,
                                  .recipe = &recipe->result,
                                  .outputs = outputs,
                                  .output_count = count,
                                  .photo = input,
                                  .input = input,
                                  .placement = {input.width, input.height}};
        status = recipe->result.kind->finish(&job, err);
    }
    for (int i = 0; i < BZ_MEMORY_COUNT; i++)
        bz_release(&predictor.worker, &predictor.memory[i], NULL);
    bz_arena_free(&predictor.scratch);
    bz_leave_pool(predictor.pool);
    return status;
}
