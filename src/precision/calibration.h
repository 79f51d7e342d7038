// What calibration found for an engine, and its stored form (docs/engine-format.md).
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "passes/pass.h"

typedef struct {
    const char *module, *reason;
} bz_float_layer;

// Of one input's numbers, over the samples.
typedef struct {
    const char *name;
    double mean, spread;
} bz_input_habit;

// Zeroed, it says that nothing is calibrated. Its strings and lists live in its arena.
typedef struct {
    brazen_dtype levels; // I8 for int8, whose activations may also be U8, or F8
    bz_merging merging;
    BZ_LIST(bz_level_rule) rules;
    BZ_LIST(bz_float_layer) float_layers; // those that could have been 8-bit
    BZ_LIST(bz_input_range) swing_ranges;
    BZ_LIST(bz_input_habit) habits;

    // For other plans (stand_in.h): the error that the stand-in may have in any size class, and in
    // the one that was calibrated. Where it is too unlike the samples to judge, 0 and infinity.
    double stand_in_limit, limit_in_class;
    bz_hash size_class;

    // The check. `metric` is NULL where there was none.
    const char *metric, *device;
    bool is_emulated;
    double tolerance, loss, error;
    int calibrated_count, held_out_count;
    bz_arena arena;
} bz_calibration;

// "int8" and "fp8". A word that is neither gives 0.
const char *bz_levels_name(brazen_dtype levels);
brazen_dtype bz_levels_named(const char *name);

// Both are NULL when memory runs out. The summary is for people; the scales make plans.
json_t *bz_calibration_summary(const bz_calibration *calibration);
json_t *bz_calibration_scales(const bz_calibration *calibration);
// Takes a summary whose member "scales" holds those. NULL gives an empty calibration.
brazen_status bz_parse_calibration(const json_t *json, bz_calibration *out, brazen_error *err);

// Makes the passes follow it.
void bz_use_calibration(const bz_calibration *calibration, bz_pass_options *passes);
