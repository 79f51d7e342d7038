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

// Which of the recipe's outputs this is, if a kernel reads it; else -1.
static int device_slot(const bz_result_recipe *recipe, const char *name) {
    for (int slot = 0; slot < recipe->kind->device_outputs; slot++)
        if (recipe->outputs[slot] && strcmp(name, recipe->outputs[slot]) == 0) return slot;
    return -1;
}

brazen_status bz_place_outputs(brazen_predictor *predictor, brazen_tensor *outputs, int count,
                               bool to_host, brazen_error *err) {
    for (brazen_tensor *output = outputs; output < outputs + count; output++) {
        const int slot = device_slot(&predictor->recipe.result, output->name);
        if (slot < 0 || to_host) {
            output->data = bz_alloc(&predictor->scratch, brazen_tensor_bytes(output), 1);
            if (!output->data) return bz_out_of_memory(err);
            continue;
        }
        bz_mirror *memory = &predictor->memory[BZ_OUTPUT_MEMORY + slot];
        BZ_TRY(bz_reserve(&predictor->worker, memory, brazen_tensor_bytes(output), err));
        output->data = memory->device;
        output->memory = bz_worker_memory(&predictor->worker);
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
    return job->recipe->kind->finish(job, err);
}
