// The precision table: which source values are stored in a wider type than the plan's, and why.
#pragma once

#include "graph/source.h"
#include "passes/pass.h"
#include "precision/ladder.h"
#include "precision/record.h"
#include "runtime/manifest.h"

typedef enum {
    BZ_PINNED, // by `keep_fp32`
    BZ_RECORDED,
    BZ_TOO_LARGE, // for its type, or nearly
    BZ_LARGE_LOGITS,
    // The rest are guesses, which may be taken back.
    BZ_TOO_SMALL,
    BZ_AMPLIFIED, // rounding it makes a later value's error jump
} bz_reason;
static inline bool bz_is_guess(bz_reason reason) { return reason >= BZ_TOO_SMALL; }

typedef struct {
    const brazen_value *value;
    brazen_dtype dtype;
    bz_reason reason;
    bool is_storage_only; // products that read it stay narrow, and read a copy
    bool is_untried;      // it has changed since the table was last used
    bool is_pinned;       // so its storage stays wide, whatever the check adds or drops
    bool is_dropped;      // for a trial, or for good
} bz_wide_value;

// Zeroed but for `source` and `precision`, it is empty. Running out of memory is sticky.
typedef struct {
    const brazen_graph *source;
    brazen_dtype precision; // of the values that it does not list
    bz_arena arena;
    BZ_LIST(bz_wide_value) values;
    BZ_LIST(bz_product_rule) product_rules;
    bz_input_ranges input_ranges;
    int *positions; // by value id: its place in `values`, counted from 1, or 0
    bool is_out_of_memory;
} bz_precision_table;

// These return whether anything has changed, and take NULL or a constant as nothing to do.

// The value goes to the wanted rung, unless it is higher. Products that read it follow it for good,
// once one widening is not of its storage only.
bool bz_widen(bz_precision_table *table, bz_wide_value wanted);
// Gives the value more digits. One that has climbed since the table was last used stays where it
// is, and still counts as a change.
bool bz_climb(bz_precision_table *table, const brazen_value *value, bz_reason reason,
              bool is_storage_only);
// Values that gave up digits for range climb on. Returns whether there were any.
bool bz_restore_digits(bz_precision_table *table);
// Widens what the modules, nodes or values that match compute, and what they read. Other
// products that read those values stay narrow.
brazen_status bz_pin_layers(bz_precision_table *table, bz_names patterns, brazen_error *err);

// Lists what the check widened, in the table's arena. False when memory has run out.
bool bz_list_widened(bz_precision_table *table, bool with_guesses, bz_recorded_values *out);
void bz_widen_as_recorded(bz_precision_table *table, const bz_recorded_values *values);
// Keeps what the checks of an engine found, if the source comes from one. Their samples are gone.
void bz_widen_as_before(bz_precision_table *table);

// Fills in the exceptions of the passes' policy, which live as long as the table.
brazen_status bz_use_table(bz_precision_table *table, bz_pass_options *passes, brazen_error *err);
