#include "compare/pairing.h"

#include <string.h>

typedef struct {
    bz_dict results;               // from a module, to the last value computed inside it
    BZ_LIST(const char *) modules; // with those that only contain others
} module_index;

static bool index_module(module_index *index, bz_arena *arena, const char *module, size_t length,
                         brazen_value *result) {
    const char *name = bz_copy(arena, module, length);
    if (!name) return false;
    if (!bz_dict_get(&index->results, name)) {
        const char **slot = BZ_PUSH(arena, &index->modules);
        if (!slot) return false;
        *slot = name;
    }
    return bz_dict_set(arena, &index->results, name, result);
}

// The length of the start, such as "model.", that wrapping a model for export gives every module.
static size_t wrapper_length(const brazen_graph *graph) {
    const char *longest = "";
    for (int n = 0; n < graph->nodes.count; n++) {
        const char *module = graph->nodes.items[n]->module;
        if (module && strlen(module) > strlen(longest)) longest = module;
    }
    size_t length = strlen(longest);
    for (int n = 0; n < graph->nodes.count; n++) {
        const char *module = graph->nodes.items[n]->module;
        size_t same = 0;
        while (module && module[same] && module[same] == longest[same]) same++;
        if (module && module[same] && same < length) length = same;
    }
    while (length && longest[length - 1] != '.') length--;
    return length;
}

// Outer modules come before those inside them. That matters, as an export folds a BatchNorm into
// its convolution, after which only the module around both means the same in the two models.
static bool index_modules(const brazen_graph *graph, bool unwraps, bz_arena *arena,
                          module_index *index) {
    const size_t skipped = graph && unwraps ? wrapper_length(graph) : 0;
    for (int n = 0; graph && n < graph->nodes.count; n++) {
        const bz_source_node *node = graph->nodes.items[n];
        if (!node->module || strlen(node->module) <= skipped || !node->out[0]) continue;
        for (const char *module = node->module + skipped, *end = module; *end;) {
            end += 1 + strcspn(end + 1, ".");
            if (!index_module(index, arena, module, (size_t)(end - module), node->out[0]))
                return false;
        }
    }
    return true;
}

bool bz_pair_with_plan(bz_layers *layers, const brazen_graph *source, const bz_plan *other_plan,
                       const brazen_graph *other, bz_arena *arena) {
    // Exporters number their values, so a name alone may mean two things in two files.
    for (int i = 0; i < other_plan->mark_count; i++) {
        const bz_plan_mark *partner = &other_plan->marks[i];
        const bz_plan_mark *own = bz_dict_get(&layers->own_mark, partner->name);
        const bool is_output = other_plan->buffers[partner->buffer].home == BZ_IN_OUTPUT;
        if (own && (is_output || strcmp(own->module, partner->module) == 0))
            bz_pair_layer(layers, partner->name, partner);
    }
    if (source == other) return true;
    module_index own = {0}, others = {0};
    bz_dict marks = {0};
    if (!index_modules(source, true, arena, &own) || !index_modules(other, true, arena, &others) ||
        !bz_index_marks(other_plan, arena, &marks))
        return false;
    for (int i = 0; i < own.modules.count; i++) {
        const brazen_value *value = bz_dict_get(&own.results, own.modules.items[i]);
        const brazen_value *partner = bz_dict_get(&others.results, own.modules.items[i]);
        if (partner) bz_pair_layer(layers, value->name, bz_dict_get(&marks, partner->name));
    }
    return true;
}

static brazen_shape without_ones(brazen_shape shape) {
    brazen_shape short_shape = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != 1) short_shape.dims[short_shape.rank++] = shape.dims[axis];
    return short_shape;
}

bool bz_same_shape_but_for_ones(brazen_shape a, brazen_shape b) {
    return bz_same_shape(without_ones(a), without_ones(b));
}

bool bz_pair_with_tensors(bz_layers *layers, const brazen_graph *source,
                          const brazen_tensor *tensors, int count, bool *is_paired,
                          bz_arena *arena) {
    module_index index = {0};
    if (!index_modules(source, true, arena, &index) || !index_modules(source, false, arena, &index))
        return false;
    for (int i = 0; i < count; i++) {
        const char *name = tensors[i].name;
        const brazen_value *result = bz_dict_get(&index.results, name);
        const char *const names[] = {name, result ? result->name : name};
        for (int k = 0; k < BZ_COUNT(names) && !is_paired[i]; k++) {
            bz_layer *layer = bz_dict_get(&layers->by_name, names[k]);
            const bz_plan_mark *mark = bz_dict_get(&layers->own_mark, names[k]);
            is_paired[i] = layer && bz_same_shape_but_for_ones(mark->shape, tensors[i].shape);
            if (!is_paired[i] || layer->expected) continue;
            layer->mark = mark;
            layer->expected = &tensors[i];
        }
    }
    return true;
}
