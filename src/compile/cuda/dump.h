// Each step's CUDA source, with what the compiler made of it (docs/debugging.md).
#pragma once

#include "compile/cuda/selection.h"

// `units` are the chosen candidates of the selection's classes, compiled with their logs.
brazen_status bz_dump_kernels(const bz_selection *selection, const bz_cuda_unit *units,
                              brazen_error *err);
