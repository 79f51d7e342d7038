// An engine file, mapped and validated (docs/engine-format.md).
#pragma once

#include "base/hash.h"
#include "base/lock.h"
#include "runtime/executor.h"
#include "runtime/manifest.h"

#include <stdatomic.h>

#define BZ_ENGINE_MAGIC "\211BRAZEN\n"
#define BZ_ENGINE_FORMAT 1

typedef struct {
    char magic[8];
    uint32_t format, reserved;
    uint64_t file_size, manifest_offset, manifest_size;
    bz_hash manifest_hash;
    uint64_t header_hash; // the low half of the hash of all before it
} bz_engine_header;

typedef struct {
    const char *name; // its hash, as text
    bz_bytes bytes;   // aligned to 16 at least
    bool is_mapped;
    atomic_bool checked;
} bz_blob;

// What the manifest says of a plan: `head` lacks buffers, steps, marks and code.
typedef struct {
    bz_plan head;
    bz_names selection; // the outputs that it was asked for; none means the model's own
    bool is_cut;        // whether an inner value is among its inputs
    double fp32_share;  // of its work, where it was meant to be narrower and has been widened
    const json_t *json;
} bz_stored_plan;

struct brazen_engine {
    bz_arena arena;
    bz_bytes file;
    bool is_mapped;
    const char *path; // NULL for one in memory
    bz_hash identity; // of the manifest, and so of everything
    json_t *manifest;
    bz_table blobs; // by name, to bz_blob
    // A cached plan is a small engine that finds the blobs it lacks in another.
    brazen_engine *parent;
    bool owns_parent;

    const brazen_tensor *inputs;
    int input_count;
    bz_names selection; // as given to `--outputs`
    const bz_stored_plan *plans;
    int plan_count;

    bz_weight_store weights;
    bz_lock loading; // held while a program is made, so that each is made once
    bz_lock lock;    // guards the members below, and is never held for long
    char *description;
    struct bz_program *programs;
};

bool bz_is_engine(bz_bytes file);
// For a kind of file that is often mistaken for a model, what it is and what to do; else NULL.
const char *bz_foreign_file_kind(bz_bytes file);

// Takes over the mapping, even when it fails. `path` and `parent` may be NULL.
brazen_status bz_engine_adopt(bz_bytes mapping, const char *path, brazen_engine *parent,
                              brazen_engine **out, brazen_error *err);
// An engine with nothing but blobs that it borrows, to be the parent of another. They are aligned
// only as the memory is.
brazen_status bz_engine_of_blobs(const bz_bytes *memory, int count, brazen_engine **out,
                                 brazen_error *err);

// bz_unless_changed, for the engine and those that it borrows from.
brazen_status bz_unless_engine_changed(const brazen_engine *engine, brazen_status status,
                                       brazen_error *err);
bz_blob *bz_find_blob(const brazen_engine *engine, const char *name); // NULL when absent
// The blob that the JSON string `name` names, once its checksum is known to hold.
brazen_status bz_read_blob(const brazen_engine *engine, const json_t *name, const bz_blob **out,
                           brazen_error *err);

// What brazen_graph_annotate attached, or NULL. It lives as long as the engine.
const json_t *bz_engine_annotation(const brazen_engine *engine, const char *key);
bool bz_engine_has_source(const brazen_engine *engine);

// ---- Plans ----

brazen_status bz_parse_plan_head(const json_t *json, bz_arena *arena, bz_stored_plan *out,
                                 brazen_error *err);

// A plan's buffers, steps and marks as stored. The caller owns `*out`.
brazen_status bz_read_plan_details(const brazen_engine *engine, const bz_stored_plan *stored,
                                   json_t **out, brazen_error *err);

// The plan borrows from its engine. Free it with bz_free_plan.
brazen_status bz_read_plan(const brazen_engine *engine, const bz_stored_plan *stored, bz_plan *out,
                           brazen_error *err);
