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

// Such a fault is the plan's, and any other the model's.
static inline bool bz_needs_wider_plan(bz_fault_kind kind) {
    return kind == BZ_FAULT_OVERFLOW || kind == BZ_FAULT_INPUT_RANGE;
}

typedef struct {
    char text[600];
} bz_fault_text;

// Such as "the layer 'head.conv' overflows fp16".
bz_fault_text bz_describe_fault(const bz_plan *plan, bz_fault fault);
const char *bz_fault_cure(bz_fault_kind kind);

// Fills those in host memory with NaN, or with 0 where they are no floats.
void bz_poison_host_tensors(const brazen_tensor *tensors, int count);
