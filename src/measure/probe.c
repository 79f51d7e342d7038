#include "measure/probe.h"

#include "base/number.h"
#include "measure/convert.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

brazen_tensor *bz_copy_tensors(bz_arena *arena, const brazen_tensor *tensors, int count) {
    brazen_tensor *copies = BZ_NEW(arena, brazen_tensor, count);
    for (int i = 0; copies && i < count; i++) {
        const size_t bytes = brazen_tensor_bytes(&tensors[i]);
        copies[i] = tensors[i];
        copies[i].name = bz_strdup(arena, tensors[i].name);
        copies[i].data = bz_alloc(arena, bytes, 1);
        if (!copies[i].name || !copies[i].data) return NULL;
        if (tensors[i].data) memcpy(copies[i].data, tensors[i].data, bytes);
    }
    return copies;
}

static brazen_status attach(bz_probe *probe, brazen_error *err) {
    const bz_plan *plan = probe->plan = bz_context_plan(probe->context);
    int64_t largest = 1;
    for (int i = 0; i < plan->mark_count; i++)
        largest = bz_max(largest, plan->buffers[plan->marks[i].buffer].bytes);
    probe->copy = malloc((size_t)largest);
    probe->inputs = bz_copy_tensors(&probe->arena, plan->inputs, plan->input_count);
    probe->outputs = bz_copy_tensors(&probe->arena, plan->outputs, plan->output_count);
    if (!probe->copy || !probe->inputs || !probe->outputs) return bz_out_of_memory(err);
    probe->run = (bz_run){probe->inputs, probe->outputs};
    return BRAZEN_OK;
}

brazen_status bz_probe_context(brazen_context *context, bz_probe *out, brazen_error *err) {
    *out = (bz_probe){context};
    if (!bz_context_plan(context)) BZ_TRY(brazen_context_prepare(context, NULL, 0, err));
    return attach(out, err);
}

static brazen_status open_own_engine(const bz_backend_options *options, const bz_device *device,
                                     bz_probe *out, brazen_error *err) {
    // Or the weights that passes replaced stay resident beside a CPU plan's packed ones.
    if (device->ordinal < 0) malloc_trim(0);
    const brazen_context_options where = {device->id, options->threads};
    BZ_TRY(brazen_context_create(out->engine, &where, &out->context, err));
    const bz_plan *plan = out->engine->plans;
    BZ_TRY(
        bz_context_choose(out->context, &(bz_plan_request){plan->inputs, plan->input_count}, err));
    return attach(out, err);
}

brazen_status bz_probe_source(const brazen_graph *source, const bz_specialization *request,
                              const bz_backend_options *options, const bz_device *device,
                              bz_probe *out, brazen_error *err) {
    *out = (bz_probe){0};
    BZ_TRY(bz_engine_from_source(source, request, options, &out->engine, err));
    return open_own_engine(options, device, out, err);
}

brazen_status bz_probe_instrumented(const brazen_graph *source, const bz_specialization *request,
                                    const bz_backend_options *options,
                                    void (*instrument)(void *, bz_graph *, const bz_activations *),
                                    void *user, const bz_device *device, bz_probe *out,
                                    brazen_error *err) {
    bz_pass_options passes = *options->passes;
    passes.instrument = instrument;
    passes.user = user;
    bz_backend_options instrumented = *options;
    instrumented.passes = &passes;
    return bz_probe_source(source, request, &instrumented, device, out, err);
}

brazen_status bz_probe_graph(bz_graph *graph, const bz_backend_options *options,
                             const bz_device *device, bz_probe *out, brazen_error *err) {
    *out = (bz_probe){0};
    BZ_TRY(bz_engine_from_graph(graph, options, &out->engine, err));
    return open_own_engine(options, device, out, err);
}

static brazen_tensor *widen_inputs(bz_arena *arena, const bz_specialization *request) {
    brazen_tensor *inputs = BZ_NEW(arena, brazen_tensor, request->input_count);
    for (int i = 0; inputs && i < request->input_count; i++) {
        const brazen_tensor *given = &request->inputs[i];
        inputs[i] = *given;
        if (!bz_is_float(given->dtype)) continue;
        inputs[i].dtype = BRAZEN_F32;
        if (!given->data) continue;
        inputs[i].data = BZ_NEW(arena, float, bz_elements(given->shape));
        if (!inputs[i].data) return NULL;
        bz_convert(BRAZEN_F32, inputs[i].data, given->dtype, given->data,
                   bz_elements(given->shape));
    }
    return inputs;
}

brazen_status bz_probe_reference(const brazen_graph *source, const bz_specialization *request,
                                 bool unfused, const bz_device *device, int threads,
                                 const brazen_reporter *reporter, bz_probe *out,
                                 brazen_error *err) {
    *out = (bz_probe){0};
    bz_arena arena = {0};
    bz_specialization wide = *request;
    wide.inputs = widen_inputs(&arena, request);
    wide.io_type = BRAZEN_F32;
    const bz_pass_options passes = {.precision = BRAZEN_F32,
                                    .target = &bz_common_gpu_target,
                                    .unfused = unfused,
                                    .keeps_weights = true,
                                    .reporter = reporter};
    const bz_backend_options options = {
        .target = &device->target, .threads = threads, .passes = &passes, .reporter = reporter};
    const brazen_status status = wide.inputs
                                     ? bz_probe_source(source, &wide, &options, device, out, err)
                                     : bz_out_of_memory(err);
    bz_arena_free(&arena);
    return status;
}

void bz_close_probe(bz_probe *probe) {
    bz_close_peak_finder(&probe->peak_finder);
    if (probe->engine) brazen_context_destroy(probe->context);
    brazen_engine_destroy(probe->engine);
    bz_arena_free(&probe->arena);
    free(probe->copy);
    *probe = (bz_probe){0};
}

void bz_start_probe(bz_probe *probe, const brazen_tensor *inputs) {
    const int count = probe->plan->input_count;
    for (brazen_tensor *own = probe->inputs; own < probe->inputs + count; own++)
        bz_convert_tensor(own, bz_find_port(inputs, count, own->name), 1);
    probe->steps_done = 0;
    probe->copied_after = -1;
}

brazen_status bz_step_probe(bz_probe *probe, brazen_error *err) {
    const brazen_context *context = probe->context;
    return context->executor->run_step(context->chosen->state, &probe->run, probe->steps_done++,
                                       err);
}

brazen_status bz_finish_probe(bz_probe *probe, brazen_error *err) {
    if (probe->steps_done == 0) {
        probe->steps_done = probe->plan->step_count;
        return probe->context->executor->run(probe->context->chosen->state, &probe->run, err);
    }
    while (probe->steps_done < probe->plan->step_count) BZ_TRY(bz_step_probe(probe, err));
    return BRAZEN_OK;
}

brazen_status bz_read_marked_buffer(bz_probe *probe, const bz_plan_mark *mark, const void **out,
                                    brazen_error *err) {
    const brazen_context *context = probe->context;
    *out = probe->copy;
    if (probe->copied_after == probe->steps_done && probe->copied_buffer == mark->buffer)
        return BRAZEN_OK;
    probe->copied_after = probe->steps_done;
    probe->copied_buffer = mark->buffer;
    return context->executor->read(context->chosen->state, &probe->run, mark->buffer, probe->copy,
                                   err);
}

brazen_status bz_read_marked_floats(bz_probe *probe, const bz_plan_mark *mark, float **out,
                                    brazen_error *err) {
    const void *buffer;
    BZ_TRY(bz_read_marked_buffer(probe, mark, &buffer, err));
    const int64_t count = bz_elements(mark->shape);
    *out = malloc(((size_t)count + 1) * sizeof **out);
    if (!*out) return bz_out_of_memory(err);
    bz_layout_read(BRAZEN_F32, *out, mark->dtype, buffer, &mark->layout, 0, count);
    for (int64_t i = 0; mark->scale > 0 && i < count; i++)
        (*out)[i] = (float)(((*out)[i] - mark->zero_point) * mark->scale);
    return BRAZEN_OK;
}

// The bits of a two-byte float are ordered as its magnitude is, with NaN above all.
static uint16_t peak_bits(const uint16_t *numbers, int64_t count) {
    int peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < count; i++) {
        const int magnitude = numbers[i] & 0x7FFF;
        peak = magnitude > peak ? magnitude : peak;
    }
    return (uint16_t)peak;
}

brazen_status bz_marked_buffer_exceeds(bz_probe *probe, const bz_plan_mark *mark, double limit,
                                       bool *out, brazen_error *err) {
    const bz_buffer *buffer = &probe->plan->buffers[mark->buffer];
    uint16_t peak, limit_bits;
    if (probe->context->device.ordinal >= 0 && buffer->home == BZ_IN_ARENA) {
        BZ_TRY(bz_find_peak_bits(&probe->peak_finder, probe->context->chosen->state, mark->buffer,
                                 &peak, err));
    } else {
        const void *numbers;
        BZ_TRY(bz_read_marked_buffer(probe, mark, &numbers, err));
        peak = peak_bits(numbers, buffer->bytes / 2);
    }
    bz_store_float(mark->dtype, &limit_bits, 0, limit);
    *out = peak > limit_bits;
    return BRAZEN_OK;
}
