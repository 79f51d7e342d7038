// brazen._native: the C API for the Python package, which alone may call it.
//
// Objects are capsules. A tensor is the tuple (name, dtype, shape, address, memory), whose memory
// the caller keeps alive.
#pragma once

#include <Python.h>

#include "base/arena.h"

#include <brazen/builder.h>
#include <stdlib.h> // which the limited API leaves out

// Runs a call with the GIL released.
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(thread);                                                              \
    } while (0)

// Each file's functions, ending with an empty row.
extern PyMethodDef bz_py_graph_functions[], bz_py_engine_functions[], bz_py_context_functions[],
    bz_py_array_functions[], bz_py_vision_functions[], bz_py_pipeline_functions[],
    bz_py_provenance_functions[], bz_py_fingerprint_functions[];

// Sends notes to the "brazen" logger, and stops the work when a signal handler raises.
extern const brazen_reporter bz_py_reporter;
// False with an exception set, if the call failed or a callback raised during it.
bool bz_py_check(brazen_status status, const brazen_error *err);
PyObject *bz_py_none_or_error(brazen_status status, const brazen_error *err);
PyObject *bz_py_report_or_error(char *json, brazen_status status, const brazen_error *err); // frees
// A capsule that keeps `owner` alive, and calls `destroy` at the end, or at once on failure,
// which an exception that is already set counts as.
PyObject *bz_py_wrap(void *pointer, const char *kind, void (*destroy)(void *), PyObject *owner);

// Converters for PyArg_ParseTuple's "O&".
int bz_py_graph(PyObject *capsule, void *out);
int bz_py_engine(PyObject *capsule, void *out);
int bz_py_context(PyObject *capsule, void *out);
int bz_py_tensor(PyObject *tuple, void *out);

// These give NULL with an exception set on failure. They read tuples, and borrow their strings.
brazen_tensor *bz_py_tensors(PyObject *tuple, bz_arena *arena, int *count);
const char **bz_py_strings(PyObject *tuple, bz_arena *arena, int *count);
// Room for one item of `size` bytes for each item of `tuple`.
void *bz_py_room_for(PyObject *tuple, size_t size, bz_arena *arena, int *count);

PyObject *bz_py_from_tensor(const brazen_tensor *tensor);
PyObject *bz_py_from_tensors(const brazen_tensor *tensors, int count);
PyObject *bz_py_from_text(const char *text); // None for NULL
