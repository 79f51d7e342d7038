// A build's samples, in both of the forms that its stages take.
#pragma once

#include "base/arena.h"

#include <brazen/builder.h>

// Gives `options` a reader of all its samples, and a list of those that the check of floats takes:
// a few of a reader's, and fewer where calibration has the last word. Both live in `arena`.
brazen_status bz_settle_samples(brazen_build_options *options, bool calibrates, bz_arena *arena,
                                brazen_error *err);

static inline bool bz_has_samples(const brazen_build_options *options) {
    return options->sample_count > 0 ||
           (options->sample_reader && options->sample_reader->count > 0);
}
