// What a context does about a run's faults. A run that is waited for is repeated in FP32 if its
// plan was too narrow. A queued run poisons its outputs, and a later call reports its fault.
#include "runtime/context.h"

#define POISONED "its float outputs are NaN and the others 0"

static void collect_queued_faults(brazen_context *context) {
    if (!context->has_queued_runs) return;
    for (bz_instance *instance = context->instances; instance; instance = instance->next) {
        if (!instance->has_queued_runs) continue;
        const bz_fault fault = context->executor->take_fault(instance->state);
        if (!fault.kind || *context->queued_fault.message) continue;
        bz_write_error(&context->queued_fault,
                       "in an earlier run, which was only queued, %s, so " POISONED ": %s",
                       bz_describe_fault(&instance->program->plan, fault).text,
                       bz_fault_cure(fault.kind));
    }
}

brazen_status bz_finish_queued_runs(brazen_context *context, brazen_error *err) {
    if (context->workspace) BZ_TRY(context->executor->wait(context->workspace, err));
    collect_queued_faults(context);
    // The caller may launch a captured run at any time.
    bz_instance *instance = context->has_queued_runs ? context->instances : NULL;
    for (context->has_queued_runs = false; instance; instance = instance->next)
        context->has_queued_runs |= instance->has_queued_runs = instance->was_captured;
    return BRAZEN_OK;
}

static brazen_status report_queued_fault(brazen_context *context, brazen_error *err) {
    if (!*context->queued_fault.message) return BRAZEN_OK;
    bz_write_error(err, "%s", context->queued_fault.message);
    *context->queued_fault.message = 0;
    return BRAZEN_RUN_FAULT;
}

brazen_status brazen_context_status(brazen_context *context, brazen_error *err) {
    BZ_TRY(bz_finish_queued_runs(context, err));
    return report_queued_fault(context, err);
}

// `fault` is the run's own if it waits, and else BZ_NO_FAULT.
static brazen_status run_instance(brazen_context *context, bz_instance *instance, bz_run run,
                                  bz_fault *fault, brazen_error *err) {
    const bz_executor *executor = context->executor;
    // Timing and comparing go around the guard, and leave their faults behind.
    if (!instance->has_queued_runs) executor->take_fault(instance->state);
    instance->has_queued_runs |= !run.waits;
    context->has_queued_runs |= !run.waits;
    run.was_captured = &instance->was_captured;
    *fault = (bz_fault){BZ_NO_FAULT};
    BZ_TRY(executor->run(instance->state, &run, err));
    if (run.waits) *fault = executor->take_fault(instance->state);
    return BRAZEN_OK;
}

// That is the only overflow in FP32, and no other plan would mend it.
static bool quantized_a_nan(const bz_plan *plan, bz_fault fault) {
    return fault.kind == BZ_FAULT_OVERFLOW && !bz_guards_against_overflow(plan);
}

static brazen_status fail_with_fault(const bz_plan *plan, bz_fault fault, brazen_error *err) {
    return bz_fail(err, BRAZEN_RUN_FAULT, "%s: %s", bz_describe_fault(plan, fault).text,
                   bz_fault_cure(quantized_a_nan(plan, fault) ? BZ_FAULT_ASSERTION : fault.kind));
}

// Changes the request to one for a plan that may not have the fault. False if there is none.
static bool ask_for_more(bz_plan_request *request, bz_fault_kind kind) {
    enum { MOST_GROWTH = 8 };
    if (kind == BZ_FAULT_PAST_BOUND) return ++request->growth <= MOST_GROWTH;
    if (request->in_fp32 || !bz_needs_wider_plan(kind)) return false;
    request->in_fp32 = true;
    return true;
}

// Runs the plan for `request` in the place of `*faulty`, and replaces that and `*fault`.
static brazen_status run_again(brazen_context *context, bz_run run, const bz_plan_request *request,
                               bz_instance **faulty, bz_fault *fault, brazen_error *err) {
    const bool widens = bz_needs_wider_plan(fault->kind);
    char cause[sizeof(bz_fault_text) + 16];
    snprintf(cause, sizeof cause, "%s%s", bz_describe_fault(&(*faulty)->program->plan, *fault).text,
             fault->kind == BZ_FAULT_OVERFLOW ? " on this input" : "");
    if (!bz_can_make_plans(context->engine))
        return bz_fail(err, BRAZEN_RUN_FAULT, "%s, and %s cannot run it %s: %s", cause,
                       bz_engine_has_source(context->engine) ? "libbrazen-runtime"
                                                             : "a stripped engine",
                       widens ? "wider" : "larger", bz_fault_cure(fault->kind));
    brazen_status status = bz_context_instance(context, request, faulty, err);
    if (status == BRAZEN_OK)
        status = bz_check_tensors("output", (*faulty)->program->plan.outputs,
                                  (*faulty)->program->plan.output_count, run.outputs,
                                  bz_context_plan(context)->output_count, err);
    if (status != BRAZEN_OK)
        return bz_prefix(err, status, "%s, which needs %s plan", cause,
                         widens ? "an FP32" : "a larger");
    if (widens && !context->chosen->has_noted_fp32_run)
        bz_note(&context->reporter,
                "%s, so such inputs are run again in FP32. To save that time, build the engine "
                "with such inputs among its `samples`",
                cause);
    context->chosen->has_noted_fp32_run |= widens;
    return run_instance(context, *faulty, run, fault, err);
}

static brazen_status mend_fault(brazen_context *context, bz_run run, bz_fault fault,
                                brazen_error *err) {
    bz_instance *last = context->chosen;
    const bz_plan *plan = bz_context_plan(context);
    bz_plan_request request = {
        .inputs = plan->inputs, .input_count = plan->input_count, .outputs = plan->selection};
    while (fault.kind && !quantized_a_nan(&last->program->plan, fault) &&
           ask_for_more(&request, fault.kind))
        BZ_TRY(run_again(context, run, &request, &last, &fault, err));
    return fault.kind ? fail_with_fault(&last->program->plan, fault, err) : BRAZEN_OK;
}

brazen_status bz_run_guarded(brazen_context *context, bz_run run, brazen_error *err) {
    const bz_plan *plan = bz_context_plan(context);
    run.waits |= context->device.ordinal < 0 || bz_uses_host_memory(plan, &run);
    for (int i = 0; i < plan->output_count; i++)
        run.poisons_outputs |= run.outputs[i].memory != BRAZEN_HOST;
    // Earlier runs finish first, or their fault could be taken for this run's.
    if (run.waits) BZ_TRY(bz_finish_queued_runs(context, err));
    else collect_queued_faults(context);
    BZ_TRY(report_queued_fault(context, err));

    bz_fault fault;
    BZ_TRY(run_instance(context, context->chosen, run, &fault, err));
    const brazen_status status = fault.kind ? mend_fault(context, run, fault, err) : BRAZEN_OK;
    if (status != BRAZEN_OK) bz_poison_host_tensors(run.outputs, plan->output_count);
    return status;
}
