// A call's tensors: checking them against the chosen plan, and running it on them.
#include "runtime/context.h"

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
    BZ_TRY(bz_check_tensor_list(kind, tensors, count, err));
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
    brazen_tensor *ordered = context->chosen->tensors;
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

// Prepares for `inputs` if need be.
static brazen_status run_tensors(brazen_context *context, const brazen_tensor *inputs,
                                 int input_count, const brazen_tensor *outputs, int output_count,
                                 void *stream, bool waits, brazen_error *err) {
    BZ_TRY(bz_check_tensor_list("input", inputs, input_count, err));
    BZ_TRY(bz_check_tensor_list("output", outputs, output_count, err));
    if (!keeps_plan(context, inputs, input_count, outputs, output_count))
        BZ_TRY(brazen_context_prepare(context, inputs, input_count, err));
    bz_run run;
    BZ_TRY(bz_context_bind(context, inputs, input_count, outputs, output_count, &run, err));
    run.stream = stream;
    run.waits = waits;
    return bz_run_guarded(context, run, err);
}

brazen_status brazen_context_run(brazen_context *context, const brazen_tensor *inputs,
                                 int input_count, const brazen_tensor *outputs, int output_count,
                                 void *stream, brazen_error *err) {
    return run_tensors(context, inputs, input_count, outputs, output_count, stream, false, err);
}

brazen_status brazen_context_run_and_wait(brazen_context *context, const brazen_tensor *inputs,
                                          int input_count, const brazen_tensor *outputs,
                                          int output_count, void *stream, brazen_error *err) {
    return run_tensors(context, inputs, input_count, outputs, output_count, stream, true, err);
}
