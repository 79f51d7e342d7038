// The names of models on the hub (docs/models.md).
#pragma once

#include "base/arena.h"

#include <stdio.h>

typedef struct {
    const char *type; // "models", "datasets" or "spaces"
    const char *name; // OWNER/NAME
    const char *revision;
    const char *file; // or NULL
} bz_hub_id;

// Whether a name that is no file should be looked for on the hub. A mistyped path must not leave
// the machine.
bool bz_is_hub_id(const char *model);
brazen_status bz_parse_hub_id(const char *model, bz_arena *arena, bz_hub_id *out,
                              brazen_error *err);

// Whether it is relative, and has no part that is empty, "." or "..".
bool bz_stays_inside(const char *path);
const char *bz_percent_encode(bz_arena *arena, const char *text, bool keep_slashes); // or NULL
