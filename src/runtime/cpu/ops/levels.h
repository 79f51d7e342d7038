// What the products of 8-bit integers share: their choice of kernel, and their packing.
#pragma once

#include "runtime/cpu/ops/product.h"

static inline bool bz_cpu_multiplies_integers(const bz_cpu_step *step) {
    return step->has_scales && !bz_is_float(step->in[0].dtype);
}

// The best for the step's direct way, and the one that takes I16 on both sides.
const bz_cpu_level_unit *bz_cpu_choose_level_unit(const bz_cpu_step *step);
const bz_cpu_level_unit *bz_cpu_short_unit(const bz_cpu_kernels *kernels);

// A bound on the sizes of the scaled sums.
static inline float *bz_cpu_largest_scaled(const bz_cpu_call *call) {
    return bz_cpu_scaled_bias(call) + call->step->width;
}
// Reserve and fill that, bz_cpu_scales and bz_cpu_scaled_bias.
void bz_cpu_prepare_scales(bz_cpu_step *step);
void bz_cpu_pack_scales(const bz_cpu_call *call);
// Packs filters of `words` for a unit with those factors. The panel's bias gets what undoes a
// `shift` of the left side's levels. It takes a filter more than the panel of the thread's scratch.
void bz_cpu_pack_levels(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel,
                        brazen_dtype factors, int64_t words, int32_t shift);
