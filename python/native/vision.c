// Predictors.
#include "vision.h"

#include "base/frame.h"
#include "media/frames.h"

// ---- Making one ----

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
    if (!PyArg_ParseTuple(tuple, "ziipdiOOz", &options->recipe, &options->width, &options->height,
                          &stretch, &options->fov_x, &batch, &score, &iou, &options->results))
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

// Gives (kind of result, frames in a prediction, whether they are a pair, photos in a batch).
static PyObject *describe_predictor(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_predictor *predictor = NULL;
    if (!read_predictor(capsule, &predictor)) return NULL;
    return Py_BuildValue("iiNi", brazen_predictor_kind(predictor),
                         brazen_predictor_frame_count(predictor),
                         PyBool_FromLong(brazen_predictor_takes_pairs(predictor)),
                         brazen_predictor_batch(predictor));
}

// ---- Predicting ----

static bool read_frame(PyObject *tuple, brazen_frame *out) {
    PyObject *data = NULL, *chroma = NULL;
    int format = 0, memory = 0, matrix = 0, full_range = 0;
    long long pitch = 0, chroma_pitch = 0;
    if (!PyArg_ParseTuple(tuple, "OiiiiLOLip", &data, &out->width, &out->height, &format, &memory,
                          &pitch, &chroma, &chroma_pitch, &matrix, &full_range))
        return false;
    *out = (brazen_frame){PyLong_AsVoidPtr(data),
                          out->width,
                          out->height,
                          (brazen_format)format,
                          (brazen_memory)memory,
                          pitch,
                          PyLong_AsVoidPtr(chroma),
                          chroma_pitch,
                          (brazen_yuv_matrix)matrix,
                          full_range};
    return !PyErr_Occurred();
}

brazen_frame *bz_py_frames(PyObject *tuple, bz_arena *arena, int *count) {
    brazen_frame *frames = bz_py_room_for(tuple, sizeof *frames, arena, count);
    for (int i = 0; frames && i < *count; i++)
        if (!read_frame(PyTuple_GetItem(tuple, i), &frames[i])) return NULL;
    return frames;
}

// `user` takes a dtype and a shape, and gives an address.
static void *allocate(void *user, const brazen_tensor *result) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *tensor = PyErr_Occurred() ? NULL : bz_py_from_tensor(result);
    PyObject *address = tensor ? PyObject_CallFunctionObjArgs(user, PyTuple_GetItem(tensor, 1),
                                                              PyTuple_GetItem(tensor, 2), NULL)
                               : NULL;
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(tensor);
    PyGILState_Release(state);
    return memory;
}

static void destroy_prediction(void *prediction) { brazen_prediction_destroy(prediction); }

typedef struct {
    PyObject *capsule;
    brazen_predictor *predictor;
    brazen_predict_options options;
    int is_on_gpu;
} call;

// Takes over the prediction. One that is kept on the device gives (its tensors, itself).
static PyObject *hand_over(const call *c, brazen_prediction *prediction) {
    if (c->options.keep_on_device) {
        int count = 0;
        const brazen_tensor *tensors = brazen_prediction_results(prediction, &count);
        PyObject *described = bz_py_from_tensors(tensors, count);
        return Py_BuildValue("NN", described,
                             bz_py_wrap(prediction, "prediction", destroy_prediction, c->capsule));
    }
    void *held = NULL;
    bool is_taken = false;
    WITHOUT_GIL(held =
                    bz_py_hold_results(prediction, c->is_on_gpu, c->is_on_gpu ? 0 : 1, &is_taken));
    PyObject *results =
        bz_py_from_prediction(prediction, brazen_predictor_kind(c->predictor), held);
    bz_py_free_results(held);
    if (!is_taken) brazen_prediction_destroy(prediction);
    return results;
}

static PyObject *predict_frames(const call *c, const brazen_frame *frames, int frame_count,
                                const char *path, bz_arena *arena) {
    const int count = frame_count / brazen_predictor_frame_count(c->predictor);
    brazen_prediction **predictions = BZ_NEW(arena, brazen_prediction *, count + 1);
    if (!predictions) return PyErr_NoMemory();
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_predict_frames(c->predictor, frames, count, &c->options,
                                               predictions, &err));
    if (status != BRAZEN_OK && path) bz_write_error_prefix(&err, "'%s'", path);
    PyObject *all = bz_py_check(status, &err) ? PyTuple_New(count) : NULL;
    for (int i = 0; i < count; i++) {
        PyObject *results = all ? hand_over(c, predictions[i]) : NULL;
        if (!all) brazen_prediction_destroy(predictions[i]);
        if (!results || PyTuple_SetItem(all, i, results)) Py_CLEAR(all);
    }
    return all;
}

static brazen_status read_file(const brazen_predictor *predictor, const char *path, bz_frames *file,
                               brazen_frame **out, brazen_error *err) {
    const int count = brazen_predictor_frame_count(predictor);
    brazen_tensor *clip = NULL;
    BZ_TRY(bz_open_frames(path, file, err));
    if (file->is_video && count == 1)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it has several frames or pages, but the model takes a photo; "
                       "predict_many([path]) gives a result for each");
    BZ_TRY(bz_read_clip(file, predictor, &bz_py_reporter, &clip, err));
    *out = BZ_NEW(&file->arena, brazen_frame, count);
    if (!*out) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) (*out)[i] = bz_rgb_frame(&clip[i]);
    return BRAZEN_OK;
}

static PyObject *predict_file(const call *c, const char *path) {
    bz_frames file;
    brazen_frame *frames = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = read_file(c->predictor, path, &file, &frames, &err));
    if (status != BRAZEN_OK) bz_write_error_prefix(&err, "'%s'", path);
    const int count = brazen_predictor_frame_count(c->predictor);
    PyObject *results =
        bz_py_check(status, &err) ? predict_frames(c, frames, count, path, &file.arena) : NULL;
    bz_close_frames(&file);
    return results;
}

// Takes a path as bytes, or the frames of some photos, and gives the results of each.
static PyObject *predict(PyObject *self, PyObject *args) {
    (void)self;
    call c = {0};
    PyObject *input = NULL, *stream = NULL, *allocator = NULL;
    if (!PyArg_ParseTuple(args, "OOpOO", &c.capsule, &input, &c.is_on_gpu, &stream, &allocator) ||
        !read_predictor(c.capsule, &c.predictor))
        return NULL;
    c.options = (brazen_predict_options){PyLong_AsVoidPtr(stream), allocator != Py_None, allocate,
                                         allocator};
    if (PyBytes_Check(input)) {
        char *path = NULL;
        return PyBytes_AsStringAndSize(input, &path, NULL) ? NULL : predict_file(&c, path);
    }
    bz_arena arena = {0};
    int count = 0;
    const brazen_frame *frames = bz_py_frames(input, &arena, &count);
    PyObject *results = frames ? predict_frames(&c, frames, count, NULL, &arena) : NULL;
    bz_arena_free(&arena);
    return results;
}

static PyObject *prediction_label(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *capsule = NULL;
    long long index = 0;
    if (!PyArg_ParseTuple(args, "OL", &capsule, &index)) return NULL;
    const brazen_prediction *prediction = PyCapsule_GetPointer(capsule, "prediction");
    return prediction ? bz_py_from_text(brazen_prediction_label(prediction, index)) : NULL;
}

static PyObject *raise_for_predictor(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_predictor *predictor = NULL;
    if (!read_predictor(capsule, &predictor)) return NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_predictor_status(predictor, &err));
    return bz_py_none_or_error(status, &err);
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
                                        {"prediction_label", prediction_label, METH_VARARGS},
                                        {"raise_for_predictor", raise_for_predictor, METH_O},
                                        {"pick_frame", pick_frame, METH_VARARGS},
                                        {0}};
