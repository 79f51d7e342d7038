// What `brazen run` prints for a photo, a frame or a video. Each is described as JSON, which is
// then printed as it is or as text.
#pragma once

#include "cli/cli.h"

#include <brazen/vision.h>

// The horizontal (axis 0) or vertical field of view of "intrinsics", in degrees.
double bz_field_of_view(const brazen_tensor *intrinsics, int axis);

// The user's name for a class if there are `labels`, and else the model's. May be NULL.
const char *bz_label_of(const brazen_prediction *prediction, bz_words labels, int index);

// What a prediction has to say without a file. NULL when memory runs out.
json_t *bz_findings(const brazen_prediction *prediction, brazen_result_kind kind, bz_words labels,
                    int top_count);
// Such a kind has labels, and its findings are printed for each frame of a video.
bool bz_has_classes(brazen_result_kind kind);

// Takes over `report`, where NULL counts as out of memory.
brazen_status bz_print_report(const bz_cli *cli, json_t *report, brazen_error *err);
