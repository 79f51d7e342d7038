#pragma once

#include "runtime/cpu/step.h"

// The window that makes a product of the first operand fastest, by a sample of its levels. The sums
// are the same with any window.
bz_cpu_level_window bz_cpu_find_level_window(const bz_cpu_call *call);
