// The plain data that comes with weights: pickled beside them, or in JSON files.
#include "base/json.h"
#include "import/checkpoint/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_SETTING_BYTES = 1 << 24, BYTES_PER_VALUE = 64 };

static json_t *to_json(const bz_pickled *object, int depth, int64_t *budget);

static json_t *list_to_json(const bz_pickled *list, int depth, int64_t *budget) {
    json_t *array = json_array();
    for (int i = 0; array && i < list->items.count; i++) {
        if (json_array_append_new(array, to_json(list->items.items[i], depth, budget)) == 0)
            continue;
        json_decref(array);
        return NULL;
    }
    return array;
}

static json_t *dict_to_json(const bz_pickled *dict, int depth, int64_t *budget) {
    json_t *object = json_object();
    for (int i = 0; object && i < dict->entries.count; i += 2) {
        const bz_bytes key = dict->entries.items[i]->bytes;
        *budget -= (int64_t)key.size;
        json_t *value = to_json(dict->entries.items[i + 1], depth, budget);
        char *name = strndup(key.size ? (const char *)key.data : "", key.size);
        const bool is_set = json_object_set_new_nocheck(object, name, value) == 0;
        free(name);
        if (is_set) continue;
        json_decref(object);
        return NULL;
    }
    return object;
}

// NULL when memory or the budget, in bytes, runs out.
static json_t *to_json(const bz_pickled *object, int depth, int64_t *budget) {
    *budget -= BYTES_PER_VALUE + (int64_t)object->bytes.size;
    if (depth > MAX_DEPTH) *budget = -1;
    if (*budget < 0) return NULL;
    switch (object->kind) {
    case BZ_PICKLED_BOOL: return json_boolean(object->integer);
    case BZ_PICKLED_INT: return json_integer(object->integer);
    case BZ_PICKLED_FLOAT: return isfinite(object->real) ? json_real(object->real) : json_null();
    case BZ_PICKLED_STRING:
        return json_stringn_nocheck((const char *)object->bytes.data, object->bytes.size);
    case BZ_PICKLED_LIST: return list_to_json(object, depth + 1, budget);
    case BZ_PICKLED_DICT: return dict_to_json(object, depth + 1, budget);
    default: return object->entries.count ? dict_to_json(object, depth + 1, budget) : json_null();
    }
}

brazen_status bz_checkpoint_setting(const bz_checkpoint *checkpoint, const char *key, json_t **out,
                                    brazen_error *err) {
    const bz_pickled *setting = bz_pickled_get(checkpoint->root, key);
    int64_t budget = MAX_SETTING_BYTES;
    *out = setting ? to_json(setting, 0, &budget) : NULL;
    if (*out || !setting) return BRAZEN_OK;
    if (budget >= 0) return bz_out_of_memory(err);
    return bz_fail(err, BRAZEN_BAD_FILE, "its '%s' is too large or nested too deeply", key);
}

json_t *bz_module_setting(const bz_stored_module *module, const char *key) {
    const bz_pickled *setting = bz_pickled_get(module->state, key);
    return setting ? to_json(setting, 0, &(int64_t){MAX_SETTING_BYTES}) : NULL;
}

static bz_bytes without_byte_order_mark(bz_bytes text) {
    const bool marked = text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0;
    return marked ? (bz_bytes){text.data + 3, text.size - 3} : text;
}

static brazen_status parse_json(const char *path, bz_bytes text, json_t **out, brazen_error *err) {
    if (text.size >= 2 && (memcmp(text.data, "\xFF\xFE", 2) == 0 || //
                           memcmp(text.data, "\xFE\xFF", 2) == 0))
        return bz_fail(err, BRAZEN_BAD_FILE, "'%s' is in UTF-16; save it as UTF-8", path);
    if (text.size > BZ_MAX_JSON_BYTES)
        return bz_fail(err, BRAZEN_BAD_FILE, "'%s' is too large for a config or an index", path);
    json_t *json;
    const brazen_status status =
        bz_json_parse(text.data, text.size, 0, BRAZEN_BAD_FILE, &json, err);
    if (status != BRAZEN_OK) return bz_prefix(err, status, "'%s'", path);
    if (!json_is_object(json)) {
        json_decref(json);
        return bz_fail(err, BRAZEN_BAD_FILE, "'%s' holds a list, expected a JSON object", path);
    }
    *out = json;
    return BRAZEN_OK;
}

brazen_status bz_read_json(const char *path, json_t **out, brazen_error *err) {
    *out = NULL;
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    const brazen_status status = parse_json(path, without_byte_order_mark(file), out, err);
    return bz_finish_reading(&file, status, err);
}

bool bz_is_shard_index(bz_bytes file) {
    static const char key[] = "\"weight_map\"";
    const bz_bytes text = without_byte_order_mark(file);
    return text.size && text.data[0] == '{' && memmem(text.data, text.size, key, sizeof key - 1);
}

static brazen_status list_shards(json_t *map, bz_arena *arena, bz_file_names *out,
                                 brazen_error *err) {
    if (!json_object_size(map)) return bz_fail(err, BRAZEN_BAD_FILE, "it lists no tensors");
    bz_dict seen = {0};
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !*name || *name == '.' || strpbrk(name, "/\\"))
            return bz_fail(err, BRAZEN_BAD_FILE,
                           "the shard of '%s' is not a plain name of a file beside it", tensor);
        if (bz_dict_get(&seen, name)) continue;
        char *copy = bz_strdup(arena, name);
        const char **slot = BZ_PUSH(arena, out);
        if (!copy || !slot || !bz_dict_set(arena, &seen, copy, copy)) return bz_out_of_memory(err);
        *slot = copy;
    }
    return BRAZEN_OK;
}

brazen_status bz_shard_names(const char *index_path, bz_arena *arena, bz_file_names *out,
                             brazen_error *err) {
    json_t *index;
    BZ_TRY(bz_read_json(index_path, &index, err));
    const brazen_status status = list_shards(json_object_get(index, "weight_map"), arena, out, err);
    json_decref(index);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "'%s'", index_path);
}

char *bz_sibling_path(bz_arena *arena, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return bz_format(arena, "%.*s%s", slash ? (int)(slash - path) + 1 : 0, path, name);
}
