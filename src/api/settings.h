// The build options that hold for all of an engine's plans, and that its manifest keeps.
#pragma once

#include "base/target.h"
#include "base/tolerance.h"
#include "runtime/engine.h"

#include <brazen/builder.h>

typedef struct {
    brazen_dtype precision, io_type; // 0 for the default
    brazen_dtype levels;             // I8 or F8 where products are to be 8-bit, or 0
    bool rounds_to_tf32;             // where `precision` is F32
    bz_names outputs, keep_fp32;
    double tolerance; // 0 for the default
    bool no_check;
    const char *recipe;      // changes to the model's, for the check's samples; or NULL
    const char *skip_passes; // or NULL
} bz_settings;

// The names live in `arena`, and in the JSON or the engine.
brazen_status bz_parse_settings(const json_t *json, bz_arena *arena, bz_settings *out,
                                brazen_error *err);
brazen_status bz_engine_settings(const brazen_engine *engine, bz_arena *arena, bz_settings *out,
                                 brazen_error *err);
// Only the graph can tell which that is, so bz_apply_options leaves it to the caller.
bool bz_asks_for_own_precision(const brazen_build_options *options);
// Changes what `options` set, and borrows their names.
brazen_status bz_apply_options(bz_settings *settings, const brazen_build_options *options,
                               brazen_error *err);
json_t *bz_settings_json(const bz_settings *settings);

brazen_dtype bz_precision_on(const bz_settings *settings, const bz_target *target);
// Whether its plans for `target` are plain FP32, which needs no check.
bool bz_is_plain_fp32(const bz_settings *settings, const bz_target *target);
// Whether both give the same plans for `target`.
bool bz_same_settings(const bz_settings *a, const bz_settings *b, const bz_target *target);
