// Writing whole engines.
#pragma once

#include "graph/source.h"
#include "runtime/engine.h"

#include <brazen/builder.h>

// Builds `source`, or with `source` NULL extends `old`. With `out`, the result is for the cache:
// it is opened, and lacks those plans of `old` that `options` do not ask for. `path` may then
// be NULL, to keep it in memory.
brazen_status bz_build_engine(const brazen_graph *source, const brazen_engine *old,
                              const brazen_build_options *options, const char *path,
                              brazen_engine **out, brazen_error *err);
