// The module, and what its functions share.
#include "native.h"

#include "base/option_names.h"
#include "base/tolerance.h"
#include "media/codecs.h"

#include <string.h>

static PyObject *logger, *make_error;

// ---- Errors and notes ----

static PyObject *from_message(const char *message) {
    return bz_py_from_text(bz_respell_options(message, BZ_FOR_PYTHON).message);
}

static bool show_progress(void *user, const char *stage, int64_t done, int64_t total) {
    (void)user, (void)stage, (void)done, (void)total;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool goes_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    PyGILState_Release(state);
    return goes_on;
}

static void show_note(void *user, const char *text) {
    (void)user;
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(logger, "warning", "sN", "brazen: %s", from_message(text)));
    PyGILState_Release(state);
}

const brazen_reporter bz_py_reporter = {show_progress, show_note};

bool bz_py_check(brazen_status status, const brazen_error *err) {
    if (PyErr_Occurred()) return false;
    if (status == BRAZEN_OK) return true;
    PyObject *error = PyObject_CallFunction(make_error, "iN", status, from_message(err->message));
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

PyObject *bz_py_none_or_error(brazen_status status, const brazen_error *err) {
    return bz_py_check(status, err) ? Py_NewRef(Py_None) : NULL;
}

PyObject *bz_py_report_or_error(char *json, brazen_status status, const brazen_error *err) {
    PyObject *report = bz_py_check(status, err) ? bz_py_from_text(json) : NULL;
    free(json);
    return report;
}

// ---- Capsules ----

typedef struct {
    void (*destroy)(void *);
    PyObject *owner;
} ownership;

static void release(PyObject *capsule) {
    ownership *held = PyCapsule_GetContext(capsule);
    held->destroy(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    Py_XDECREF(held->owner);
    free(held);
}

PyObject *bz_py_wrap(void *pointer, const char *kind, void (*destroy)(void *), PyObject *owner) {
    ownership *held = PyErr_Occurred() ? NULL : malloc(sizeof *held);
    PyObject *capsule = held && pointer ? PyCapsule_New(pointer, kind, release) : NULL;
    if (!capsule) {
        free(held);
        destroy(pointer);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    *held = (ownership){destroy, Py_XNewRef(owner)};
    PyCapsule_SetContext(capsule, held);
    return capsule;
}

int bz_py_graph(PyObject *capsule, void *out) {
    return (*(brazen_graph **)out = PyCapsule_GetPointer(capsule, "graph")) != NULL;
}

int bz_py_engine(PyObject *capsule, void *out) {
    return (*(brazen_engine **)out = PyCapsule_GetPointer(capsule, "engine")) != NULL;
}

int bz_py_context(PyObject *capsule, void *out) {
    return (*(brazen_context **)out = PyCapsule_GetPointer(capsule, "context")) != NULL;
}

// ---- Tensors and strings ----

int bz_py_tensor(PyObject *tuple, void *out) {
    brazen_tensor *tensor = out;
    PyObject *shape = NULL, *address = NULL;
    int dtype = 0, memory = 0;
    *tensor = (brazen_tensor){0};
    if (!PyArg_ParseTuple(tuple, "ziO!Oi", &tensor->name, &dtype, &PyTuple_Type, &shape, &address,
                          &memory))
        return 0;
    if (PyTuple_Size(shape) > BRAZEN_MAX_RANK) {
        const brazen_error err = {"a tensor has more than 8 axes"};
        return bz_py_check(BRAZEN_UNSUPPORTED, &err);
    }
    tensor->dtype = (brazen_dtype)dtype;
    tensor->memory = (brazen_memory)memory;
    tensor->data = PyLong_AsVoidPtr(address);
    tensor->shape.rank = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < tensor->shape.rank && !PyErr_Occurred(); axis++)
        tensor->shape.dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

void *bz_py_room_for(PyObject *tuple, size_t size, bz_arena *arena, int *count) {
    *count = tuple ? (int)PyTuple_Size(tuple) : 0;
    if (*count < 0) return NULL;
    void *room = bz_alloc(arena, (size_t)*count + 1, size);
    return room ? room : PyErr_NoMemory();
}

brazen_tensor *bz_py_tensors(PyObject *tuple, bz_arena *arena, int *count) {
    brazen_tensor *tensors = bz_py_room_for(tuple, sizeof *tensors, arena, count);
    for (int i = 0; tensors && i < *count; i++)
        if (!bz_py_tensor(PyTuple_GetItem(tuple, i), &tensors[i])) return NULL;
    return tensors;
}

const char **bz_py_strings(PyObject *tuple, bz_arena *arena, int *count) {
    const char **strings = bz_py_room_for(tuple, sizeof *strings, arena, count);
    for (int i = 0; strings && i < *count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &strings[i])) return NULL;
    return strings;
}

PyObject *bz_py_from_text(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                : Py_NewRef(Py_None);
}

PyObject *bz_py_from_tensor(const brazen_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->shape.rank);
    for (int axis = 0; shape && axis < tensor->shape.rank; axis++) {
        PyObject *size = PyLong_FromLongLong(tensor->shape.dims[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size)) Py_CLEAR(shape);
    }
    return Py_BuildValue("NiNNi", bz_py_from_text(tensor->name), tensor->dtype, shape,
                         PyLong_FromVoidPtr(tensor->data), tensor->memory);
}

PyObject *bz_py_from_tensors(const brazen_tensor *tensors, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *tensor = bz_py_from_tensor(&tensors[i]);
        if (!tensor || PyTuple_SetItem(tuple, i, tensor)) Py_CLEAR(tuple);
    }
    return tuple;
}

// ---- The module ----

static PyObject *library_path(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    return PyUnicode_DecodeFSDefault(bz_library_path());
}

static PyObject *default_tolerance(PyObject *self, PyObject *args) {
    (void)self;
    int precision = 0;
    if (!PyArg_ParseTuple(args, "i", &precision)) return NULL;
    return PyFloat_FromDouble(bz_default_tolerance((brazen_dtype)precision));
}

static PyMethodDef functions[] = {{"default_tolerance", default_tolerance, METH_VARARGS},
                                  {"library_path", library_path, METH_NOARGS},
                                  {0}};

static PyObject *call_from(const char *module_name, const char *name, const char *argument) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *result = !module    ? NULL
                       : argument ? PyObject_CallMethod(module, name, "s", argument)
                                  : PyObject_GetAttrString(module, name);
    Py_XDECREF(module);
    return result;
}

PyMODINIT_FUNC PyInit__native(void);  // NOLINT(bugprone-reserved-identifier): Python's choice
PyMODINIT_FUNC PyInit__native(void) { // NOLINT(bugprone-reserved-identifier)
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "brazen._native", NULL, -1, functions};
    logger = call_from("logging", "getLogger", "brazen");
    make_error = logger ? call_from("brazen._errors", "make_error", NULL) : NULL;
    PyObject *module = make_error ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddStringConstant(module, "version", brazen_version()) ||
                   PyModule_AddFunctions(module, bz_py_graph_functions) ||
                   PyModule_AddFunctions(module, bz_py_engine_functions) ||
                   PyModule_AddFunctions(module, bz_py_context_functions) ||
                   PyModule_AddFunctions(module, bz_py_array_functions) ||
                   PyModule_AddFunctions(module, bz_py_fingerprint_functions) ||
                   PyModule_AddFunctions(module, bz_py_pipeline_functions) ||
                   PyModule_AddFunctions(module, bz_py_provenance_functions) ||
                   PyModule_AddFunctions(module, bz_py_vision_functions)))
        Py_CLEAR(module);
    return module;
}
