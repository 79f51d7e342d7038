// Which results are made, and in whose memory.
#include "base/shape.h"
#include "base/true_shape.h"
#include "base/words.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

// ---- Which ----

// The first of the wanted results that is not among `names`, and its length; else 0.
static int find_stranger(const char *wanted, const char *names, const char **out) {
    size_t length = 0;
    for (int i = 0; *out = bz_word_at(wanted, i, &length), length; i++) {
        char word[256];
        snprintf(word, sizeof word, "%.*s", (int)length, *out);
        if (!bz_has_word(names, word)) break;
    }
    return (int)length;
}

static brazen_status check_names(const char *wanted, const char *names, brazen_error *err) {
    const char *stranger = NULL;
    const int length = find_stranger(wanted, names, &stranger);
    if (!length) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "`results` names '%.*s', but there are only: %s",
                   length, stranger, names);
}

brazen_status bz_choose_results(brazen_predictor *predictor, const char *names, brazen_error *err) {
    if (!names) return BRAZEN_OK;
    if (!names[strspn(names, ", ")])
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "`results` is empty; leave it out to get all");
    predictor->wanted_results = bz_strdup(&predictor->arena, names);
    if (!predictor->wanted_results) return bz_out_of_memory(err);
    const char *known = predictor->recipe.result.kind->results;
    return known ? check_names(predictor->wanted_results, known, err) : BRAZEN_OK;
}

// What gives the true size of a padded result always comes with it.
static bool is_wanted(const brazen_predictor *predictor, const char *name) {
    const bool is_size = predictor->recipe.result.kind->results
                             ? strcmp(name, "count") == 0
                             : strstr(name, BZ_SHAPE_SUFFIX) != NULL;
    return !predictor->wanted_results || is_size || bz_has_word(predictor->wanted_results, name);
}

bool bz_wants_result(const bz_finishing *job, const char *name) {
    return is_wanted(job->predictor, name);
}

brazen_status bz_drop_unwanted_results(const brazen_predictor *predictor,
                                       brazen_prediction *prediction, brazen_error *err) {
    if (!predictor->wanted_results) return BRAZEN_OK;
    const char *wanted = predictor->wanted_results, *kept = "", *stranger = NULL;
    brazen_tensor *results = prediction->results.items;
    int count = 0;
    for (int i = 0; i < prediction->results.count; i++) {
        if (!is_wanted(predictor, results[i].name)) continue;
        kept = bz_format(&prediction->arena, "%s%s ", kept, results[i].name);
        if (!kept) return bz_out_of_memory(err);
        results[count++] = results[i];
    }
    prediction->results.count = count;
    const int length = find_stranger(wanted, kept, &stranger);
    if (!length) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "`results` names '%.*s', which this model does not give%s", length, stranger,
                   predictor->call.keep_on_device ? " on the device" : "");
}

// ---- Where ----

bool bz_keeps_results(const bz_finishing *job) { return job->predictor->call.keep_on_device; }

static void *host_memory(brazen_prediction *prediction, size_t bytes) {
    enum { POOLED_BYTES = 32 << 10 };
    return bytes < POOLED_BYTES ? bz_alloc(&prediction->arena, bytes + !bytes, 1)
                                : bz_prediction_block(prediction, bytes);
}

// The same calls get the same memory in each prediction, so that its graph needs no change.
static brazen_status gpu_memory(brazen_predictor *predictor, size_t bytes, void *bound_for,
                                void **out, brazen_error *err) {
    if (predictor->results_in_use == predictor->results.count &&
        !BZ_PUSH(&predictor->arena, &predictor->results))
        return bz_out_of_memory(err);
    bz_result_memory *result = &predictor->results.items[predictor->results_in_use++];
    result->bound_for = bound_for;
    result->bytes = bytes;
    BZ_TRY(bz_reserve(&predictor->worker, &result->memory, bytes, err));
    *out = result->memory.device;
    return BRAZEN_OK;
}

static brazen_status callers_memory(const bz_finishing *job, brazen_tensor *result,
                                    brazen_error *err) {
    const brazen_predict_options *call = &job->predictor->call;
    if (!brazen_tensor_bytes(result)) {
        result->data = job->prediction; // any address will do
        return BRAZEN_OK;
    }
    result->data = call->allocate(call->user, result);
    if (!result->data)
        return bz_fail(err, BRAZEN_OUT_OF_MEMORY, "no memory was given for the result '%s'",
                       result->name);
    if ((uintptr_t)result->data % brazen_dtype_size(result->dtype))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the memory for '%s' is not aligned to the size of its elements",
                       result->name);
    return bz_check_memory(job->worker, result->name, result->data, err);
}

brazen_status bz_reserve_result(const bz_finishing *job, brazen_tensor result, void **written,
                                brazen_error *err) {
    brazen_predictor *predictor = job->predictor;
    const brazen_predict_options *call = &predictor->call;
    const size_t bytes = brazen_tensor_bytes(&result);
    if (!result.name) return bz_out_of_memory(err);
    const bool is_used = is_wanted(predictor, result.name);
    result.data = NULL;
    result.memory = call->keep_on_device ? bz_worker_memory(job->worker) : BRAZEN_HOST;
    if (call->keep_on_device && call->allocate && is_used) {
        BZ_TRY(callers_memory(job, &result, err));
        *written = result.data;
    } else {
        if (result.memory == BRAZEN_HOST) result.data = host_memory(job->prediction, bytes);
        *written = result.data;
        if (job->worker->gpu) BZ_TRY(gpu_memory(predictor, bytes, result.data, written, err));
        if (result.memory == BRAZEN_CUDA) result.data = *written;
    }
    return bz_add_result(job, result, err);
}

brazen_status bz_deliver_results(const bz_finishing *job, brazen_error *err) {
    brazen_predictor *predictor = job->predictor;
    if (bz_keeps_results(job)) return BRAZEN_OK;
    for (int i = 0; i < predictor->results_in_use; i++) {
        const bz_result_memory *result = &predictor->results.items[i];
        BZ_TRY(bz_queue_copy(&predictor->worker, result->bound_for, BRAZEN_HOST,
                             result->memory.device, result->bytes, err));
    }
    predictor->results_in_use = 0;
    return BRAZEN_OK;
}
