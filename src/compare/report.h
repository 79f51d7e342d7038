// A comparison's findings as JSON (docs/precision.md), and as a page.
#pragma once

#include "measure/trace.h"

// Adds the measure's members to `object`, and gives that or NULL, as bz_json_set does.
json_t *bz_add_measure(json_t *object, const bz_measure *measure);
// Adds "layers", the paired ones, and "first_jump", the place in that list or null.
json_t *bz_add_layers(json_t *report, const bz_plan *plan, const bz_layers *layers,
                      double tolerance);

// `expected[i]` is what `results[i]` should be, or has no data.
brazen_status bz_write_page(const char *path, const json_t *report, const brazen_tensor *results,
                            const brazen_tensor *expected, int count, brazen_error *err);
