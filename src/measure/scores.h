// The error of a model's result, which may be a detector's scores.
#pragma once

#include "graph/source.h"
#include "measure/measure.h"

// As bz_measure_tensors, for the value of `source` that `result` is named after. In a picture with
// nothing to find, all of a detector's scores are near 0, and their relative error is the absolute
// error of their logits. So low scores are judged as those logits would be. `source` may be NULL.
bool bz_measure_result(const brazen_graph *source, const brazen_tensor *result,
                       const brazen_tensor *reference, bool excuses_reference, bz_measure *out);
