// The builder API.
#include "graph/source.h"

#include "base/json.h"
#include "base/number.h"
#include "base/shape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MOST_OUTPUTS 65536
#define DEEPEST_SUBGRAPH 32

struct bz_source_keeper {
    struct bz_source_keeper *next;
    void (*release)(void *);
    void *user;
};

// ---- Graphs and their errors ----

brazen_graph *brazen_graph_create(void) {
    brazen_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return NULL;
    graph->root = graph;
    graph->annotations = json_object();
    if (graph->annotations) return graph;
    free(graph);
    return NULL;
}

void brazen_graph_destroy(brazen_graph *graph) {
    if (!graph || graph->parent) return;
    for (const struct bz_source_keeper *keeper = graph->keepers; keeper; keeper = keeper->next)
        keeper->release(keeper->user);
    json_decref(graph->annotations);
    bz_arena_free(&graph->arena);
    free(graph);
}

brazen_status brazen_graph_status(const brazen_graph *graph, brazen_error *err) {
    if (!graph) return bz_out_of_memory(err);
    if (err && graph->root->status != BRAZEN_OK) *err = graph->root->error;
    return graph->root->status;
}

static bool failed(const brazen_graph *graph) { return !graph || graph->root->status != BRAZEN_OK; }

void brazen_graph_fail(brazen_graph *graph, brazen_status status, const char *format, ...) {
    if (failed(graph)) return;
    va_list arguments;
    va_start(arguments, format);
    bz_write_error_list(&graph->root->error, format, arguments);
    va_end(arguments);
    graph->root->status = status;
}

#define misuse(graph, ...) brazen_graph_fail(graph, BRAZEN_BAD_ARGUMENT, __VA_ARGS__)

// Passes on new memory, and records the lack of it.
static void *checked(brazen_graph *graph, void *memory) {
    if (!memory) brazen_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

static bz_arena *arena_of(brazen_graph *graph) { return &graph->root->arena; }

static void *copy_of(brazen_graph *graph, const void *data, size_t size) {
    return checked(graph, bz_copy(arena_of(graph), data, size));
}

static const char *copy_text(brazen_graph *graph, const char *text) {
    return copy_of(graph, text, strlen(text));
}

static bool can_change(brazen_graph *graph) {
    if (!failed(graph) && graph->is_attached)
        misuse(graph, "a subgraph cannot change once a node has taken it");
    return !failed(graph);
}

void brazen_graph_keep(brazen_graph *graph, void (*release)(void *), void *user) {
    if (!release) return;
    struct bz_source_keeper *keeper =
        graph ? checked(graph, BZ_NEW(arena_of(graph), struct bz_source_keeper, 1)) : NULL;
    if (!keeper) {
        release(user);
        return;
    }
    *keeper = (struct bz_source_keeper){graph->root->keepers, release, user};
    graph->root->keepers = keeper;
}

void bz_add_source_file(brazen_graph *graph, bz_bytes file) {
    bz_bytes *slot = checked(graph, BZ_PUSH(arena_of(graph), &graph->root->mappings));
    if (slot) *slot = file;
}

brazen_status bz_unless_source_changed(const brazen_graph *graph, brazen_status status,
                                       brazen_error *err) {
    for (int i = 0; graph && i < graph->root->mappings.count; i++)
        status = bz_unless_changed(graph->root->mappings.items[i], status, err);
    return status;
}

brazen_graph *brazen_subgraph(brazen_graph *parent) {
    if (!can_change(parent)) return NULL;
    int depth = 0;
    for (const brazen_graph *above = parent; above; above = above->parent) depth++;
    if (depth > DEEPEST_SUBGRAPH) {
        brazen_graph_fail(parent, BRAZEN_UNSUPPORTED, "subgraphs are nested more than %d deep",
                          DEEPEST_SUBGRAPH);
        return NULL;
    }
    brazen_graph *graph = checked(parent, BZ_NEW(arena_of(parent), brazen_graph, 1));
    if (!graph) return NULL;
    graph->root = parent->root;
    graph->parent = parent;
    return graph;
}

void brazen_module(brazen_graph *graph, const char *format, ...) {
    if (failed(graph)) return;
    va_list arguments;
    va_start(arguments, format);
    const char *name =
        format ? checked(graph, bz_format_list(arena_of(graph), format, arguments)) : NULL;
    va_end(arguments);
    graph->root->module = name && *name ? name : NULL;
}

void brazen_graph_annotate(brazen_graph *graph, const char *key, const char *json) {
    if (failed(graph)) return;
    if (!key || !json) {
        misuse(graph, "an annotation's key or value is NULL");
        return;
    }
    brazen_error error;
    json_t *value;
    const brazen_status status =
        bz_json_parse(json, strlen(json), JSON_DECODE_ANY, BRAZEN_BAD_ARGUMENT, &value, &error);
    if (status != BRAZEN_OK)
        brazen_graph_fail(graph, status, "the annotation '%s': %s", key, error.message);
    else if (json_object_set_new(graph->root->annotations, key, value) == 0) return;
    else if (errno == ENOMEM) brazen_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    else misuse(graph, "an annotation needs a key in UTF-8");
}

// ---- Names ----

static void take_name(brazen_graph *graph, brazen_value *value, const char *name) {
    bz_dict *names = &graph->root->names;
    while (name && bz_dict_get(names, name))
        name = checked(graph, bz_format(arena_of(graph), "%s_%d", name, value->id));
    if (!name) return;
    if ((value->name && !bz_dict_set(arena_of(graph), names, value->name, NULL)) ||
        !bz_dict_set(arena_of(graph), names, name, value))
        checked(graph, NULL);
    // A node that was given no name goes by its first output's.
    if (value->producer && value->producer->name == value->name) value->producer->name = name;
    value->name = name;
}

static bool is_input(const brazen_value *value) {
    return !value->producer && !value->tensor.data && !value->scope->parent;
}

static void name_value(brazen_graph *graph, brazen_value *value, const char *name) {
    brazen_value *holder = bz_dict_get(&graph->root->names, name);
    if (holder && holder != value && is_input(value) && is_input(holder))
        misuse(graph, "two inputs are named '%s'", name);
    else if (holder && holder != value && (!holder->was_named || is_input(value)))
        take_name(graph, holder, name);
    if (holder != value) take_name(graph, value, copy_text(graph, name));
    value->was_named = true;
}

static bool check_scope(brazen_graph *graph, const brazen_value *value) {
    for (const brazen_graph *scope = graph; scope; scope = scope->parent)
        if (scope == value->scope) return true;
    brazen_graph_fail(graph, BRAZEN_BAD_MODEL, "'%s' belongs to another graph or branch",
                      value->name);
    return false;
}

brazen_value *brazen_name(brazen_graph *graph, brazen_value *value, const char *name) {
    if (failed(graph)) return NULL;
    if (!value || !name || !*name) misuse(graph, "brazen_name needs a value and a name");
    else if (value->scope->root == graph->root) name_value(graph, value, name);
    else check_scope(graph, value);
    return failed(graph) ? NULL : value;
}

// ---- Values ----

static brazen_value *new_value(brazen_graph *scope, const char *kind, bz_source_node *producer) {
    brazen_graph *root = scope->root;
    brazen_value *value = checked(root, BZ_NEW(&root->arena, brazen_value, 1));
    brazen_value **slot = value ? checked(root, BZ_PUSH(&root->arena, &root->values)) : NULL;
    if (!slot) return NULL;
    *slot = value;
    *value = (brazen_value){.id = root->values.count - 1, .producer = producer, .scope = scope};
    const char *name = root->module ? bz_format(&root->arena, "%s/%s", root->module, kind)
                                    : bz_strdup(&root->arena, kind);
    take_name(root, value, checked(root, (void *)name));
    return failed(root) ? NULL : value;
}

static bool check_type(brazen_graph *graph, const char *what, const brazen_tensor *tensor) {
    const char *name = tensor->name ? tensor->name : "";
    brazen_error error;
    const brazen_status status = bz_check_shape(tensor->shape, &error);
    if (status != BRAZEN_OK)
        brazen_graph_fail(graph, status, "%s '%s': %s", what, name, error.message);
    if (brazen_dtype_size(tensor->dtype) == 0)
        misuse(graph, "%s '%s' has no element type", what, name);
    return !failed(graph);
}

static bool check_data(brazen_graph *graph, const brazen_tensor *tensor) {
    if (!tensor) misuse(graph, "a constant's tensor is NULL");
    if (!tensor || failed(graph) || !check_type(graph, "constant", tensor)) return false;
    if (tensor->memory != BRAZEN_HOST || (!tensor->data && brazen_tensor_bytes(tensor) > 0))
        misuse(graph, "constant '%s' needs its elements in host memory",
               tensor->name ? tensor->name : "");
    return !failed(graph);
}

brazen_value *brazen_input(brazen_graph *graph, const char *name, brazen_dtype dtype,
                           brazen_shape shape) {
    if (!name || !*name) misuse(graph, "an input needs a name");
    if (!can_change(graph) || !name) return NULL;
    brazen_tensor smallest = {name, dtype, shape};
    for (int axis = 0; axis < BRAZEN_MAX_RANK; axis++)
        if (shape.dims[axis] == -1) smallest.shape.dims[axis] = 1;
    brazen_value *value =
        check_type(graph, "input", &smallest) ? new_value(graph, "Input", NULL) : NULL;
    brazen_value **slot = value ? checked(graph, BZ_PUSH(arena_of(graph), &graph->inputs)) : NULL;
    if (!slot) return NULL;
    *slot = value;
    name_value(graph, value, name);
    value->tensor = (brazen_tensor){value->name, dtype, shape};
    return failed(graph) ? NULL : value;
}

void brazen_output(brazen_graph *graph, const char *name, brazen_value *value) {
    if (!value) misuse(graph, "output '%s' has no value", name ? name : "");
    if (!can_change(graph) || !value || !check_scope(graph, value)) return;
    name = name && *name ? copy_text(graph, name) : value->name;
    for (int i = 0; name && !graph->parent && i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0)
            brazen_graph_fail(graph, BRAZEN_BAD_MODEL, "two outputs are named '%s'", name);
    if (failed(graph)) return;
    bz_source_output *output = checked(graph, BZ_PUSH(arena_of(graph), &graph->outputs));
    if (output) *output = (bz_source_output){name, value};
}

brazen_value *brazen_constant_borrowed(brazen_graph *graph, const brazen_tensor *tensor) {
    brazen_value *value = check_data(graph, tensor) ? new_value(graph->root, "Const", NULL) : NULL;
    if (!value) return NULL;
    value->tensor = *tensor;
    if (!tensor->data) value->tensor.data = "";
    if (tensor->name && *tensor->name) name_value(graph, value, tensor->name);
    value->tensor.name = value->name;
    return failed(graph) ? NULL : value;
}

brazen_value *brazen_constant(brazen_graph *graph, const brazen_tensor *tensor) {
    if (!check_data(graph, tensor)) return NULL;
    brazen_tensor copy = *tensor;
    copy.data = copy_of(graph, tensor->data, brazen_tensor_bytes(tensor));
    return brazen_constant_borrowed(graph, &copy);
}

brazen_value *brazen_scalar(brazen_graph *graph, brazen_dtype dtype, double number) {
    int64_t element = 0;
    bz_store_float(dtype, &element, 0, number);
    return brazen_constant(graph, &(brazen_tensor){.dtype = dtype, .data = &element});
}

brazen_value *brazen_ints(brazen_graph *graph, const int64_t *numbers, int count) {
    return brazen_constant(graph,
                           &(brazen_tensor){NULL, BRAZEN_I64, {1, {count}}, (void *)numbers});
}

// ---- Nodes ----

const brazen_value *bz_find_source_value(const brazen_graph *graph, const char *name) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0) return graph->outputs.items[i].value;
    return bz_dict_get(&graph->names, name);
}

const brazen_attr *bz_find_attr(const bz_source_node *node, const char *name) {
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0) return &node->attrs[i];
    return NULL;
}

static const brazen_tensor *copy_tensor(brazen_graph *graph, const brazen_tensor *tensor) {
    if (!check_data(graph, tensor)) return NULL;
    const brazen_tensor copy = {NULL, tensor->dtype, tensor->shape,
                                copy_of(graph, tensor->data, brazen_tensor_bytes(tensor))};
    return copy_of(graph, &copy, sizeof copy);
}

static brazen_attr copy_attr(brazen_graph *graph, const brazen_attr *from) {
    brazen_attr to = {.name = copy_text(graph, from->name), .kind = from->kind};
    const bool is_list = from->kind == BRAZEN_ATTR_INTS || from->kind == BRAZEN_ATTR_FLOATS;
    const void *numbers = from->kind == BRAZEN_ATTR_INTS ? (const void *)from->ints : from->floats;
    if (is_list && from->count >= 0 && (numbers || from->count == 0)) {
        to.count = from->count;
        numbers = copy_of(graph, numbers, (size_t)to.count * sizeof(int64_t));
        if (from->kind == BRAZEN_ATTR_INTS) to.ints = numbers;
        else to.floats = numbers;
    } else if (from->kind == BRAZEN_ATTR_STRING && from->string) {
        to.string = copy_text(graph, from->string);
    } else if (from->kind == BRAZEN_ATTR_TENSOR && from->tensor) {
        to.tensor = copy_tensor(graph, from->tensor);
    } else if (from->kind == BRAZEN_ATTR_GRAPH && from->graph) {
        to.graph = from->graph;
        if (to.graph->parent != graph || to.graph->is_attached)
            misuse(graph, "attribute '%s' needs a subgraph of its own, from this graph",
                   from->name);
        else to.graph->is_attached = true;
    } else {
        misuse(graph, "attribute '%s' lacks the contents that its kind calls for", from->name);
    }
    return to;
}

static void copy_attrs(brazen_graph *graph, const brazen_node *from, bz_source_node *node) {
    brazen_attr *attrs = checked(graph, BZ_NEW(arena_of(graph), brazen_attr, from->attr_count));
    node->attrs = attrs;
    for (int i = 0; attrs && i < from->attr_count && !failed(graph); i++) {
        const brazen_attr *attr = &from->attrs[i];
        if (!attr->name || !*attr->name) misuse(graph, "an attribute has no name");
        else if (bz_find_attr(node, attr->name))
            brazen_graph_fail(graph, BRAZEN_BAD_MODEL, "attribute '%s' is given twice", attr->name);
        else attrs[node->attr_count++] = copy_attr(graph, attr);
    }
}

static bool is_array(const void *items, int count) { return count == 0 || (count > 0 && items); }

static bz_source_node *copy_node(brazen_graph *graph, const brazen_node *from) {
    if (!is_array(from->inputs, from->input_count) || !is_array(from->attrs, from->attr_count) ||
        from->output_count < 0 || from->output_count > MOST_OUTPUTS) {
        misuse(graph, "its count of inputs, attributes or outputs is wrong");
        return NULL;
    }
    bz_source_node *node = checked(graph, BZ_NEW(arena_of(graph), bz_source_node, 1));
    if (!node) return NULL;
    node->op = copy_text(graph, from->op);
    node->name = from->name && *from->name ? copy_text(graph, from->name) : NULL;
    node->module = graph->root->module;
    node->in_count = from->input_count;
    node->in = copy_of(graph, from->inputs, (size_t)node->in_count * sizeof(brazen_value *));
    for (int i = 0; i < from->input_count; i++)
        if (from->inputs[i]) check_scope(graph, from->inputs[i]);
    copy_attrs(graph, from, node);
    node->out_count = from->output_count ? from->output_count : 1;
    node->out = checked(graph, BZ_NEW(arena_of(graph), brazen_value *, node->out_count));
    for (int i = 0; node->out && i < node->out_count && !failed(graph); i++)
        node->out[i] = new_value(graph, from->op, node);
    return failed(graph) ? NULL : node;
}

brazen_value *brazen_add_node(brazen_graph *graph, const brazen_node *node,
                              brazen_value **outputs) {
    for (int i = 0; outputs && node && i < bz_max(node->output_count, 1); i++) outputs[i] = NULL;
    if (!node || !node->op || !*node->op) {
        misuse(graph, "a node needs an op");
        return NULL;
    }
    if (!can_change(graph)) return NULL;
    bz_source_node *added = copy_node(graph, node);
    bz_source_node **slot = added ? checked(graph, BZ_PUSH(arena_of(graph), &graph->nodes)) : NULL;
    if (!slot) {
        bz_write_error_prefix(&graph->root->error, "node '%s' (%s)",
                              node->name ? node->name : node->op, node->op);
        return NULL;
    }
    *slot = added;
    if (outputs) memcpy(outputs, added->out, (size_t)added->out_count * sizeof(brazen_value *));
    return added->out[0];
}
