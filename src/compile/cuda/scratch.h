// GPU memory in which steps can be run for timing, laid out as a plan's would be. Constants are the
// real ones, as they may be indices, and the inputs are noise.
#pragma once

#include "compile/cuda/steps.h"
#include "runtime/cuda/launch.h"

typedef struct {
    bz_address memory, exchange;
    uint64_t **words; // by step
    bz_hints *hints;  // by step, for whichever runs before it
} bz_scratch;

// The caller frees it, on failure too.
brazen_status bz_make_scratch(const bz_kernel_steps *steps, void *stream, bz_arena *arena,
                              bz_scratch *out, brazen_error *err);
void bz_free_scratch(bz_scratch *scratch);
