// Nms on the host, for the interpreter and the CPU alike.
#pragma once

#include "base/boxes.cuh"

#include <stdint.h>

typedef struct {
    const float *boxes;  // [count,4], each the lowest corner and then the highest
    const float *scores; // [count]
    int64_t count;
    float most_iou, score_above;
} bz_candidate_boxes;

// Lists up to `room` of the boxes that no better one suppresses, best first, and returns how many.
// `order` is scratch for `count` numbers.
int64_t bz_suppress_boxes(const bz_candidate_boxes *candidates, int64_t *order, int64_t *kept,
                          int64_t room);
