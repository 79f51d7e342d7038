#include "models/weights.h"

#include "base/json.h"
#include "base/number.h"
#include "base/shape.h"
#include "base/words.h"
#include "graph/source.h"

#include <fnmatch.h>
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

void bz_close_net(bz_net *net) {
    json_decref(net->config);
    json_decref(net->processor);
    bz_arena_free(&net->arena);
}

void bz_annotate(bz_net *net, const char *key, json_t *value) {
    if (bz_net_failed(net)) json_decref(value);
    else if (json_object_set_new(net->graph->annotations, key, value) != 0)
        bz_net_checked(net, NULL);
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
    if (!text || bz_net_failed(net)) return;
    bz_note(&net->options->reporter, "warning: %s", text);
    json_t *earlier = json_incref(json_object_get(net->graph->annotations, "warnings"));
    bz_annotate(net, "warnings",
                bz_json_append(earlier ? earlier : json_array(), bz_json_text(text)));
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
        if (!bz_dict_set(&net->arena, &net->by_key, entry->key, entry)) bz_net_checked(net, NULL);
    }
}

bool bz_has_weight(const bz_net *net, const char *key) { return bz_dict_get(&net->by_key, key); }

static weight *find(bz_net *net, const char *key) {
    weight *entry = bz_dict_get(&net->by_key, key);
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

const bz_stored_module *bz_next_module(bz_net *net, int *index, const char **name) {
    while (*index < net->checkpoint->modules.count) {
        const bz_stored_module *module = &net->checkpoint->modules.items[(*index)++];
        const char *dotted = bz_without_compile_marks(
            net, bz_key(net, "%s%s", module->name, *module->name ? "." : ""));
        if (!starts_with(dotted, net->prefix)) continue;
        dotted += strlen(net->prefix);
        *name = bz_key(net, "%.*s", (int)strlen(dotted) - (*dotted != '\0'), dotted);
        return module;
    }
    return NULL;
}

bool bz_lists_modules_as(bz_net *net, const char *pattern, const char *landmark) {
    bool has_landmark = false;
    const char *name;
    for (int index = 0; bz_next_module(net, &index, &name);) {
        if (*name && fnmatch(pattern, name, FNM_EXTMATCH) != 0) return false;
        has_landmark |= strcmp(name, landmark) == 0;
    }
    return has_landmark;
}

static bool ends_in(const char *key, const char *names) {
    const char *dot = strrchr(key, '.');
    return bz_has_word(names, dot ? dot + 1 : key);
}

// Whether the network uses any tensor of the top-level module that `key` is in.
static bool is_in_used_module(const bz_net *net, const char *key) {
    const size_t length = strcspn(key, ".") + 1;
    for (int i = 0; i < net->weights.count; i++) {
        const weight *entry = net->weights.items[i];
        if (entry->expected && strncmp(entry->key, key, length) == 0) return true;
    }
    return false;
}

typedef struct {
    const char *names;
    int count;
} tensor_list;

static void add_to_list(bz_net *net, tensor_list *list, const weight *entry) {
    if (list->count++ >= UNEXPECTED_SHOWN) return;
    list->names =
        bz_key(net, "%s%s'%.80s'", list->names, *list->names ? ", " : "", entry->stored->name);
}

static const char *list_text(bz_net *net, tensor_list list) {
    if (list.count <= UNEXPECTED_SHOWN) return list.names;
    return bz_key(net, "%s and %d more", list.names, list.count - UNEXPECTED_SHOWN);
}

int64_t bz_account_for_weights(bz_net *net) {
    // PyTorch does not count buffers as parameters. Profilers leave counters behind.
    static const char buffers[] =
        "running_mean running_var num_batches_tracked image_mean image_std position_ids";
    static const char counters[] = "total_ops total_params";
    int64_t parameters = 0;
    tensor_list inside = {""}, beside = {""}, outside = {""};
    for (int i = 0; i < net->weights.count; i++) {
        const weight *entry = net->weights.items[i];
        if (entry->expected) {
            if (!ends_in(entry->key, buffers)) parameters += bz_elements(entry->stored->shape);
        } else if (!entry->key) {
            add_to_list(net, &outside, entry);
        } else if (!ends_in(entry->key, counters)) {
            // A user who names the family takes that part alone.
            add_to_list(net,
                        is_in_used_module(net, entry->key) ? &inside
                        : net->options->family             ? &outside
                                                           : &beside,
                        entry);
        }
    }
    if (inside.count || beside.count)
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it has tensors that the built-in model would leave unused, so it is "
                          "another network: %s. Use brazen.compile or ONNX%s",
                          list_text(net, inside.count ? inside : beside),
                          inside.count ? "" : ", or take the rest alone with `family`");
    if (outside.count)
        bz_warn(net, "'%s' has tensors outside the network, which are not used: %s", net->title,
                list_text(net, outside));
    return parameters;
}
