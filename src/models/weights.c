#include "models/weights.h"

#include "base/number.h"
#include "base/shape.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MODULES = 1024, UNEXPECTED_SHOWN = 4 };

typedef struct bz_weight {
    const bz_stored_tensor *stored;
    const char *key; // NULL for a tensor outside the prefix
    bool expected;
} weight;

bool bz_net_failed(const bz_net *net) { return brazen_graph_status(net->graph, NULL) != BRAZEN_OK; }

void *bz_net_checked(bz_net *net, void *memory) {
    if (!memory) brazen_graph_fail(net->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

const char *bz_key(bz_net *net, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = bz_net_checked(net, bz_format_list(&net->arena, format, arguments));
    va_end(arguments);
    return text ? text : "";
}

void bz_warn(bz_net *net, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = bz_net_checked(net, bz_format_list(&net->arena, format, arguments));
    va_end(arguments);
    if (!text) return;
    bz_note(&net->options->reporter, "warning: %s", text);
    for (char *c = text; *c; c++) // a file's names need not even be UTF-8
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\') *c = '?';
    net->warnings = net->warnings ? bz_key(net, "%s, \"%s\"", net->warnings, text)
                                  : bz_key(net, "\"%s\"", text);
    brazen_graph_annotate(net->graph, "warnings", bz_key(net, "[%s]", net->warnings));
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *bz_without_compile_marks(bz_net *net, const char *key) {
    static const char mark[] = "_orig_mod.";
    for (const char *at; (at = strstr(key, mark));)
        key = bz_key(net, "%.*s%s", (int)(at - key), key, at + sizeof mark - 1);
    return key;
}

void bz_choose_weights(bz_net *net, const char *group, const char *prefix) {
    net->prefix = *group ? bz_key(net, "%s.%s", group, prefix) : prefix;
    for (int i = 0; i < net->checkpoint->tensors.count && !bz_net_failed(net); i++) {
        const bz_stored_tensor *stored = &net->checkpoint->tensors.items[i];
        if (strcmp(stored->group, group) != 0) continue;
        weight *entry = bz_net_checked(net, BZ_NEW(&net->arena, weight, 1));
        weight **slot = entry ? bz_net_checked(net, BZ_PUSH(&net->arena, &net->weights)) : NULL;
        if (!slot) return;
        *slot = entry;
        entry->stored = stored;
        const char *key = bz_without_compile_marks(net, stored->key);
        if (!starts_with(key, prefix)) continue;
        entry->key = key + strlen(prefix);
        if (bz_has_weight(net, entry->key))
            bz_refuse(net, "tensor '%s' is there twice", stored->name);
        if (!bz_table_set(&net->arena, &net->by_key, entry->key, entry)) bz_net_checked(net, NULL);
    }
}

bool bz_has_weight(const bz_net *net, const char *key) { return bz_table_get(&net->by_key, key); }

static weight *find(bz_net *net, const char *key) {
    weight *entry = bz_table_get(&net->by_key, key);
    if (!entry) bz_refuse(net, "tensor '%s%s' is missing", net->prefix, key);
    return bz_net_failed(net) ? NULL : entry;
}

int64_t bz_weight_size(bz_net *net, const char *key, int axis) {
    const weight *entry = find(net, key);
    if (!entry) return 1;
    const brazen_shape shape = entry->stored->shape;
    if (axis < 0) axis += shape.rank;
    if (axis >= 0 && axis < shape.rank && bz_elements(shape) > 0 && shape.dims[axis] < INT32_MAX)
        return shape.dims[axis];
    bz_refuse(net, "tensor '%s' cannot have the shape %s", entry->stored->name,
              bz_shape_text(shape).text);
    return 1;
}

int bz_count_modules(const bz_net *net, const char *list) {
    const size_t length = strlen(list);
    int count = 0;
    for (int i = 0; i < net->weights.count; i++) {
        const char *key = net->weights.items[i]->key;
        if (!key || !starts_with(key, list) || key[length] != '.') continue;
        char *end;
        const long index = strtol(key + length + 1, &end, 10);
        if (*end == '.' && index >= count && index < MAX_MODULES) count = (int)index + 1;
    }
    return count;
}

static bool read_tensor(bz_net *net, const char *key, brazen_shape shape, brazen_tensor *out) {
    weight *entry = find(net, key);
    if (!entry) return false;
    const bz_stored_tensor *stored = entry->stored;
    entry->expected = true;
    if (!bz_same_shape(stored->shape, shape))
        bz_refuse(net, "tensor '%s' has the shape %s, expected %s", stored->name,
                  bz_shape_text(stored->shape).text, bz_shape_text(shape).text);
    else if (!bz_is_float(stored->dtype))
        bz_refuse(net, "tensor '%s' has the type %s, expected FP32, FP16, BF16 or FP64",
                  stored->name, stored->type_name);
    if (bz_net_failed(net)) return false;
    brazen_error error;
    const brazen_status status = bz_checkpoint_read(net->checkpoint, stored, out, &error);
    if (status != BRAZEN_OK) brazen_graph_fail(net->graph, status, "%s", error.message);
    return status == BRAZEN_OK;
}

brazen_value *bz_weight(bz_net *net, const char *key, brazen_shape shape) {
    brazen_tensor tensor;
    if (!read_tensor(net, key, shape, &tensor)) return NULL;
    tensor.name = key;
    brazen_value *value = brazen_constant_borrowed(net->graph, &tensor);
    if (tensor.dtype == BRAZEN_F32) return value;
    return BRAZEN_OP_WITH(net->graph, "Cast", (value), BRAZEN_STRING("to", "f32"));
}

void bz_read_weight(bz_net *net, const char *key, brazen_shape shape, double *numbers) {
    brazen_tensor tensor;
    const bool found = read_tensor(net, key, shape, &tensor);
    for (int64_t i = 0; i < bz_elements(shape); i++)
        numbers[i] = found ? bz_load_float(tensor.dtype, tensor.data, i) : 1;
}

void bz_skip_weights(bz_net *net, const char *prefix) {
    for (int i = 0; i < net->weights.count; i++) {
        weight *entry = net->weights.items[i];
        entry->expected |= entry->key && starts_with(entry->key, prefix);
    }
}

// PyTorch does not count buffers as parameters.
static bool is_buffer(const char *key) {
    static const char *const names[] = {".running_mean", ".running_var", ".num_batches_tracked",
                                        ".image_mean", ".image_std"};
    const char *last = strrchr(key, '.');
    for (int i = 0; last && i < BZ_COUNT(names); i++)
        if (strcmp(last, names[i]) == 0) return true;
    return false;
}

int64_t bz_account_for_weights(bz_net *net) {
    int64_t parameters = 0;
    int unexpected = 0;
    const char *names = "";
    for (int i = 0; i < net->weights.count; i++) {
        const weight *entry = net->weights.items[i];
        if (entry->expected) {
            if (!is_buffer(entry->key)) parameters += bz_elements(entry->stored->shape);
        } else if (unexpected++ < UNEXPECTED_SHOWN) {
            names = bz_key(net, "%s%s'%.80s'", names, *names ? ", " : "", entry->stored->name);
        }
    }
    if (unexpected > UNEXPECTED_SHOWN)
        names = bz_key(net, "%s and %d more", names, unexpected - UNEXPECTED_SHOWN);
    if (unexpected)
        bz_warn(net,
                "'%s' has unexpected tensors, which are not used: %s. If its model needs "
                "them, the results will be wrong; export it to ONNX instead",
                net->title, names);
    return parameters;
}
