// The builder API. A value is its address, and means something only while its graph lives.
#include "native.h"

#include <brazen/ports.h>

static void destroy_graph(void *graph) { brazen_graph_destroy(graph); }

static PyObject *create_graph(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    return bz_py_wrap(brazen_graph_create(), "graph", destroy_graph, NULL);
}

static PyObject *open_graph(PyObject *self, PyObject *args) {
    (void)self;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
    const brazen_model_options options = {.reporter = bz_py_reporter};
    brazen_graph *graph = NULL;
    brazen_error err;
    brazen_status status;
    WITHOUT_GIL(status = brazen_model_open(path, &options, &graph, &err));
    bz_py_check(status, &err);
    return bz_py_wrap(graph, "graph", destroy_graph, NULL);
}

// Gives the report as JSON.
static PyObject *graph_ports(PyObject *self, PyObject *capsule) {
    (void)self;
    brazen_graph *graph = NULL;
    if (!bz_py_graph(capsule, &graph)) return NULL;
    char *json = NULL;
    brazen_error err;
    const brazen_status status = brazen_graph_ports(graph, &json, &err);
    return bz_py_report_or_error(json, status, &err);
}

static PyObject *read_configs(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    const char *folder = NULL;
    if (!PyArg_ParseTuple(args, "O&y", bz_py_graph, &graph, &folder)) return NULL;
    brazen_error err;
    return bz_py_none_or_error(brazen_graph_read_configs(graph, folder, &err), &err);
}

static void leave_to_parent(void *graph) { (void)graph; }

static PyObject *create_subgraph(PyObject *self, PyObject *owner) {
    (void)self;
    brazen_graph *parent = NULL;
    if (!bz_py_graph(owner, &parent)) return NULL;
    return bz_py_wrap(brazen_subgraph(parent), "graph", leave_to_parent, owner);
}

static PyObject *value_or_error(const brazen_graph *graph, brazen_value *value) {
    brazen_error err;
    return bz_py_check(brazen_graph_status(graph, &err), &err) ? PyLong_FromVoidPtr(value) : NULL;
}

static int read_value(PyObject *address, void *out) {
    *(brazen_value **)out = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

static PyObject *add_input(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    brazen_tensor port;
    if (!PyArg_ParseTuple(args, "O&O&", bz_py_graph, &graph, bz_py_tensor, &port)) return NULL;
    return value_or_error(graph, brazen_input(graph, port.name, port.dtype, port.shape));
}

static PyObject *add_output(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    brazen_value *value = NULL;
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "O&sO&", bz_py_graph, &graph, &name, read_value, &value))
        return NULL;
    brazen_output(graph, name, value);
    return value_or_error(graph, value);
}

static void let_go(void *object) { Py_DECREF((PyObject *)object); }

// The graph borrows the tensor's memory, and so keeps its owner.
static PyObject *add_constant(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    brazen_tensor tensor;
    PyObject *owner = NULL;
    if (!PyArg_ParseTuple(args, "O&O&O", bz_py_graph, &graph, bz_py_tensor, &tensor, &owner))
        return NULL;
    brazen_graph_keep(graph, let_go, Py_NewRef(owner));
    return value_or_error(graph, brazen_constant_borrowed(graph, &tensor));
}

// A name with a string, a subgraph, or a tuple of ints or of floats.
static bool read_attribute(PyObject *pair, bz_arena *arena, brazen_attr *attr) {
    PyObject *value = NULL;
    if (!PyArg_ParseTuple(pair, "sO", &attr->name, &value)) return false;
    attr->kind = BRAZEN_ATTR_GRAPH;
    if (PyCapsule_CheckExact(value)) return bz_py_graph(value, &attr->graph);
    attr->kind = BRAZEN_ATTR_STRING;
    if (PyUnicode_Check(value)) return PyArg_Parse(value, "s", &attr->string);
    int64_t *ints = bz_py_room_for(value, sizeof *ints, arena, &attr->count);
    double *floats = ints ? bz_py_room_for(value, sizeof *floats, arena, &attr->count) : NULL;
    if (!floats) return false;
    const bool is_float = attr->count && PyFloat_Check(PyTuple_GetItem(value, 0));
    attr->kind = is_float ? BRAZEN_ATTR_FLOATS : BRAZEN_ATTR_INTS;
    attr->ints = ints;
    attr->floats = floats;
    for (int i = 0; i < attr->count && !PyErr_Occurred(); i++) {
        if (is_float) floats[i] = PyFloat_AsDouble(PyTuple_GetItem(value, i));
        else ints[i] = PyLong_AsLongLong(PyTuple_GetItem(value, i));
    }
    return !PyErr_Occurred();
}

static PyObject *read_and_add_node(PyObject *args, bz_arena *arena) {
    brazen_graph *graph = NULL;
    brazen_node node = {0};
    const char *module = NULL;
    PyObject *operands = NULL, *pairs = NULL;
    if (!PyArg_ParseTuple(args, "O&ssOOi", bz_py_graph, &graph, &module, &node.op, &operands,
                          &pairs, &node.output_count))
        return NULL;
    brazen_value **inputs = bz_py_room_for(operands, sizeof(void *), arena, &node.input_count);
    brazen_attr *attrs = bz_py_room_for(pairs, sizeof *attrs, arena, &node.attr_count);
    brazen_value **outputs = bz_alloc(arena, (size_t)node.output_count, sizeof(void *));
    if (!inputs || !attrs) return NULL;
    if (!outputs) return PyErr_NoMemory();
    for (int i = 0; i < node.input_count; i++)
        if (!read_value(PyTuple_GetItem(operands, i), &inputs[i])) return NULL;
    for (int i = 0; i < node.attr_count; i++)
        if (!read_attribute(PyTuple_GetItem(pairs, i), arena, &attrs[i])) return NULL;
    node.inputs = inputs;
    node.attrs = attrs;
    brazen_module(graph, "%s", module);
    brazen_add_node(graph, &node, outputs);
    PyObject *values = PyTuple_New(node.output_count);
    for (int i = 0; values && i < node.output_count; i++) {
        PyObject *value = value_or_error(graph, outputs[i]);
        if (!value || PyTuple_SetItem(values, i, value)) Py_CLEAR(values);
    }
    return values;
}

static PyObject *add_node(PyObject *self, PyObject *args) {
    (void)self;
    bz_arena arena = {0};
    PyObject *values = read_and_add_node(args, &arena);
    bz_arena_free(&arena);
    return values;
}

static PyObject *name_value(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    brazen_value *value = NULL;
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "O&O&s", bz_py_graph, &graph, read_value, &value, &name))
        return NULL;
    return value_or_error(graph, brazen_name(graph, value, name));
}

static PyObject *annotate(PyObject *self, PyObject *args) {
    (void)self;
    brazen_graph *graph = NULL;
    const char *key = NULL, *json = NULL;
    if (!PyArg_ParseTuple(args, "O&ss", bz_py_graph, &graph, &key, &json)) return NULL;
    brazen_graph_annotate(graph, key, json);
    return value_or_error(graph, NULL);
}

PyMethodDef bz_py_graph_functions[] = {
    {"create_graph", create_graph, METH_NOARGS},  {"add_input", add_input, METH_VARARGS},
    {"add_output", add_output, METH_VARARGS},     {"add_constant", add_constant, METH_VARARGS},
    {"add_node", add_node, METH_VARARGS},         {"name_value", name_value, METH_VARARGS},
    {"annotate", annotate, METH_VARARGS},         {"create_subgraph", create_subgraph, METH_O},
    {"open_graph", open_graph, METH_VARARGS},     {"graph_ports", graph_ports, METH_O},
    {"read_configs", read_configs, METH_VARARGS}, {0}};
