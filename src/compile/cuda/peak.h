// Finds the largest magnitude in a buffer of two-byte floats on the GPU. Copying each of a large
// batch's values to the host would take most of the precision check.
#pragma once

#include "runtime/cuda/state.h"

// Starts zeroed, and serves one GPU.
typedef struct {
    const bz_cuda_gpu *gpu;
    bz_kernel kernel;
    bz_address result;
} bz_peak_finder;

// For a buffer in the arena, after the steps that are queued. Gives the magnitude's bits, which are
// ordered as it is, with NaN above all.
brazen_status bz_find_peak_bits(bz_peak_finder *finder, const bz_cuda_state *state, int buffer,
                                uint16_t *out, brazen_error *err);
void bz_close_peak_finder(bz_peak_finder *finder);
