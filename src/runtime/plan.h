// A plan: a model at one set of shapes on one kind of device, as data.
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/layout.h"
#include "base/target.h"
#include "runtime/blobs.h"
#include "runtime/manifest.h"

#include <jansson.h>

typedef enum { BZ_IN_INPUT, BZ_IN_OUTPUT, BZ_IN_ARENA, BZ_IN_BLOB } bz_home;

#define BZ_MAX_ARENA_BYTES ((int64_t)1 << 46)

typedef struct {
    bz_home home;
    int64_t index; // of the input or output, or the byte offset in the arena
    int64_t bytes;
    const void *data;  // of a blob
    bool is_mapped;    // from a file, so that its pages can be dropped and read again
    bool is_transient; // `data` lasts only while the plan is being loaded
    bz_hash content;   // equal for blobs of equal bytes
} bz_buffer;

typedef struct {
    const char *tactic;  // such as "hopper.product 128x192"
    const char *modules; // what it covers, separated by ", "
    double flops, bytes;
    const json_t *body; // the back end's own; it names buffers by their place in the plan's list
} bz_step;

// After `step` has run, this view of `buffer` equals the source value `name`.
typedef struct {
    const char *name, *module;
    int step, buffer;
    brazen_dtype dtype;
    brazen_shape shape;
    bz_layout layout;
    double scale, zero_point; // unless the scale is 0, the value is (element - zero_point) * scale
} bz_plan_mark;

typedef struct {
    bz_target target;
    const char *precision; // "fp32", "tf32", "fp16", "bf16", "int8" or "fp8"
    int version;           // of the back end's step bodies
    // An input with `data` decides shapes: the plan holds only for that value.
    const brazen_tensor *inputs, *outputs;
    int input_count, output_count;
    int64_t arena_bytes;
    bz_names selection;  // the outputs that it was asked for; none means the model's own
    bool is_cut;         // whether an inner value is among its inputs
    double fp32_share;   // of its work, where it was meant to be narrower and has been widened
    const json_t *entry; // in the manifest

    // The rest is empty in an engine's list of plans. bz_read_plan gives a copy that has it.
    const bz_buffer *buffers;
    int buffer_count;
    const bz_step *steps; // they run in this order
    int step_count;
    const bz_plan_mark *marks;
    int mark_count;
    bz_bytes vision_code; // the GPU's pre- and post-processing kernels, or empty

    bz_arena arena; // holds the lists
    // For loading alone.
    bz_arena inflated_tables;
    json_t *details; // holds the steps' bodies
} bz_plan;

brazen_status bz_parse_plan_entry(const json_t *json, bz_arena *arena, bz_plan *out,
                                  brazen_error *err);
// A plan's buffers, steps and marks as stored. The caller owns `*out`.
brazen_status bz_read_plan_details(const bz_blob_store *blobs, const bz_plan *stored, json_t **out,
                                   brazen_error *err);
// The plan borrows from `blobs` and `stored`. Free it with bz_free_plan.
brazen_status bz_read_plan(const bz_blob_store *blobs, const bz_plan *stored, bz_plan *out,
                           brazen_error *err);
void bz_free_plan(bz_plan *plan); // does nothing to a zeroed one
// Drops the steps' bodies and the transient blobs, which take more memory than the rest of a plan.
void bz_end_loading(bz_plan *plan);
// Takes a mapped blob's pages out of this process, once it has been packed or uploaded.
void bz_drop_buffer_pages(const bz_buffer *buffer);
