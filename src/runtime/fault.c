#include "runtime/fault.h"

#include "base/number.h"
#include "base/shape.h"

#include <math.h>
#include <string.h>

bool bz_guards_against_overflow(const bz_plan *plan) {
    return strcmp(plan->precision, "fp32") != 0 && strcmp(plan->precision, BZ_TF32_NAME) != 0;
}

// The last source value that the step stores, or NULL.
static const char *value_stored_by(const bz_plan *plan, int step) {
    const char *name = NULL;
    for (int i = 0; i < plan->mark_count; i++)
        if (plan->marks[i].step == step) name = plan->marks[i].name;
    return name;
}

static bz_fault_text describe_layer(const bz_plan *plan, int step) {
    bz_fault_text layer = {"a layer"};
    if (step < 0 || step >= plan->step_count) return layer;
    const char *modules = plan->steps[step].modules, *value = value_stored_by(plan, step);
    const size_t room = sizeof layer.text;
    if (*modules && value)
        snprintf(layer.text, room, "the layer '%.300s' (value '%.200s')", modules, value);
    else if (*modules) snprintf(layer.text, room, "the layer '%.300s'", modules);
    else if (value) snprintf(layer.text, room, "the layer that gives '%.200s'", value);
    else snprintf(layer.text, room, "step %d (%.200s)", step, plan->steps[step].tactic);
    return layer;
}

bz_fault_text bz_describe_fault(const bz_plan *plan, bz_fault fault) {
    bz_fault_text all = describe_layer(plan, fault.step);
    if (fault.kind == BZ_FAULT_INPUT_RANGE && fault.step >= 0 && fault.step < plan->step_count) {
        snprintf(all.text, sizeof all.text, "the input '%.300s' is too faint or too large for %s",
                 plan->steps[fault.step].modules, plan->precision);
        return all;
    }
    char *end = all.text + strlen(all.text);
    const size_t room = sizeof all.text - strlen(all.text);
    switch (fault.kind) {
    case BZ_FAULT_OVERFLOW: // in FP32, only a quantised file's own layers raise it
        if (bz_guards_against_overflow(plan)) snprintf(end, room, " overflows %s", plan->precision);
        else snprintf(end, room, " is given a NaN to quantise");
        break;
    case BZ_FAULT_BAD_INDEX: snprintf(end, room, " has an index out of range"); break;
    case BZ_FAULT_DIVISION_BY_ZERO: snprintf(end, room, " divides an integer by zero"); break;
    case BZ_FAULT_PAST_BOUND:
        snprintf(end, room,
                 " needs a larger size, or more trips of a loop, than the plan has room for");
        break;
    default: snprintf(end, room, " fails an assertion of the model");
    }
    return all;
}

const char *bz_fault_cure(bz_fault_kind kind) {
    if (kind == BZ_FAULT_PAST_BOUND)
        return "give the loop a trip count of at most 1024, or wait for the run with an engine "
               "that can make larger plans";
    return bz_needs_wider_plan(kind)
               ? "build the engine again with such inputs among its `samples`, or with "
                 "`precision=fp32`"
               : "the model cannot take these inputs, so check their values";
}

void bz_poison_host_tensors(const brazen_tensor *tensors, int count) {
    for (const brazen_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const int64_t elements = tensor->memory == BRAZEN_HOST ? bz_elements(tensor->shape) : 0;
        const double poison = bz_is_float(tensor->dtype) ? NAN : 0;
        for (int64_t i = 0; i < elements; i++)
            bz_store_float(tensor->dtype, tensor->data, i, poison);
    }
}
