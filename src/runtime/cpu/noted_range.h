// Spares the passes in which dynamic quantisation finds a tensor's minimum and maximum.
#pragma once

#include "runtime/cpu/step.h"

// If the step at `index`, which is prepared, finds an extreme of all that the step before made,
// that one is told to note its range.
void bz_cpu_offer_range(const bz_plan *plan, bz_cpu_step *steps, int index);

void bz_cpu_begin_range(const bz_cpu_call *call);                         // before any step runs
void bz_cpu_note_range(const bz_cpu_call *call, bz_cpu_range_bits range); // from any thread
// False where the Reduce must look for itself.
bool bz_cpu_noted_extreme(const bz_cpu_call *call, float *extreme);
