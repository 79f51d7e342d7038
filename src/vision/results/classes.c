// A classifier's scores, and its likeliest classes.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

#define ACTIVATIONS "auto, softmax, sigmoid, none"

static brazen_status parse(const json_t *json, bz_result_recipe *out, brazen_error *err) {
    const char *kind = NULL, *word = NULL;
    int choice = BZ_UNSTATED_ACTIVATION;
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

static bool sum_to_one(const bz_grid *scores) {
    double sum = 0;
    for (int i = 0; i < scores->channels; i++) {
        const float score = bz_grid_number(scores, 0, i);
        sum += score >= 0 ? score : NAN;
    }
    return fabs(sum - 1) < 5e-3; // FP16 rounds each of them
}

// The builder notes which outputs end in a softmax or a sigmoid. Where a stored engine has no such
// note, only the scores can show it.
static int choose_activation(const bz_finishing *job, const bz_grid *scores) {
    int stated = BZ_UNSTATED_ACTIVATION;
    memcpy(&stated, job->recipe->settings, sizeof stated);
    if (stated != BZ_UNSTATED_ACTIVATION) return stated;
    const json_t *names = bz_engine_annotation(job->predictor->context->engine, "probabilities");
    if (!names && !job->worker->gpu && sum_to_one(scores)) return BZ_NO_ACTIVATION;
    if (bz_gives_probabilities(job, job->recipe->outputs[0])) return BZ_NO_ACTIVATION;
    return scores->channels == 1 ? BZ_SIGMOID : BZ_SOFTMAX;
}

// The scores add to those of the earlier crops.
static brazen_status finish(const bz_finishing *job, brazen_error *err) {
    static const char *const names[] = {"logits", "probabilities"};
    brazen_prediction *prediction = job->prediction;
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, job->recipe->outputs[0], &output, err));
    const brazen_shape shape = output->shape;
    prediction->class_count = (int)bz_elements_between(shape, shape.rank > 1, shape.rank);
    bz_classes_args args = {.scores = {.channels = prediction->class_count, .channel_stride = 1},
                            .earlier_crops = job->crop_index};
    BZ_TRY(bz_attach_grid(output, "scores", &args.scores, err));
    for (int i = prediction->results.count; i < BZ_COUNT(names); i++) {
        const brazen_tensor result = {names[i], BRAZEN_F32, BZ_SHAPE(prediction->class_count)};
        BZ_TRY(bz_reserve_result(job, result, &(void *){NULL}, err));
    }
    args.activation = choose_activation(job, &args.scores);
    args.logits = prediction->results.items[0].data;
    args.probabilities = prediction->results.items[1].data;
    return bz_launch_block(job->worker, BZ_KERNEL_classes, &args.extent, err);
}

const bz_result_kind bz_classes_result = {.name = "classes",
                                          .id = BRAZEN_RESULT_CLASSES,
                                          .results = "logits, probabilities",
                                          .is_finished_on_host = true,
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
