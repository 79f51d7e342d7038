// The list of result kinds, and the calls that lead to them.
#include "vision/results/results.h"

#include "base/json.h"
#include "base/shape.h"
#include "base/words.h"
#include "vision/predictor.h"

#include <string.h>

// The first is a recipe's default.
static const bz_result_kind *const kinds[] = {
    &bz_tensors_result, &bz_classes_result,  &bz_depth_result,   &bz_geometry_result,
    &bz_boxes_result,   &bz_segments_result, &bz_picture_result, &bz_embedding_result,
};

static brazen_status find_kind(const char *name, const bz_result_kind **out, brazen_error *err) {
    char names[200] = "auto";
    for (int i = 0; i < BZ_COUNT(kinds); i++) {
        *out = kinds[i];
        if (!name || strcmp(name, kinds[i]->name) == 0) return BRAZEN_OK;
        snprintf(names + strlen(names), sizeof names - strlen(names), ", %s", kinds[i]->name);
    }
    *out = NULL;
    return bz_choose_word("result.kind", name, names, &(int){0}, err);
}

brazen_status bz_parse_result(const json_t *json, bz_recipe *recipe, brazen_error *err) {
    bz_result_recipe *out = &recipe->result;
    BZ_TRY(find_kind(json_string_value(json_object_get(json, "kind")), &out->kind, err));
    if (!out->kind) return BRAZEN_OK;
    BZ_TRY(out->kind->parse(json, out, err));
    if (out->kind->needs_whole_photo && (recipe->crop.width || recipe->rule == BZ_LETTERBOX))
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "a map of the whole photo cannot come from a crop or a letterbox");
    return BRAZEN_OK;
}

json_t *bz_recognise_result(const char *names, const bz_recipe *recipe,
                            const bz_model_ports *ports) {
    for (int rank = 0; rank < BZ_COUNT(kinds); rank++) {
        for (int i = 0; i < BZ_COUNT(kinds); i++) {
            const bz_result_kind *kind = kinds[i];
            json_t *members = NULL;
            if (bz_word_index(names, kind->name) == rank && kind->recognise &&
                !(kind->needs_whole_photo && recipe->crop.width) &&
                kind->recognise(recipe, ports, &members))
                return bz_json_set(members, "kind", json_string(kind->name));
        }
    }
    return json_pack("{s:s}", "kind", bz_tensors_result.name);
}

static bool is_finished_on_host(const brazen_predictor *predictor) {
    return predictor->recipe.result.kind->is_finished_on_host && !predictor->call.keep_on_device;
}

static bool is_read_by_host(const brazen_predictor *predictor, const char *output) {
    const bz_result_recipe *recipe = &predictor->recipe.result;
    return is_finished_on_host(predictor) &&
           (!recipe->kind->results || strcmp(output, recipe->outputs[0]) == 0);
}

static size_t room_for(const brazen_tensor *output) {
    return (size_t)bz_round_up((int64_t)brazen_tensor_bytes(output), BZ_BUFFER_ALIGNMENT);
}

brazen_status bz_place_outputs(brazen_predictor *predictor, brazen_tensor *outputs, int count,
                               bool to_host, brazen_error *err) {
    bz_mirror *memory = &predictor->memory[BZ_OUTPUT_MEMORY];
    size_t bytes = 0, offset = 0;
    for (int i = 0; i < count; i++) bytes += room_for(&outputs[i]);
    BZ_TRY(bz_reserve(&predictor->worker, memory, bytes, err));
    for (brazen_tensor *output = outputs; output < outputs + count; output++) {
        const bool on_host = to_host || is_read_by_host(predictor, output->name);
        output->data = (char *)(on_host ? memory->host : memory->device) + offset;
        output->memory = on_host ? BRAZEN_HOST : bz_worker_memory(&predictor->worker);
        offset += room_for(output);
    }
    return BRAZEN_OK;
}

brazen_status bz_finish_item(bz_finishing *job, const brazen_tensor *outputs, int item,
                             brazen_error *err) {
    brazen_predictor *predictor = job->predictor;
    job->output_count = bz_context_plan(predictor->context)->output_count;
    brazen_tensor *shares = BZ_NEW(&predictor->scratch, brazen_tensor, job->output_count);
    if (!shares) return bz_out_of_memory(err);
    for (int i = 0; i < job->output_count; i++)
        shares[i] = bz_batch_item(outputs[i], bz_plan_batch(predictor), item);
    job->outputs = shares;
    job->worker = is_finished_on_host(predictor) ? &predictor->host : &predictor->worker;
    if (job->worker == &predictor->host) BZ_TRY(bz_submit(&predictor->worker, err)); // which waits
    BZ_TRY(job->recipe->kind->finish(job, err));
    return bz_deliver_results(job, err);
}
