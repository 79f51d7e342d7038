// The options of opening and building a model, from the dicts that brazen/_options.py makes.
#pragma once

#include "native.h"

#include "media/sample_files.h"

// Where a build's reader of samples lives. Zeroed, it is ready; close it whatever happens.
typedef struct {
    bz_sample_files files;
    PyObject *read;
    brazen_sample_reader reader;
    bz_arena arena;
} bz_py_sample_source;
void bz_py_close_samples(bz_py_sample_source *source);

// These are false with an exception set on failure. They borrow the strings of what they read.
bool bz_py_model_options(PyObject *dict, brazen_model_options *out);
bool bz_py_build_options(PyObject *dict, bz_arena *arena, bz_py_sample_source *source,
                         brazen_build_options *out);
// `given` is NULL, (paths, 0) or (function, count).
bool bz_py_open_samples(PyObject *given, bz_py_sample_source *source,
                        brazen_build_options *options);
// Each sample is (name, tensors).
bool bz_py_sample(PyObject *pair, bz_arena *arena, brazen_sample *out);
brazen_sample *bz_py_samples(PyObject *tuple, bz_arena *arena, int *count);
