// What options add to the key of a cached engine.
#pragma once

#include "runtime/engine.h"

#include <brazen/builder.h>

// Covers every option that can change the engine, and so fails for one that is not valid.
brazen_status bz_hash_options(const brazen_model_options *model, const brazen_build_options *build,
                              const bz_device *device, bz_hash *key, brazen_error *err);
