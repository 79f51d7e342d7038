// The variables and the small files that huggingface_hub takes its settings from.
#pragma once

#include "base/arena.h"

// The first of two variables that is set and not empty, or NULL. The second name may be NULL.
const char *bz_hub_variable(const char *name, const char *older_name);
bool bz_hub_flag(const char *name, const char *older_name);
int bz_hub_timeout(const char *name); // in seconds
// A variable's path, or else `otherwise` in `parent`. NULL where that is, or when out of memory.
const char *bz_hub_path(bz_arena *arena, const char *name, const char *older_name,
                        const char *parent, const char *otherwise);

// NULL for none. A word ends at the first space or line break.
const char *bz_first_word(bz_arena *arena, const char *text);
// A file's text, or NULL if it cannot be read. `path` may be NULL.
char *bz_read_small_file(bz_arena *arena, const char *path);
const char *bz_read_word(bz_arena *arena, const char *path);

// Takes a lock as the Python client does. Closing `*out` releases it.
brazen_status bz_take_hub_lock(const char *path, const brazen_reporter *reporter, int *out,
                               brazen_error *err);
brazen_status bz_cannot_write(const char *path, brazen_error *err);
