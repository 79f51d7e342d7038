// trtexec's performance summary, its trace of times and its profile.
#pragma once

#include "cli/trtexec/flags.h"

#define BZ_MOST_PERCENTILES 16

typedef struct {
    double warm_up_ms, seconds, iterations, average_runs;
    double percentiles[BZ_MOST_PERCENTILES];
    int percentile_count;
} bz_trtexec_timing;

brazen_status bz_read_trtexec_timing(const bz_trtexec_flags *flags, bz_arena *arena,
                                     bz_trtexec_timing *out, brazen_error *err);
// Times the context's plan on all of its inputs, and reports as the flags ask.
brazen_status bz_time_as_trtexec(const bz_trtexec_flags *flags, const bz_trtexec_timing *timing,
                                 brazen_context *context, const brazen_tensor *inputs,
                                 bz_arena *arena, brazen_error *err);
// Takes over `json`.
brazen_status bz_export_json(const char *path, json_t *json, brazen_error *err);
