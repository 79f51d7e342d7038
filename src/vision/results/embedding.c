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
    bz_embedding_args args = {.tokens = {.width = chosen.pool == MEAN ? (int)shape.dims[1] : 1,
                                         .channels = (int)width,
                                         .channel_stride = 1,
                                         .place_stride = width},
                              .normalizes = chosen.normalizes};
    void *embedding = NULL;
    BZ_TRY(bz_attach_grid(output, "an embedding", &args.tokens, err));
    BZ_TRY(bz_reserve_result(job, (brazen_tensor){"embedding", BRAZEN_F32, BZ_SHAPE(width)},
                             &embedding, err));
    args.embedding = embedding;
    return bz_launch_block(job->worker, BZ_KERNEL_embedding, &args.extent, err);
}

const bz_result_kind bz_embedding_result = {.name = "embedding",
                                            .id = BRAZEN_RESULT_EMBEDDING,
                                            .results = "embedding",
                                            .is_finished_on_host = true,
                                            .parse = parse,
                                            .recognise = recognise,
                                            .finish = finish};
