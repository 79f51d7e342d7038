// From a trace of a plan against FP32 to the values that should be wider.
#pragma once

#include "measure/trace.h"
#include "precision/table.h"

// A quarter of FP16's range is left free, for inputs that the samples do not foresee.
#define BZ_FP16_SAFE_PEAK 16376.0

typedef struct {
    bz_precision_table *table;
    const bz_probe *subject;
    const bz_layers *layers;
    const bz_measure *outputs; // in the plan's order
    double tolerance;
    int *attempts;   // by value id: how often the error has jumped there
    int known_count; // of the table's values, when the plan was compiled
} bz_repair;

// Each returns whether it widened anything, and is worth trying only if those before did not.
bool bz_widen_large_values(const bz_repair *repair);
bool bz_widen_before_jumps(const bz_repair *repair);
bool bz_widen_against_drift(const bz_repair *repair);
