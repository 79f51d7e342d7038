// What vision.c, results.c and pipeline.c share.
#pragma once

#include "native.h"

#include <brazen/vision.h>

typedef struct {
    brazen_predictor_options options;
    double score, iou; // which the options point to
} bz_py_settings;
// A converter for "O&", from (recipe, width, height, stretch, fov_x, batch, score, iou, results),
// whose text it borrows.
int bz_py_predictor_options(PyObject *tuple, void *out);

// From tuples of brazen_frame's members, in their order. NULL with an exception set on failure.
brazen_frame *bz_py_frames(PyObject *tuple, bz_arena *arena, int *count);

// Gets the memory for Python's arrays, which with `may_lend` may be the prediction's own: it is
// then taken over, even on failure. These two need no GIL, and the first gives NULL when memory
// runs out.
void *bz_py_hold_results(brazen_prediction *prediction, bool may_lend, int threads, bool *is_taken);
void bz_py_free_results(void *held);
// Gives (arrays, classes), and takes the memory out of `held`. An array is (tensor, its owner).
// The classes are (index, label) for the likeliest ones, or for each of the result "classes".
PyObject *bz_py_from_prediction(const brazen_prediction *prediction, brazen_result_kind kind,
                                void *held);
