// Timing a context's plan on the device's own clock.
#include "base/clock.h"
#include "base/json.h"
#include "base/number.h"
#include "base/sort.h"
#include "runtime/context.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_KEPT 1000000
#define BATCH_SECONDS 0.2 // between reports of progress

// Times in milliseconds. Past MOST_KEPT, an evenly spaced sample is kept.
typedef struct {
    int64_t runs, stride;
    double sum, least, most;
    double *kept;         // those of runs 0, stride, 2 * stride and so on
    bz_run_trace *traces; // of the same runs, if they are in flight together
    double wall;          // from the first of those to the end of the last
    int kept_count;
} series;

typedef struct {
    brazen_context *context;
    brazen_bench_options options;
    bz_arena arena;
    bz_run run;
    series timed;
    double *batch; // the times of the latest runs
    bz_run_trace *batch_traces;
    double seconds_per_run; // on the host's clock
} bench;

// Floats are spread over [0, 1), as constant data would let a GPU run at a higher clock. Integers
// are 1, which is valid as a mask, an index or a count.
static void fill(const brazen_tensor *tensor) {
    uint32_t seed = 1;
    for (int64_t i = 0, count = bz_elements(tensor->shape); i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        bz_store_float(tensor->dtype, tensor->data, i,
                       bz_is_float(tensor->dtype) ? (seed >> 8) * 0x1p-24 : 1);
    }
}

static brazen_tensor *allocate_like(bz_arena *arena, const brazen_tensor *ports, int count,
                                    bool filled) {
    brazen_tensor *tensors = bz_copy(arena, ports, (size_t)count * sizeof *ports);
    for (int i = 0; tensors && i < count; i++) {
        if (filled && tensors[i].data) continue;
        char *memory = bz_alloc(arena, brazen_tensor_bytes(&tensors[i]) + 64, 1);
        if (!memory) return NULL;
        tensors[i].data = memory + (-(uintptr_t)memory & 63);
        if (filled) fill(&tensors[i]);
    }
    return tensors;
}

static brazen_status bind_tensors(bench *b, brazen_error *err) {
    const brazen_tensor *inputs = b->options.inputs;
    int count = b->options.input_count;
    if (count || !bz_context_plan(b->context))
        BZ_TRY(brazen_context_prepare(b->context, inputs, count, err));
    for (int i = 0; i < count; i++)
        if (inputs[i].memory != BRAZEN_HOST)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the inputs to time must be in host memory");
    const bz_plan *plan = bz_context_plan(b->context);
    if (!count) {
        count = plan->input_count;
        inputs = allocate_like(&b->arena, plan->inputs, count, true);
    }
    const brazen_tensor *outputs =
        allocate_like(&b->arena, plan->outputs, plan->output_count, false);
    if (!inputs || !outputs) return bz_out_of_memory(err);
    return bz_context_bind(b->context, inputs, count, outputs, plan->output_count, &b->run, err);
}

// `trace` is NULL unless the series has traces.
static void add_time(series *s, double ms, const bz_run_trace *trace) {
    s->sum += ms;
    s->least = fmin(s->least, ms);
    s->most = fmax(s->most, ms);
    if (s->runs++ % s->stride) return;
    if (s->kept_count == MOST_KEPT) {
        s->kept_count /= 2;
        s->stride *= 2;
        for (int i = 0; i < s->kept_count; i++) s->kept[i] = s->kept[2 * i];
        for (int i = 0; trace && i < s->kept_count; i++) s->traces[i] = s->traces[2 * i];
    }
    if (trace) s->traces[s->kept_count] = *trace;
    s->kept[s->kept_count++] = ms;
}

// Leaves the list as it was when memory runs out.
static bool resize(void *list, int64_t count, size_t size) {
    void *resized = realloc(*(void **)list, (size_t)count * size);
    if (resized) *(void **)list = resized;
    return resized != NULL;
}

static brazen_status time_batch(bench *b, int count, brazen_error *err) {
    if (!resize(&b->batch, count, sizeof *b->batch)) return bz_out_of_memory(err);
    BZ_TRY(b->context->executor->time(b->context->chosen->state, &b->run, b->options.with_copies,
                                      count, b->batch, err));
    for (int i = 0; i < count; i++) add_time(&b->timed, b->batch[i], NULL);
    return BRAZEN_OK;
}

// A batch's first upload starts where the last batch ended, so that the pause is not counted.
static brazen_status trace_batch(bench *b, int count, brazen_error *err) {
    series *s = &b->timed;
    if (!resize(&b->batch_traces, count, sizeof *s->traces) ||
        !resize(&s->traces, bz_min(s->runs + count, MOST_KEPT), sizeof *s->traces))
        return bz_out_of_memory(err);
    BZ_TRY(b->context->executor->trace(b->context->chosen->state, &b->run, b->options.with_copies,
                                       (int)b->options.in_flight, count, b->batch_traces, err));
    const double shift = s->wall - b->batch_traces[0].upload.start;
    for (bz_run_trace *run = b->batch_traces; run < b->batch_traces + count; run++) {
        bz_span *const spans[] = {&run->enqueue, &run->upload, &run->compute, &run->download};
        for (int i = 0; i < BZ_COUNT(spans); i++)
            *spans[i] = (bz_span){spans[i]->start + shift, spans[i]->end + shift};
        add_time(s, run->compute.end - run->compute.start, run);
        s->wall = run->download.end;
    }
    return BRAZEN_OK;
}

// Replaces the times with those of at least `runs` runs that last at least `seconds`.
static brazen_status time_runs(bench *b, const char *stage, double seconds, int runs,
                               brazen_error *err) {
    const double start = bz_seconds();
    series *s = &b->timed;
    *s = (series){.stride = 1, .least = INFINITY, .kept = s->kept, .traces = s->traces};
    for (double elapsed = 0; s->runs < runs || elapsed < seconds;) {
        const double share = fmin(seconds > 0 ? elapsed / seconds : 1, (double)s->runs / runs);
        BZ_TRY(bz_progress(&b->context->reporter, stage, (int64_t)(100 * share), 100, err));
        const double wanted =
            fmax((double)(runs - s->runs), (seconds - elapsed) / b->seconds_per_run);
        const int batch = (int)fmax(1, fmin(ceil(wanted), BATCH_SECONDS / b->seconds_per_run));
        if (!resize(&s->kept, bz_min(s->runs + batch, MOST_KEPT), sizeof *s->kept))
            return bz_out_of_memory(err);
        BZ_TRY(b->options.in_flight ? trace_batch(b, batch, err) : time_batch(b, batch, err));
        const double now = bz_seconds() - start;
        b->seconds_per_run = fmax((now - elapsed) / batch, 1e-7);
        elapsed = now;
    }
    return BRAZEN_OK;
}

// Sorts the times.
static json_t *add_statistics(json_t *report, const series *s) {
    const int count = s->kept_count;
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = bz_json_append(list, json_real(s->kept[i]));
    bz_sort_doubles(s->kept, (size_t)count);
    const struct {
        const char *key;
        double value;
    } figures[] = {{"median_ms", (s->kept[(count - 1) / 2] + s->kept[count / 2]) / 2},
                   {"mean_ms", s->sum / (double)s->runs},
                   {"min_ms", s->least},
                   {"p90_ms", s->kept[bz_ceil_div(count * 90LL, 100) - 1]},
                   {"p99_ms", s->kept[bz_ceil_div(count * 99LL, 100) - 1]},
                   {"max_ms", s->most}};
    for (int i = 0; i < BZ_COUNT(figures); i++)
        report = bz_json_set(report, figures[i].key, json_real(figures[i].value));
    report = bz_json_set(report, "iterations", json_integer(s->runs));
    return bz_json_set(report, "times_ms", list);
}

static json_t *add_trace(json_t *report, const series *s) {
    json_t *list = json_array();
    for (const bz_run_trace *run = s->traces; run < s->traces + s->kept_count; run++)
        list = bz_json_append(list,
                              json_pack("[ff ff ff ff]", run->enqueue.start, run->enqueue.end,
                                        run->upload.start, run->upload.end, run->compute.start,
                                        run->compute.end, run->download.start, run->download.end));
    return bz_json_set(bz_json_set(report, "wall_ms", json_real(s->wall)), "trace", list);
}

static json_t *describe_setting(const bench *b) {
    const brazen_context *context = b->context;
    const bz_plan *plan = bz_context_plan(context);
    const bool on_cpu = context->device.ordinal < 0;
    json_t *shapes = json_object();
    for (int i = 0; i < plan->input_count; i++)
        shapes = bz_json_set(shapes, plan->inputs[i].name, bz_json_shape(plan->inputs[i].shape));
    double flops = 0;
    json_int_t weight_bytes = 0;
    for (int i = 0; i < plan->step_count; i++) flops += plan->steps[i].flops;
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].home == BZ_IN_BLOB) weight_bytes += plan->buffers[i].bytes;
    json_t *report =
        json_pack("{ss so ss so sb sb si sf sI sI}", "device", context->device.id, "device_name",
                  bz_json_text(context->device.name), "precision", plan->precision, "shapes",
                  shapes, "copies", b->options.with_copies && !on_cpu, "tuned",
                  json_object_get(context->chosen->program->plan.entry, "tuned_on") != NULL,
                  "kernels", plan->step_count, "flops", flops, "arena_bytes",
                  (json_int_t)plan->arena_bytes, "weight_bytes", weight_bytes);
    return on_cpu ? bz_json_set(report, "threads", json_integer(context->device.threads)) : report;
}

static brazen_status add_steps(bench *b, json_t **report, brazen_error *err) {
    const bz_plan *plan = bz_context_plan(b->context);
    double *times = BZ_NEW(&b->arena, double, plan->step_count);
    if (!times) return bz_out_of_memory(err);
    BZ_TRY(bz_progress(&b->context->reporter, "timing each step", 0, 0, err));
    BZ_TRY(b->context->executor->time_steps(b->context->chosen->state, &b->run, times, err));
    json_t *list = json_array();
    for (int i = 0; i < plan->step_count; i++) {
        const bz_step *step = &plan->steps[i];
        list = bz_json_append(list, json_pack("{ss ss sf sf sf}", "tactic", step->tactic, "modules",
                                              step->modules, "ms", times[i], "flops", step->flops,
                                              "bytes", step->bytes));
    }
    *report = bz_json_set(*report, "steps", list);
    return BRAZEN_OK;
}

static brazen_status run_bench(bench *b, json_t **report, brazen_error *err) {
    const brazen_bench_options *options = &b->options;
    if (!(options->seconds >= 0) || isnan(options->warm_up_seconds) || options->iterations < 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the duration and the iterations must not be negative");
    if (options->in_flight > BZ_MOST_IN_FLIGHT)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "at most %d runs can be timed in flight",
                       BZ_MOST_IN_FLIGHT);
    BZ_TRY(bind_tensors(b, err));
    const bool is_default = options->seconds == 0 && options->iterations == 0;
    BZ_TRY(time_runs(b, "warming up", options->warm_up_seconds ? options->warm_up_seconds : 0.2, 1,
                     err));
    BZ_TRY(time_runs(b, "timing", is_default ? 1 : options->seconds,
                     is_default ? 10 : (int)bz_max(options->iterations, 1), err));
    *report = add_statistics(describe_setting(b), &b->timed);
    if (options->in_flight) *report = add_trace(*report, &b->timed);
    return options->by_step ? add_steps(b, report, err) : BRAZEN_OK;
}

brazen_status brazen_context_bench(brazen_context *context, const brazen_bench_options *options,
                                   char **report, brazen_error *err) {
    *report = NULL;
    bench b = {.context = context, .seconds_per_run = BATCH_SECONDS};
    if (options) b.options = *options;
    json_t *json = NULL;
    brazen_status status = run_bench(&b, &json, err);
    if (status == BRAZEN_OK && !(*report = bz_json_dump(json, JSON_REAL_PRECISION(12))))
        status = bz_out_of_memory(err);
    json_decref(json);
    free(b.timed.kept);
    free(b.timed.traces);
    free(b.batch);
    free(b.batch_traces);
    bz_arena_free(&b.arena);
    return status;
}
