// Writes an engine file front to back, so that no blob need stay in memory.
#pragma once

#include "runtime/engine.h"
#include <brazen/graph.h>

typedef struct {
    bz_new_file file;
    bool in_memory;
    uint8_t *memory; // an anonymous mapping, for an engine that is kept in memory
    size_t capacity;
    // The model that is being compiled, or NULL. If its files change, the engine is never finished.
    const brazen_graph *source;
    uint64_t size;
    json_t *manifest;      // the caller adds to it; "blobs" and "plans" are there from the start
    brazen_engine *parent; // blobs that it has are not written again; may be NULL
    bz_arena arena;
    bz_dict written;       // the names of the blobs so far
    BZ_LIST(bz_blob) lent; // which count as written
    bz_dict lasting; // from the address and size of memory that outlives the writer, to its name
    struct bz_write_job *background; // lasting blobs that another thread is writing, or NULL
} bz_engine_writer;

// With `path` NULL the engine is kept in memory. Discard the writer afterwards, whatever happens.
brazen_status bz_begin_engine(bz_engine_writer *writer, const char *path, brazen_engine *parent,
                              brazen_error *err);
// Gives the file its name and, unless `out` is NULL, opens it.
brazen_status bz_finish_engine(bz_engine_writer *writer, brazen_engine **out, brazen_error *err);
void bz_discard_engine(bz_engine_writer *writer);

// These give each blob's name, which lives as long as the writer. Equal blobs are written once.
// A list is hashed on all threads. `lasting` promises that the memory does not change while the
// writer lives, so that it is never hashed again, and can be written while the build goes on.
brazen_status bz_write_blobs(bz_engine_writer *writer, const bz_bytes *blobs, int count,
                             bool lasting, const char **names, brazen_error *err);
brazen_status bz_write_blob(bz_engine_writer *writer, const void *data, size_t size,
                            const char **name, brazen_error *err);
brazen_status bz_write_json_blob(bz_engine_writer *writer, const json_t *json, const char **name,
                                 brazen_error *err);
// Adds a blob of another engine, whose checksum has been checked, under the same name.
brazen_status bz_copy_blob(bz_engine_writer *writer, const bz_blob *blob, brazen_error *err);
// For an engine in memory: it will borrow this memory, which outlives it, in place of equal blobs.
brazen_status bz_lend_blobs(bz_engine_writer *writer, const bz_bytes *blobs, int count,
                            brazen_error *err);
// Says that a checked blob of an engine outlives the writer, which then need not hash it.
brazen_status bz_remember_blob(bz_engine_writer *writer, const bz_blob *blob, brazen_error *err);
