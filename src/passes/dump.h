// Files for whoever debugs the compiler (docs/debugging.md).
#pragma once

#include "base/file.h"
#include "passes/pass.h"

#define BZ_BACK_END_STAGE 99 // after every pass

// Starts a file in the options' `dump_folder`, which is made if need be.
brazen_status bz_create_dump(const bz_pass_options *options, const char *name, bz_new_file *file,
                             brazen_error *err);
// Writes NUMBER-STAGE.txt. It does nothing without a `dump_folder`, or with `options` NULL.
brazen_status bz_dump_graph(const bz_graph *graph, const bz_pass_options *options, int number,
                            const char *stage, brazen_error *err);
