// The pipeline behind predict_many.
#include "vision.h"

#include "media/pipeline.h"

#include <string.h>

// Its threads take the GIL to log a note, so it must be free while they end.
static void destroy_pipeline(void *pipeline) { WITHOUT_GIL(bz_destroy_pipeline(pipeline)); }

static int read_pipeline(PyObject *capsule, void *out) {
    bz_pipeline *pipeline = *(bz_pipeline **)out = PyCapsule_GetPointer(capsule, "pipeline");
    brazen_error err;
    return pipeline && bz_py_check(bz_check_pipeline_process(pipeline, &err), &err);
}

// `user` is NULL on a CPU.
static brazen_status hold_results(void *user, bz_item *item, brazen_error *err) {
    if (item->status != BRAZEN_OK || !item->prediction) return BRAZEN_OK;
    item->attachment = bz_py_hold_results(item->prediction, user, 1, &item->is_prediction_taken);
    return item->attachment ? BRAZEN_OK : bz_out_of_memory(err);
}

static PyObject *create_pipeline(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *owner = NULL;
    bz_py_settings settings;
    bz_pipeline_options options = {
        .context.reporter = bz_py_reporter, .finish = hold_results, .discard = bz_py_free_results};
    if (!PyArg_ParseTuple(args, "OsiO&", &owner, &options.context.device, &options.context.threads,
                          bz_py_predictor_options, &settings) ||
        !bz_py_engine(owner, &options.engine))
        return NULL;
    options.predictor = settings.options;
    options.user = strcmp(options.context.device, "cpu") ? options.engine : NULL;
    bz_pipeline *pipeline = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = bz_create_pipeline(&options, &pipeline, &err));
    bz_py_check(status, &err);
    return bz_py_wrap(pipeline, "pipeline", destroy_pipeline, owner);
}

static void keep(void *borrowed) { (void)borrowed; }

static PyObject *pipeline_predictor(PyObject *self, PyObject *capsule) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    if (!read_pipeline(capsule, &pipeline)) return NULL;
    return bz_py_wrap((void *)bz_pipeline_predictor(pipeline), "predictor", keep, capsule);
}

static PyObject *wants_input(PyObject *self, PyObject *capsule) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    return read_pipeline(capsule, &pipeline) ? PyBool_FromLong(bz_wants_input(pipeline)) : NULL;
}

// Takes a path as bytes and any second one, or a tuple of frames.
static PyObject *add_photo(PyObject *self, PyObject *args) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    PyObject *input = NULL;
    const char *second = NULL;
    if (!PyArg_ParseTuple(args, "O&O|y", read_pipeline, &pipeline, &input, &second)) return NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (PyBytes_Check(input)) {
        char *path = NULL;
        if (PyBytes_AsStringAndSize(input, &path, NULL)) return NULL;
        return bz_py_none_or_error(bz_add_path(pipeline, path, second, NULL, &err), &err);
    }
    bz_arena arena = {0};
    int count = 0;
    const brazen_frame *frames = bz_py_frames(input, &arena, &count);
    if (frames) WITHOUT_GIL(status = bz_add_frames(pipeline, frames, count, NULL, &err));
    bz_arena_free(&arena);
    return bz_py_none_or_error(status, &err);
}

static PyObject *close_pipeline(PyObject *self, PyObject *capsule) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    if (!read_pipeline(capsule, &pipeline)) return NULL;
    bz_close_pipeline(pipeline);
    Py_RETURN_NONE;
}

static PyObject *rest_pipeline(PyObject *self, PyObject *capsule) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    if (!read_pipeline(capsule, &pipeline)) return NULL;
    WITHOUT_GIL(bz_rest_pipeline(pipeline));
    Py_RETURN_NONE;
}

static PyObject *restart_pipeline(PyObject *self, PyObject *capsule) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    brazen_error err;
    if (!read_pipeline(capsule, &pipeline)) return NULL;
    return bz_py_none_or_error(bz_restart_pipeline(pipeline, &err), &err);
}

static PyObject *exception_of(const bz_item *item) {
    if (bz_py_check(item->status, &item->error)) Py_RETURN_NONE;
    PyObject *type = NULL, *error = NULL, *trace = NULL;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    Py_XDECREF(type);
    Py_XDECREF(trace);
    return error;
}

// Gives None, or (results or None, exception or None, whether its input ends, frames dropped).
static PyObject *take_item(PyObject *self, PyObject *args) {
    (void)self;
    bz_pipeline *pipeline = NULL;
    int milliseconds = 0;
    if (!PyArg_ParseTuple(args, "O&i", read_pipeline, &pipeline, &milliseconds)) return NULL;
    const bz_item *item = NULL;
    WITHOUT_GIL(item = bz_take_item(pipeline, milliseconds));
    if (!item) Py_RETURN_NONE;
    const brazen_result_kind kind = brazen_predictor_kind(bz_pipeline_predictor(pipeline));
    PyObject *results = item->attachment
                            ? bz_py_from_prediction(item->prediction, kind, item->attachment)
                            : Py_NewRef(Py_None);
    if (!results) return NULL;
    return Py_BuildValue("NNNL", results, exception_of(item), PyBool_FromLong(item->is_last),
                         (long long)item->dropped);
}

PyMethodDef bz_py_pipeline_functions[] = {{"create_pipeline", create_pipeline, METH_VARARGS},
                                          {"pipeline_predictor", pipeline_predictor, METH_O},
                                          {"wants_input", wants_input, METH_O},
                                          {"add_photo", add_photo, METH_VARARGS},
                                          {"close_pipeline", close_pipeline, METH_O},
                                          {"rest_pipeline", rest_pipeline, METH_O},
                                          {"restart_pipeline", restart_pipeline, METH_O},
                                          {"take_item", take_item, METH_VARARGS},
                                          {0}};
