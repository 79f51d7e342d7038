#include "cli/trtexec/timing.h"

#include "base/file.h"
#include "base/json.h"
#include "cli/describe.h"
#include "cli/trtexec/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LATENCY, H2D, COMPUTE, D2H, SERIES_COUNT };

typedef struct {
    int count;
    double runs; // more than `count` where the series are a sample of a long timing
    double *ms[SERIES_COUNT];
} trace;

brazen_status bz_read_trtexec_timing(const bz_trtexec_flags *flags, bz_arena *arena,
                                     bz_trtexec_timing *out, brazen_error *err) {
    *out =
        (bz_trtexec_timing){.warm_up_ms = 200, .seconds = 3, .iterations = 10, .average_runs = 10};
    BZ_TRY(bz_trtexec_number("warmUp", flags->warm_up, 1e9, &out->warm_up_ms, err));
    BZ_TRY(bz_trtexec_number("duration", flags->duration, 1e6, &out->seconds, err));
    BZ_TRY(bz_trtexec_number("iterations", flags->iterations, 1e6, &out->iterations, err));
    BZ_TRY(bz_trtexec_number("avgRuns", flags->average_runs, 1e6, &out->average_runs, err));
    char *list = bz_strdup(arena, flags->percentiles ? flags->percentiles : "90,95,99");
    if (!list) return bz_out_of_memory(err);
    while (list && out->percentile_count < BZ_MOST_PERCENTILES)
        BZ_TRY(bz_trtexec_number("percentile", strsep(&list, ","), 100,
                                 &out->percentiles[out->percentile_count++], err));
    return BRAZEN_OK;
}

brazen_status bz_export_json(const char *path, json_t *json, brazen_error *err) {
    char *text = bz_json_dump(json, JSON_INDENT(1) | JSON_REAL_PRECISION(9));
    json_decref(json);
    const brazen_status status =
        text ? bz_write_file(path, text, strlen(text), err) : bz_out_of_memory(err);
    free(text);
    return status;
}

// ---- The summary ----

static int ascending(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double sum_of(const double *ms, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += ms[i];
    return sum;
}

// Sorts the series.
static void log_series(const char *label, double *ms, int count, const bz_trtexec_timing *timing) {
    qsort(ms, (size_t)count, sizeof *ms, ascending);
    char percentiles[64 * BZ_MOST_PERCENTILES] = "";
    for (int i = 0; i < timing->percentile_count; i++) {
        const int rank = (int)ceil(timing->percentiles[i] * count / 100 - 1e-9);
        snprintf(percentiles + strlen(percentiles), 64, ", percentile(%g%%) = %g ms",
                 timing->percentiles[i], ms[rank > 0 ? rank - 1 : 0]);
    }
    bz_log('I', "%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms%s", label, ms[0],
           ms[count - 1], sum_of(ms, count) / count, (ms[(count - 1) / 2] + ms[count / 2]) / 2,
           percentiles);
}

static void log_averages(const trace *t, int runs) {
    enum { SHOWN_AT_EACH_END = 100 };
    const int lines = runs ? t->count / runs : 0;
    bz_log('I', "=== Trace details ===");
    bz_log('I', "Trace averages of %d runs:", runs);
    for (int i = 0; i < lines; i++) {
        if (i == SHOWN_AT_EACH_END && lines > 2 * SHOWN_AT_EACH_END) {
            bz_log('I', "... Omitting %d lines", lines - 2 * SHOWN_AT_EACH_END);
            i = lines - SHOWN_AT_EACH_END;
        }
        const double latency = sum_of(t->ms[LATENCY] + i * runs, runs) / runs;
        bz_log('I', "Average on %d runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)",
               runs, sum_of(t->ms[COMPUTE] + i * runs, runs) / runs, latency, latency);
    }
}

// Each run is waited for, so the call that starts it lasts as long as it does.
static void log_summary(const trace *t, const bz_trtexec_timing *timing) {
    const double seconds = sum_of(t->ms[LATENCY], t->count) / t->count * t->runs / 1e3;
    bz_log('I', "Timing trace has %.0f queries over %g s", t->runs, seconds);
    log_averages(t, (int)timing->average_runs);
    bz_log('I', "=== Performance summary ===");
    bz_log('I', "Throughput: %g qps", t->runs / seconds);
    log_series("Latency", t->ms[LATENCY], t->count, timing);
    log_series("Enqueue Time", t->ms[LATENCY], t->count, timing);
    log_series("H2D Latency", t->ms[H2D], t->count, timing);
    log_series("GPU Compute Time", t->ms[COMPUTE], t->count, timing);
    log_series("D2H Latency", t->ms[D2H], t->count, timing);
    bz_log('I', "Total Host Walltime: %g s", seconds);
    bz_log('I', "Total GPU Compute Time: %g s",
           sum_of(t->ms[COMPUTE], t->count) / t->count * t->runs / 1e3);
}

static json_t *times_json(const trace *t) {
    json_t *list = json_array();
    double start = 0;
    for (int i = 0; i < t->count; start += t->ms[LATENCY][i++]) {
        const double copied = start + t->ms[H2D][i], computed = copied + t->ms[COMPUTE][i];
        const double end = start + t->ms[LATENCY][i];
        list =
            bz_json_append(list, json_pack("{sf sf sf sf sf sf sf sf sf sf sf sf}", "startEnqMs",
                                           start, "endEnqMs", end, "startH2dMs", start, "endH2dMs",
                                           copied, "startComputeMs", copied, "endComputeMs",
                                           computed, "startD2hMs", computed, "endD2hMs", end,
                                           "h2dMs", t->ms[H2D][i], "computeMs", t->ms[COMPUTE][i],
                                           "d2hMs", t->ms[D2H][i], "latencyMs", t->ms[LATENCY][i]));
    }
    return list;
}

// ---- The profile. Brazen gives one typical time for each kernel, which counts as one run. ----

static brazen_status report_profile(const bz_trtexec_flags *flags, const json_t *steps,
                                    brazen_error *err) {
    static const char row[] = "%11.2f%13.4f%13.4f%10.1f   %s";
    double total = 0;
    for (size_t i = 0; i < json_array_size(steps); i++)
        total += bz_number_in(json_array_get(steps, i), "ms");
    if (flags->dump_profile) {
        bz_log('I', "=== Profile (1 iterations ) ===");
        bz_log('I', "   Time(ms)     Avg.(ms)   Median(ms)   Time(%%)   Layer");
    }
    json_t *list = json_pack("[{si}]", "count", 1);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *name = bz_text_in(json_array_get(steps, i), "modules");
        const double ms = bz_number_in(json_array_get(steps, i), "ms");
        const double share = total > 0 ? 100 * ms / total : 0;
        if (flags->dump_profile) bz_log('I', row, ms, ms, ms, share, name);
        list =
            bz_json_append(list, json_pack("{ss sf sf sf sf}", "name", name, "timeMs", ms,
                                           "averageMs", ms, "medianMs", ms, "percentage", share));
    }
    if (flags->dump_profile) bz_log('I', row, total, total, total, 100.0, "Total");
    if (flags->export_profile) return bz_export_json(flags->export_profile, list, err);
    json_decref(list);
    return BRAZEN_OK;
}

// ---- Timing ----

static brazen_status time_series(brazen_context *context, const brazen_bench_options *options,
                                 json_t **out, brazen_error *err) {
    char *text;
    BZ_TRY(brazen_context_bench(context, options, &text, err));
    *out = json_loads(text, 0, NULL);
    free(text);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

static double share_of_inputs(const brazen_context *context) {
    double in = 0, out = 0;
    for (int i = 0; i < brazen_context_input_count(context); i++)
        in += (double)brazen_tensor_bytes(brazen_context_input(context, i));
    for (int i = 0; i < brazen_context_output_count(context); i++)
        out += (double)brazen_tensor_bytes(brazen_context_output(context, i));
    return in / fmax(in + out, 1);
}

// What copying adds is divided between the two directions by their bytes.
static brazen_status make_trace(const json_t *whole, const json_t *compute, double input_share,
                                bz_arena *arena, trace *t, brazen_error *err) {
    t->count = (int)json_array_size(whole);
    for (int series = 0; series < SERIES_COUNT; series++)
        if (!(t->ms[series] = BZ_NEW(arena, double, t->count))) return bz_out_of_memory(err);
    for (int i = 0; i < t->count; i++) {
        t->ms[COMPUTE][i] = json_number_value(json_array_get(compute, i));
        t->ms[LATENCY][i] = fmax(json_number_value(json_array_get(whole, i)), t->ms[COMPUTE][i]);
        t->ms[H2D][i] = (t->ms[LATENCY][i] - t->ms[COMPUTE][i]) * input_share;
        t->ms[D2H][i] = (t->ms[LATENCY][i] - t->ms[COMPUTE][i]) * (1 - input_share);
    }
    return BRAZEN_OK;
}

brazen_status bz_time_as_trtexec(const bz_trtexec_flags *flags, const bz_trtexec_timing *timing,
                                 brazen_context *context, const brazen_tensor *inputs,
                                 bz_arena *arena, brazen_error *err) {
    brazen_bench_options options = {
        .inputs = inputs,
        .input_count = brazen_context_input_count(context),
        .warm_up_seconds = timing->warm_up_ms > 0 ? timing->warm_up_ms / 1e3 : -1,
        .seconds = timing->seconds,
        .iterations = (int)fmax(timing->iterations, 1),
        .with_copies = !flags->no_transfers && strcmp(brazen_context_device(context), "cpu") != 0,
        .by_step = flags->dump_profile || flags->export_profile};
    json_t *whole = NULL, *compute = NULL;
    BZ_TRY(time_series(context, &options, &whole, err));
    const json_t *times = json_object_get(whole, "times_ms");
    brazen_status status = BRAZEN_OK;
    if (options.with_copies) {
        options = (brazen_bench_options){inputs, options.input_count, options.warm_up_seconds,
                                         .iterations = (int)json_array_size(times)};
        status = time_series(context, &options, &compute, err);
    }
    trace t;
    if (status == BRAZEN_OK)
        status = make_trace(times, compute ? json_object_get(compute, "times_ms") : times,
                            share_of_inputs(context), arena, &t, err);
    t.runs = bz_number_in(whole, "iterations");
    if (status == BRAZEN_OK && flags->export_times)
        status = bz_export_json(flags->export_times, times_json(&t), err);
    if (status == BRAZEN_OK) log_summary(&t, timing);
    if (status == BRAZEN_OK) status = report_profile(flags, json_object_get(whole, "steps"), err);
    json_decref(whole);
    json_decref(compute);
    return status;
}
