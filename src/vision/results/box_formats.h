// A recipe's result of boxes: how the detector lays them out, and which are kept.
#pragma once

#include "vision/results/results.h"

// The order of bz_result_recipe's outputs.
enum { BZ_SCORES_OUTPUT, BZ_BOXES_OUTPUT, BZ_MASKS_OUTPUT, BZ_CLASSES_OUTPUT };

typedef struct {
    int format, most; // `most` is 0 for no limit
    int keypoints, keypoint_numbers;
    int is_oriented;
    double score, iou;
} bz_box_settings;

brazen_status bz_parse_boxes(const json_t *json, bz_result_recipe *out, brazen_error *err);
bool bz_recognise_boxes(const bz_recipe *recipe, const bz_model_ports *ports, json_t **members);
