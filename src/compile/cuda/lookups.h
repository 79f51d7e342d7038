// Whatever leads from one 8-bit level to another, such as a GELU or a SiLU between two
// QuantizeLinear, is a table of 256 bytes.
//
// A term BZ_LOOKUP reads it. `integer` is the epilogue's operand that holds the table, and the
// argument is 2^23 plus the place. As an integer it gives the entry, and as a float 2^23 plus that.
#pragma once

#include "compile/cuda/steps.h"

// Puts tables in the place of such parts of the step's epilogue, where they are less work.
brazen_status bz_look_up_levels(bz_kernel_step *step, bz_arena *arena, brazen_error *err);
