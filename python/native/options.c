#include "options.h"

static bool unpack(PyObject *dict, const char *format, char **keywords, ...) {
    PyObject *nothing = PyTuple_New(0);
    va_list places;
    va_start(places, keywords);
    const bool ok =
        nothing && PyArg_VaParseTupleAndKeywords(nothing, dict, format, keywords, places);
    va_end(places);
    Py_XDECREF(nothing);
    return ok;
}

bool bz_py_model_options(PyObject *dict, brazen_model_options *out) {
    static char *keywords[] = {"family",           "weight_set",      "num_tokens",
                               "resolution_level", "onnx_compatible", NULL};
    int onnx_compatible = 0;
    *out = (brazen_model_options){.reporter = bz_py_reporter};
    const bool ok = unpack(dict, "|zziip:build", keywords, &out->family, &out->weight_set,
                           &out->num_tokens, &out->resolution_level, &onnx_compatible);
    out->onnx_compatible = onnx_compatible;
    return ok;
}

// Each plan is (tensors, width, height, batch).
static brazen_shapes *read_shapes(PyObject *tuple, bz_arena *arena, int *count) {
    brazen_shapes *plans = bz_py_room_for(tuple, sizeof *plans, arena, count);
    for (int i = 0; plans && i < *count; i++) {
        brazen_shapes *plan = &plans[i];
        PyObject *inputs = NULL;
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "Oiii", &inputs, &plan->width,
                              &plan->height, &plan->batch))
            return NULL;
        plan->inputs = bz_py_tensors(inputs, arena, &plan->input_count);
        if (!plan->inputs) return NULL;
    }
    return plans;
}

brazen_sample *bz_py_samples(PyObject *tuple, bz_arena *arena, int *count) {
    brazen_sample *samples = bz_py_room_for(tuple, sizeof *samples, arena, count);
    for (int i = 0; samples && i < *count; i++)
        if (!bz_py_sample(PyTuple_GetItem(tuple, i), arena, &samples[i])) return NULL;
    return samples;
}

bool bz_py_build_options(PyObject *dict, bz_arena *arena, bz_py_sample_source *source,
                         brazen_build_options *out) {
    static char *keywords[] = {"device",        "targets", "precision", "io_type",   "shapes",
                               "outputs",       "strip",   "on_demand", "threads",   "workspace",
                               "timing_cache",  "samples", "keep_fp32", "tolerance", "no_check",
                               "sample_reader", "recipe",  NULL};
    PyObject *targets = NULL, *shapes = NULL, *outputs = NULL, *samples = NULL, *keep_fp32 = NULL;
    PyObject *reader = NULL;
    int strip = 0, on_demand = 0, no_check = 0;
    Py_ssize_t workspace = 0;
    *out = (brazen_build_options){.reporter = bz_py_reporter};
    if (!unpack(dict, "|zOzzOOppinzOOdpOz:build", keywords, &out->device, &targets, &out->precision,
                &out->io_type, &shapes, &outputs, &strip, &on_demand, &out->threads, &workspace,
                &out->timing_cache, &samples, &keep_fp32, &out->tolerance, &no_check, &reader,
                &out->recipe))
        return false;
    out->strip = strip;
    out->on_demand = on_demand;
    out->no_check = no_check;
    out->workspace = (size_t)workspace;
    out->targets = bz_py_strings(targets, arena, &out->target_count);
    if (out->targets) out->outputs = bz_py_strings(outputs, arena, &out->output_count);
    if (out->outputs) out->keep_fp32 = bz_py_strings(keep_fp32, arena, &out->keep_fp32_count);
    if (out->keep_fp32) out->shapes = read_shapes(shapes, arena, &out->shapes_count);
    if (out->shapes) out->samples = bz_py_samples(samples, arena, &out->sample_count);
    return out->samples && bz_py_open_samples(reader, source, out);
}
