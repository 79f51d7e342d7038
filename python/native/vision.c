// Predictors, and their results.
#include "vision.h"

#include "base/shape.h"
#include "media/frames.h"

#include <string.h>

enum { TOP = 5 };

// ---- Results ----

typedef struct {
    int count;
    void *data[];
} result_copies;

void bz_py_free_copies(void *memory) {
    result_copies *copies = memory;
    for (int i = 0; copies && i < copies->count; i++) free(copies->data[i]);
    free(copies);
}

void *bz_py_copy_results(const brazen_prediction *prediction) {
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(prediction, &count);
    result_copies *copies = calloc(1, sizeof *copies + (size_t)count * sizeof(void *));
    for (int i = 0; copies && i < count; i++) {
        const size_t bytes = brazen_tensor_bytes(&results[i]);
        void *copy = copies->data[copies->count++] = malloc(bytes + 1);
        if (!copy) {
            bz_py_free_copies(copies);
            return NULL;
        }
        bz_ask_for_huge_pages(copy, bytes);
        memcpy(copy, results[i].data, bytes);
    }
    return copies;
}

static PyObject *list_classes(const brazen_prediction *prediction, brazen_result_kind kind) {
    int top[TOP];
    const int *indices = top;
    Py_ssize_t count = 0;
    const brazen_tensor *found = brazen_prediction_find(prediction, "classes");
    if (kind == BRAZEN_RESULT_CLASSES) {
        count = brazen_top_classes(brazen_prediction_find(prediction, "logits")->data,
                                   brazen_prediction_class_count(prediction), top, TOP);
    } else if (found && kind != BRAZEN_RESULT_TENSORS) {
        indices = found->data;
        count = bz_elements(found->shape);
    }
    PyObject *classes = PyTuple_New(count);
    for (Py_ssize_t i = 0; classes && i < count; i++) {
        PyObject *pair = Py_BuildValue(
            "iN", indices[i], bz_py_from_text(brazen_prediction_label(prediction, indices[i])));
        if (!pair || PyTuple_SetItem(classes, i, pair)) Py_CLEAR(classes);
    }
    return classes;
}

PyObject *bz_py_from_prediction(const brazen_prediction *prediction, brazen_result_kind kind,
                                void *memory) {
    result_copies *copies = memory;
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(prediction, &count);
    PyObject *arrays = copies ? PyTuple_New(count) : PyErr_NoMemory();
    for (int i = 0; arrays && i < count; i++) {
        brazen_tensor copy = results[i];
        copy.data = copies->data[i];
        copies->data[i] = NULL;
        PyObject *owner = bz_py_wrap(copy.data, "memory", free, NULL);
        PyObject *pair = owner ? Py_BuildValue("NN", bz_py_from_tensor(&copy), owner) : NULL;
        if (!pair || PyTuple_SetItem(arrays, i, pair)) Py_CLEAR(arrays);
    }
    return arrays ? Py_BuildValue("NN", arrays, list_classes(prediction, kind)) : NULL;
}

// ---- Predictors ----

static bool read_threshold(PyObject *given, double *room, const double **out) {
    if (given == Py_None) return true;
    *room = PyFloat_AsDouble(given);
    *out = room;
    return !PyErr_Occurred();
}

int bz_py_predictor_options(PyObject *tuple, void *out) {
    bz_py_settings *settings = out;
    brazen_predictor_options *options = &settings->options;
    int stretch = 0, batch = 0;
    PyObject *score = NULL, *iou = NULL;
    *settings = (bz_py_settings){0};
    if (!PyArg_ParseTuple(tuple, "ziipdiOO", &options->recipe, &options->width, &options->height,
                          &stretch, &options->fov_x, &batch, &score, &iou))
        return 0;
    options->stretch = stretch;
    options->batch = batch;
    return read_threshold(score, &settings->score, &options->score) &&
           read_threshold(iou, &settings->iou, &options->iou);
}

static void destroy_predictor(void *predictor) { brazen_predictor_destroy(predictor); }

static int read_predictor(PyObject *capsule, void *out) {
    return (*(brazen_predictor **)out = PyCapsule_GetPointer(capsule, "predictor")) != NULL;
}

static PyObject *create_predictor(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *owner = NULL;
    brazen_context *context = NULL;
    bz_py_settings settings;
    if (!PyArg_ParseTuple(args, "OO&", &owner, bz_py_predictor_options, &settings) ||
        !bz_py_context(owner, &context))
        return NULL;
    brazen_predictor *predictor = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_predictor_create(context, &settings.options, &predictor, &err));
    bz_py_check(status, &err);
    return bz_py_wrap(predictor, "predictor", destroy_predictor, owner);
}

// Gives (kind of result, frames in a prediction, whether they are a pair).
static PyObject *describe_predictor(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_predictor *predictor = NULL;
    if (!read_predictor(capsule, &predictor)) return NULL;
    return Py_BuildValue("iiN", brazen_predictor_kind(predictor),
                         brazen_predictor_frame_count(predictor),
                         PyBool_FromLong(brazen_predictor_takes_pairs(predictor)));
}

static PyObject *hand_over(const brazen_predictor *predictor, brazen_prediction *prediction,
                           brazen_status status, const brazen_error *err) {
    PyObject *results = NULL;
    if (bz_py_check(status, err)) {
        void *copies = NULL;
        WITHOUT_GIL(copies = bz_py_copy_results(prediction));
        results = bz_py_from_prediction(prediction, brazen_predictor_kind(predictor), copies);
        bz_py_free_copies(copies);
    }
    brazen_prediction_destroy(prediction);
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
    if (frames && count != brazen_predictor_frame_count(predictor)) {
        PyErr_SetString(PyExc_ValueError, "the model takes another number of frames");
    } else if (frames) {
        brazen_prediction *prediction = NULL;
        brazen_error err;
        brazen_status status;
        WITHOUT_GIL(status = brazen_predict_many(predictor, frames, 1, &prediction, &err));
        results = hand_over(predictor, prediction, status, &err);
    }
    bz_arena_free(&arena);
    return results;
}

static brazen_status predict_frames(brazen_predictor *predictor, const char *path,
                                    bz_frames *frames, brazen_prediction **out, brazen_error *err) {
    brazen_tensor *clip = NULL;
    BZ_TRY(bz_open_frames(path, frames, err));
    if (frames->is_video && brazen_predictor_frame_count(predictor) == 1)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it has several frames or pages, but the model takes a photo; "
                       "predict_many([path]) gives a result for each");
    BZ_TRY(bz_read_clip(frames, predictor, &bz_py_reporter, &clip, err));
    return brazen_predict_many(predictor, clip, 1, out, err);
}

static PyObject *predict_file(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&y", read_predictor, &predictor, &path)) return NULL;
    bz_frames frames;
    brazen_prediction *prediction = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = predict_frames(predictor, path, &frames, &prediction, &err));
    bz_close_frames(&frames);
    if (status != BRAZEN_OK) bz_write_error_prefix(&err, "'%s'", path);
    return hand_over(predictor, prediction, status, &err);
}

static PyObject *pick_frame(PyObject *self, PyObject *args) {
    (void)self;
    brazen_predictor *predictor = NULL;
    int index = 0;
    long long length = 0;
    if (!PyArg_ParseTuple(args, "O&iL", read_predictor, &predictor, &index, &length)) return NULL;
    return PyLong_FromLongLong(brazen_predictor_pick_frame(predictor, index, length, 0));
}

PyMethodDef bz_py_vision_functions[] = {{"create_predictor", create_predictor, METH_VARARGS},
                                        {"describe_predictor", describe_predictor, METH_O},
                                        {"predict", predict, METH_VARARGS},
                                        {"predict_file", predict_file, METH_VARARGS},
                                        {"pick_frame", pick_frame, METH_VARARGS},
                                        {0}};
