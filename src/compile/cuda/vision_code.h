// The kernels that prepare photos and finish results, stored with a plan so that running it needs
// no compiler.
#pragma once

#include "compile/engine_writer.h"

// NULL when memory runs out.
const char *bz_vision_source(bz_arena *arena);
// `plan` is the plan's entry in the manifest.
brazen_status bz_add_vision_code(bz_engine_writer *writer, const bz_target *target,
                                 const brazen_reporter *reporter, json_t *plan, brazen_error *err);
