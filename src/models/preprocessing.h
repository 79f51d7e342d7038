// How a model's files say that it takes photos: timm's config, or a processor of transformers.
#pragma once

#include "models/weights.h"
#include "vision/recipe.h"

// Sets the recipe's size, crop and scaling from those files, and returns whether there are any.
// Every setting is followed, or else the model is left with no recipe and a reason that names the
// setting. It still runs on tensors then.
bool bz_read_preprocessing(bz_net *net, bz_recipe *recipe);

// Leaves the model without a recipe. Whoever gives it a photo is told `reason`.
void bz_withhold_recipe(bz_net *net, const char *reason);
