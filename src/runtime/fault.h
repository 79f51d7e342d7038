// The guard on each run: kernels note a fault and go on, and the context acts on it afterwards.
#pragma once

#include "base/fault_kind.h"
#include "runtime/plan.h"

// The first fault of a run. Later ones mostly follow from it.
typedef struct {
    bz_fault_kind kind;
    int step;
} bz_fault;

// An FP32 plan narrows only where the model or its output type says so, and infinity is then the
// right answer.
bool bz_guards_against_overflow(const bz_plan *plan);

// Whether it is an FP32 tensor on the host whose numbers are not all zero, and all lie where the
// plan's type loses digits. A few numbers, such as a time step, do not count.
bool bz_is_too_faint(const bz_plan *plan, const brazen_tensor *input);

typedef struct {
    char text[600];
} bz_fault_text;

// Such as "the layer 'head.conv' overflows fp16".
bz_fault_text bz_describe_fault(const bz_plan *plan, bz_fault fault);
const char *bz_fault_cure(bz_fault_kind kind);

// Fills those in host memory with NaN, or with 0 where they are no floats.
void bz_poison_host_tensors(const brazen_tensor *tensors, int count);
