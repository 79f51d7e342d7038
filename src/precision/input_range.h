// Finds how small and how large each input may be before a checked plan misses its tolerance with
// no overflow to show it: by underflow anywhere inside, or by rounding that then counts for more.
#pragma once

#include "precision/trial.h"

typedef struct bz_range_search bz_range_search;

// Runs FP32 on the scaled samples, so call it while the judge's reference is open. The search lives
// as long as the judge.
brazen_status bz_begin_range_search(bz_judge *judge, bz_range_search **out, brazen_error *err);
// Lists every float input, in the table's arena.
brazen_status bz_find_input_ranges(bz_range_search *search, bz_probe *probe, bz_input_ranges *out,
                                   brazen_error *err);
