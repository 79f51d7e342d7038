// trtexec's inputs and outputs.
#pragma once

#include "cli/trtexec/flags.h"

// All inputs of the context's plan, in `arena`: from --loadInputs, or else random.
brazen_status bz_make_trtexec_inputs(const bz_trtexec_flags *flags, const brazen_context *context,
                                     bz_arena *arena, brazen_tensor **out, brazen_error *err);
// Runs once, and prints or writes the outputs as the flags ask.
brazen_status bz_report_trtexec_outputs(const bz_trtexec_flags *flags, brazen_context *context,
                                        const brazen_tensor *inputs, bz_arena *arena,
                                        brazen_error *err);
