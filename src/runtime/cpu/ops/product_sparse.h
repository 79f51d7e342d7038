// When a product skips the zeros of its left side. That gives the same numbers, so long as the
// weights are finite.
#pragma once

#include "runtime/cpu/ops/product.h"

// Sets the product's `sparse`, if it may ever pay, and reserves its memory.
void bz_cpu_prepare_sparse(bz_cpu_step *step, bz_cpu_product *product);
// Notes whether a packed panel is finite.
void bz_cpu_vet_panel(const bz_cpu_call *call, const bz_cpu_product *product, int64_t index,
                      bz_cpu_panel panel);
// By a sample of this run's input, which is the same for any number of threads.
bool bz_cpu_goes_sparse(const bz_cpu_call *call, const bz_cpu_product *product);

// How many of the `left` columns the kernel takes next.
int64_t bz_cpu_sparse_columns(const bz_cpu_kernels *kernels, int64_t left);
