// The record of which results Brazen made, which Ray's workers keep as the command does.
#include "native.h"

#include "media/provenance.h"

static void destroy_provenance(void *provenance) {
    if (provenance) bz_close_provenance(provenance);
    free(provenance);
}

// The capsule keeps the folder's name alive.
static PyObject *open_provenance(PyObject *self, PyObject *name) {
    (void)self;
    char *folder = NULL;
    if (PyBytes_AsStringAndSize(name, &folder, NULL)) return NULL;
    bz_provenance *provenance = malloc(sizeof *provenance);
    brazen_error err;
    if (provenance) bz_py_check(bz_open_provenance(folder, provenance, &err), &err);
    return bz_py_wrap(provenance, "provenance", destroy_provenance, name);
}

static int read_provenance(PyObject *capsule, void *out) {
    return (*(bz_provenance **)out = PyCapsule_GetPointer(capsule, "provenance")) != NULL;
}

static PyObject *is_own_result(PyObject *self, PyObject *args) {
    (void)self;
    bz_provenance *provenance = NULL;
    const char *name = NULL, *origin = NULL;
    if (!PyArg_ParseTuple(args, "O&yy", read_provenance, &provenance, &name, &origin)) return NULL;
    return PyBool_FromLong(bz_is_own_result(provenance, name, origin));
}

static PyObject *record_result(PyObject *self, PyObject *args) {
    (void)self;
    bz_provenance *provenance = NULL;
    const char *name = NULL, *origin = NULL;
    if (!PyArg_ParseTuple(args, "O&yy", read_provenance, &provenance, &name, &origin)) return NULL;
    brazen_error err;
    return bz_py_none_or_error(bz_record_result(provenance, name, origin, &err), &err);
}

PyMethodDef bz_py_provenance_functions[] = {{"open_provenance", open_provenance, METH_O},
                                            {"is_own_result", is_own_result, METH_VARARGS},
                                            {"record_result", record_result, METH_VARARGS},
                                            {0}};
