#pragma once

#include "runtime/cpu/kernels.h"

// The portable kernels with a BF16 matrix unit that is written in plain C, so that the loops around
// such a unit are tested on every processor.
const bz_cpu_kernels *test_emulated_matrix_unit(void);
// Likewise for vectors that multiply bytes, of U8 as on x86 or of I8 as on ARM.
const bz_cpu_kernels *test_emulated_dot_products(brazen_dtype factors);
