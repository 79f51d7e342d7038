// What the processor offers this process.
#pragma once

#include "runtime/cpu/kernels.h"

// The kernels that this processor can run, fastest first; NULL past the last.
const bz_cpu_kernels *bz_cpu_supported_kernels(int index);

int64_t bz_cpu_cache_floats(void); // how many fit in one core's level 2 cache
