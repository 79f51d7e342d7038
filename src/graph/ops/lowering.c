#include "graph/ops/lowering.h"

#include <string.h>

#define LONGEST_CONSTANT_LIST (1 << 24)

void *bz_scratch(bz_lowering *op, int64_t count, size_t size) {
    void *memory = bz_alloc(&op->graph->arena, (size_t)count + 1, size);
    if (!memory) bz_graph_fail(op->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

// ---- Attributes ----

bool bz_has_attr(const bz_lowering *op, const char *name) { return bz_find_attr(op->node, name); }

int64_t bz_int_attr(bz_lowering *op, const char *name, int64_t otherwise) {
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (!attr) return otherwise;
    if (attr->kind == BRAZEN_ATTR_INTS && attr->count == 1) return attr->ints[0];
    bz_invalid(op, "the attribute '%s' must be one integer", name);
    return otherwise;
}

bool bz_flag_attr(bz_lowering *op, const char *name, bool otherwise) {
    const int64_t flag = bz_int_attr(op, name, otherwise);
    if (flag != 0 && flag != 1)
        bz_invalid(op, "the attribute '%s' is %" PRId64 ", but must be 0 or 1", name, flag);
    return flag == 1;
}

double bz_float_attr(bz_lowering *op, const char *name, double otherwise) {
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (!attr) return otherwise;
    if (attr->kind == BRAZEN_ATTR_FLOATS && attr->count == 1) return attr->floats[0];
    if (attr->kind == BRAZEN_ATTR_INTS && attr->count == 1) return (double)attr->ints[0];
    bz_invalid(op, "the attribute '%s' must be one number", name);
    return otherwise;
}

bz_ints bz_ints_attr(bz_lowering *op, const char *name) {
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (attr && attr->kind == BRAZEN_ATTR_INTS) return (bz_ints){attr->count, attr->ints};
    if (attr) bz_invalid(op, "the attribute '%s' must be a list of integers", name);
    return (bz_ints){0};
}

const char *bz_string_attr(bz_lowering *op, const char *name, const char *otherwise) {
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (attr && attr->kind == BRAZEN_ATTR_STRING) return attr->string;
    if (attr) bz_invalid(op, "the attribute '%s' must be a string", name);
    return otherwise;
}

int bz_choice_attr(bz_lowering *op, const char *name, const char *choices) {
    const char *chosen = bz_string_attr(op, name, NULL);
    const int position = chosen ? bz_word_index(choices, chosen) : 0;
    if (position >= 0) return position;
    bz_unsupported(op, "%s='%s' is not supported; the choices are: %s", name, chosen, choices);
    return 0;
}

brazen_dtype bz_type_attr(bz_lowering *op, const char *name, brazen_dtype otherwise) {
    const char *chosen = bz_string_attr(op, name, NULL);
    const brazen_dtype dtype = chosen ? bz_dtype_named(chosen) : otherwise;
    if (dtype) return dtype;
    if (chosen) bz_unsupported(op, "the element type %s='%s' is not supported", name, chosen);
    else bz_invalid(op, "the attribute '%s' is missing", name);
    return BRAZEN_F32;
}

int bz_axis_attr(bz_lowering *op, const char *name, int64_t otherwise, int rank) {
    return bz_axis(op, bz_int_attr(op, name, otherwise), rank);
}

// ---- Constant inputs ----

bool *bz_find_ancestors(bz_graph *graph, bz_view view) {
    bool *reached = BZ_NEW(&graph->arena, bool, graph->value_count + 1);
    if (!reached || !view.value) return reached;
    reached[view.value->id] = true;
    for (const bz_node *node = graph->last; node; node = node->previous)
        for (int i = 0; reached[node->out[0].value->id] && i < node->in_count; i++)
            reached[node->in[i].value->id] = true;
    return reached;
}

bz_provenance bz_provenance_of(bz_graph *graph, bz_view view) {
    const bool *reached = bz_find_ancestors(graph, view);
    if (!reached) bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    bz_provenance found = BZ_FROM_GIVEN_INTEGERS;
    for (int i = 0; reached && i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        if (port->decides_shapes || !reached[port->view.value->id]) continue;
        if (port->view.value->elements > BZ_MOST_ELEMENTS_THAT_DECIDE_SHAPES) return BZ_FROM_DATA;
        if (!port->has_data || bz_is_float(port->dtype)) found = BZ_FROM_SMALL_INPUTS;
    }
    return found;
}

bool bz_need_constant(bz_lowering *op, int input) {
    if (bz_failed(op) || !op->in[input].value) return false;
    if (bz_is_constant(op->in[input])) return true;
    op->needed_constant = op->in[input];
    bz_unsupported(op, "its input '%s' must be known when the engine is built, but depends on data",
                   op->node->in[input]->name);
    return false;
}

static void *read_list(bz_lowering *op, int input, brazen_dtype dtype, int *count) {
    *count = 0;
    if (!bz_need_constant(op, input)) return NULL;
    const int64_t elements = bz_elements(op->in[input].shape);
    if (elements > LONGEST_CONSTANT_LIST) {
        bz_unsupported(op, "its input '%s' is too long a list", op->node->in[input]->name);
        return NULL;
    }
    void *list = bz_scratch(op, elements, brazen_dtype_size(dtype));
    if (!list) return NULL;
    bz_read_constant(op->in[input], dtype, list);
    *count = (int)elements;
    return list;
}

bz_ints bz_ints_input(bz_lowering *op, int input) {
    bz_ints list = {0};
    if (bz_is_float(op->in_types[input]) && bz_elements(op->in[input].shape))
        bz_invalid(op, "its input '%s' must hold integers", op->node->in[input]->name);
    list.items = read_list(op, input, BRAZEN_I64, &list.count);
    return list;
}

const double *bz_floats_input(bz_lowering *op, int input, int *count) {
    return read_list(op, input, BRAZEN_F64, count);
}

int64_t bz_int_input(bz_lowering *op, int input, int64_t otherwise) {
    int count;
    const int64_t *list = read_list(op, input, BRAZEN_I64, &count);
    if (count == 1) return list[0];
    if (list) bz_invalid(op, "its input '%s' must be one number", op->node->in[input]->name);
    return otherwise;
}

brazen_shape bz_shape_input(bz_lowering *op, int input) {
    const bz_ints sizes = bz_ints_input(op, input);
    brazen_shape shape = {.rank = sizes.count};
    for (int axis = 0; axis < sizes.count && axis < BRAZEN_MAX_RANK; axis++)
        shape.dims[axis] = sizes.items[axis];
    return bz_valid_shape(op, shape) ? shape : (brazen_shape){0};
}

// ---- Axes and shapes ----

int bz_axis(bz_lowering *op, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    bz_invalid(op, "there is no axis %" PRId64 " at rank %d", axis, rank);
    return 0;
}

unsigned bz_axis_set(bz_lowering *op, bz_ints axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++) {
        const int axis = bz_axis(op, axes.items[i], rank);
        if (set >> axis & 1) bz_invalid(op, "axis %d is named twice", axis);
        set |= 1U << axis;
    }
    return set;
}

bool bz_valid_shape(bz_lowering *op, brazen_shape shape) {
    brazen_error why;
    const brazen_status status = bz_check_shape(shape, &why);
    if (status != BRAZEN_OK) bz_graph_fail(op->graph, status, "%s", why.message);
    return !bz_failed(op);
}

brazen_shape bz_splice_shape(bz_lowering *op, brazen_shape shape, int first, int end,
                             brazen_shape middle) {
    brazen_shape result = {.rank = first + middle.rank + shape.rank - end};
    for (int axis = 0; axis < result.rank && axis < BRAZEN_MAX_RANK; axis++) {
        const int past = axis - first - middle.rank;
        if (axis < first) result.dims[axis] = shape.dims[axis];
        else result.dims[axis] = past < 0 ? middle.dims[axis - first] : shape.dims[end + past];
    }
    return bz_valid_shape(op, result) ? result : (brazen_shape){0};
}

brazen_shape bz_sub_shape(brazen_shape shape, int first, int end) {
    brazen_shape part = {0};
    for (int axis = first; axis < end; axis++) part.dims[part.rank++] = shape.dims[axis];
    return part;
}

brazen_shape bz_without_axes(brazen_shape shape, unsigned axes) {
    brazen_shape rest = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(axes >> axis & 1)) rest.dims[rest.rank++] = shape.dims[axis];
    return rest;
}

const char *bz_baked_size_advice(const bz_lowering *op) {
    return op->sizes_may_vary ? ". The model declares dynamic sizes, but this one was baked into "
                                "the graph when it was exported: use the size that it was "
                                "exported at, export it again, or give Brazen the checkpoint"
                              : "";
}

brazen_shape bz_common_shape(bz_lowering *op, bz_view a, bz_view b) {
    brazen_shape both = {0};
    if (bz_broadcast_shapes(a.shape, b.shape, &both))
        return bz_valid_shape(op, both) ? both : (brazen_shape){0};
    const brazen_shape fixed = bz_is_constant(a) ? a.shape : b.shape;
    const brazen_shape other = bz_is_constant(a) ? b.shape : a.shape;
    const bool baked = bz_is_constant(a) != bz_is_constant(b);
    for (int back = 1; back <= fixed.rank && back <= other.rank; back++) {
        const int64_t size = fixed.dims[fixed.rank - back], met = other.dims[other.rank - back];
        if (size != met && size != 1 && met != 1)
            bz_invalid(op, "the %ssize %" PRId64 " does not broadcast with %" PRId64 "%s",
                       baked ? "constant " : "", size, met, baked ? bz_baked_size_advice(op) : "");
    }
    return both;
}
