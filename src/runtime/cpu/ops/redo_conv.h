// A fast Conv may multiply pixels that an output does not depend on: by a weight of zero, or in
// Winograd's transforms, where they cancel. A NaN or an infinity does neither, so the outputs near
// one are computed again, directly.
#pragma once

#include "runtime/cpu/step.h"

// For `prepare`. The result is an offset in shared memory, for the function below.
int64_t bz_cpu_prepare_redo(bz_cpu_step *step);
// For the end of `run`. The fast way reads up to `margin` pixels beyond an output's own window.
void bz_cpu_redo_near_non_finite(const bz_cpu_call *call, int64_t marks_at, int margin);
