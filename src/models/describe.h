// What a family says of its model besides the graph: its input, its recipe and its labels.
#pragma once

#include "models/weights.h"
#include "vision/recipe.h"

// Adds the input, of which only axis 1, the channels, is fixed. `usual` is its default shape.
brazen_value *bz_image_input(bz_net *net, const char *name, brazen_shape usual);
// The same for a family whose recipe only its files can give. It fills `recipe`; without one, the
// default shape is a square of `side`.
brazen_value *bz_configured_input(bz_net *net, int side, bz_recipe *recipe);
// The shape of the recipe's input for an ordinary photo or clip.
brazen_shape bz_usual_shape(const bz_recipe *recipe);
// Makes that the default for the sizes that a model which is not built in leaves open.
void bz_suggest_shape(bz_net *net, const brazen_tensor *input, const bz_recipe *recipe);

// Takes over `result`. A model whose files were refused as a recipe gets none.
void bz_annotate_recipe(bz_net *net, const bz_recipe *recipe, json_t *result);
// Results for it. They are NULL when out of memory.
json_t *bz_describe_classes(bz_net *net, const char *output);
json_t *bz_describe_embedding(const char *output);
// DETR's outputs `logits` and `pred_boxes`. Without that class, each score has its own sigmoid.
json_t *bz_describe_queries(bool has_no_object_class);

void bz_annotate_family(bz_net *net, const char *family);
void bz_annotate_multiple(bz_net *net, int64_t multiple); // that a given size is rounded up to
// Where the config has them. `classes` is -1 where it is not known.
void bz_annotate_labels(bz_net *net, int64_t classes);
