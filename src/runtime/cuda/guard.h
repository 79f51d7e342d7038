// The GPU's part in guarding a run. Kernels set their step's fault bytes, and one more launch, the
// seal, reports the first fault to the host and poisons the outputs.
#pragma once

#include "runtime/cuda/launch.h"
#include "runtime/fault.h"

#include <stdatomic.h>

typedef struct {
    bz_address faults;        // BZ_FAULT_BYTES for each step; zero between runs
    _Atomic uint32_t *report; // pinned, for the seal to write
    int step_count;
} bz_cuda_guard;

// The guard starts zeroed, as it stays for a plan with no seal. Close it even if opening fails.
brazen_status bz_cuda_open_guard(bz_cuda_guard *guard, int step_count, void *stream,
                                 brazen_error *err);
void bz_cuda_close_guard(bz_cuda_guard *guard);
// For steps that were launched without their seal. It waits.
brazen_status bz_cuda_clear_faults(const bz_cuda_guard *guard, void *stream, brazen_error *err);
bz_fault bz_cuda_take_fault(const bz_cuda_guard *guard);

// Fills in all of the seal's launch but its function and `overlaps`. False when memory runs out.
bool bz_cuda_make_seal(const bz_cuda_guard *guard, const bz_plan *plan, bz_arena *arena,
                       bz_launch *out);
// These return whether the launch changed.
bool bz_cuda_seal_poisons(bz_launch *seal, bool poisons);
bool bz_cuda_point_seal(bz_launch *seal, int output, bz_address address);
