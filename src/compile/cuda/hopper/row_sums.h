// The statistics of a product's normalised input from the product that makes it. They are then
// taken once, and not for each tile of columns, and the tensor cores read the input themselves.
//
// Each row of the input has slots of two FP32 numbers, a sum and a sum of squares, which add up to
// its own. Each tile of columns fills one, and those that are left over hold zeros.
#pragma once

#include "compile/cuda/steps.h"

// Gives the makers their slots as a second output, and the readers as a last operand.
brazen_status bz_take_row_sums_from_products(bz_graph *graph, const bz_target *gpu,
                                             bz_kernel_steps *steps, brazen_error *err);

static inline int bz_row_slots(bz_view slots) { return (int)slots.shape.dims[1] / 2; }
