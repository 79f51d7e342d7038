// Defining a network. Ops, their inputs and their attributes are those of ONNX's newest opset
// (docs/ops.md). Shapes are not needed here: they are inferred when an engine is built.
//
// Errors are sticky. After the first one every call returns NULL, so write the whole network and
// then ask brazen_graph_status once. A graph belongs to one thread at a time, and owns its values.
#ifndef BRAZEN_GRAPH_H
#define BRAZEN_GRAPH_H

#include <brazen/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct brazen_graph brazen_graph;
typedef struct brazen_value brazen_value;

BRAZEN_API brazen_graph *brazen_graph_create(void); // NULL when out of memory, which is sticky too
BRAZEN_API void brazen_graph_destroy(brazen_graph *graph);
BRAZEN_API brazen_status brazen_graph_status(const brazen_graph *graph, brazen_error *err);
// Records the caller's own error, unless there already is one.
BRAZEN_API void brazen_graph_fail(brazen_graph *graph, brazen_status status, const char *format,
                                  ...) __attribute__((format(printf, 3, 4)));
// Calls `release(user)` when the graph is destroyed: for the memory behind borrowed constants.
// It is called even after an error, and at once if it cannot be recorded.
BRAZEN_API void brazen_graph_keep(brazen_graph *graph, void (*release)(void *), void *user);

// A size of -1 may vary between plans.
BRAZEN_API brazen_value *brazen_input(brazen_graph *graph, const char *name, brazen_dtype dtype,
                                      brazen_shape shape);
BRAZEN_API void brazen_output(brazen_graph *graph, const char *name, brazen_value *value);

// Constants take the tensor's name, if it has one. A borrowed one must outlive the graph.
BRAZEN_API brazen_value *brazen_constant(brazen_graph *graph, const brazen_tensor *tensor);
BRAZEN_API brazen_value *brazen_constant_borrowed(brazen_graph *graph, const brazen_tensor *tensor);
BRAZEN_API brazen_value *brazen_scalar(brazen_graph *graph, brazen_dtype dtype, double number);
BRAZEN_API brazen_value *brazen_ints(brazen_graph *graph, const int64_t *numbers, int count);

typedef enum {
    BRAZEN_ATTR_INTS = 1,
    BRAZEN_ATTR_FLOATS,
    BRAZEN_ATTR_STRING,
    BRAZEN_ATTR_TENSOR,
    BRAZEN_ATTR_GRAPH,
} brazen_attr_kind;

// A single number is a list of one. An element type (Cast's `to`) is a string such as "f32".
typedef struct {
    const char *name;
    brazen_attr_kind kind;
    int count;
    const int64_t *ints;
    const double *floats;
    const char *string;
    const brazen_tensor *tensor;
    brazen_graph *graph; // from brazen_subgraph
} brazen_attr;

typedef struct {
    const char *op;
    const char *name;            // for messages; may be NULL
    brazen_value *const *inputs; // NULL for an optional input that is left out
    int input_count;
    const brazen_attr *attrs;
    int attr_count;
    int output_count; // 0 means 1
} brazen_node;

// Adds a node, copying all it is given. Returns its first output, and stores every output in
// `outputs` unless that is NULL.
BRAZEN_API brazen_value *brazen_add_node(brazen_graph *graph, const brazen_node *node,
                                         brazen_value **outputs);
// A branch of If, or the body of Loop or Scan. It may use the values of `parent`, which owns it and
// shares its errors. A body's inputs take the types and shapes that its node passes them.
BRAZEN_API brazen_graph *brazen_subgraph(brazen_graph *parent);

// Names a value, so that `--outputs` and comparisons can refer to it. A name that is taken
// gets a number after it. Returns `value`.
BRAZEN_API brazen_value *brazen_name(brazen_graph *graph, brazen_value *value, const char *name);
// Says which PyTorch module the following nodes come from, such as "blocks.3.attn.qkv". An
// empty name means none.
BRAZEN_API void brazen_module(brazen_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Attaches a JSON value that engines keep under `key` (docs/engine-format.md lists the keys).
BRAZEN_API void brazen_graph_annotate(brazen_graph *graph, const char *key, const char *json);

// Shorthands for C:
//     y = BRAZEN_OP(graph, "Relu", x);
//     y = BRAZEN_OP_WITH(graph, "Conv", (x, w), BRAZEN_INTS("strides", 2, 2));
#define BRAZEN_LIST(type, ...) ((type[]){__VA_ARGS__})
#define BRAZEN_LENGTH(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define BRAZEN_UNPACK(...) __VA_ARGS__
#define BRAZEN_SHAPE(...) ((brazen_shape){BRAZEN_LENGTH(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define BRAZEN_INT_LIST(graph, ...)                                                                \
    brazen_ints(graph, BRAZEN_LIST(int64_t, __VA_ARGS__), BRAZEN_LENGTH(int64_t, __VA_ARGS__))
#define BRAZEN_INTS(key, ...)                                                                      \
    {                                                                                              \
        .name = (key), .kind = BRAZEN_ATTR_INTS, .count = BRAZEN_LENGTH(int64_t, __VA_ARGS__),     \
        .ints = BRAZEN_LIST(int64_t, __VA_ARGS__)                                                  \
    }
#define BRAZEN_FLOATS(key, ...)                                                                    \
    {                                                                                              \
        .name = (key), .kind = BRAZEN_ATTR_FLOATS, .count = BRAZEN_LENGTH(double, __VA_ARGS__),    \
        .floats = BRAZEN_LIST(double, __VA_ARGS__)                                                 \
    }
#define BRAZEN_STRING(key, text)                                                                   \
    { .name = (key), .kind = BRAZEN_ATTR_STRING, .string = (text) }
#define BRAZEN_OP(graph, op_name, ...)                                                             \
    brazen_add_node(graph,                                                                         \
                    &(brazen_node){.op = (op_name),                                                \
                                   .inputs = BRAZEN_LIST(brazen_value *, __VA_ARGS__),             \
                                   .input_count = BRAZEN_LENGTH(void *, __VA_ARGS__)},             \
                    NULL)
#define BRAZEN_OP_WITH(graph, op_name, operands, ...)                                              \
    brazen_add_node(graph,                                                                         \
                    &(brazen_node){.op = (op_name),                                                \
                                   .inputs = BRAZEN_LIST(brazen_value *, BRAZEN_UNPACK operands),  \
                                   .input_count = BRAZEN_LENGTH(void *, BRAZEN_UNPACK operands),   \
                                   .attrs = BRAZEN_LIST(brazen_attr, __VA_ARGS__),                 \
                                   .attr_count = BRAZEN_LENGTH(brazen_attr, __VA_ARGS__)},         \
                    NULL)

#ifdef __cplusplus
}
#endif
#endif
