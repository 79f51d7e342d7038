// An output whose size depends on data is padded with zeros to its bound. After the model's outputs
// comes one more for each such, with BZ_SHAPE_SUFFIX after its name, that holds its true shape.
#pragma once

#include <brazen/runtime.h>

#define BZ_SHAPE_SUFFIX "#shape"

// How many of a plan's outputs are the model's own.
int bz_own_output_count(const brazen_tensor *outputs, int count);
// Cuts each host output to its true shape, in place. Returns bz_own_output_count.
int bz_trim_outputs(brazen_tensor *outputs, int count);
