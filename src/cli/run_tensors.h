// `brazen run` on raw tensors, and what it shares with photos whose results are raw tensors.
#pragma once

#include "cli/cli.h"

brazen_status bz_run_tensors(bz_cli *cli, const char *folder, brazen_error *err);

// A distinct, harmless file name (without extension) for each tensor. NULL when out of memory.
const char **bz_tensor_file_names(bz_arena *arena, const brazen_tensor *tensors, int count);
