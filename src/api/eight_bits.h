// The 8-bit side of building an engine: when to calibrate, and what the engine keeps of it.
#pragma once

#include "api/settings.h"
#include "compile/engine_writer.h"
#include "precision/calibrate.h"

// The calibration that came with the source, if it is for these settings; else an empty one.
brazen_status bz_inherit_calibration(const brazen_graph *source, const bz_settings *settings,
                                     bz_calibration *out, brazen_error *err);
bool bz_is_quantized(const brazen_graph *source); // by ops of its own
brazen_status bz_ask_for_samples(brazen_dtype levels, brazen_error *err);
// A stripped engine makes no more plans, so it keeps only the summary.
brazen_status bz_store_calibration(bz_engine_writer *writer, const bz_calibration *calibration,
                                   bool with_scales, brazen_error *err);
