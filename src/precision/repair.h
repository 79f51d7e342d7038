// From a trace of a plan against FP32 to the values that should be wider.
#pragma once

#include "measure/trace.h"
#include "precision/table.h"

// How many times the error of a kernel's result must be that of its operands: for it to be blamed
// in a plan that fails, and for it to be at fault though the plan passes.
#define BZ_JUMP_RATIO 3.0
#define BZ_CANCELLATION_RATIO 10.0

// An output, or the places of a choice.
typedef struct {
    const char *name;
    double error;
} bz_result;

typedef struct {
    bz_precision_table *table;
    const bz_plan *plan;
    const bz_layers *layers;
    const bz_result *results;
    int result_count;
    double tolerance;
    int *attempts; // by value id: how often the error has jumped there
} bz_repair;

// Each returns whether it widened anything, and is worth trying only if those before did not.
bool bz_widen_large_values(const bz_repair *repair);
bool bz_widen_before_jumps(const bz_repair *repair, double ratio);
// `*rounds` starts at 0, and counts those that have widened all before some place.
bool bz_widen_against_drift(const bz_repair *repair, int *rounds);
