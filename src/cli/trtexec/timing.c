#include "cli/trtexec/timing.h"

#include "base/file.h"
#include "base/json.h"
#include "base/sort.h"
#include "cli/describe.h"
#include "cli/trtexec/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// All but the last are in the order of the library's trace.
enum { ENQUEUE, H2D, COMPUTE, D2H, LATENCY, SERIES_COUNT };

typedef struct {
    int count;
    double runs; // more than `count` where the series are a sample of a long timing
    double wall_ms;
    double *start_ms[LATENCY], *ms[SERIES_COUNT];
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

static double sum_of(const double *ms, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += ms[i];
    return sum;
}

// Sorts the series.
static void log_series(const char *label, double *ms, int count, const bz_trtexec_timing *timing) {
    bz_sort_doubles(ms, (size_t)count);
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
        bz_log('I', "Average on %d runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)",
               runs, sum_of(t->ms[COMPUTE] + i * runs, runs) / runs,
               sum_of(t->ms[LATENCY] + i * runs, runs) / runs,
               sum_of(t->ms[ENQUEUE] + i * runs, runs) / runs);
    }
}

static void log_summary(const trace *t, const bz_trtexec_timing *timing) {
    const double seconds = t->wall_ms / 1e3;
    bz_log('I', "Timing trace has %.0f queries over %g s", t->runs, seconds);
    log_averages(t, (int)timing->average_runs);
    bz_log('I', "=== Performance summary ===");
    bz_log('I', "Throughput: %g qps", t->runs / seconds);
    log_series("Latency", t->ms[LATENCY], t->count, timing);
    log_series("Enqueue Time", t->ms[ENQUEUE], t->count, timing);
    log_series("H2D Latency", t->ms[H2D], t->count, timing);
    log_series("GPU Compute Time", t->ms[COMPUTE], t->count, timing);
    log_series("D2H Latency", t->ms[D2H], t->count, timing);
    bz_log('I', "Total Host Walltime: %g s", seconds);
    bz_log('I', "Total GPU Compute Time: %g s",
           sum_of(t->ms[COMPUTE], t->count) / t->count * t->runs / 1e3);
}

static json_t *times_json(const trace *t) {
    static const struct {
        const char *start, *end, *length;
    } keys[] = {[ENQUEUE] = {"startEnqMs", "endEnqMs"},
                [H2D] = {"startH2dMs", "endH2dMs", "h2dMs"},
                [COMPUTE] = {"startComputeMs", "endComputeMs", "computeMs"},
                [D2H] = {"startD2hMs", "endD2hMs", "d2hMs"},
                [LATENCY] = {.length = "latencyMs"}};
    json_t *list = json_array();
    for (int i = 0; i < t->count; i++) {
        json_t *run = json_object();
        for (int series = 0; series < LATENCY; series++) {
            const double start = t->start_ms[series][i];
            run = bz_json_set(run, keys[series].start, json_real(start));
            run = bz_json_set(run, keys[series].end, json_real(start + t->ms[series][i]));
        }
        for (int series = H2D; series < SERIES_COUNT; series++)
            run = bz_json_set(run, keys[series].length, json_real(t->ms[series][i]));
        list = bz_json_append(list, run);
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

// A run's latency is the sum of its three parts, without the waits between them.
static brazen_status read_trace(const json_t *report, bz_arena *arena, trace *t,
                                brazen_error *err) {
    const json_t *runs = json_object_get(report, "trace");
    *t = (trace){(int)json_array_size(runs), bz_number_in(report, "iterations"),
                 bz_number_in(report, "wall_ms")};
    if (!(t->ms[LATENCY] = BZ_NEW(arena, double, t->count))) return bz_out_of_memory(err);
    for (int series = 0; series < LATENCY; series++) {
        double *starts = t->start_ms[series] = BZ_NEW(arena, double, t->count);
        double *ms = t->ms[series] = BZ_NEW(arena, double, t->count);
        if (!starts || !ms) return bz_out_of_memory(err);
        for (int i = 0; i < t->count; i++) {
            const json_t *run = json_array_get(runs, (size_t)i);
            starts[i] = json_number_value(json_array_get(run, 2 * (size_t)series));
            ms[i] = json_number_value(json_array_get(run, 2 * (size_t)series + 1)) - starts[i];
            if (series != ENQUEUE) t->ms[LATENCY][i] += ms[i];
        }
    }
    return BRAZEN_OK;
}

brazen_status bz_time_as_trtexec(const bz_trtexec_flags *flags, const bz_trtexec_timing *timing,
                                 brazen_context *context, const brazen_tensor *inputs,
                                 bz_arena *arena, brazen_error *err) {
    const brazen_bench_options options = {
        .inputs = inputs,
        .input_count = brazen_context_input_count(context),
        .warm_up_seconds = timing->warm_up_ms > 0 ? timing->warm_up_ms / 1e3 : -1,
        .seconds = timing->seconds,
        .iterations = (int)fmax(timing->iterations, 1),
        .with_copies = !flags->no_transfers,
        .by_step = flags->dump_profile || flags->export_profile,
        .in_flight = flags->expose_dma ? 1 : 2};
    char *text;
    BZ_TRY(brazen_context_bench(context, &options, &text, err));
    json_t *report = json_loads(text, 0, NULL);
    free(text);
    if (!report) return bz_out_of_memory(err);
    trace t;
    brazen_status status = read_trace(report, arena, &t, err);
    if (status == BRAZEN_OK && flags->export_times)
        status = bz_export_json(flags->export_times, times_json(&t), err);
    if (status == BRAZEN_OK) log_summary(&t, timing);
    if (status == BRAZEN_OK) status = report_profile(flags, json_object_get(report, "steps"), err);
    json_decref(report);
    return status;
}
