// The options of `brazen run` that say how photos are prepared.
#pragma once

#include "cli/cli.h"

#include <brazen/vision.h>

// Tells the build how its samples are to be prepared, if an option says so.
brazen_status bz_read_build_recipe(bz_cli *cli, brazen_error *err);
// Also leaves the choice of plans to the photos, so call it before opening the model.
brazen_status bz_read_predictor_options(bz_cli *cli, brazen_predictor_options *out,
                                        brazen_error *err);
