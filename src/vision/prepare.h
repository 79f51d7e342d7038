// Preparing a photo on the host, without a predictor: for the samples that a model is checked on.
#pragma once

#include "vision/recipe.h"

// Fills `input`, a host tensor that bz_takes_photos, with `photo` (u8 [H,W,3]) as a predictor
// would: in every place of its batch and its clip. A clip (u8 [T,H,W,3]) is spread over the input's
// frames, or over the two inputs of a pair. `own` is the model's annotation `recipe`, and
// `changes` is as in brazen_predictor_options; either may be NULL. Where they give no recipe the
// photo gets `imagenet`, and where the recipe is for another value, pixels from 0 to 1.
brazen_status bz_prepare_photo(const json_t *own, const char *changes, const brazen_tensor *photo,
                               const brazen_tensor *input, brazen_error *err);
// Whether the recipe gives this input the second photo of a pair.
bool bz_takes_second_photo(const json_t *own, const char *changes, const brazen_tensor *input);
