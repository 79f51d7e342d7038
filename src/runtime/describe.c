// The JSON description of an engine: its manifest, less what only locates things in the file.
#include "base/json.h"
#include "runtime/engine.h"

#include <stdlib.h>

static json_t *without(const json_t *object, const char *const *keys, int count) {
    json_t *copy = json_copy((json_t *)object);
    for (int i = 0; i < count; i++) json_object_del(copy, keys[i]);
    return copy;
}

// The size of each of the source graph's blobs, by name.
static json_t *source_blob_sizes(const brazen_engine *engine) {
    const json_t *source = json_object_get(engine->manifest, "source");
    const json_t *weights = json_object_get(source, "weights");
    json_t *sizes = json_object();
    for (size_t i = 0; i <= json_array_size(weights); i++) {
        const json_t *name = i ? json_array_get(weights, i - 1) : json_object_get(source, "text");
        const bz_blob *blob =
            json_is_string(name) ? bz_find_blob(&engine->blobs, json_string_value(name)) : NULL;
        if (blob)
            sizes = bz_json_set(sizes, blob->name, json_integer((json_int_t)blob->bytes.size));
    }
    return sizes;
}

static json_t *sum_of(json_t *sizes) {
    json_int_t sum = 0;
    const char *name;
    const json_t *size;
    json_object_foreach(sizes, name, size) sum += json_integer_value(size);
    return sizes ? json_integer(sum) : NULL;
}

// Takes the blobs that the plan uses out of `unused`.
static json_t *describe_plan(const brazen_engine *engine, const bz_plan *plan, json_t *unused) {
    json_t *details;
    if (bz_read_plan_details(&engine->blobs, plan, &details, NULL) != BRAZEN_OK) return NULL;
    const json_t *buffers = json_object_get(details, "buffers");
    for (size_t i = 0; i < json_array_size(buffers); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(buffers, i), "blob"));
        if (name) json_object_del(unused, name);
    }
    const json_t *stored = json_object_get(details, "steps");
    json_t *steps = json_array();
    for (size_t i = 0; i < json_array_size(stored); i++)
        steps =
            bz_json_append(steps, without(json_array_get(stored, i), (const char *[]){"body"}, 1));
    json_decref(details);
    return bz_json_set(without(plan->entry, (const char *[]){"details", "vision_code"}, 2), "steps",
                       steps);
}

static char *describe(const brazen_engine *engine) {
    json_t *plans = json_array(), *source_alone = source_blob_sizes(engine);
    for (int i = 0; i < engine->plan_count; i++)
        plans = bz_json_append(plans, describe_plan(engine, &engine->plans[i], source_alone));
    json_t *source_bytes = sum_of(source_alone);
    json_decref(source_alone);
    if (bz_unless_changed(engine->file, BRAZEN_OK, NULL) != BRAZEN_OK) {
        json_decref(plans);
        json_decref(source_bytes);
        return NULL;
    }
    json_t *json = without(engine->manifest, (const char *[]){"blobs", "source"}, 2);
    json = bz_json_set(json, "plans", plans);
    json = bz_json_set(json, "stripped", json_boolean(!bz_engine_has_source(engine)));
    json = bz_json_set(json, "file_bytes", json_integer((json_int_t)engine->file.size));
    json = bz_json_set(json, "source_bytes", source_bytes);
    char *text = bz_json_dump(json, JSON_COMPACT);
    json_decref(json);
    return text;
}

const char *brazen_engine_describe(const brazen_engine *engine) {
    brazen_engine *cache = (brazen_engine *)engine;
    bz_lock_briefly(&cache->lock);
    if (!cache->description) cache->description = describe(engine);
    const char *description = cache->description;
    bz_unlock(&cache->lock);
    return description;
}
