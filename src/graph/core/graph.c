// A graph's life, its ports, marks and constants.
#include "graph/core/internal.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

enum { FREE_WORK = 1 << 26, WORK_PER_WEIGHT = 256, WORK_PER_INPUT = 16, MOST_INPUT_WORK = 1 << 29 };

bz_graph *bz_graph_create(void) { return calloc(1, sizeof(bz_graph)); }

void bz_graph_destroy(bz_graph *graph) {
    if (!graph) return;
    for (int id = 0; id < graph->values.count; id++)
        if (graph->values.items[id]->owns_data) free((void *)graph->values.items[id]->data);
    bz_arena_free(&graph->arena);
    free(graph);
}

bz_view bz_graph_fail(bz_graph *graph, brazen_status status, const char *format, ...) {
    if (graph->status != BRAZEN_OK) return (bz_view){0};
    graph->status = status;
    va_list arguments;
    va_start(arguments, format);
    bz_write_error_list(&graph->error, format, arguments);
    va_end(arguments);
    return (bz_view){0};
}

bz_view bz_graph_out_of_memory(bz_graph *graph) {
    return bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

brazen_status bz_graph_status(const bz_graph *graph, brazen_error *err) {
    if (!graph) return bz_out_of_memory(err);
    if (graph->status != BRAZEN_OK && err) *err = graph->error;
    return graph->status;
}

bool bz_cannot_use(bz_graph *graph, const bz_view *views, int count) {
    for (int i = 0; i < count; i++)
        if (!views[i].value) bz_graph_fail(graph, BRAZEN_BAD_MODEL, "an operand is missing");
    return graph->status != BRAZEN_OK;
}

bool bz_graph_check_shape(bz_graph *graph, brazen_shape shape) {
    if (graph->status == BRAZEN_OK) graph->status = bz_check_shape(shape, &graph->error);
    return graph->status == BRAZEN_OK;
}

bz_value *bz_new_value(bz_graph *graph, brazen_dtype dtype, int64_t elements) {
    if (!brazen_dtype_size(dtype))
        bz_graph_fail(graph, BRAZEN_BAD_ARGUMENT, "%d is not an element type", (int)dtype);
    if (graph->status != BRAZEN_OK) return NULL;
    bz_value *value = BZ_NEW(&graph->arena, bz_value, 1);
    bz_value **slot = value ? BZ_PUSH(&graph->arena, &graph->values) : NULL;
    if (!slot) return bz_graph_out_of_memory(graph).value;
    *value = (bz_value){.id = graph->value_count++, .dtype = dtype, .elements = elements};
    return *slot = value;
}

static bz_view new_dense_value(bz_graph *graph, brazen_dtype dtype, brazen_shape shape) {
    if (!bz_graph_check_shape(graph, shape)) return (bz_view){0};
    return bz_dense_view(bz_new_value(graph, dtype, bz_elements(shape)), shape);
}

bool bz_afford_work(bz_graph *graph, double operations) {
    graph->work_done += operations;
    if (graph->work_done <= FREE_WORK + graph->work_earned) return true;
    int64_t inputs = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        inputs += bz_elements(graph->inputs.items[i].view.shape);
    const double limit = FREE_WORK + graph->work_earned +
                         (double)bz_min(inputs, MOST_INPUT_WORK / WORK_PER_INPUT) * WORK_PER_INPUT;
    if (graph->work_done <= limit) return true;
    bz_graph_fail(graph, BRAZEN_UNSUPPORTED,
                  "working out its constants takes %.2g operations, and the limit for a model of "
                  "this size is %.2g; store the result as a weight, or make it an input",
                  graph->work_done, limit);
    return false;
}

bz_view bz_add_input(bz_graph *graph, const char *name, brazen_dtype dtype, brazen_shape shape) {
    const bz_view view = new_dense_value(graph, dtype, shape);
    if (!view.value) return view;
    const char *copy = bz_strdup(&graph->arena, name);
    bz_port *port = copy ? BZ_PUSH(&graph->arena, &graph->inputs) : NULL;
    if (!port) return bz_graph_out_of_memory(graph);
    view.value->is_input = true;
    *port = (bz_port){.name = copy, .dtype = dtype, .view = view};
    return view.value->elements ? view : bz_empty_constant(graph, dtype, shape);
}

void bz_add_output(bz_graph *graph, const char *name, brazen_dtype dtype, bz_view view) {
    if (bz_cannot_use(graph, &view, 1)) return;
    const char *copy = bz_strdup(&graph->arena, name);
    bz_port *port = copy ? BZ_PUSH(&graph->arena, &graph->outputs) : NULL;
    if (!port) {
        bz_graph_out_of_memory(graph);
        return;
    }
    *port = (bz_port){.name = copy, .dtype = dtype, .view = view};
    view.value->uses++;
}

void bz_keep_for_effect(bz_graph *graph, bz_view view) {
    if (bz_cannot_use(graph, &view, 1)) return;
    bz_view *slot = BZ_PUSH(&graph->arena, &graph->effects);
    if (!slot) {
        bz_graph_out_of_memory(graph);
        return;
    }
    *slot = view;
    view.value->uses++;
}

void bz_add_mark(bz_graph *graph, const char *name, const char *module, bz_view view) {
    if (bz_cannot_use(graph, &view, 1)) return;
    bz_mark *mark = BZ_PUSH(&graph->arena, &graph->marks);
    if (!mark) {
        bz_graph_out_of_memory(graph);
        return;
    }
    *mark = (bz_mark){name, module, view, view.value->last_mark};
    view.value->last_mark = graph->marks.count;
}

bz_view bz_borrow_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape,
                           const void *data) {
    const bz_view view = new_dense_value(graph, dtype, shape);
    if (!view.value) return view;
    if (!data && view.value->elements)
        return bz_graph_fail(graph, BRAZEN_BAD_ARGUMENT, "a constant has no data");
    view.value->data = data ? data : "";
    graph->work_earned += (double)view.value->elements * WORK_PER_WEIGHT;
    return view;
}

bz_view bz_empty_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape) {
    return bz_borrow_constant(graph, dtype, shape, NULL);
}

bz_view bz_new_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape, void **data) {
    *data = NULL;
    const bz_view view = new_dense_value(graph, dtype, shape);
    if (!view.value || !bz_afford_work(graph, (double)view.value->elements)) return (bz_view){0};
    *data = calloc((size_t)bz_max(view.value->elements, 1), brazen_dtype_size(dtype));
    if (!*data)
        return bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory for a constant of %s %s",
                             bz_shape_text(shape).text, brazen_dtype_name(dtype));
    bz_ask_for_huge_pages(*data, (size_t)view.value->elements * brazen_dtype_size(dtype));
    view.value->data = *data;
    view.value->owns_data = true;
    return view;
}

bz_view bz_float_constant(bz_graph *graph, double number) {
    void *data;
    const bz_view view = bz_new_constant(graph, bz_float_type(graph), (brazen_shape){0}, &data);
    if (data) bz_store_float(bz_float_type(graph), data, 0, number);
    return view;
}

bz_view bz_int_constant(bz_graph *graph, int64_t integer) {
    void *data;
    const bz_view view = bz_new_constant(graph, BRAZEN_I64, (brazen_shape){0}, &data);
    if (data) bz_store_int(BRAZEN_I64, data, 0, integer);
    return view;
}

bz_view bz_iota(bz_graph *graph, int64_t count) {
    void *data;
    const bz_view view = bz_new_constant(graph, BRAZEN_I64, BZ_SHAPE(count), &data);
    for (int64_t i = 0; data && i < count; i++) ((int64_t *)data)[i] = i;
    return view;
}

void bz_read_constant(bz_view view, brazen_dtype dtype, void *to) {
    if (bz_is_constant(view))
        bz_layout_read(dtype, to, view.value->dtype, view.value->data, &view.layout, 0,
                       bz_elements(view.shape));
}

bool bz_is_uniform(bz_view view, double *number) {
    if (!bz_is_constant(view) || bz_elements(view.shape) == 0) return false;
    bz_layout distinct = view.layout;
    for (int digit = 0; digit < distinct.digits; digit++)
        if (distinct.strides[digit] == 0) distinct.sizes[digit] = 1;
    const int64_t size = (int64_t)brazen_dtype_size(view.value->dtype);
    const char *data = view.value->data, *first = data + distinct.offset * size;
    for (int64_t i = 1, count = bz_layout_elements(&distinct); i < count; i++)
        if (memcmp(first, data + bz_layout_at(&distinct, i) * size, (size_t)size) != 0)
            return false;
    if (number) *number = bz_load_float(view.value->dtype, first, 0);
    return true;
}

double bz_node_flops(const bz_node *node) { return node->op->flops ? node->op->flops(node) : 0; }

static double view_bytes(bz_view view) {
    return (double)bz_distinct_elements(view) * (double)brazen_dtype_size(view.value->dtype);
}

double bz_node_bytes(const bz_node *node) {
    double bytes = 0;
    for (int i = 0; i < node->in_count; i++) bytes += view_bytes(node->in[i]);
    for (int i = 0; i < node->out_count; i++) bytes += view_bytes(node->out[i]);
    return bytes;
}
