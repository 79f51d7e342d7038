// Places buffers in one arena, so that two share memory only if their lifetimes do not meet.
#pragma once

#include "base/error.h"

typedef struct {
    int64_t bytes;
    int first_step, last_step; // both count
    int64_t offset;            // the result, a multiple of BZ_BUFFER_ALIGNMENT
} bz_lifetime;

// Sorts the list of pointers as it pleases.
brazen_status bz_plan_memory(bz_lifetime **buffers, int count, int64_t *arena_bytes,
                             brazen_error *err);
