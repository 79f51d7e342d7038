// A Linear whose epilogue sees both of each two neighbouring results, as rotary positions need.
#pragma once

#include "compile/cuda/steps.h"

// Takes a Map that reads a Linear's result as it is, and with its pairs swapped, into that Linear.
// The swapped one becomes a BZ_RESULT whose `integer` is 1.
bz_step_rewrite bz_take_map_of_pairs;
