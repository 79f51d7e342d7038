// The user's cache of engines and plans. Entries are named by hashes of all that they depend on.
#pragma once

#include "runtime/engine.h"

// Where every key starts: it changes with the library, whose passes and kernels made the entry.
bz_hash bz_library_key(void);
bz_hash bz_hash_text_more(bz_hash so_far, const char *text); // NULL counts as empty
// Stands for the file's content without reading it.
bz_hash bz_hash_file_status(bz_hash so_far, const char *path);

typedef struct {
    brazen_engine *engine; // NULL where there is no such entry, or it is damaged
    char path[PATH_MAX];   // empty where the cache has no folder
} bz_cached;

// `kind` is "engines" or "plans". The caller owns the engine.
void bz_find_cached(const char *kind, bz_hash key, brazen_engine *parent, bz_cached *entry);
// Where to write a missing entry. Where the cache is read-only this is NULL, for memory.
const char *bz_cache_destination(const bz_cached *entry, const brazen_reporter *reporter);
// Removes the entries that were used longest ago, down to the cache's size, but never `newest`.
// NULL does nothing.
void bz_trim_cache(const char *newest);
