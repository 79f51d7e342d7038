// Engines: making, loading and writing them.
#include "options.h"

#include <brazen/plugin.h>
#include <brazen/ports.h>

static void destroy_engine(void *engine) { brazen_engine_destroy(engine); }

static PyObject *engine_or_error(brazen_engine *engine, PyObject *owner, brazen_status status,
                                 const brazen_error *err) {
    bz_py_check(status, err);
    return bz_py_wrap(engine, "engine", destroy_engine, owner);
}

static PyObject *open_engine(PyObject *self, PyObject *args) {
    (void)self;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
    brazen_engine *engine = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_engine_open(path, &engine, &err));
    return engine_or_error(engine, NULL, status, &err);
}

static PyObject *load_engine(PyObject *self, PyObject *bytes) {
    (void)self;
    char *data = NULL;
    Py_ssize_t size = 0;
    if (PyBytes_AsStringAndSize(bytes, &data, &size)) return NULL;
    brazen_engine *engine = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_engine_load(data, (size_t)size, &engine, &err));
    return engine_or_error(engine, bytes, status, &err);
}

static PyObject *load_plugin(PyObject *self, PyObject *args) {
    (void)self;
    const char *path = NULL;
    brazen_error err;
    if (!PyArg_ParseTuple(args, "y", &path) || !bz_py_check(brazen_plugin_load(path, &err), &err))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *open_model(PyObject *self, PyObject *args) {
    (void)self;
    const char *model = NULL;
    PyObject *model_dict = NULL, *build_dict = NULL;
    if (!PyArg_ParseTuple(args, "yOO", &model, &model_dict, &build_dict)) return NULL;
    bz_arena arena = {0};
    bz_py_sample_source samples = {0};
    brazen_model_options reading;
    brazen_build_options building;
    brazen_engine *engine = NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (bz_py_model_options(model_dict, &reading) &&
        bz_py_build_options(build_dict, &arena, &samples, &building))
        WITHOUT_GIL(status = brazen_open(model, &reading, &building, &engine, &err));
    bz_py_close_samples(&samples);
    bz_arena_free(&arena);
    return engine_or_error(engine, NULL, status, &err);
}

// Gives None where the engine itself serves.
static PyObject *engine_for_recipe(PyObject *self, PyObject *args) {
    (void)self;
    brazen_engine *engine = NULL, *checked = NULL;
    brazen_build_options options = {.reporter = bz_py_reporter};
    if (!PyArg_ParseTuple(args, "O&sis", bz_py_engine, &engine, &options.device, &options.threads,
                          &options.recipe))
        return NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_engine_for_recipe(engine, &options, &checked, &err));
    return checked ? engine_or_error(checked, NULL, status, &err)
                   : bz_py_none_or_error(status, &err);
}

static PyObject *build_graph(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    PyObject *dict = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&Oy", bz_py_graph, &graph, &dict, &path)) return NULL;
    bz_arena arena = {0};
    bz_py_sample_source samples = {0};
    brazen_build_options options;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (bz_py_build_options(dict, &arena, &samples, &options))
        WITHOUT_GIL(status = brazen_build(graph, &options, path, &err));
    bz_py_close_samples(&samples);
    bz_arena_free(&arena);
    return bz_py_none_or_error(status, &err);
}

// Gives the report as JSON.
static PyObject *export_model(PyObject *self, PyObject *args) {
    (void)self;
    const char *model = NULL, *path = NULL;
    PyObject *dict = NULL;
    brazen_export_options exporting = {0};
    if (!PyArg_ParseTuple(args, "yOiizy", &model, &dict, &exporting.opset, &exporting.ios,
                          &exporting.quantize, &path))
        return NULL;
    bz_arena arena = {0};
    bz_py_sample_source samples = {0};
    brazen_build_options building;
    brazen_graph *graph = NULL;
    char *json = NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (bz_py_build_options(dict, &arena, &samples, &building))
        WITHOUT_GIL(status = brazen_model_open(model, NULL, &graph, &err));
    if (graph) WITHOUT_GIL(status = brazen_export(graph, &building, &exporting, path, &json, &err));
    brazen_graph_destroy(graph);
    bz_py_close_samples(&samples);
    bz_arena_free(&arena);
    return bz_py_report_or_error(json, status, &err);
}

static PyObject *save_engine(PyObject *self, PyObject *args) {
    (void)self;
    brazen_engine *engine = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&y", bz_py_engine, &engine, &path)) return NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_engine_save(engine, path, &err));
    return bz_py_none_or_error(status, &err);
}

static PyObject *describe_engine(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_engine *engine = NULL;
    if (!bz_py_engine(capsule, &engine)) return NULL;
    const char *description = brazen_engine_describe(engine);
    if (description) return bz_py_from_text(description);
    return bz_py_none_or_error(BRAZEN_BAD_FILE, &(brazen_error){"a plan of the engine is damaged"});
}

static PyObject *engine_inputs(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_engine *engine = NULL;
    if (!bz_py_engine(capsule, &engine)) return NULL;
    return bz_py_from_tensors(brazen_engine_input(engine, 0), brazen_engine_input_count(engine));
}

// Gives the report as JSON.
static PyObject *engine_ports(PyObject *self, PyObject *args) {
    (void)self;
    brazen_engine *engine = NULL;
    PyObject *tuple = NULL;
    if (!PyArg_ParseTuple(args, "O&O", bz_py_engine, &engine, &tuple)) return NULL;
    bz_arena arena = {0};
    int count = 0;
    const brazen_tensor *inputs = bz_py_tensors(tuple, &arena, &count);
    char *json = NULL;
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    if (inputs) WITHOUT_GIL(status = brazen_engine_ports(engine, inputs, count, &json, &err));
    bz_arena_free(&arena);
    return bz_py_report_or_error(json, status, &err);
}

PyMethodDef bz_py_engine_functions[] = {{"open_engine", open_engine, METH_VARARGS},
                                        {"load_engine", load_engine, METH_O},
                                        {"open_model", open_model, METH_VARARGS},
                                        {"engine_for_recipe", engine_for_recipe, METH_VARARGS},
                                        {"build_graph", build_graph, METH_VARARGS},
                                        {"export_model", export_model, METH_VARARGS},
                                        {"save_engine", save_engine, METH_VARARGS},
                                        {"describe_engine", describe_engine, METH_O},
                                        {"engine_inputs", engine_inputs, METH_O},
                                        {"load_plugin", load_plugin, METH_VARARGS},
                                        {"engine_ports", engine_ports, METH_VARARGS},
                                        {0}};
