// Loading a plan for chosen kernels, which lets every instruction set be tested on one machine.
#pragma once

#include "runtime/cpu/kernels.h"
#include "runtime/executor.h"

// As bz_cpu_executor.load, which takes the fastest kernels that the processor supports.
brazen_status bz_cpu_load(const bz_plan *plan, const bz_cpu_kernels *kernels, int threads,
                          void **program, brazen_error *err);
