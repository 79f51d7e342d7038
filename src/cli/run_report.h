// What `brazen run` prints for a photo or a video. Each input is described as JSON, which is then
// printed as it is or as text.
#pragma once

#include "cli/run_save.h"

// The `count` likeliest classes. `labels` take the place of the model's, if there are any. NULL
// when memory runs out.
json_t *bz_top_classes(const brazen_predictor *predictor, bz_words labels, int count);

// Takes over `report`, where NULL counts as out of memory.
brazen_status bz_print_report(const bz_cli *cli, json_t *report, brazen_error *err);
