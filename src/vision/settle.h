// Settling on the recipe to use, from the model's own and the user's changes. Nothing is guessed:
// where neither gives one, the error lists the named recipes.
#pragma once

#include "vision/named_recipes.h"

typedef struct {
    const json_t *own;   // the annotation `recipe`, or NULL
    const char *refusal; // the annotation `recipe_refusal`: why the model's files gave none
    const char *changes; // as in brazen_predictor_options, or NULL
    bool stretch;

    // Called only where the recipe depends on the model. `usual` stands in for sizes that the model
    // leaves open; `input` is the input's name, or NULL for the only one. With `out` NULL it
    // only checks that photos could fill that input.
    brazen_status (*find_ports)(void *user, const char *input, bz_size usual, bz_model_ports *out,
                                brazen_error *err);
    void *user;
} bz_recipe_sources;

typedef struct {
    json_t *json; // the caller's to release, also after a failure; `recipe` points into it
    bz_recipe recipe;
    const bz_named_recipe *base; // the one that it started from, or NULL
    bool has_stated_result;      // and not one that was recognised from the outputs' shapes
} bz_settled_recipe;

brazen_status bz_settle_recipe(const bz_recipe_sources *sources, bz_settled_recipe *out,
                               brazen_error *err);
