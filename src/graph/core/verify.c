// Checks what every pass may assume of a core graph. A failure here is a fault in a pass.
#include "graph/core/internal.h"

#include <stdlib.h>

#define FAULT(...) bz_fail(err, BRAZEN_BAD_MODEL, __VA_ARGS__)

typedef struct {
    int uses;
    bool is_made;
} value_state;

static brazen_status check_view(const bz_graph *graph, bz_view view, brazen_error *err) {
    const bz_value *value = view.value;
    if (!value || value->id < 0 || value->id >= graph->values.count ||
        graph->values.items[value->id] != value)
        return FAULT("its value is not of this graph");
    BZ_TRY(bz_check_shape(view.shape, err));
    if (!bz_layout_fits(&view.layout, value->elements))
        return FAULT("its layout reaches outside v%d", value->id);
    if (bz_layout_elements(&view.layout) != bz_elements(view.shape))
        return FAULT("its layout does not have the size of %s", bz_shape_text(view.shape).text);
    return BRAZEN_OK;
}

static brazen_status check_use(const bz_graph *graph, bz_view view, value_state *states,
                               brazen_error *err) {
    BZ_TRY(check_view(graph, view, err));
    value_state *state = &states[view.value->id];
    state->uses++;
    if (!view.value->data && !view.value->is_input && !state->is_made)
        return FAULT("v%d is read before it is made", view.value->id);
    return BRAZEN_OK;
}

static bool is_sound_call(const bz_expr *expr, int index) {
    const bz_term *term = &expr->terms[index];
    bz_expr operands = {.count = 3};
    for (int k = 0; k < bz_scalars[term->function].arity; k++) {
        if (term->arguments[k] < 0 || term->arguments[k] >= index) return false;
        operands.terms[k].is_float = expr->terms[term->arguments[k]].is_float;
    }
    const int call = bz_expr_call(&operands, term->function, 0, 1, 2);
    return call >= 0 && operands.terms[call].is_float == term->is_float;
}

static bool is_sound_term(const bz_node *node, int index, brazen_dtype result) {
    const bz_term *term = &node->epilogue.terms[index];
    switch (term->function) {
    case BZ_RESULT: return node->op->reference && term->is_float == bz_is_float(result);
    case BZ_OPERAND:
        return term->integer >= 0 && term->integer < node->in_count - node->main_count &&
               bz_can_read_as(node->in[node->main_count + term->integer], term->is_float);
    case BZ_LITERAL: return true;
    case BZ_INDEX: return !term->is_float;
    default: return term->function < BZ_SCALAR_COUNT && is_sound_call(&node->epilogue, index);
    }
}

static brazen_status check_epilogue(const bz_node *node, brazen_dtype result, brazen_error *err) {
    if (node->epilogue.count < 1 || node->epilogue.count > BZ_MAX_TERMS)
        return FAULT("its epilogue has %d terms", node->epilogue.count);
    for (int i = 0; i < node->epilogue.count; i++)
        if (!is_sound_term(node, i, result)) return FAULT("term %d has wrong operands", i);
    for (int i = node->main_count; i < node->in_count; i++)
        if (bz_elements(node->in[i].shape) != bz_elements(node->shape))
            return FAULT("operand %d is %s, but the result is %s", i,
                         bz_shape_text(node->in[i].shape).text, bz_shape_text(node->shape).text);
    return BRAZEN_OK;
}

static brazen_status check_output(const bz_graph *graph, const bz_node *node, int index,
                                  value_state *states, brazen_error *err) {
    const bz_view view = node->out[index];
    const int term = node->epilogue.outputs[index];
    BZ_TRY(check_view(graph, view, err));
    if (term < 0 || term >= node->epilogue.count) return FAULT("it stores no term");
    if (view.value->producer != node || view.value->data || view.value->is_input ||
        states[view.value->id].is_made)
        return FAULT("v%d has another source", view.value->id);
    states[view.value->id].is_made = true;
    bz_layout inverse;
    if (bz_elements(view.shape) != bz_elements(node->shape) ||
        view.value->elements != bz_elements(node->shape) ||
        !bz_layout_invert(&view.layout, &inverse))
        return FAULT("it does not cover v%d exactly once", view.value->id);
    return BRAZEN_OK;
}

static brazen_status check_node(const bz_graph *graph, const bz_node *node, value_state *states,
                                brazen_error *err) {
    if ((node->next ? node->next->previous : graph->last) != node) return FAULT("a link is broken");
    if (node->main_count < 0 || node->main_count > node->in_count || node->out_count < 1 ||
        node->out_count > BZ_MAX_OUTPUTS)
        return FAULT("it has a wrong number of operands or outputs");
    for (int i = 0; i < node->in_count; i++) {
        const brazen_status status = check_use(graph, node->in[i], states, err);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "operand %d", i);
    }
    brazen_shape shape;
    brazen_dtype dtype;
    BZ_TRY(node->op->infer(node, &shape, &dtype, err));
    if (!bz_same_shape(shape, node->shape))
        return FAULT("its shape is %s, expected %s", bz_shape_text(node->shape).text,
                     bz_shape_text(shape).text);
    BZ_TRY(check_epilogue(node, dtype, err));
    for (int i = 0; i < node->out_count; i++) {
        const brazen_status status = check_output(graph, node, i, states, err);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "output %d", i);
    }
    return BRAZEN_OK;
}

static brazen_status check_graph(const bz_graph *graph, value_state *states, brazen_error *err) {
    brazen_status status;
    int position = 0;
    for (const bz_node *node = graph->first; node; node = node->next, position++)
        if ((status = check_node(graph, node, states, err)) != BRAZEN_OK)
            return bz_prefix(err, status, "node %d (%s, of '%s')", position, node->op->name,
                             node->modules.count ? node->modules.items[0] : "");
    for (int i = 0; i < graph->outputs.count; i++)
        if ((status = check_use(graph, graph->outputs.items[i].view, states, err)) != BRAZEN_OK)
            return bz_prefix(err, status, "output '%s'", graph->outputs.items[i].name);
    for (int i = 0; i < graph->effects.count; i++)
        BZ_TRY(check_use(graph, graph->effects.items[i], states, err));
    for (int i = 0; i < graph->marks.count; i++) {
        const bz_mark *mark = &graph->marks.items[i];
        if (mark->view.value && (status = check_view(graph, mark->view, err)) != BRAZEN_OK)
            return bz_prefix(err, status, "mark '%s'", mark->name);
    }
    for (int id = 0; id < graph->values.count; id++)
        if (graph->values.items[id]->uses != states[id].uses)
            return FAULT("v%d counts %d uses, but has %d", id, graph->values.items[id]->uses,
                         states[id].uses);
    return BRAZEN_OK;
}

brazen_status bz_graph_verify(const bz_graph *graph, brazen_error *err) {
    BZ_TRY(bz_graph_status(graph, err));
    value_state *states = calloc((size_t)graph->value_count + 1, sizeof *states);
    if (!states) return bz_out_of_memory(err);
    const brazen_status status = check_graph(graph, states, err);
    free(states);
    return status;
}
