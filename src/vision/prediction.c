// One photo's results.
#include "vision/predictor.h"

#include <stdlib.h>

void *bz_prediction_block(brazen_prediction *prediction, size_t bytes) {
    void **block = BZ_PUSH(&prediction->arena, &prediction->blocks);
    if (!block) return NULL;
    *block = bz_take_block(prediction->pool, bytes);
    return *block;
}

void brazen_prediction_destroy(brazen_prediction *prediction) {
    if (!prediction) return;
    for (int i = 0; i < prediction->blocks.count; i++)
        bz_return_block(prediction->pool, prediction->blocks.items[i]);
    bz_arena_free(&prediction->arena);
    free(prediction);
}

const brazen_tensor *brazen_prediction_results(const brazen_prediction *prediction, int *count) {
    *count = prediction->results.count;
    return prediction->results.items;
}

const brazen_tensor *brazen_prediction_find(const brazen_prediction *prediction, const char *name) {
    return bz_find_port(prediction->results.items, prediction->results.count, name);
}

int brazen_prediction_class_count(const brazen_prediction *prediction) {
    return prediction->class_count;
}

// A folder's config.json may belong to another model than the ONNX file beside it.
const char *brazen_prediction_label(const brazen_prediction *prediction, int64_t index) {
    const size_t count = (size_t)prediction->class_count;
    if (count && count != json_array_size(prediction->labels)) return NULL;
    return json_string_value(json_array_get(prediction->labels, (size_t)index));
}

int brazen_predictor_result_count(const brazen_predictor *predictor) {
    return predictor->last ? predictor->last->results.count : 0;
}

const brazen_tensor *brazen_predictor_result(const brazen_predictor *predictor, int index) {
    const bool exists = index >= 0 && index < brazen_predictor_result_count(predictor);
    return exists ? &predictor->last->results.items[index] : NULL;
}

const brazen_tensor *brazen_predictor_find(const brazen_predictor *predictor, const char *name) {
    return predictor->last ? brazen_prediction_find(predictor->last, name) : NULL;
}
