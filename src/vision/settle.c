#include "vision/settle.h"

#include "base/json.h"
#include "vision/results/results.h"

#include <string.h>

// A bare name, as text or as a JSON string, is short for {"base": NAME}.
static brazen_status parse_changes(const char *text, json_t **out, brazen_error *err) {
    *out = NULL;
    if (!text) return BRAZEN_OK;
    if (*text && !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-")]) {
        *out = json_string(text);
        return *out ? BRAZEN_OK : bz_out_of_memory(err);
    }
    const brazen_status status =
        bz_json_parse(text, strlen(text), JSON_DECODE_ANY, BRAZEN_BAD_ARGUMENT, out, err);
    if (status != BRAZEN_OK) return bz_prefix(err, status, "the recipe");
    if (json_is_object(*out) || json_is_string(*out)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the recipe is not a JSON object or a name");
}

static const json_t *base_of(const json_t *recipe) {
    return json_is_string(recipe) ? recipe : json_object_get(recipe, "base");
}

// Whether it stands alone, and is not just changes to another.
static bool is_whole(const json_t *recipe) {
    return base_of(recipe) || json_object_get(recipe, "input");
}

static bool gives_statistics(const json_t *recipe) {
    return json_object_get(recipe, "mean") || json_object_get(recipe, "std");
}

// A recipe's mean and std are in its channel order, and follow when that alone is changed.
static bool follow_channel_order(json_t *recipe, const json_t *changes) {
    const char *old = json_string_value(json_object_get(recipe, "channels"));
    const char *new = json_string_value(json_object_get(changes, "channels"));
    if (!new || (strcmp(new, "bgr") == 0) == (old && strcmp(old, "bgr") == 0)) return true;
    json_t *lists[] = {json_object_get(recipe, "mean"), json_object_get(recipe, "std")};
    for (int i = 0; i < BZ_COUNT(lists); i++) {
        if (json_array_size(lists[i]) != 3) continue;
        json_t *first = json_incref(json_array_get(lists[i], 0));
        json_array_set(lists[i], 0, json_array_get(lists[i], 2));
        if (json_array_set_new(lists[i], 2, first) != 0) return false;
    }
    return true;
}

static const char *kind_in(const json_t *recipe) {
    return json_string_value(json_object_get(json_object_get(recipe, "result"), "kind"));
}

// The members of one kind of result mean nothing to another, but for the output's name.
static void drop_other_kinds_members(json_t *recipe, const json_t *changes) {
    const char *old = kind_in(recipe), *new = kind_in(changes), *key;
    if (!old || !new || strcmp(old, new) == 0) return;
    json_t *result = json_object_get(recipe, "result"), *value;
    void *next;
    json_object_foreach_safe(result, next, key, value) {
        if (strcmp(key, "output") != 0) json_object_del(result, key);
    }
}

static brazen_status apply_changes(json_t *recipe, const json_t *changes, brazen_error *err) {
    if (!json_is_object(changes)) return BRAZEN_OK;
    drop_other_kinds_members(recipe, changes);
    json_t *copy = json_deep_copy(changes);
    json_object_del(copy, "base");
    const bool failed =
        !copy || !follow_channel_order(recipe, copy) || json_object_update_recursive(recipe, copy);
    json_decref(copy);
    return failed ? bz_out_of_memory(err) : BRAZEN_OK;
}

static brazen_status start_from_name(const bz_recipe_sources *sources, const char *name,
                                     const json_t *changes, bz_settled_recipe *out,
                                     brazen_error *err) {
    out->base = bz_find_named_recipe(name);
    if (!out->base)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "there is no recipe '%.60s'; there are: %s", name,
                       bz_list_named_recipes().text);
    const bz_size usual = {out->base->usual_side, out->base->usual_side};
    const char *input = json_string_value(json_object_get(changes, "input"));
    bz_model_ports ports;
    BZ_TRY(sources->find_ports(sources->user, input, usual, &ports, err));
    out->json = bz_named_recipe_json(out->base, &ports);
    return out->json ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status ask_for_recipe(const bz_recipe_sources *sources, brazen_error *err) {
    // A model that no recipe could serve is told that instead.
    BZ_TRY(sources->find_ports(sources->user, NULL, (bz_size){0}, NULL, err));
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%.170s; give `recipe` as JSON or one of: %s",
                   sources->refusal ? sources->refusal
                                    : "the model does not say how it takes photos",
                   bz_list_named_recipes().text);
}

static brazen_status merge(const bz_recipe_sources *sources, const json_t *changes,
                           bz_settled_recipe *out, brazen_error *err) {
    const json_t *own = is_whole(changes) ? NULL : sources->own;
    const json_t *first = own ? own : changes, *base = base_of(first);
    if (base) {
        const char *name = json_is_string(base) ? json_string_value(base) : "";
        BZ_TRY(start_from_name(sources, name, first, out, err));
    } else if (json_object_get(first, "input")) {
        out->json = json_object();
        if (!out->json) return bz_out_of_memory(err);
    } else if (gives_statistics(own) || gives_statistics(changes)) {
        BZ_TRY(start_from_name(sources, "imagenet", NULL, out, err));
    } else {
        return ask_for_recipe(sources, err);
    }
    out->has_stated_result = !out->base || kind_in(own) || kind_in(changes);
    BZ_TRY(apply_changes(out->json, own, err));
    return apply_changes(out->json, changes, err);
}

// These two change the JSON rather than the record alone, so that it stays a true account.
static brazen_status change(bz_settled_recipe *settled, json_t *changes, brazen_error *err) {
    const brazen_status status =
        changes ? apply_changes(settled->json, changes, err) : bz_out_of_memory(err);
    json_decref(changes);
    return status == BRAZEN_OK ? bz_parse_recipe(settled->json, &settled->recipe, err) : status;
}

static brazen_status stretch(bz_settled_recipe *settled, brazen_error *err) {
    const bz_recipe *recipe = &settled->recipe;
    if (!recipe->crop.width && recipe->rule != BZ_LETTERBOX) return BRAZEN_OK;
    const bz_size size = recipe->crop.width ? recipe->crop : recipe->size;
    return change(settled,
                  json_pack("{s:n, s:{s:s, s:i, s:i}}", "crop", "resize", "rule", "exact", "width",
                            size.width, "height", size.height),
                  err);
}

static brazen_status recognise_result(const bz_recipe_sources *sources, bz_settled_recipe *settled,
                                      brazen_error *err) {
    enum { ANY_SIDE = 224 };
    const bz_recipe *recipe = &settled->recipe;
    bz_size usual;
    bz_model_ports ports;
    BZ_TRY(bz_input_size(recipe, (bz_size){ANY_SIDE, ANY_SIDE}, &usual, err));
    BZ_TRY(sources->find_ports(sources->user, recipe->input, usual, &ports, err));
    settled->has_stated_result = false;
    json_t *result = bz_recognise_result(BZ_AUTO_RESULT_KINDS, recipe, &ports);
    return change(settled, json_pack("{s:o}", "result", result), err);
}

brazen_status bz_settle_recipe(const bz_recipe_sources *sources, bz_settled_recipe *out,
                               brazen_error *err) {
    *out = (bz_settled_recipe){0};
    json_t *changes;
    brazen_status status = parse_changes(sources->changes, &changes, err);
    if (status == BRAZEN_OK) status = merge(sources, changes, out, err);
    json_decref(changes);
    BZ_TRY(status);
    BZ_TRY(bz_parse_recipe(out->json, &out->recipe, err));
    if (sources->stretch) BZ_TRY(stretch(out, err));
    return out->recipe.result.kind ? BRAZEN_OK : recognise_result(sources, out, err);
}
