// Contexts, and the plans that each keeps ready.
#include "runtime/context.h"

#include "base/number.h"
#include "base/processors.h"

#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 1024
#define USUAL_IDLE_PLAN_BYTES ((int64_t)256 << 20)

static bool has_plan_for(const brazen_engine *engine, const bz_device *device) {
    for (int i = 0; i < engine->plan_count; i++)
        if (bz_plan_runs_on(&engine->plans[i], device)) return true;
    return false;
}

// "auto" passes over a GPU that the engine could never use, if the CPU will do.
static brazen_status choose_device(const brazen_engine *engine,
                                   const brazen_context_options *options, bz_device *device,
                                   brazen_error *err) {
    BZ_TRY(bz_find_device(options->device, device, err));
    bz_note_unused_gpu(options->device, device, &options->reporter);
    if (!bz_is_automatic(options->device) || bz_can_make_plans(engine) ||
        has_plan_for(engine, device))
        return BRAZEN_OK;
    bz_device cpu;
    bz_cpu_describe(&cpu);
    if (!has_plan_for(engine, &cpu)) return BRAZEN_OK;
    brazen_error cause;
    bz_explain_missing_plan(engine, device, &(bz_plan_request){0},
                            bz_fail_without_plan(engine, device, &(bz_plan_request){0}, &cause),
                            &cause);
    bz_note(&options->reporter, "the GPU is not used: %s", cause.message);
    *device = cpu;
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
    BZ_TRY(choose_device(engine, &chosen, &device, err));
    device.threads = chosen.threads ? chosen.threads : bz_default_threads();
    *out = malloc(sizeof **out);
    if (!*out) return bz_out_of_memory(err);
    **out = (brazen_context){.engine = engine,
                             .device = device,
                             .executor = bz_executor_for(&device),
                             .reporter = chosen.reporter,
                             .workspace_limit = chosen.workspace,
                             .idle_plan_limit = chosen.idle_plan_bytes};
    return BRAZEN_OK;
}

// Takes it off the list, and returns its program, which the caller releases.
static bz_program *remove_instance(brazen_context *context, bz_instance **link) {
    bz_instance *instance = *link;
    bz_program *program = instance->program;
    *link = instance->next;
    context->executor->destroy(instance->state);
    free(instance);
    return program;
}

void brazen_context_destroy(brazen_context *context) {
    if (!context) return;
    // The engine keeps the last context's programs, for hosts that make a context for each request.
    if (context->instances) bz_drop_idle_programs(context->engine);
    while (context->instances)
        bz_leave_program_idle(context->engine, remove_instance(context, &context->instances));
    if (context->workspace) context->executor->destroy_workspace(context->workspace);
    free(context);
}

// ---- Keeping plans by the bytes that they hold ----

// Drops the instances that were used longest ago, until the rest hold at most `limit` bytes of
// their own. The chosen one stays, since a request may point into it. `kept` may be NULL.
static brazen_status trim_instances(brazen_context *context, size_t limit, const bz_instance *kept,
                                    brazen_error *err) {
    size_t bytes = 0;
    bool has_fp32 = false;
    for (bz_instance **link = &context->instances, *instance; (instance = *link);) {
        // The last FP32 plan for overflows has weights of its own, and may be in no cache.
        const bool is_last_fp32 = instance->program->in_fp32 && !has_fp32 && limit;
        has_fp32 |= instance->program->in_fp32;
        const bool stays = instance == context->chosen || instance == kept ||
                           instance->was_captured || is_last_fp32;
        if (!stays) bytes += bz_program_own_bytes(instance->program);
        if (stays || bytes <= limit) {
            link = &instance->next;
            continue;
        }
        BZ_TRY(bz_finish_queued_runs(context, err));
        bz_release_program(context->engine, remove_instance(context, link));
    }
    return BRAZEN_OK;
}

static size_t idle_plan_limit(const brazen_context *context, const bz_program *newest) {
    if (context->idle_plan_limit) return context->idle_plan_limit;
    return (size_t)bz_max(USUAL_IDLE_PLAN_BYTES, (int64_t)bz_leased_bytes(&newest->weights));
}

// ---- Finding and adding plans ----

// Puts it first.
static bz_instance *find_instance(brazen_context *context, const bz_plan_request *request) {
    const brazen_engine *engine = context->engine;
    // "Any plan" means the engine's first, whatever ran before.
    const bz_plan *first =
        request->input_count ? NULL : bz_find_plan(engine, engine, &context->device, request);
    for (bz_instance **link = &context->instances, *instance; (instance = *link);
         link = &instance->next) {
        if (!bz_program_answers(instance->program, request, first, engine)) continue;
        *link = instance->next;
        instance->next = context->instances;
        return context->instances = instance;
    }
    return NULL;
}

static brazen_status new_instance(brazen_context *context, bz_program *program, bz_instance **out,
                                  brazen_error *err) {
    const bz_plan *plan = &program->plan;
    BZ_TRY(bz_check_workspace(plan->arena_bytes, context->workspace_limit, err));
    if (!context->workspace)
        BZ_TRY(context->executor->create_workspace(&context->device, &context->workspace, err));
    const size_t ports = (size_t)plan->input_count + (size_t)plan->output_count;
    bz_instance *instance = calloc(1, sizeof *instance + ports * sizeof(brazen_tensor));
    if (!instance) return bz_out_of_memory(err);
    const brazen_status status =
        context->executor->create(program->loaded, context->workspace, &instance->state, err);
    if (status != BRAZEN_OK) {
        free(instance);
        return status;
    }
    instance->program = program;
    instance->next = context->instances;
    *out = context->instances = instance;
    return BRAZEN_OK;
}

static brazen_status try_to_add_instance(brazen_context *context, const bz_plan_request *request,
                                         bz_instance **out, brazen_error *err) {
    bz_program *program;
    BZ_TRY(bz_acquire_program(context->engine, &context->device, request, &context->reporter,
                              &program, err));
    // "Any plan" may turn out to be one that was made earlier.
    *out = context->instances;
    while (*out && (*out)->program != program) *out = (*out)->next;
    const bool is_new = *out == NULL;
    const brazen_status status = is_new ? new_instance(context, program, out, err) : BRAZEN_OK;
    if (!is_new || status != BRAZEN_OK) bz_release_program(context->engine, program);
    return status;
}

// When memory runs out, the plans that are kept for later give way to the one that is needed now.
static brazen_status add_instance(brazen_context *context, const bz_plan_request *request,
                                  bz_instance **out, brazen_error *err) {
    brazen_error cause; // a failed try must not reach `err` if a later one succeeds
    brazen_status status = try_to_add_instance(context, request, out, &cause);
    if (status == BRAZEN_OUT_OF_MEMORY) {
        BZ_TRY(trim_instances(context, 0, NULL, err));
        bz_drop_idle_programs(context->engine);
        status = try_to_add_instance(context, request, out, &cause);
    }
    if (status != BRAZEN_OK) return bz_fail(err, status, "%s", cause.message);
    const size_t limit = idle_plan_limit(context, (*out)->program);
    context->most_plan_bytes +=
        bz_program_own_bytes((*out)->program) + bz_leased_bytes(&(*out)->program->weights);
    return context->most_plan_bytes <= limit ? BRAZEN_OK
                                             : trim_instances(context, limit, *out, err);
}

brazen_status bz_context_instance(brazen_context *context, const bz_plan_request *request,
                                  bz_instance **out, brazen_error *err) {
    *out = find_instance(context, request);
    if (*out) return BRAZEN_OK;
    brazen_tensor *inputs = calloc((size_t)request->input_count + 1, sizeof *inputs);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < request->input_count; i++) {
        inputs[i] = request->inputs[i];
        if (inputs[i].name) continue;
        inputs[i].name = i < context->engine->input_count ? context->engine->inputs[i].name : "";
    }
    bz_plan_request named = *request;
    named.inputs = inputs;
    const brazen_status status = add_instance(context, &named, out, err);
    free(inputs);
    return status;
}

brazen_status bz_context_choose(brazen_context *context, const bz_plan_request *request,
                                brazen_error *err) {
    bz_instance *instance;
    BZ_TRY(bz_context_instance(context, request, &instance, err));
    context->chosen = instance;
    return BRAZEN_OK;
}

brazen_status brazen_context_prepare(brazen_context *context, const brazen_tensor *inputs,
                                     int count, brazen_error *err) {
    BZ_TRY(bz_check_tensor_list("input", inputs, count, err));
    const brazen_engine *engine = context->engine;
    const bz_plan_request request = {.inputs = inputs, .input_count = count};
    bz_instance *ready = find_instance(context, &request);
    if (ready) {
        context->chosen = ready;
        return BRAZEN_OK;
    }
    // Only the compiler can judge the inputs of a model that takes them in a second form.
    const bool has_one_form = !bz_engine_annotation(engine, "other_shapes");
    if (count && (has_one_form || count != engine->input_count) &&
        !bz_find_plan(engine, engine, &context->device, &request))
        BZ_TRY(bz_check_tensors("input", engine->inputs, engine->input_count, inputs, count, err));
    return bz_context_choose(context, &request, err);
}

// ---- Asking ----

const bz_plan *bz_context_plan(const brazen_context *context) {
    return context->chosen ? &context->chosen->program->plan : NULL;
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
