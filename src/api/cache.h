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

// Builds an engine at `path`, or in memory where that is NULL.
typedef brazen_status bz_entry_maker(void *user, const char *path, brazen_engine **out,
                                     brazen_error *err);
// Makes a missing entry's engine: in the cache, or in memory where that is read-only or full.
brazen_status bz_make_cached(bz_cached *entry, bz_entry_maker *make, void *user,
                             const brazen_reporter *reporter, brazen_error *err);
