// Models on the Hugging Face hub, kept in the cache that its Python client also uses.
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "import/hub/id.h"

typedef struct {
    bz_hub_id id;
    const char *snapshot;        // the folder that fetched files appear in
    bool online;                 // otherwise that folder is all there is
    BZ_LIST(const char *) files; // what the hub has

    bz_arena *arena;
    const brazen_reporter *reporter;
    const char *commit;
    const char *endpoint, *token, *cache, *folder_name;
} bz_repository;

// Asks the hub for the revision's files, or failing that finds it in the cache. Everything lives
// in `arena`.
brazen_status bz_open_repository(const char *model, const brazen_reporter *reporter,
                                 bz_arena *arena, bz_repository *out, brazen_error *err);
// Makes sure that one of its files is in the snapshot.
brazen_status bz_fetch_file(const bz_repository *repository, const char *name, brazen_error *err);
// Points the revision at the snapshot, for offline use. Call it once all the files are there.
void bz_remember_revision(const bz_repository *repository);
