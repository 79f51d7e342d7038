// The guard on each run: kernels note a fault and go on, and the context acts on it afterwards.
#pragma once

#include "base/fault_kind.h"

// The first fault of a run. Later ones mostly follow from it.
typedef struct {
    bz_fault_kind kind;
    int step;
} bz_fault;
