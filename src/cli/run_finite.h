// Warning about results that are not finite.
#pragma once

#include "cli/cli.h"

// How many values are NaN or infinite. With a `mask` [H,W], only the pixels inside it count.
int64_t bz_count_non_finite(const brazen_tensor *tensor, const brazen_tensor *mask);

typedef struct {
    const char *device, *precision;
} bz_run_setting;

// Gives the command that finds the layer at fault, on `photo` or else on the `--input` files.
void bz_warn_of_non_finite(bz_cli *cli, bz_run_setting setting, const char *output, int64_t count,
                           const char *photo);
