// Which of a model's outputs are probabilities already, and so need no softmax.
#pragma once

#include "graph/source.h"

// The names of the outputs, and of the values among `selected`, that a softmax or a sigmoid keeps
// between 0 and 1, as a JSON list. NULL when out of memory.
json_t *bz_probability_outputs(const brazen_graph *graph, const char *const *selected, int count);

// Whether the value holds a detector's scores from a sigmoid or a softmax: they are joined with
// others, as YOLO's are with its boxes, go on to a choice or a selection, or come from a top-k.
bool bz_holds_scores(const brazen_graph *graph, const brazen_value *value);
