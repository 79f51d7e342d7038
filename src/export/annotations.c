// The recipe and the labels that an export carries.
#include "export/prepare.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

static const char *as_text(bz_out_model *m, const json_t *json) {
    char *dumped =
        json ? bz_out_checked(m, bz_json_dump(json, JSON_COMPACT | JSON_ENCODE_ANY)) : NULL;
    const char *text = dumped ? bz_out_checked(m, bz_strdup(&m->graph->arena, dumped)) : NULL;
    free(dumped);
    return text;
}

static bool is_port(const bz_out_model *m, const char *name) {
    for (int i = 0; i < m->inputs.count; i++)
        if (strcmp(m->inputs.items[i]->name, name) == 0) return true;
    for (int i = 0; i < m->outputs.count; i++)
        if (strcmp(m->outputs.items[i].op->name, name) == 0) return true;
    return false;
}

static bool names_only_ports(const bz_out_model *m, const brazen_graph *source, json_t *members) {
    const char *key;
    json_t *member;
    json_object_foreach(members, key, member) {
        const char *text = strcmp(key, "kind") != 0 ? json_string_value(member) : NULL;
        if (text && bz_find_source_value(source, text) && !is_port(m, text)) return false;
    }
    return true;
}

// A recipe may start or end at inner values, which an export does not keep.
const char *bz_out_recipe(bz_out_model *m, const brazen_graph *source) {
    json_t *recipe = json_object_get(source->annotations, "recipe");
    const bool holds = names_only_ports(m, source, recipe) &&
                       names_only_ports(m, source, json_object_get(recipe, "result"));
    return holds ? as_text(m, recipe) : NULL;
}

const char *bz_out_labels(bz_out_model *m, const brazen_graph *source) {
    return as_text(m, json_object_get(source->annotations, "labels"));
}
