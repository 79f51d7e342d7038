// Predictors, and the files that they are given.
#include "native.h"

#include "media/frames.h"

#include <brazen/vision.h>

static void destroy_predictor(void *predictor) { brazen_predictor_destroy(predictor); }

static int read_predictor(PyObject *capsule, void *out) {
    return (*(brazen_predictor **)out = PyCapsule_GetPointer(capsule, "predictor")) != NULL;
}

// Gives (predictor, kind of result, frames in a prediction).
static PyObject *create_predictor(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *owner = NULL;
    brazen_context *context = NULL;
    brazen_predictor_options options = {0};
    int stretch = 0;
    if (!PyArg_ParseTuple(args, "Oziipd", &owner, &options.recipe, &options.width, &options.height,
                          &stretch, &options.fov_x) ||
        !bz_py_context(owner, &context))
        return NULL;
    options.stretch = stretch;
    brazen_predictor *predictor = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_predictor_create(context, &options, &predictor, &err));
    bz_py_check(status, &err);
    PyObject *capsule = bz_py_wrap(predictor, "predictor", destroy_predictor, owner);
    if (!capsule) return NULL;
    return Py_BuildValue("Nii", capsule, brazen_predictor_kind(predictor),
                         brazen_predictor_frame_count(predictor));
}

// Each result is (tensor, a copy of its bytes).
static PyObject *finish(brazen_predictor *predictor, brazen_status status, brazen_error *err) {
    const int count = brazen_predictor_result_count(predictor);
    PyObject *results = bz_py_check(status, err) ? PyTuple_New(count) : NULL;
    for (int i = 0; results && i < count; i++) {
        const brazen_tensor *result = brazen_predictor_result(predictor, i);
        PyObject *pair = Py_BuildValue(
            "NN", bz_py_from_tensor(result),
            PyByteArray_FromStringAndSize(result->data, (Py_ssize_t)brazen_tensor_bytes(result)));
        if (!pair || PyTuple_SetItem(results, i, pair)) Py_CLEAR(results);
    }
    return results;
}

static PyObject *predict(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    PyObject *tuple = NULL, *results = NULL;
    if (!PyArg_ParseTuple(args, "O&O", read_predictor, &predictor, &tuple)) return NULL;
    bz_arena arena = {0};
    int count = 0;
    const brazen_tensor *frames = bz_py_tensors(tuple, &arena, &count);
    if (frames) {
        brazen_error err;
        brazen_status status;
        WITHOUT_GIL(status = brazen_predict(predictor, frames, count, &err));
        results = finish(predictor, status, &err);
    }
    bz_arena_free(&arena);
    return results;
}

static brazen_status predict_frames(brazen_predictor *predictor, const char *path,
                                    bz_frames *frames, brazen_error *err) {
    const int count = brazen_predictor_frame_count(predictor);
    brazen_tensor *clip = NULL;
    BZ_TRY(bz_open_frames(path, frames, err));
    if (frames->is_video && count == 1)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is a video, but the model takes a photo; give it one frame at a time");
    BZ_TRY(bz_read_clip(frames, predictor, &bz_py_reporter, &clip, err));
    return brazen_predict(predictor, clip, count, err);
}

static PyObject *predict_file(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&y", read_predictor, &predictor, &path)) return NULL;
    bz_frames frames;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = predict_frames(predictor, path, &frames, &err));
    bz_close_frames(&frames);
    if (status != BRAZEN_OK) bz_write_error_prefix(&err, "'%s'", path);
    return finish(predictor, status, &err);
}

static PyObject *pick_frame(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    int index = 0;
    long long length = 0;
    if (!PyArg_ParseTuple(args, "O&iL", read_predictor, &predictor, &index, &length)) return NULL;
    return PyLong_FromLongLong(brazen_predictor_pick_frame(predictor, index, length, 0));
}

static PyObject *label(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    long long index = 0;
    if (!PyArg_ParseTuple(args, "O&L", read_predictor, &predictor, &index)) return NULL;
    return bz_py_from_text(brazen_predictor_label(predictor, index));
}

// The indices of the last prediction's likeliest classes.
static PyObject *top_classes(PyObject *self, PyObject *capsule) {
    (void)self;
    enum { TOP = 5 };
    brazen_predictor *predictor = NULL;
    if (!read_predictor(capsule, &predictor)) return NULL;
    const brazen_tensor *logits = brazen_predictor_find(predictor, "logits");
    int top[TOP];
    const int count =
        logits ? brazen_top_classes(logits->data, (int)logits->shape.dims[0], top, TOP) : 0;
    PyObject *indices = PyTuple_New(count);
    for (int i = 0; indices && i < count; i++) {
        PyObject *index = PyLong_FromLong(top[i]);
        if (!index || PyTuple_SetItem(indices, i, index)) Py_CLEAR(indices);
    }
    return indices;
}

PyMethodDef bz_py_vision_functions[] = {{"create_predictor", create_predictor, METH_VARARGS},
                                        {"predict", predict, METH_VARARGS},
                                        {"predict_file", predict_file, METH_VARARGS},
                                        {"pick_frame", pick_frame, METH_VARARGS},
                                        {"label", label, METH_VARARGS},
                                        {"top_classes", top_classes, METH_O},
                                        {0}};
