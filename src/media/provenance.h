// Which files in a folder of results Brazen made, and from what. The folder's hidden file
// .brazen-results has a line for each: hashes of its name, of its input's path, and of its size and
// time of change. So a result that has been edited or replaced since counts as the user's.
#pragma once

#include "base/arena.h"

typedef struct {
    const char *folder;
    bz_arena arena;
    bz_dict lines; // from before this run, by their first hash
} bz_provenance;

// Borrows `folder`, which need not exist. Close `out` whatever happens. Once it is open, any thread
// may use it. Below, a `name` is a path within the folder.
brazen_status bz_open_provenance(const char *folder, bz_provenance *out, brazen_error *err);
void bz_close_provenance(bz_provenance *provenance);

// The input's path as it is recorded, whatever the current folder is. NULL when out of memory.
const char *bz_origin_of(bz_arena *arena, const char *path);

// Whether `name` is as an earlier run left it, made from `origin` or, for NULL, from anything.
bool bz_is_own_result(const bz_provenance *provenance, const char *name, const char *origin);
brazen_status bz_record_result(const bz_provenance *provenance, const char *name,
                               const char *origin, brazen_error *err);

// A result may be a folder of frames. Other files in it are the user's, and no part of it.
bool bz_names_frame(const char *file_name);
