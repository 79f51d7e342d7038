#include "precision/calibration.h"

#include <math.h>
#include <string.h>

const char *bz_levels_name(brazen_dtype levels) { return levels == BRAZEN_F8 ? "fp8" : "int8"; }

brazen_dtype bz_levels_named(const char *name) {
    if (!name) return 0;
    return strcmp(name, "int8") == 0 ? BRAZEN_I8 : strcmp(name, "fp8") == 0 ? BRAZEN_F8 : 0;
}

void bz_use_calibration(const bz_calibration *calibration, bz_pass_options *passes) {
    passes->level_rules = calibration->rules.items;
    passes->level_rule_count = calibration->rules.count;
    passes->swing_ranges = calibration->swing_ranges.items;
    passes->swing_range_count = calibration->rules.count ? calibration->swing_ranges.count : 0;
    passes->merging = &calibration->merging;
}

// ---- Writing ----

static json_t *with_floats(json_t *json, const char *key, const float *numbers, int64_t count) {
    if (!numbers) return json;
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++) list = bz_json_append(list, json_real(numbers[i]));
    return bz_json_set(json, key, list);
}

static json_t *rule_json(const bz_level_rule *rule) {
    const bz_coding *coding = &rule->input;
    json_t *json = json_pack("{ss ss sf si sf sI sb sb sb}", "key", rule->key, "type",
                             brazen_dtype_name(coding->dtype), "scale", coding->scale, "zero_point",
                             coding->zero_point, "limit", coding->limit, "channels",
                             (json_int_t)rule->channels, "centred", rule->is_centred, "by_rows",
                             rule->by_rows, "skips", rule->serves_skips);
    json = with_floats(json, "means", rule->means, rule->channels);
    return with_floats(json, "factors", rule->factors, rule->channels);
}

json_t *bz_calibration_scales(const bz_calibration *calibration) {
    json_t *rules = json_array();
    for (int i = 0; i < calibration->rules.count; i++)
        rules = bz_json_append(rules, rule_json(&calibration->rules.items[i]));
    json_t *ranges = json_array(), *habits = json_array();
    for (int i = 0; i < calibration->swing_ranges.count; i++) {
        const bz_input_range *range = &calibration->swing_ranges.items[i];
        ranges = bz_json_append(ranges, json_pack("[sff]", range->name, range->least, range->most));
    }
    for (int i = 0; i < calibration->habits.count; i++) {
        const bz_input_habit *habit = &calibration->habits.items[i];
        habits =
            bz_json_append(habits, json_pack("[sff]", habit->name, habit->mean, habit->spread));
    }
    const bz_merging *merging = &calibration->merging;
    return json_pack("{ss ss sf so so so sf so s[II]}", "target", merging->target.name, "precision",
                     bz_precision_name(merging->precision), "input_elements",
                     merging->input_elements, "rules", rules, "swing_ranges", ranges, "habits",
                     habits, "stand_in_limit", calibration->stand_in_limit, "limit_in_class",
                     bz_json_number(calibration->limit_in_class), "size_class",
                     (json_int_t)calibration->size_class.low,
                     (json_int_t)calibration->size_class.high);
}

static json_t *check_json(const bz_calibration *calibration) {
    return json_pack("{ss sf so so si so sb}", "metric", calibration->metric, "tolerance",
                     calibration->tolerance, "loss", bz_json_number(calibration->loss), "error",
                     bz_json_number(calibration->error), "samples", calibration->held_out_count,
                     "device", bz_json_text(calibration->device), "emulated",
                     calibration->is_emulated);
}

json_t *bz_calibration_summary(const bz_calibration *calibration) {
    json_t *layers = json_array();
    for (int i = 0; i < calibration->float_layers.count; i++) {
        const bz_float_layer *layer = &calibration->float_layers.items[i];
        layers = bz_json_append(layers, json_pack("{so ss}", "module", bz_json_text(layer->module),
                                                  "reason", layer->reason));
    }
    json_t *json = json_pack("{ss si so}", "precision", bz_levels_name(calibration->levels),
                             "samples", calibration->calibrated_count, "float_layers", layers);
    return calibration->metric ? bz_json_set(json, "check", check_json(calibration)) : json;
}

// ---- Reading ----

static brazen_status damaged(brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_FILE, "the engine is damaged: its calibration is malformed");
}

static brazen_status read_floats(const json_t *list, int64_t count, double least, bz_arena *arena,
                                 const float **out, brazen_error *err) {
    if (!list) return BRAZEN_OK;
    if ((int64_t)json_array_size(list) != count) return damaged(err);
    float *numbers = BZ_NEW(arena, float, count);
    if (!numbers) return bz_out_of_memory(err);
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = (float)json_number_value(json_array_get(list, (size_t)i));
        if (!isfinite(numbers[i]) || numbers[i] <= least) return damaged(err);
    }
    *out = numbers;
    return BRAZEN_OK;
}

static brazen_status read_rule(json_t *json, bz_calibration *out, brazen_error *err) {
    bz_level_rule *rule = BZ_PUSH(&out->arena, &out->rules);
    if (!rule) return bz_out_of_memory(err);
    bz_coding *coding = &rule->input;
    const char *key, *type;
    json_int_t channels;
    int is_centred, by_rows, serves_skips;
    json_t *means = NULL, *factors = NULL;
    if (json_unpack(json, "{ss ss sF si sF sI sb sb sb s?o s?o}", "key", &key, "type", &type,
                    "scale", &coding->scale, "zero_point", &coding->zero_point, "limit",
                    &coding->limit, "channels", &channels, "centred", &is_centred, "by_rows",
                    &by_rows, "skips", &serves_skips, "means", &means, "factors", &factors) != 0)
        return damaged(err);
    coding->dtype = bz_dtype_named(type);
    if (!bz_is_level_type(coding->dtype) || !(coding->scale > 0) || channels < 1 ||
        (coding->zero_point && coding->dtype != BRAZEN_U8) || (factors && !means) ||
        ((is_centred || by_rows) && !factors) || (by_rows && coding->dtype != BRAZEN_I8))
        return damaged(err);
    rule->channels = channels;
    rule->is_centred = is_centred;
    rule->by_rows = by_rows;
    rule->serves_skips = serves_skips;
    if (!(rule->key = bz_strdup(&out->arena, key))) return bz_out_of_memory(err);
    BZ_TRY(read_floats(means, channels, -INFINITY, &out->arena, &rule->means, err));
    return read_floats(factors, channels, 0, &out->arena, &rule->factors, err);
}

static brazen_status read_float_layer(json_t *json, bz_calibration *out, brazen_error *err) {
    const char *module, *reason;
    if (json_unpack(json, "{ss ss}", "module", &module, "reason", &reason) != 0)
        return damaged(err);
    bz_float_layer *layer = BZ_PUSH(&out->arena, &out->float_layers);
    if (layer)
        *layer = (bz_float_layer){bz_strdup(&out->arena, module), bz_strdup(&out->arena, reason)};
    return layer && layer->module && layer->reason ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status read_check(json_t *json, bz_calibration *out, brazen_error *err) {
    const char *metric, *device;
    json_t *loss, *error;
    int is_emulated;
    if (json_unpack(json, "{ss sF so so si ss sb}", "metric", &metric, "tolerance", &out->tolerance,
                    "loss", &loss, "error", &error, "samples", &out->held_out_count, "device",
                    &device, "emulated", &is_emulated) != 0)
        return damaged(err);
    out->loss = json_is_number(loss) ? json_number_value(loss) : INFINITY;
    out->error = json_is_number(error) ? json_number_value(error) : INFINITY;
    out->is_emulated = is_emulated;
    out->metric = bz_strdup(&out->arena, metric);
    out->device = bz_strdup(&out->arena, device);
    return out->metric && out->device ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status read_named_pair(json_t *json, bz_arena *arena, const char **name,
                                     double *first, double *second, brazen_error *err) {
    if (json_unpack(json, "[sFF]", name, first, second) != 0) return damaged(err);
    return (*name = bz_strdup(arena, *name)) ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status read_inputs(json_t *scales, bz_calibration *out, brazen_error *err) {
    json_t *ranges, *habits, *limit, *entry;
    json_int_t low, high;
    if (json_unpack(scales, "{so so sF so s[II]}", "swing_ranges", &ranges, "habits", &habits,
                    "stand_in_limit", &out->stand_in_limit, "limit_in_class", &limit, "size_class",
                    &low, &high) != 0)
        return damaged(err);
    out->limit_in_class = json_is_number(limit) ? json_number_value(limit) : INFINITY;
    out->size_class = (bz_hash){.low = (uint64_t)low, .high = (uint64_t)high};
    size_t index;
    json_array_foreach(ranges, index, entry) {
        bz_input_range *range = BZ_PUSH(&out->arena, &out->swing_ranges);
        if (!range) return bz_out_of_memory(err);
        BZ_TRY(read_named_pair(entry, &out->arena, &range->name, &range->least, &range->most, err));
    }
    json_array_foreach(habits, index, entry) {
        bz_input_habit *habit = BZ_PUSH(&out->arena, &out->habits);
        if (!habit) return bz_out_of_memory(err);
        BZ_TRY(
            read_named_pair(entry, &out->arena, &habit->name, &habit->mean, &habit->spread, err));
    }
    return BRAZEN_OK;
}

brazen_status bz_parse_calibration(const json_t *json, bz_calibration *out, brazen_error *err) {
    *out = (bz_calibration){0};
    if (!json) return BRAZEN_OK;
    const char *levels, *target, *precision;
    json_t *layers, *rules, *check = NULL;
    if (json_unpack((json_t *)json, "{ss si so s?o s{ss ss sF so}}", "precision", &levels,
                    "samples", &out->calibrated_count, "float_layers", &layers, "check", &check,
                    "scales", "target", &target, "precision", &precision, "input_elements",
                    &out->merging.input_elements, "rules", &rules) != 0)
        return damaged(err);
    out->levels = bz_levels_named(levels);
    out->merging.target = bz_target_named(target);
    out->merging.precision = bz_precision_named(precision);
    if (!out->levels || !out->merging.precision) return damaged(err);
    for (size_t i = 0; i < json_array_size(rules); i++)
        BZ_TRY(read_rule(json_array_get(rules, i), out, err));
    for (size_t i = 0; i < json_array_size(layers); i++)
        BZ_TRY(read_float_layer(json_array_get(layers, i), out, err));
    BZ_TRY(read_inputs(json_object_get(json, "scales"), out, err));
    return check ? read_check(check, out, err) : BRAZEN_OK;
}
