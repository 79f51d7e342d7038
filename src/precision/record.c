#include "precision/record.h"

#include <math.h>
#include <string.h>

// ---- Merging ----

static bool merge_sample(bz_check_record *into, bz_sample_result sample, bz_arena *arena) {
    for (int i = 0; i < into->samples.count; i++) {
        bz_sample_result *known = &into->samples.items[i];
        if (strcmp(known->name, sample.name) != 0) continue;
        known->error = fmax(known->error, sample.error);
        return true;
    }
    sample.name = bz_strdup(arena, sample.name);
    bz_sample_result *slot = sample.name ? BZ_PUSH(arena, &into->samples) : NULL;
    if (slot) *slot = sample;
    return slot;
}

static bool add_value(bz_recorded_values *list, bz_recorded_value value, bz_arena *arena) {
    bz_recorded_value *slot = BZ_PUSH(arena, list);
    if (!slot) return false;
    *slot = (bz_recorded_value){bz_strdup(arena, value.name), bz_strdup(arena, value.module),
                                bz_strdup(arena, value.reason), value.dtype, value.is_storage_only};
    return slot->name && slot->module && slot->reason;
}

// A value keeps the reason for which it was first widened.
static bool merge_values(bz_recorded_values *into, const bz_recorded_values *later,
                         bz_arena *arena) {
    bz_dict unknown = {0};
    for (int i = 0; i < later->count; i++)
        if (!bz_dict_set(arena, &unknown, later->items[i].name, &later->items[i])) return false;
    for (bz_recorded_value *known = into->items; known < into->items + into->count; known++) {
        const bz_recorded_value *again = bz_dict_get(&unknown, known->name);
        if (!again) continue;
        known->dtype = again->dtype;
        known->is_storage_only = again->is_storage_only;
        if (!bz_dict_set(arena, &unknown, known->name, NULL)) return false;
    }
    for (int i = 0; i < later->count; i++)
        if (bz_dict_get(&unknown, later->items[i].name) && !add_value(into, later->items[i], arena))
            return false;
    return true;
}

static bool replace_range(bz_input_ranges *into, bz_input_range range, bz_arena *arena) {
    int kept = 0;
    for (int i = 0; i < into->count; i++)
        if (strcmp(into->items[i].name, range.name) != 0) into->items[kept++] = into->items[i];
    into->count = kept;
    if (range.least == 0 && isinf(range.most)) return true;
    range.name = bz_strdup(arena, range.name);
    bz_input_range *slot = range.name ? BZ_PUSH(arena, into) : NULL;
    if (slot) *slot = range;
    return slot;
}

bool bz_merge_check_record(bz_check_record *into, const bz_check_record *later, bz_arena *arena) {
    if (!into->device) *into = (bz_check_record){.is_met = true, .has_built_in_samples = true};
    if (!into->device || later->error > into->error) {
        into->device = bz_strdup(arena, later->device);
        into->is_emulated = later->is_emulated;
        into->error = later->error;
    }
    into->is_met &= later->is_met;
    into->has_built_in_samples &= later->has_built_in_samples;
    into->tolerance = later->tolerance;
    into->error_before = fmax(into->error_before, later->error_before);
    for (int i = 0; i < later->samples.count; i++)
        if (!merge_sample(into, later->samples.items[i], arena)) return false;
    for (int i = 0; i < later->input_ranges.count; i++)
        if (!replace_range(&into->input_ranges, later->input_ranges.items[i], arena)) return false;
    return into->device && merge_values(&into->widened, &later->widened, arena);
}

static bool add_size_class(bz_check_record *record, const char *text, bz_arena *arena) {
    const char *copy = bz_strdup(arena, text);
    const char **slot = copy ? BZ_PUSH(arena, &record->size_classes) : NULL;
    if (slot) *slot = copy;
    return slot;
}

bool bz_add_size_class(bz_check_record *record, bz_hash size_class, bz_arena *arena) {
    return bz_has_size_class(record, size_class) ||
           add_size_class(record, bz_hash_hex(size_class).text, arena);
}

bool bz_has_size_class(const bz_check_record *record, bz_hash size_class) {
    const bz_hash_text wanted = bz_hash_hex(size_class);
    for (int i = 0; i < record->size_classes.count; i++)
        if (strcmp(record->size_classes.items[i], wanted.text) == 0) return true;
    return false;
}

// ---- Reading. What a damaged manifest lacks counts as empty. ----

static const char *text_of(const json_t *json) {
    return json_is_string(json) ? json_string_value(json) : "";
}

static const char *text_in(const json_t *object, const char *key) {
    return text_of(json_object_get(object, key));
}

static double number_in(const json_t *object, const char *key, double otherwise) {
    const json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : otherwise;
}

bool bz_parse_recorded_values(const json_t *list, bz_arena *arena, bz_recorded_values *out) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const bz_recorded_value value = {text_in(entry, "name"), text_in(entry, "module"),
                                         text_in(entry, "reason"),
                                         bz_precision_named(text_in(entry, "precision")),
                                         json_is_true(json_object_get(entry, "storage_only"))};
        if (value.dtype && !add_value(out, value, arena)) return false;
    }
    return true;
}

bool bz_read_check_record(const json_t *manifest, brazen_dtype precision, bz_check_records *into) {
    const json_t *json =
        json_object_get(json_object_get(manifest, "checks"), bz_checked_name(precision));
    bz_check_record *record = &into->by_precision[precision];
    bz_arena *arena = &into->arena;
    if (!json || record->device) return true;
    *record = (bz_check_record){.device = bz_strdup(arena, text_in(json, "device")),
                                .is_met = !json_is_false(json_object_get(json, "met")),
                                .is_emulated = json_is_true(json_object_get(json, "emulated")),
                                .has_built_in_samples =
                                    json_is_true(json_object_get(json, "built_in_samples")),
                                .tolerance = number_in(json, "tolerance", 0),
                                .error = number_in(json, "error", INFINITY),
                                .error_before = number_in(json, "error_before", INFINITY)};
    size_t index;
    const json_t *entry;
    json_array_foreach(json_object_get(json, "samples"), index, entry) {
        const bz_sample_result sample = {text_in(entry, "name"), number_in(entry, "error", NAN),
                                         number_in(entry, "tolerance", 0)};
        if (!merge_sample(record, sample, arena)) return false;
    }
    json_array_foreach(json_object_get(json, "input_ranges"), index, entry) {
        const bz_input_range range = {text_in(entry, "name"), number_in(entry, "least", 0),
                                      number_in(entry, "most", INFINITY)};
        if (!replace_range(&record->input_ranges, range, arena)) return false;
    }
    json_array_foreach(json_object_get(json, "size_classes"), index, entry) {
        if (!add_size_class(record, text_of(entry), arena)) return false;
    }
    return record->device &&
           bz_parse_recorded_values(json_object_get(json, "widened"), arena, &record->widened);
}

// ---- Writing ----

static json_t *sample_json(const bz_sample_result *sample) {
    return json_pack("{so so sf}", "name", bz_json_text(sample->name), "error",
                     bz_json_number(sample->error), "tolerance", sample->tolerance);
}

static json_t *value_json(const bz_recorded_value *value) {
    json_t *json = json_pack("{so so ss ss}", "name", bz_json_text(value->name), "module",
                             bz_json_text(value->module), "precision",
                             bz_precision_name(value->dtype), "reason", value->reason);
    return value->is_storage_only ? bz_json_set(json, "storage_only", json_true()) : json;
}

static json_t *ranges_json(const bz_input_ranges *ranges) {
    json_t *list = json_array();
    for (const bz_input_range *range = ranges->items; range < ranges->items + ranges->count;
         range++)
        list =
            bz_json_append(list, json_pack("{so sf so}", "name", bz_json_text(range->name), "least",
                                           range->least, "most", bz_json_number(range->most)));
    return list;
}

json_t *bz_check_record_json(const bz_check_record *record) {
    json_t *samples = json_array(), *widened = json_array(), *size_classes = json_array();
    for (int i = 0; i < record->samples.count; i++)
        samples = bz_json_append(samples, sample_json(&record->samples.items[i]));
    for (int i = 0; i < record->widened.count; i++)
        widened = bz_json_append(widened, value_json(&record->widened.items[i]));
    for (int i = 0; i < record->size_classes.count; i++)
        size_classes = bz_json_append(size_classes, json_string(record->size_classes.items[i]));

    json_t *json = bz_json_set(json_object(), "met", json_boolean(record->is_met));
    json = bz_json_set(json, "tolerance", json_real(record->tolerance));
    json = bz_json_set(json, "error", bz_json_number(record->error));
    json = bz_json_set(json, "error_before", bz_json_number(record->error_before));
    json = bz_json_set(json, "device", bz_json_text(record->device));
    json = bz_json_set(json, "emulated", json_boolean(record->is_emulated));
    json = bz_json_set(json, "built_in_samples", json_boolean(record->has_built_in_samples));
    json = bz_json_set(json, "samples", samples);
    json = bz_json_set(json, "widened", widened);
    json = bz_json_set(json, "input_ranges", ranges_json(&record->input_ranges));
    return bz_json_set(json, "size_classes", size_classes);
}

bool bz_write_check_records(const bz_check_records *records, json_t *manifest) {
    json_t *checks = json_object();
    for (int precision = 0; precision < BZ_DTYPE_END; precision++) {
        const bz_check_record *record = &records->by_precision[precision];
        if (record->device)
            checks = bz_json_set(checks, bz_checked_name((brazen_dtype)precision),
                                 bz_check_record_json(record));
    }
    return json_object_set_new(manifest, "checks", checks) == 0;
}
