// The options of `brazen run` that say how photos are prepared.
#pragma once

#include "cli/cli.h"

#include <brazen/vision.h>

// Also leaves the choice of plans to the photos, so call it before opening the model.
brazen_status bz_read_predictor_options(bz_cli *cli, brazen_predictor_options *out,
                                        brazen_error *err);
