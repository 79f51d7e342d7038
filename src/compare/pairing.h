// Which value of one model, or of a file, stands for which of another.
#pragma once

#include "measure/tensor_file.h"
#include "measure/trace.h"

// Values pair by name, or else as the results of modules of one name. `source` may be NULL. These
// are false when memory runs out.
bool bz_pair_with_plan(bz_layers *layers, const brazen_graph *source, const bz_plan *other_plan,
                       const brazen_graph *other, bz_arena *arena);
// A tensor's name is that of a value or a module. `is_paired` gets a flag for each tensor.
bool bz_pair_with_tensors(bz_layers *layers, const brazen_graph *source,
                          const brazen_tensor *tensors, int count, bool *is_paired,
                          bz_arena *arena);

// Whether they differ only in axes of size 1.
bool bz_same_shape_but_for_ones(brazen_shape a, brazen_shape b);
