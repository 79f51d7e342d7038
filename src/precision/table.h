// The precision table: which source values are stored in a wider type than the plan's, and why.
#pragma once

#include "graph/source.h"
#include "passes/pass.h"
#include "runtime/manifest.h"

typedef enum {
    BZ_PINNED, // by --keep-fp32
    BZ_RECORDED,
    BZ_TOO_LARGE, // for FP16, or nearly
    BZ_LARGE_LOGITS,
    // The rest are guesses, which may be taken back.
    BZ_TOO_SMALL,
    BZ_AMPLIFIED, // rounding it makes a later value's error jump
} bz_reason;

typedef struct {
    const brazen_value *value;
    brazen_dtype dtype;
    bz_reason reason;
    bool is_dropped; // for a trial, or for good
} bz_wide_value;

// Zeroed but for `source`, it is empty. Running out of memory is sticky.
typedef struct {
    const brazen_graph *source;
    bz_arena arena;
    BZ_LIST(bz_wide_value) values;
    bool is_out_of_memory;
} bz_precision_table;

// Returns whether the value was narrower before.
bool bz_widen(bz_precision_table *table, const brazen_value *value, brazen_dtype dtype,
              bz_reason reason);
// Makes them FP32, and returns whether there were any.
bool bz_widen_bf16_values(bz_precision_table *table);
// Widens what the modules, nodes or values that match compute, and what they read.
brazen_status bz_pin_layers(bz_precision_table *table, bz_names patterns, brazen_error *err);

// Lists what the check widened, for its record, and reads that back.
json_t *bz_widened_json(const bz_precision_table *table, bool with_guesses);
void bz_widen_as_recorded(bz_precision_table *table, const json_t *list);
// Keeps what the checks of an engine found, if the source comes from one. Their samples are gone.
void bz_widen_as_before(bz_precision_table *table, brazen_dtype precision);

// Fills in `passes->widened`, which lives as long as the table.
brazen_status bz_use_table(bz_precision_table *table, bz_pass_options *passes, brazen_error *err);
