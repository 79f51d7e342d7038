// Each step's CUDA source, with what the compiler made of it (docs/debugging.md).
#pragma once

#include "compile/cuda/schedule.h"

// Slot i runs `units[unit_of[i]]`, which was compiled with its log. Units are in the order of their
// first slots.
brazen_status bz_dump_kernels(const bz_selection *selection, const bz_schedule *schedule,
                              const bz_cuda_unit *units, const int *unit_of, brazen_error *err);
