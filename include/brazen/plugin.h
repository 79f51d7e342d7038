// Custom ops (docs/plugins.md). A plugin is a shared library that defines `brazen_plugin_ops`. It
// needs this header, and links to nothing of Brazen's.
#ifndef BRAZEN_PLUGIN_H
#define BRAZEN_PLUGIN_H

#include <brazen/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

// One node of a custom op. All of it is Brazen's, and lasts for the call.
typedef struct {
    const brazen_tensor *inputs; // dense and on the host: F32 for any floats, else I64
    int input_count;
    brazen_tensor *outputs; // F32
    int output_count;
    const brazen_attr *attrs; // numbers, lists of numbers and strings
    int attr_count;
} brazen_op_call;

// Both functions may be called on any thread, several times at once, and must give the same result
// for the same call.
typedef struct {
    const char *name;       // "DOMAIN.OP" as in the ONNX file, or "OP" for the default domain
    const char *attributes; // the names of all that it takes, with spaces between; may be NULL
    // Checks the call and sets each output's shape. No tensor has `data` yet. Returns NULL, or a
    // lasting text that says what is wrong.
    const char *(*shapes)(const brazen_op_call *call);
    void (*run)(const brazen_op_call *call); // fills every output
    const char *cuda; // defines `compute`, which gives one element; NULL if it runs only on a CPU
    void *reserved[8];
} brazen_custom_op;

// What a plugin defines: its ops, ending with a zeroed one.
BRAZEN_API const brazen_custom_op *brazen_plugin_ops(void);

// These two are in libbrazen-runtime as well, and safe on any thread. An op serves the whole
// process from then on, so `op` and its texts must last. Adding the same one again does nothing.
BRAZEN_API brazen_status brazen_plugin_load(const char *path, brazen_error *err);
BRAZEN_API brazen_status brazen_op_register(const brazen_custom_op *op, brazen_error *err);

#ifdef __cplusplus
}
#endif
#endif
