// The built-in models. A new one is a file with a bz_family, and a line in the list in open.c.
#pragma once

#include "models/config.h"
#include "models/describe.h"
#include "models/layers.h"

typedef struct {
    const char *name;  // a variant's name starts with this
    const char *names; // what --family takes, with ", " between them
    // Keys that only this family has, in each layout. Any one will do, so that a file that lacks
    // another is told so.
    const char *original_keys[3], *transformers_keys[5];
    const char *model_types; // in transformers' config.json, with ", " between them
    void (*build)(bz_net *net);
} bz_family;

extern const bz_family bz_resnet, bz_dinov2, bz_depth_anything, bz_moge, bz_timesformer;

bool bz_list_has(const char *list, const char *word); // for the lists above
