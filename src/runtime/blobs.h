// Blobs: an engine's weights, code and text, each named by its hash.
#pragma once

#include "base/arena.h"
#include "base/file.h"

#include <jansson.h>
#include <stdatomic.h>

#define BZ_BUFFER_ALIGNMENT 256 // of blobs in an engine file, and of arena offsets
#define BZ_ENGINE_HEADER_BYTES 64

typedef struct {
    const char *name; // its hash, as text
    bz_bytes bytes;   // aligned to 16 at least, unless it is borrowed
    bool is_mapped;
    atomic_bool checked;
} bz_blob;

// A zeroed one is empty. Once it is filled, threads may share it.
typedef struct bz_blob_store {
    const struct bz_blob_store *parent; // has the blobs that this one lacks; may be NULL
    bool is_transient;                  // it is closed once its one plan has been loaded
    bz_arena arena;
    bz_dict by_name;
    bz_blob *in_file;
    size_t count_in_file;
} bz_blob_store;

// Enters the blobs of an engine file, which end at the offset `end`. The store borrows the file,
// and its manifest's `list`.
brazen_status bz_index_blobs(bz_blob_store *store, bz_bytes file, bool is_mapped,
                             const json_t *list, int64_t end, brazen_error *err);
// Enters memory that outlives the store, and whose hash is known to be `name`.
brazen_status bz_borrow_blob(bz_blob_store *store, const char *name, bz_bytes bytes,
                             brazen_error *err);
void bz_free_blob_store(bz_blob_store *store);

bz_blob *bz_find_blob(const bz_blob_store *store, const char *name); // NULL when absent
// The blob that the JSON string `name` names, once its checksum is known to hold.
brazen_status bz_read_blob(const bz_blob_store *store, const json_t *name, const bz_blob **out,
                           brazen_error *err);
// Whether those of the file that have been checked would pass again.
bool bz_blobs_are_intact(const bz_blob_store *store);
