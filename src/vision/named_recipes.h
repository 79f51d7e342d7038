// The recipes that users choose by name, for a model that has none of its own.
#pragma once

#include "vision/recipe.h"

// What a named recipe adapts itself to.
typedef struct {
    brazen_tensor input; // with every size known
    const char *layout;  // as the model declares it, which may show more than those sizes do
    bool has_open_size;  // the model takes other widths and heights too
    const brazen_tensor *outputs;
    int output_count;         // 0 where they are not known
    const char *second_input; // like the first, in a model for pairs
} bz_model_ports;

typedef struct {
    const char *name, *summary;
    int usual_side;           // for a model that leaves its size open
    const char *result_kinds; // that its models may have, likeliest first; tensors otherwise
    bz_recipe (*make)(const bz_model_ports *ports, bz_size size);
} bz_named_recipe;

const bz_named_recipe *bz_find_named_recipe(const char *name); // NULL when there is none
// Its JSON for a model. NULL when out of memory.
json_t *bz_named_recipe_json(const bz_named_recipe *named, const bz_model_ports *ports);

// Each name with its summary, for messages.
typedef struct {
    char text[320];
} bz_recipe_list;
bz_recipe_list bz_list_named_recipes(void);
