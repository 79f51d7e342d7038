// One vector for each photo.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

#define POOLS "none, first, mean"
enum { NONE, FIRST, MEAN };

typedef struct {
    int pool, normalizes;
} settings;

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *pool = NULL;
    settings chosen = {0};
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?s, s?b}", "kind", &kind, "output",
                            &out->outputs[0], "pool", &pool, "normalize", &chosen.normalizes));
    BZ_TRY(bz_choose_word("result.pool", pool, POOLS, &chosen.pool, err));
    memcpy(out->settings, &chosen, sizeof chosen);
    return bz_require_member(out->outputs[0], "output", err);
}

static bool is_vector(brazen_shape shape) {
    return shape.rank >= 2 && bz_elements_between(shape, 2, shape.rank) == 1;
}

// transformers' towers give their tokens beside the one vector.
static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    (void)recipe;
    const brazen_tensor *found = NULL;
    for (const brazen_tensor *output = ports->outputs;
         output < ports->outputs + ports->output_count; output++) {
        if (!bz_is_float(output->dtype) || !is_vector(output->shape)) continue;
        if (found) return false;
        found = output;
    }
    if (found) *members = json_pack("{s:s}", "output", found->name);
    return found;
}

static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    settings chosen;
    memcpy(&chosen, job->recipe->settings, sizeof chosen);
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, job->recipe->outputs[0], &output, err));
    const brazen_shape shape = output->shape;
    if (chosen.pool == NONE ? !is_vector(shape) : shape.rank != 3)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "'%s' is %s; an embedding is [1,width], or [1,tokens,width] with a "
                       "result.pool of first or mean",
                       output->name, bz_shape_text(shape).text);
    const int64_t width = shape.dims[chosen.pool == NONE ? 1 : 2];
    const int64_t tokens = chosen.pool == MEAN ? shape.dims[1] : 1;
    float *vector = BZ_NEW(&job->prediction->arena, float, width);
    BZ_TRY(
        bz_add_result(job, (brazen_tensor){"embedding", BRAZEN_F32, BZ_SHAPE(width), vector}, err));
    double squares = 0;
    for (int64_t i = 0; i < width; i++) {
        double sum = 0;
        for (int64_t token = 0; token < tokens; token++)
            sum += bz_load_float(output->dtype, output->data, token * width + i);
        vector[i] = (float)(sum / (double)tokens);
        squares += (double)vector[i] * vector[i];
    }
    for (int64_t i = 0; chosen.normalizes && squares > 0 && i < width; i++)
        vector[i] = (float)(vector[i] / sqrt(squares));
    return BRAZEN_OK;
}

const bz_result_kind bz_embedding_result = {.name = "embedding",
                                            .id = BRAZEN_RESULT_EMBEDDING,
                                            .parse = parse,
                                            .recognise = recognise,
                                            .finish = finish};
