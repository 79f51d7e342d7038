#include "runtime/request.h"

#include "base/shape.h"

#include <string.h>

static bool has_deciding_value(const brazen_tensor *port, const brazen_tensor *tensor) {
    return !port->data || (tensor->data && tensor->memory == BRAZEN_HOST &&
                           memcmp(port->data, tensor->data, brazen_tensor_bytes(port)) == 0);
}

bool bz_inputs_suit_plan(const bz_plan *plan, const brazen_tensor *inputs, int count) {
    if (count != plan->input_count) return false;
    for (int i = 0; i < count; i++) {
        const brazen_tensor *port = &plan->inputs[i];
        const brazen_tensor *tensor = bz_tensor_for_port(plan->inputs, i, inputs, count);
        if (!tensor || (tensor->dtype && tensor->dtype != port->dtype) ||
            !bz_same_shape(tensor->shape, port->shape) || !has_deciding_value(port, tensor))
            return false;
    }
    return true;
}

bool bz_same_names(bz_names a, bz_names b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0) return false;
    return a.count == b.count;
}

static bool has_outputs_named(const bz_plan *plan, bz_names names) {
    for (int i = 0; i < names.count && names.count == plan->output_count; i++)
        if (strcmp(names.items[i], plan->outputs[i].name) != 0) return false;
    return names.count == plan->output_count;
}

bool bz_plan_answers(const bz_plan *plan, const bz_plan_request *request,
                     const brazen_engine *engine) {
    const bz_names outputs = request->outputs.count ? request->outputs : engine->selection;
    if (!bz_same_names(plan->selection, outputs) && !has_outputs_named(plan, outputs)) return false;
    if (request->input_count == 0) return !plan->is_cut;
    return bz_inputs_suit_plan(plan, request->inputs, request->input_count);
}

const bz_plan *bz_find_plan(const brazen_engine *file, const brazen_engine *engine,
                            const bz_device *device, const bz_plan_request *request) {
    const bz_plan *found = NULL;
    for (int i = 0; i < file->plan_count; i++) {
        const bz_plan *plan = &file->plans[i];
        if (!bz_plan_answers(plan, request, engine) || !bz_plan_runs_on(plan, device)) continue;
        if (bz_same_target(&plan->target, &device->target)) return plan;
        if (!found) found = plan;
    }
    return found;
}

brazen_status bz_explain_missing_plan(const brazen_engine *engine, const bz_device *device,
                                      const bz_plan_request *request, brazen_status status,
                                      brazen_error *err) {
    for (const bz_plan *plan = engine->plans; plan < engine->plans + engine->plan_count; plan++)
        if (bz_plan_answers(plan, request, engine) && bz_needs_newer_driver(plan, device))
            return bz_prefix(err, status, "the plan for %s %s", plan->target.name,
                             bz_describe_needed_driver(plan, device).text);
    return status;
}

bool bz_input_decides_shapes(const brazen_engine *engine, const char *name) {
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i];
        const brazen_tensor *port = bz_find_port(plan->inputs, plan->input_count, name);
        if (port && port->data) return true;
    }
    return false;
}

brazen_status bz_check_workspace(int64_t needed, size_t limit, brazen_error *err) {
    if (!limit || (size_t)needed <= limit) return BRAZEN_OK;
    return bz_fail(
        err, BRAZEN_BAD_ARGUMENT,
        "the plan needs %.4g MiB of working memory, and the workspace is %.4g MiB: raise "
        "`workspace`, or lower the size or the batch",
        (double)needed / (1 << 20), (double)limit / (1 << 20));
}
