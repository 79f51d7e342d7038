#pragma once

#include "vision/recipe.h"

// The boxes or the embedding that a predictor would make of one photo's outputs, which are on the
// host, were the photo the model's input itself. The caller owns `*out`, whatever happens.
brazen_status bz_finish_on_host(const bz_recipe *recipe, const brazen_tensor *outputs, int count,
                                bz_size input, brazen_prediction **out, brazen_error *err);
