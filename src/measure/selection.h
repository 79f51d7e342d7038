// Judging a model that selects by data, as NonZero and NonMaxSuppression do.
//
// The least rounding may change what a selection keeps, after which nothing lines up. So the model
// is judged in two parts: up to the floats that its selections read, and from those on, with the
// numbers that the subject had there.
#pragma once

#include "measure/reference.h"

// Makes `request`, from which `graph` came, end where the first part does. That may leave it with
// no outputs. Returns false when memory runs out.
bool bz_end_before_selection(const bz_graph *graph, bz_arena *arena, bz_specialization *request);

// As bz_open_reference, with a `tail` if the model has two parts.
brazen_status bz_open_whole_reference(const brazen_graph *source, const bz_specialization *request,
                                      const bz_device *device, bz_reference *out,
                                      brazen_error *err);
