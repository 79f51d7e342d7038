// Drains for products of levels. Each tile's sums become levels while they are in the level 1
// cache, and on a matrix unit while it multiplies the next.
#pragma once

#include "runtime/cpu/ops/product.h"

// Whether the step's chain is a bz_cpu_requantizing. `addend` gets its view, or NULL.
bool bz_cpu_find_requantizing(const bz_cpu_call *call, bz_cpu_requantizing *how,
                              const bz_cpu_view **addend);
// Multiplies a tile that has a drain, with a unit that knows of none.
void bz_cpu_multiply_and_drain(const bz_cpu_kernels *kernels, const bz_cpu_level_unit *unit,
                               const bz_cpu_tile *tile, int64_t rows, int64_t vectors);
// Takes what still waits after a matrix unit's last tile.
void bz_cpu_empty_level_drain(const bz_cpu_kernels *kernels, bz_cpu_drain *drain);
