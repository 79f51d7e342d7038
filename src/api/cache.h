// The user's cache of engines and plans. Entries are named by hashes of all that they depend on.
#pragma once

#include "runtime/engine.h"

// Where every key starts: it changes with the library, whose passes and kernels made the entry.
bz_hash bz_library_key(void);
bz_hash bz_hash_text_more(bz_hash so_far, const char *text); // NULL counts as empty
// Stands for the file's content without reading it.
bz_hash bz_hash_file_status(bz_hash so_far, const char *path);

// `kind` is "engines" or "plans". `*out` is NULL where there is no such entry, or it is damaged.
brazen_status bz_find_cached(const char *kind, bz_hash key, brazen_engine *parent,
                             char path[PATH_MAX], brazen_engine **out, brazen_error *err);
// Removes the entries that were used longest ago, down to the cache's size, but never `newest`.
void bz_trim_cache(const char *newest);
