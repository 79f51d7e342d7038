// All the built-in models.
#pragma once

#include "models/family.h"

// Ends with NULL. A family comes before those that it contains.
extern const bz_family *const bz_families[];

const bz_family *bz_family_named(const char *name); // NULL when there is none
// The family that a config.json names, as transformers or timm write it; NULL if it names no type.
// A type or a class that no family has is BRAZEN_UNSUPPORTED.
brazen_status bz_family_of_config(const json_t *config, const bz_family **out, brazen_error *err);

typedef struct {
    char text[320];
} bz_family_list;
bz_family_list bz_list_families(bool with_variants);

#define BZ_OTHER_ROUTES "Use brazen.build or brazen.compile in Python, or export the model to ONNX"
