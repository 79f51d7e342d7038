// Samples that are read one at a time: from files, or from a Python function.
#include "options.h"

#include "media/sample_files.h"

// read(index) gives (name, tensors), which the function keeps alive until its next call.
static brazen_status call_reader(void *user, int index, brazen_sample *out, brazen_error *err) {
    bz_py_sample_source *source = user;
    const PyGILState_STATE state = PyGILState_Ensure();
    bz_arena_free(&source->arena);
    PyObject *sample = PyErr_Occurred() ? NULL : PyObject_CallFunction(source->read, "i", index);
    const bool is_read = sample && bz_py_sample(sample, &source->arena, out);
    Py_XDECREF(sample);
    PyGILState_Release(state);
    return is_read ? BRAZEN_OK : bz_fail(err, BRAZEN_CANCELLED, "reading a sample failed");
}

bool bz_py_sample(PyObject *pair, bz_arena *arena, brazen_sample *out) {
    PyObject *inputs = NULL;
    *out = (brazen_sample){0};
    if (!PyArg_ParseTuple(pair, "sO", &out->name, &inputs)) return false;
    out->inputs = bz_py_tensors(inputs, arena, &out->input_count);
    return out->inputs;
}

static bool list_files(PyObject *paths, bz_sample_files *files) {
    *files = (bz_sample_files){.most_frames = BZ_CALIBRATION_FRAMES, .reporter = &bz_py_reporter};
    brazen_error err;
    brazen_status status = BRAZEN_OK;
    for (Py_ssize_t i = 0; i < PyTuple_Size(paths) && status == BRAZEN_OK; i++) {
        const char *path = NULL;
        if (!PyArg_Parse(PyTuple_GetItem(paths, i), "y", &path)) return false;
        WITHOUT_GIL(status = bz_add_sample_files(files, path, &err));
    }
    if (status == BRAZEN_OK) status = bz_list_sample_places(files, &err);
    return bz_py_check(status, &err);
}

bool bz_py_open_samples(PyObject *given, bz_py_sample_source *source,
                        brazen_build_options *options) {
    if (!given) return true;
    PyObject *what = NULL;
    if (!PyArg_ParseTuple(given, "Oi", &what, &source->reader.count)) return false;
    if (PyTuple_Check(what)) {
        options->sample_reader = &source->files.reader;
        return list_files(what, &source->files);
    }
    source->read = what;
    source->reader.read = call_reader;
    source->reader.user = source;
    options->sample_reader = &source->reader;
    return true;
}

void bz_py_close_samples(bz_py_sample_source *source) {
    bz_close_sample_files(&source->files);
    bz_arena_free(&source->arena);
}
