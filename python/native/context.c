// Contexts. The package lends each to one thread at a time.
#include "options.h"

static void destroy_context(void *context) { brazen_context_destroy(context); }

// Gives (context, its device).
static PyObject *create_context(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *owner = NULL;
    brazen_engine *engine = NULL;
    brazen_context_options options = {.reporter = bz_py_reporter};
    if (!PyArg_ParseTuple(args, "Ozi", &owner, &options.device, &options.threads) ||
        !bz_py_engine(owner, &engine))
        return NULL;
    brazen_context *context = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_context_create(engine, &options, &context, &err));
    bz_py_check(status, &err);
    PyObject *capsule = bz_py_wrap(context, "context", destroy_context, owner);
    return capsule ? Py_BuildValue("Ns", capsule, brazen_context_device(context)) : NULL;
}

// Gives the outputs that these inputs will have.
static PyObject *prepare(PyObject *self, PyObject *args) {
    (void)self;
    brazen_context *context = NULL;
    PyObject *tuple = NULL;
    if (!PyArg_ParseTuple(args, "O&O", bz_py_context, &context, &tuple)) return NULL;
    bz_arena arena = {0};
    int count = 0;
    const brazen_tensor *inputs = bz_py_tensors(tuple, &arena, &count);
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (inputs) WITHOUT_GIL(status = brazen_context_prepare(context, inputs, count, &err));
    bz_arena_free(&arena);
    if (!bz_py_check(status, &err)) return NULL;
    return bz_py_from_tensors(brazen_context_output(context, 0),
                              brazen_context_output_count(context));
}

static PyObject *run(PyObject *self, PyObject *args) {
    (void)self;
    brazen_context *context = NULL;
    PyObject *input_tuple = NULL, *output_tuple = NULL, *stream_number = NULL;
    int waits = 0;
    if (!PyArg_ParseTuple(args, "O&OOOp", bz_py_context, &context, &input_tuple, &output_tuple,
                          &stream_number, &waits))
        return NULL;
    bz_arena arena = {0};
    int input_count = 0, output_count = 0;
    const brazen_tensor *inputs = bz_py_tensors(input_tuple, &arena, &input_count);
    const brazen_tensor *outputs =
        inputs ? bz_py_tensors(output_tuple, &arena, &output_count) : NULL;
    void *stream = outputs ? PyLong_AsVoidPtr(stream_number) : NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (!PyErr_Occurred())
        WITHOUT_GIL(status = (waits ? brazen_context_run_and_wait : brazen_context_run)(
                        context, inputs, input_count, outputs, output_count, stream, &err));
    bz_arena_free(&arena);
    return bz_py_none_or_error(status, &err);
}

static PyObject *raise_for_status(PyObject *self, PyObject *args) {
    (void)self;
    brazen_context *context = NULL;
    if (!PyArg_ParseTuple(args, "O&", bz_py_context, &context)) return NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_context_status(context, &err));
    return bz_py_none_or_error(status, &err);
}

// Gives the report as JSON.
static PyObject *compare(PyObject *self, PyObject *args) {
    (void)self;
    brazen_context *context = NULL;
    brazen_compare_options options = {0};
    PyObject *samples = NULL, *expected = NULL;
    int layers = 0;
    if (!PyArg_ParseTuple(args, "O&OOpd", bz_py_context, &context, &samples, &expected, &layers,
                          &options.tolerance))
        return NULL;
    options.layers = layers;
    bz_arena arena = {0};
    options.samples = bz_py_samples(samples, &arena, &options.sample_count);
    if (options.samples)
        options.expected = bz_py_tensors(expected, &arena, &options.expected_count);
    char *json = NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (options.expected) WITHOUT_GIL(status = brazen_compare(context, &options, &json, &err));
    bz_arena_free(&arena);
    return bz_py_report_or_error(json, status, &err);
}

PyMethodDef bz_py_context_functions[] = {{"create_context", create_context, METH_VARARGS},
                                         {"prepare", prepare, METH_VARARGS},
                                         {"run", run, METH_VARARGS},
                                         {"raise_for_status", raise_for_status, METH_VARARGS},
                                         {"compare", compare, METH_VARARGS},
                                         {0}};
