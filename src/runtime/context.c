#include "runtime/context.h"

#include "base/processors.h"

#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 1024

static bool has_plan_for(const brazen_engine *engine, const bz_device *device) {
    for (int i = 0; i < engine->plan_count; i++)
        if (bz_plan_runs_on(&engine->plans[i].head, device)) return true;
    return false;
}

// "auto" passes over a GPU that the engine could never use, if the CPU will do.
static brazen_status choose_device(const brazen_engine *engine, const char *request,
                                   bz_device *device, brazen_error *err) {
    BZ_TRY(bz_find_device(request, device, err));
    if ((request && strcmp(request, "auto") != 0) ||
        (bz_has_compiler && bz_engine_has_source(engine)) || has_plan_for(engine, device))
        return BRAZEN_OK;
    bz_device cpu;
    bz_cpu_describe(&cpu);
    if (has_plan_for(engine, &cpu)) *device = cpu;
    return BRAZEN_OK;
}

brazen_status brazen_context_create(brazen_engine *engine, const brazen_context_options *options,
                                    brazen_context **out, brazen_error *err) {
    *out = NULL;
    const brazen_context_options chosen = options ? *options : (brazen_context_options){0};
    if (!engine) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine is NULL");
    if (chosen.threads < 0 || chosen.threads > MAX_THREADS)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%d threads were asked for, expected 1 to %d",
                       chosen.threads, MAX_THREADS);
    bz_device device;
    BZ_TRY(choose_device(engine, chosen.device, &device, err));
    device.threads = chosen.threads ? chosen.threads : bz_default_threads();
    *out = malloc(sizeof **out);
    if (!*out) return bz_out_of_memory(err);
    **out = (brazen_context){.engine = engine,
                             .device = device,
                             .executor = bz_executor_for(&device),
                             .reporter = chosen.reporter,
                             .workspace = chosen.workspace};
    return BRAZEN_OK;
}

static void forget_plan(brazen_context *context, bz_ready_plan *ready) {
    if (ready->state) context->executor->destroy(ready->state);
    if (ready->program) bz_release_program(context->engine, ready->program);
    free(ready->ordered);
    *ready = (bz_ready_plan){0};
}

void brazen_context_destroy(brazen_context *context) {
    if (!context) return;
    for (int i = BZ_CONTEXT_STATES - 1; i >= 0; i--) forget_plan(context, &context->ready[i]);
    for (int i = 0; i < context->captured.count; i++)
        forget_plan(context, &context->captured.items[i]);
    bz_arena_free(&context->arena);
    free(context);
}

// Puts `ready` first, in the room that the place `from` leaves.
static void move_to_front(brazen_context *context, int from, bz_ready_plan ready) {
    memmove(&context->ready[1], &context->ready[0], (size_t)from * sizeof ready);
    context->ready[0] = ready;
}

static bool choose_ready_plan(brazen_context *context, const bz_plan_request *request) {
    // "Any plan" means the engine's first, whatever ran before.
    const bz_stored_plan *first =
        request->input_count
            ? NULL
            : bz_find_plan(context->engine, context->engine, &context->device, request);
    for (int i = 0; i < BZ_CONTEXT_STATES && context->ready[i].program; i++) {
        const bz_stored_plan *plan = context->ready[i].program->stored;
        if (first ? plan == first
                  : request->input_count == plan->head.input_count &&
                        bz_plan_answers(plan, request, context->engine)) {
            move_to_front(context, i, context->ready[i]);
            return true;
        }
    }
    return false;
}

static brazen_status add_state(brazen_context *context, bz_ready_plan *ready, brazen_error *err) {
    const bz_plan *plan = &ready->program->whole.plan;
    BZ_TRY(bz_check_workspace(plan->arena_bytes, context->workspace, err));
    ready->ordered =
        calloc((size_t)plan->input_count + (size_t)plan->output_count + 1, sizeof *ready->ordered);
    if (!ready->ordered) return bz_out_of_memory(err);
    void *state = NULL;
    BZ_TRY(context->executor->create(ready->program->loaded, context->device.threads, &state, err));
    ready->state = state;
    return BRAZEN_OK;
}

// A caller's CUDA graph may point into a plan's memory, which then lasts as long as the context.
static bool vacate(brazen_context *context, bz_ready_plan *ready) {
    if (ready->was_captured) {
        bz_ready_plan *kept = BZ_PUSH(&context->arena, &context->captured);
        if (!kept) return false;
        *kept = *ready;
        *ready = (bz_ready_plan){0};
    }
    forget_plan(context, ready);
    return true;
}

static brazen_status try_to_add_plan(brazen_context *context, const bz_plan_request *request,
                                     brazen_error *err) {
    bz_ready_plan ready = {0};
    BZ_TRY(bz_acquire_program(context->engine, &context->device, request, &context->reporter,
                              &ready.program, err));
    int place = 0;
    while (place < BZ_CONTEXT_STATES - 1 && context->ready[place].program &&
           context->ready[place].program != ready.program)
        place++;
    if (!vacate(context, &context->ready[place])) {
        forget_plan(context, &ready);
        return bz_out_of_memory(err);
    }
    move_to_front(context, place, ready);
    const brazen_status status = add_state(context, &context->ready[0], err);
    if (status == BRAZEN_OK) return BRAZEN_OK;
    forget_plan(context, &context->ready[0]);
    memmove(&context->ready[0], &context->ready[1], (BZ_CONTEXT_STATES - 1) * sizeof ready);
    context->ready[BZ_CONTEXT_STATES - 1] = (bz_ready_plan){0};
    return status;
}

// The plans that are kept for later give way to the one that is needed now. The chosen one stays,
// since `request` may point into it.
static brazen_status add_ready_plan(brazen_context *context, const bz_plan_request *request,
                                    brazen_error *err) {
    brazen_status status = try_to_add_plan(context, request, err);
    if (status != BRAZEN_OUT_OF_MEMORY) return status;
    int place = BZ_CONTEXT_STATES - 1;
    while (place > 0 && vacate(context, &context->ready[place])) place--;
    bz_drop_idle_programs(context->engine);
    status = try_to_add_plan(context, request, err);
    if (status != BRAZEN_OK) bz_drop_idle_programs(context->engine);
    return status;
}

brazen_status bz_context_choose(brazen_context *context, const bz_plan_request *request,
                                brazen_error *err) {
    if (choose_ready_plan(context, request)) return BRAZEN_OK;
    const int count = request->input_count;
    brazen_tensor *named = calloc((size_t)count + 1, sizeof *named);
    if (!named) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        named[i] = request->inputs[i];
        if (named[i].name) continue;
        named[i].name = i < context->engine->input_count ? context->engine->inputs[i].name : "";
    }
    const brazen_status status =
        add_ready_plan(context, &(bz_plan_request){named, count, request->outputs}, err);
    free(named);
    return status;
}

static brazen_status check_list(const char *kind, const brazen_tensor *tensors, int count,
                                brazen_error *err) {
    if (count >= 0 && (tensors || count == 0)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the list of %ss is NULL or its count negative", kind);
}

brazen_status brazen_context_prepare(brazen_context *context, const brazen_tensor *inputs,
                                     int count, brazen_error *err) {
    BZ_TRY(check_list("input", inputs, count, err));
    const brazen_engine *engine = context->engine;
    const bz_plan_request request = {.inputs = inputs, .input_count = count};
    if (choose_ready_plan(context, &request)) return BRAZEN_OK;
    // Only the compiler can judge the inputs of a model that takes them in a second form.
    const bool has_one_form = !bz_engine_annotation(engine, "other_shapes");
    if (count && (has_one_form || count != engine->input_count) &&
        !bz_find_plan(engine, engine, &context->device, &request))
        BZ_TRY(bz_check_tensors("input", engine->inputs, engine->input_count, inputs, count, err));
    return bz_context_choose(context, &request, err);
}

static brazen_status check_memory(const brazen_context *context, const char *kind,
                                  const brazen_tensor *tensor, brazen_error *err) {
    const char *problem = NULL;
    if (!tensor->dtype) problem = "has no type";
    else if (!tensor->data && brazen_tensor_bytes(tensor)) problem = "has no data";
    else if ((uintptr_t)tensor->data % brazen_dtype_size(tensor->dtype))
        problem = "is not aligned to the size of its elements";
    else if (tensor->memory != BRAZEN_HOST && tensor->memory != BRAZEN_CUDA)
        problem = "is in an unknown kind of memory";
    else if (tensor->memory == BRAZEN_CUDA && context->device.ordinal < 0)
        problem = "is in GPU memory, but the context runs on the CPU";
    if (!problem) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s '%s' %s", kind, tensor->name, problem);
}

static brazen_status put_in_order(const brazen_context *context, const char *kind,
                                  const brazen_tensor *ports, int port_count,
                                  const brazen_tensor *tensors, int count, brazen_tensor *ordered,
                                  brazen_error *err) {
    BZ_TRY(check_list(kind, tensors, count, err));
    BZ_TRY(bz_check_tensors(kind, ports, port_count, tensors, count, err));
    for (int i = 0; i < count; i++) {
        ordered[i] = *bz_tensor_for_port(ports, i, tensors, count);
        ordered[i].name = ports[i].name;
        BZ_TRY(check_memory(context, kind, &ordered[i], err));
    }
    return BRAZEN_OK;
}

// Steps write outputs while later ones still read the inputs, and other outputs.
static brazen_status check_overlaps(const brazen_tensor *tensors, int first_output, int count,
                                    brazen_error *err) {
    for (int i = first_output; i < count; i++) {
        const uintptr_t start = (uintptr_t)tensors[i].data;
        const size_t bytes = brazen_tensor_bytes(&tensors[i]);
        for (int j = 0; j < i && bytes; j++) {
            const uintptr_t other = (uintptr_t)tensors[j].data;
            if (tensors[j].memory == tensors[i].memory && other < start + bytes &&
                start < other + brazen_tensor_bytes(&tensors[j]) &&
                brazen_tensor_bytes(&tensors[j]))
                return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                               "output '%s' overlaps '%s' in memory: give it memory of its own",
                               tensors[i].name, tensors[j].name);
        }
    }
    return BRAZEN_OK;
}

brazen_status bz_context_bind(brazen_context *context, const brazen_tensor *inputs, int input_count,
                              const brazen_tensor *outputs, int output_count, bz_run *run,
                              brazen_error *err) {
    const bz_plan *plan = bz_context_plan(context);
    if (!plan) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the context has not chosen a plan");
    brazen_tensor *ordered = context->ready[0].ordered;
    BZ_TRY(put_in_order(context, "input", plan->inputs, plan->input_count, inputs, input_count,
                        ordered, err));
    BZ_TRY(put_in_order(context, "output", plan->outputs, plan->output_count, outputs, output_count,
                        ordered + input_count, err));
    *run = (bz_run){.inputs = ordered, .outputs = ordered + input_count};
    return check_overlaps(ordered, input_count, input_count + output_count, err);
}

static bool keeps_plan(const brazen_context *context, const brazen_tensor *inputs, int input_count,
                       const brazen_tensor *outputs, int output_count) {
    const bz_plan *plan = bz_context_plan(context);
    return plan && bz_inputs_suit_plan(plan, inputs, input_count) &&
           bz_check_tensors("output", plan->outputs, plan->output_count, outputs, output_count,
                            NULL) == BRAZEN_OK;
}

brazen_status brazen_context_run(brazen_context *context, const brazen_tensor *inputs,
                                 int input_count, const brazen_tensor *outputs, int output_count,
                                 void *stream, brazen_error *err) {
    BZ_TRY(check_list("input", inputs, input_count, err));
    BZ_TRY(check_list("output", outputs, output_count, err));
    if (!keeps_plan(context, inputs, input_count, outputs, output_count))
        BZ_TRY(brazen_context_prepare(context, inputs, input_count, err));
    bz_run run;
    BZ_TRY(bz_context_bind(context, inputs, input_count, outputs, output_count, &run, err));
    run.stream = stream;
    run.was_captured = &context->ready[0].was_captured;
    return context->executor->run(context->ready[0].state, &run, err);
}

const bz_plan *bz_context_plan(const brazen_context *context) {
    return context->ready[0].program ? &context->ready[0].program->whole.plan : NULL;
}

const char *brazen_context_device(const brazen_context *context) { return context->device.id; }

const char *brazen_context_device_name(const brazen_context *context) {
    return context->device.name;
}

const char *brazen_context_precision(const brazen_context *context) {
    const bz_plan *plan = bz_context_plan(context);
    return plan ? plan->precision : NULL;
}

int brazen_context_input_count(const brazen_context *context) {
    const bz_plan *plan = bz_context_plan(context);
    return plan ? plan->input_count : 0;
}

const brazen_tensor *brazen_context_input(const brazen_context *context, int index) {
    const bz_plan *plan = bz_context_plan(context);
    return plan && index >= 0 && index < plan->input_count ? &plan->inputs[index] : NULL;
}

int brazen_context_output_count(const brazen_context *context) {
    const bz_plan *plan = bz_context_plan(context);
    return plan ? plan->output_count : 0;
}

const brazen_tensor *brazen_context_output(const brazen_context *context, int index) {
    const bz_plan *plan = bz_context_plan(context);
    return plan && index >= 0 && index < plan->output_count ? &plan->outputs[index] : NULL;
}
