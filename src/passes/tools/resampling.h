// One axis of a Resize, as a Conv that follows it sees it.
#pragma once

#include "passes/tools/weights.h"

typedef struct {
    const bz_node *resize;
    const bz_op_params *conv;
    int axis; // 0 is the height and 1 the width
} bz_resampling;

// How many input pixels make each resized one.
static inline int64_t bz_source_count(const bz_resampling *along) {
    return along->resize->in[1 + 2 * along->axis].shape.dims[1];
}
// Source `which` of the resized pixel under tap `tap` of the Conv's `output`: its weight, which is
// 0 in zero padding, and its index in the Resize's input.
float bz_source_of_tap(const bz_resampling *along, int64_t output, int tap, int64_t which,
                       int64_t *index);
