// The ops of plugins.
#include "graph/ops/table.h"

#include <string.h>

static bool copy_text(char *to, const char *text) {
    return snprintf(to, BZ_CUSTOM_TEXT, "%s", text) < BZ_CUSTOM_TEXT;
}

static bz_view describe(bz_lowering *op) {
    const bz_source_node *node = op->node;
    if (node->out_count > BZ_CUSTOM_MOST || node->attr_count > BZ_CUSTOM_MOST)
        return bz_unsupported(op, "a custom op has at most %d outputs and attributes",
                              BZ_CUSTOM_MOST);
    void *data;
    const bz_view view =
        bz_new_constant(op->graph, BRAZEN_U8, BZ_SHAPE(sizeof(bz_custom_node)), &data);
    bz_custom_node *to = data;
    if (!to) return view;
    copy_text(to->name, node->op);
    to->output_count = node->out_count;
    to->attr_count = node->attr_count;
    for (int i = 0; i < node->attr_count; i++) {
        const brazen_attr *attr = &node->attrs[i];
        const void *numbers = attr->ints ? (const void *)attr->ints : attr->floats;
        if (!copy_text(to->attrs[i].name, attr->name) ||
            !(attr->string ? copy_text(to->attrs[i].text, attr->string)
                           : numbers && attr->count <= BZ_CUSTOM_MOST))
            return bz_unsupported(op,
                                  "its attribute '%s' must be up to %d numbers or a short string",
                                  attr->name, BZ_CUSTOM_MOST);
        if (numbers) memcpy(to->attrs[i].ints, numbers, (size_t)attr->count * sizeof(int64_t));
        to->attrs[i].kind = (int32_t)attr->kind;
        to->attrs[i].count = attr->count;
    }
    return view;
}

static bz_view lower(bz_lowering *op) {
    bz_graph *g = op->graph;
    g->in_double = false; // a plugin's floats are FP32
    bz_view in[1 + BZ_CUSTOM_MOST] = {describe(op)};
    int count = op->in_count;
    while (count && !op->in[count - 1].value) count--;
    for (int i = 0; i < count; i++) {
        in[1 + i] = op->in[i];
        if (!in[1 + i].value || !bz_elements(in[1 + i].shape))
            return bz_unsupported(op, "its input number %d is missing or empty", i + 1);
    }
    const bz_view all = bz_emit(g, &bz_op_custom, NULL, in, 1 + count);
    BZ_STOP_IF_FAILED(op);
    bz_custom_call c;
    g->status = bz_custom_call_of(in, 1 + count, &c, &g->error);
    int64_t start = 0;
    for (int i = 0; i < op->out_count && !bz_failed(op); i++) {
        const int64_t size = bz_elements(c.outputs[i].shape);
        op->out[i] = bz_reshape(g, bz_slice(g, all, 0, start, size, 1), c.outputs[i].shape);
        start += size;
    }
    return op->out[0];
}

bz_source_op bz_custom_row(const brazen_custom_op *op) {
    return (bz_source_op){
        op->name, 0, BZ_CUSTOM_MOST, BZ_TAKES_ANY, op->attributes ? op->attributes : "", lower};
}
