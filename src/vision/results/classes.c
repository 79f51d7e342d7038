// A classifier's scores, and its likeliest classes.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

#define ACTIVATIONS "auto, softmax, sigmoid, none"
typedef enum { AUTO, SOFTMAX, SIGMOID, NONE } activation;

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *word = NULL;
    int choice = AUTO;
    BZ_TRY(bz_unpack_recipe(json, "result", err, "{s:s, s?s, s?s}", "kind", &kind, "output",
                            &out->outputs[0], "activation", &word));
    BZ_TRY(bz_choose_word("result.activation", word, ACTIVATIONS, &choice, err));
    memcpy(out->settings, &choice, sizeof choice);
    return bz_require_member(out->outputs[0], "output", err);
}

static bool recognise(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members) {
    const brazen_tensor *output = bz_only_output(recipe, ports);
    if (!output || output->shape.dims[1] < 2 ||
        bz_elements_between(output->shape, 2, output->shape.rank) != 1)
        return false;
    *members = json_pack("{s:s}", "output", output->name);
    return true;
}

static bool sum_to_one(const float *scores, int64_t count, int runs) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum / runs - 1) < 5e-3; // FP16 rounds each of them
}

// The builder notes which outputs end in a softmax or a sigmoid. Where a stored engine has no such
// note, only the scores can show it.
static activation choose_activation(const bz_finishing *job, const float *scores, int64_t count) {
    int stated = AUTO;
    memcpy(&stated, job->recipe->settings, sizeof stated);
    if (stated != AUTO) return (activation)stated;
    const json_t *names = bz_engine_annotation(job->predictor->context->engine, "probabilities");
    if (!names && sum_to_one(scores, count, job->crop_index + 1)) return NONE;
    if (bz_gives_probabilities(job, job->recipe->outputs[0])) return NONE;
    return count == 1 ? SIGMOID : SOFTMAX;
}

static void softmax(const float *logits, int64_t count, float *out) {
    double most = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) most = fmax(most, logits[i]);
    for (int64_t i = 0; i < count; i++) sum += exp(logits[i] - most);
    for (int64_t i = 0; i < count; i++) out[i] = (float)(exp(logits[i] - most) / sum);
}

// The scores add to those of the earlier crops.
static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    brazen_prediction *prediction = job->prediction;
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, job->recipe->outputs[0], &output, err));
    const int64_t count =
        bz_elements_between(output->shape, output->shape.rank > 1, output->shape.rank);
    prediction->class_count = (int)count;
    static const char *const names[] = {"logits", "probabilities"};
    for (int i = prediction->results.count; i < BZ_COUNT(names); i++) {
        float *data = BZ_NEW(&prediction->arena, float, count);
        BZ_TRY(
            bz_add_result(job, (brazen_tensor){names[i], BRAZEN_F32, BZ_SHAPE(count), data}, err));
    }
    float *scores = prediction->results.items[0].data;
    float *probabilities = prediction->results.items[1].data;
    for (int64_t i = 0; i < count; i++)
        scores[i] += (float)bz_load_float(output->dtype, output->data, i);
    const activation chosen = choose_activation(job, scores, count);
    if (chosen == SOFTMAX) softmax(scores, count, probabilities);
    for (int64_t i = 0; chosen != SOFTMAX && i < count; i++) {
        const double mean = (double)scores[i] / (job->crop_index + 1);
        probabilities[i] = (float)(chosen == SIGMOID ? 1 / (1 + exp(-mean)) : mean);
    }
    return BRAZEN_OK;
}

const bz_result_kind bz_classes_result = {.name = "classes",
                                          .id = BRAZEN_RESULT_CLASSES,
                                          .reads_every_crop = true,
                                          .parse = parse,
                                          .recognise = recognise,
                                          .finish = finish};

static bool ranks_above(float score, float other) {
    return score > other || (isnan(other) && !isnan(score));
}

int brazen_top_classes(const float *logits, int class_count, int *top, int top_count) {
    int found = 0;
    for (int index = 0; index < class_count; index++) {
        int place = found;
        while (place > 0 && ranks_above(logits[index], logits[top[place - 1]])) place--;
        if (place >= top_count) continue;
        if (found < top_count) found++;
        memmove(top + place + 1, top + place, (size_t)(found - 1 - place) * sizeof *top);
        top[place] = index;
    }
    return found;
}
