// What the checks of an engine found, and its form in a manifest (docs/precision.md).
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/number.h"
#include "passes/pass.h"

typedef struct {
    const char *name;
    double error, tolerance; // the error is NaN where the sample checked nothing
} bz_sample_result;

// Names are UTF-8, as bz_json_text makes them.
typedef struct {
    const char *name, *module, *reason;
    brazen_dtype dtype;
    bool is_storage_only; // as in bz_widening
} bz_recorded_value;
typedef BZ_LIST(bz_recorded_value) bz_recorded_values;
typedef BZ_LIST(bz_input_range) bz_input_ranges;

// For all the plans at one precision. Its strings and lists live in an arena.
typedef struct {
    const char *device; // NULL where nothing has been checked
    bool is_met, is_emulated, has_built_in_samples;
    bool lacks_samples; // of one check, and not stored: FP32 gives NaN on every ordinary sample
    double tolerance, error, error_before;
    BZ_LIST(bz_sample_result) samples;
    bz_recorded_values widened;
    bz_input_ranges input_ranges;       // once merged, only those with a limit
    BZ_LIST(const char *) size_classes; // of the plans that met the tolerance
} bz_check_record;

typedef struct {
    bz_check_record by_precision[BZ_DTYPE_END];
    bz_arena arena;
} bz_check_records;

// Those that return bool are false when memory runs out. All copy what they keep.

// The worse of each figure stays, and what either widened. An input's range is the later one.
bool bz_merge_check_record(bz_check_record *into, const bz_check_record *later, bz_arena *arena);
bool bz_add_size_class(bz_check_record *record, bz_hash size_class, bz_arena *arena);
bool bz_has_size_class(const bz_check_record *record, bz_hash size_class);

bool bz_parse_recorded_values(const json_t *list, bz_arena *arena, bz_recorded_values *out);
// An FP32 plan is checked only if it is TF32, so that is the name of its record.
static inline const char *bz_checked_name(brazen_dtype precision) {
    return precision == BRAZEN_F32 ? BZ_TF32_NAME : bz_precision_name(precision);
}

// Takes the manifest's record for `precision`, unless there is one already.
bool bz_read_check_record(const json_t *manifest, brazen_dtype precision, bz_check_records *into);
json_t *bz_check_record_json(const bz_check_record *record);
bool bz_write_check_records(const bz_check_records *records, json_t *manifest);
