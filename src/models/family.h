// A built-in model. A new one is a file with a bz_family, and an item of the list in families.c.
#pragma once

#include "base/words.h"
#include "models/config.h"
#include "models/describe.h"
#include "models/layers.h"
#include "models/preprocessing.h"

typedef struct {
    const char *name;  // a variant's name starts with this
    const char *names; // what the option `family` takes, with ", " between them
    // Keys that only this family has, in each layout. Any one will do, so that a file that lacks
    // another is told so.
    const char *original_keys[3], *transformers_keys[5];
    const char *upstream_group;     // the member of a checkpoint that its loader always takes
    const char *model_types;        // in transformers' config.json
    const char *classes;            // an fnmatch pattern for its `architectures`
    const char *timm_architectures; // an fnmatch pattern for those in timm's
    bool needs_config;              // others have the same keys, so only its type tells it
    bool takes_token_options;       // `num_tokens`, `resolution_level` and `onnx_compatible`
    // For a file in the original layout that no config or user has named: NULL if the file shows
    // that it is this family's, and else what it might also be. Absent where the keys show it.
    const char *(*find_doubt)(bz_net *net);
    bool checks_modules; // that does so for the classes and settings of a whole pickled module too
    void (*build)(bz_net *net);
} bz_family;

extern const bz_family bz_resnet, bz_dinov2, bz_depth_anything, bz_moge, bz_timesformer, bz_vit,
    bz_clip, bz_siglip, bz_dinov3, bz_detr;
