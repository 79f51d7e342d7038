// What vision.c and pipeline.c share.
#pragma once

#include "native.h"

#include <brazen/vision.h>

typedef struct {
    brazen_predictor_options options;
    double score, iou; // which the options point to
} bz_py_settings;
// A converter for "O&", from (recipe, width, height, stretch, fov_x, batch, score, iou), whose text
// it borrows.
int bz_py_predictor_options(PyObject *tuple, void *out);

// Python's arrays get memory of their own, since a forked child has no page-locked memory. These
// two need no GIL, and the first gives NULL when memory runs out.
void *bz_py_copy_results(const brazen_prediction *prediction);
void bz_py_free_copies(void *copies);
// Gives (arrays, classes), and takes the memory out of `copies`. An array is (tensor, its owner).
// The classes are (index, label) for the likeliest ones, or for each of the result "classes".
PyObject *bz_py_from_prediction(const brazen_prediction *prediction, brazen_result_kind kind,
                                void *copies);
