// An engine file, mapped and validated (docs/engine-format.md).
#pragma once

#include "base/hash.h"
#include "base/lock.h"
#include "runtime/executor.h"
#include "runtime/manifest.h"

#define BZ_ENGINE_MAGIC "\211BRAZEN\n"
#define BZ_ENGINE_FORMAT 1

typedef struct {
    char magic[8];
    uint32_t format, reserved;
    uint64_t file_size, manifest_offset, manifest_size;
    bz_hash manifest_hash;
    uint64_t header_hash; // the low half of the hash of all before it
} bz_engine_header;

// A plan that an engine lacks is made as a small engine that borrows from it. The first for each
// device holds the weights in that device's form, and later ones borrow from that in turn.
typedef struct bz_first_plan {
    struct bz_first_plan *next;
    bz_hash key;
    brazen_engine *file;
} bz_first_plan;

struct brazen_engine {
    bz_arena arena;
    bz_bytes file;
    bool is_mapped;
    const char *path; // NULL for one in memory
    bz_hash identity; // of the manifest, and so of everything
    json_t *manifest;
    bz_blob_store blobs;
    const brazen_engine *parent; // that it borrows from, or NULL

    const brazen_tensor *inputs;
    int input_count;
    bz_names selection; // as given to `--outputs`
    const bz_plan *plans;
    int plan_count;

    bz_weight_store weights;
    bz_lock loading;            // held while a program is made, so that each is made once
    bz_first_plan *first_plans; // added to under that lock
    bz_lock lock;               // guards the members below, and is never held for long
    char *description;
    struct bz_program *programs;
};

bool bz_is_engine(bz_bytes file);
// For a kind of file that is often mistaken for a model, what it is and what to do; else NULL.
const char *bz_foreign_file_kind(bz_bytes file);

// Takes over the mapping, even when it fails. `path` and `parent` may be NULL.
brazen_status bz_engine_adopt(bz_bytes mapping, const char *path, brazen_engine *parent,
                              brazen_engine **out, brazen_error *err);
// For a plan's own file, once the plan is loaded: keeps only what the manifest says.
void bz_close_engine_file(brazen_engine *engine);

// bz_unless_changed, for the engine and those that it borrows from.
brazen_status bz_unless_engine_changed(const brazen_engine *engine, brazen_status status,
                                       brazen_error *err);

// What brazen_graph_annotate attached, or NULL. It lives as long as the engine.
const json_t *bz_engine_annotation(const brazen_engine *engine, const char *key);
bool bz_engine_has_source(const brazen_engine *engine);
