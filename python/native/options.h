// The options of opening and building a model, from the dicts that brazen/_options.py makes.
#pragma once

#include "native.h"

// These are false with an exception set on failure. They borrow the strings of what they read.
bool bz_py_model_options(PyObject *dict, brazen_model_options *out);
bool bz_py_build_options(PyObject *dict, bz_arena *arena, brazen_build_options *out);
// Each sample is (name, tensors).
brazen_sample *bz_py_samples(PyObject *tuple, bz_arena *arena, int *count);
