// What the products of 8-bit integers share.
#pragma once

#include "runtime/cpu/step.h"

// The unit that takes I16 on both sides.
static inline const bz_cpu_level_unit *bz_cpu_short_unit(const bz_cpu_kernels *kernels) {
    const bz_cpu_level_unit *unit = kernels->level_unit;
    while (unit->factors != BRAZEN_I16) unit = unit->otherwise;
    return unit;
}
