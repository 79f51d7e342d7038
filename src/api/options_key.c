#include "api/options_key.h"

#include "api/cache.h"
#include "api/settings.h"
#include "api/shapes.h"
#include "base/json.h"

#include <stdlib.h>

// A new option takes a reserved place, and stops the build here. One that is among the settings is
// in the key already; add any other below, or it would find engines that were built without it.
_Static_assert(BZ_COUNT(((brazen_build_options *)0)->reserved) == 4, "is the option in the key?");
_Static_assert(BZ_COUNT(((brazen_model_options *)0)->reserved) == 7, "is the option in the key?");

static brazen_status hash_settings(const brazen_build_options *options, const bz_device *device,
                                   bz_hash *key, brazen_error *err) {
    bz_settings settings = {0};
    BZ_TRY(bz_apply_options(&settings, options, err));
    // Nothing is checked in an FP32 engine, so one serves every recipe.
    const bool is_fp32 = bz_is_plain_fp32(&settings, &device->target);
    if (is_fp32 && !options->target_count && !bz_asks_for_own_precision(options))
        settings.recipe = NULL;
    json_t *json = bz_settings_json(&settings);
    char *text = bz_json_dump(json, JSON_COMPACT);
    json_decref(json);
    if (!text) return bz_out_of_memory(err);
    *key = bz_hash_text_more(*key, text);
    free(text);
    return BRAZEN_OK;
}

static bz_hash hash_reading(bz_hash key, const brazen_model_options *model) {
    const int numbers[] = {model->num_tokens, model->resolution_level, model->onnx_compatible};
    key = bz_hash_text_more(bz_hash_text_more(key, model->family), model->weight_set);
    return bz_hash_more(key, numbers, sizeof numbers);
}

static bz_hash hash_plans(bz_hash key, const brazen_build_options *options,
                          const bz_device *device) {
    const size_t numbers[] = {options->strip, options->on_demand, options->workspace,
                              bz_asks_for_own_precision(options), (size_t)options->target_count};
    key = bz_hash_more(key, numbers, sizeof numbers);
    key = bz_hash_text_more(bz_hash_text_more(key, device->name), device->target.name);
    key = bz_hash_text_more(bz_hash_text_more(key, options->timing_cache), options->dump);
    for (int i = 0; options->targets && i < options->target_count; i++)
        key = bz_hash_text_more(key, options->targets[i]);
    for (int i = 0; options->shapes && i < options->shapes_count; i++) {
        const brazen_shapes *shapes = &options->shapes[i];
        const int sizes[] = {shapes->width, shapes->height, shapes->batch};
        key = bz_hash_more(key, sizes, sizeof sizes);
        if (shapes->inputs) key = bz_hash_inputs(key, shapes->inputs, shapes->input_count);
    }
    return key;
}

static bz_hash hash_sample(bz_hash key, const brazen_sample *sample) {
    key = bz_hash_file_status(bz_hash_text_more(key, sample->name), sample->path);
    for (int k = 0; sample->inputs && k < sample->input_count; k++) {
        const brazen_tensor *input = &sample->inputs[k];
        if (!input->data || input->memory != BRAZEN_HOST) continue;
        key = bz_hash_inputs(key, input, 1);
        key = bz_hash_more(key, input->data, brazen_tensor_bytes(input));
    }
    return key;
}

static brazen_status hash_samples(const brazen_build_options *options, bz_hash *key,
                                  brazen_error *err) {
    for (int i = 0; options->samples && i < options->sample_count; i++)
        *key = hash_sample(*key, &options->samples[i]);
    const brazen_sample_reader *reader = options->sample_reader;
    for (int i = 0; reader && reader->read && i < reader->count; i++) {
        brazen_sample sample = {0};
        BZ_TRY(reader->read(reader->user, i, &sample, err));
        *key = hash_sample(*key, &sample);
    }
    return BRAZEN_OK;
}

brazen_status bz_hash_options(const brazen_model_options *model, const brazen_build_options *build,
                              const bz_device *device, bz_hash *key, brazen_error *err) {
    BZ_TRY(hash_settings(build, device, key, err));
    *key = hash_plans(hash_reading(*key, model), build, device);
    return hash_samples(build, key, err);
}
