#include "api/settings.h"

#include "api/build_samples.h"
#include "compile/compile.h"
#include "precision/calibration.h"
#include "runtime/request.h"

#include <math.h>
#include <string.h>

brazen_status bz_parse_settings(const json_t *json, bz_arena *arena, bz_settings *out,
                                brazen_error *err) {
    *out = (bz_settings){
        .precision = bz_precision_named(json_string_value(json_object_get(json, "precision"))),
        .levels = bz_levels_named(json_string_value(json_object_get(json, "eight_bits"))),
        .rounds_to_tf32 = json_is_true(json_object_get(json, BZ_TF32_NAME)),
        .io_type = bz_precision_named(json_string_value(json_object_get(json, "io_type"))),
        .tolerance = json_number_value(json_object_get(json, "tolerance")),
        .no_check = json_is_true(json_object_get(json, "no_check")),
        .recipe = json_string_value(json_object_get(json, "recipe")),
        .skip_passes = json_string_value(json_object_get(json, "skip_passes"))};
    BZ_TRY(bz_parse_names(json_object_get(json, "outputs"), arena, &out->outputs, err));
    return bz_parse_names(json_object_get(json, "keep_fp32"), arena, &out->keep_fp32, err);
}

brazen_status bz_engine_settings(const brazen_engine *engine, bz_arena *arena, bz_settings *out,
                                 brazen_error *err) {
    return bz_parse_settings(json_object_get(engine->manifest, "options"), arena, out, err);
}

static brazen_status apply_type(brazen_dtype *dtype, const char *what, const char *word,
                                brazen_error *err) {
    if (!word) return BRAZEN_OK;
    *dtype = bz_precision_named(word);
    if (*dtype) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unknown %s '%s': expected fp32, fp16 or bf16", what,
                   word);
}

// A type of floats, a type of levels, or levels and floats as in "fp8+bf16".
static brazen_status apply_precision(bz_settings *settings, const char *words, brazen_error *err) {
    if (!words) return BRAZEN_OK;
    char first[16];
    const char *plus = strchrnul(words, '+');
    snprintf(first, sizeof first, "%.*s", (int)(plus - words), words);
    settings->levels = bz_levels_named(first);
    const char *floats = !settings->levels ? words : *plus ? plus + 1 : NULL;
    settings->rounds_to_tf32 = strcmp(words, BZ_TF32_NAME) == 0;
    settings->precision = settings->rounds_to_tf32 ? BRAZEN_F32 : bz_precision_named(floats);
    if (settings->precision || !floats) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "unknown precision '%s': expected fp32, tf32, fp16, bf16, int8 or fp8", words);
}

static brazen_status apply_names(bz_names *names, const char *what, const char *const *items,
                                 int count, brazen_error *err) {
    for (int i = 0; i < count; i++)
        if (!items || !items[i] || !*items[i])
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the list of %s has an empty name", what);
    if (count > 0) *names = (bz_names){items, count};
    return BRAZEN_OK;
}

bool bz_asks_for_own_precision(const brazen_build_options *options) {
    return options->precision && strcmp(options->precision, "model") == 0;
}

brazen_status bz_apply_options(bz_settings *settings, const brazen_build_options *options,
                               brazen_error *err) {
    if (!bz_asks_for_own_precision(options))
        BZ_TRY(apply_precision(settings, options->precision, err));
    else settings->levels = 0, settings->rounds_to_tf32 = false;
    BZ_TRY(apply_type(&settings->io_type, "I/O type", options->io_type, err));
    BZ_TRY(
        apply_names(&settings->outputs, "outputs", options->outputs, options->output_count, err));
    BZ_TRY(apply_names(&settings->keep_fp32, "layers to keep in FP32", options->keep_fp32,
                       options->keep_fp32_count, err));
    if (!(options->tolerance >= 0) || isinf(options->tolerance))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the tolerance must be a positive number");
    if (options->tolerance > 0) settings->tolerance = options->tolerance;
    if (options->tolerance > 0 || bz_has_samples(options)) settings->no_check = false;
    settings->no_check |= options->no_check;
    if (options->recipe) settings->recipe = options->recipe;
    if (options->skip_passes) {
        BZ_TRY(bz_check_pass_names(options->skip_passes, err));
        settings->skip_passes = options->skip_passes;
    }
    return BRAZEN_OK;
}

json_t *bz_settings_json(const bz_settings *settings) {
    json_t *json = json_object();
    if (settings->precision)
        json = bz_json_set(json, "precision", json_string(bz_precision_name(settings->precision)));
    if (settings->levels)
        json = bz_json_set(json, "eight_bits", json_string(bz_levels_name(settings->levels)));
    if (settings->rounds_to_tf32) json = bz_json_set(json, BZ_TF32_NAME, json_true());
    if (settings->io_type)
        json = bz_json_set(json, "io_type", json_string(bz_precision_name(settings->io_type)));
    if (settings->outputs.count)
        json = bz_json_set(json, "outputs", bz_json_names(settings->outputs));
    if (settings->keep_fp32.count)
        json = bz_json_set(json, "keep_fp32", bz_json_names(settings->keep_fp32));
    if (settings->tolerance > 0)
        json = bz_json_set(json, "tolerance", json_real(settings->tolerance));
    if (settings->recipe) json = bz_json_set(json, "recipe", bz_json_text(settings->recipe));
    if (settings->skip_passes)
        json = bz_json_set(json, "skip_passes", json_string(settings->skip_passes));
    return settings->no_check ? bz_json_set(json, "no_check", json_true()) : json;
}

brazen_dtype bz_precision_on(const bz_settings *settings, const bz_target *target) {
    if (settings->precision) return settings->precision;
    return target->has_tensor_cores ? BRAZEN_F16 : BRAZEN_F32;
}

bool bz_is_plain_fp32(const bz_settings *settings, const bz_target *target) {
    return bz_precision_on(settings, target) == BRAZEN_F32 && !settings->levels &&
           !settings->rounds_to_tf32;
}

static bool same_text(const char *a, const char *b) { return strcmp(a ? a : "", b ? b : "") == 0; }

bool bz_same_settings(const bz_settings *a, const bz_settings *b, const bz_target *target) {
    const brazen_dtype precision = bz_precision_on(a, target);
    if (precision != bz_precision_on(b, target) || a->levels != b->levels ||
        a->rounds_to_tf32 != b->rounds_to_tf32 || a->io_type != b->io_type ||
        !bz_same_names(a->outputs, b->outputs) || !same_text(a->skip_passes, b->skip_passes))
        return false;
    if (bz_is_plain_fp32(a, target)) return true;
    return bz_same_names(a->keep_fp32, b->keep_fp32) && a->tolerance == b->tolerance &&
           a->no_check == b->no_check && same_text(a->recipe, b->recipe);
}
