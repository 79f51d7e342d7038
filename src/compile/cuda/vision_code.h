// The kernels that prepare photos and finish results, stored with a plan so that running it needs
// no compiler.
#pragma once

#include "compile/engine_writer.h"

// `plan` is the plan's entry in the manifest.
brazen_status bz_add_vision_code(bz_engine_writer *writer, const bz_target *target,
                                 const brazen_reporter *reporter, json_t *plan, brazen_error *err);
