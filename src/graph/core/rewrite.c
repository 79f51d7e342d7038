// The steps that passes rewrite a graph with.
#include "graph/core/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void link_node(bz_graph *graph, bz_node *node, bz_node *before) {
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

// The node keeps its own links, so a walk that stands on it can go on.
static void unlink_node(bz_graph *graph, const bz_node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

static void list_as_maybe_dead(bz_graph *graph, bz_node *node) {
    if (!node || node->may_be_dead) return;
    node->may_be_dead = true;
    node->next_maybe_dead = graph->maybe_dead;
    graph->maybe_dead = node;
}

void bz_move_node(bz_graph *graph, bz_node *node, bz_node *before) {
    if (!node || node == before) return;
    unlink_node(graph, node);
    link_node(graph, node, before);
}

// A repeat does no harm, so a long list is not searched to its start.
static void add_name(bz_graph *graph, bz_name_list *names, const char *name) {
    enum { MOST_COMPARED = 64 };
    if (!name) return;
    for (int i = (int)bz_max(names->count - MOST_COMPARED, 0); i < names->count; i++)
        if (strcmp(names->items[i], name) == 0) return;
    const char **slot = BZ_PUSH(&graph->arena, names);
    if (slot) *slot = name;
    else bz_graph_out_of_memory(graph);
}

void bz_cover_modules(bz_graph *graph, bz_node *node, const bz_node *absorbed) {
    if (!node || !absorbed) return;
    for (int i = 0; i < absorbed->modules.count; i++)
        add_name(graph, &node->modules, absorbed->modules.items[i]);
    for (int i = 0; node->op->factors && i < absorbed->products.count; i++)
        add_name(graph, &node->products, absorbed->products.items[i]);
}

bz_node *bz_new_node(bz_graph *graph, const bz_op *op) {
    if (graph->status != BRAZEN_OK) return NULL;
    bz_node *node = BZ_NEW(&graph->arena, bz_node, 1);
    if (!node) {
        bz_graph_out_of_memory(graph);
        return NULL;
    }
    node->op = op;
    link_node(graph, node, graph->cursor);
    if (graph->cursor) {
        bz_cover_modules(graph, node, graph->cursor);
    } else {
        add_name(graph, &node->modules, graph->module);
        if (op->factors) add_name(graph, &node->products, graph->result_name);
    }
    return node;
}

void bz_set_operand(bz_graph *graph, bz_node *node, int index, bz_view view) {
    if (bz_cannot_use(graph, &view, 1)) return;
    assert(index >= 0 && index <= node->in_count);
    if (index < node->in_count) {
        node->in[index].value->uses--;
        list_as_maybe_dead(graph, node->in[index].value->producer);
    } else if (!bz_push(&graph->arena, &node->in, &node->in_count, sizeof *node->in)) {
        bz_graph_out_of_memory(graph);
        return;
    }
    node->in[index] = view;
    view.value->uses++;
}

void bz_set_output(bz_graph *graph, bz_node *node, int index, bz_view view, int term) {
    if (bz_cannot_use(graph, &view, 1)) return;
    assert(index >= 0 && index <= node->out_count && index < BZ_MAX_OUTPUTS);
    bz_value *old = index < node->out_count ? node->out[index].value : NULL;
    if (index == node->out_count) node->out_count++;
    node->out[index] = view;
    node->epilogue.outputs[index] = term;
    list_as_maybe_dead(graph, view.value->producer);
    view.value->producer = node;
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i].value == old) return;
    if (old && old->producer == node) old->producer = NULL;
}

bool bz_is_plain(const bz_node *node) {
    return node->out_count == 1 && bz_is_dense(node->out[0]) &&
           node->epilogue.terms[node->epilogue.outputs[0]].function == BZ_RESULT;
}

// ---- Replacing a value ----

typedef struct {
    bz_value *old;
    bz_view view;
    bz_value *copy; // of `view`, dense; made for the first use that cannot read `view` itself
} substitution;

static bool retarget(const substitution *change, bz_view *use) {
    const bool composes = bz_layout_compose(&change->view.layout, &use->layout, &use->layout);
    if (!composes && !change->copy) return false;
    use->value = composes ? change->view.value : change->copy;
    return true;
}

// `user` is NULL for an output of the graph.
static void redirect_use(bz_graph *graph, substitution *change, bz_view *use, bz_node *user) {
    if (use->value != change->old) return;
    if (!retarget(change, use)) {
        bz_node *cursor = graph->cursor;
        graph->cursor = user;
        change->copy = bz_materialize(graph, change->view, bz_copy_dtype(change->view)).value;
        graph->cursor = cursor;
        if (!retarget(change, use)) return;
    }
    change->old->uses--;
    use->value->uses++;
}

static void redirect_operands(bz_graph *graph, substitution *change, bz_node *from) {
    for (bz_node *node = from; node && change->old->uses > 0; node = node->next)
        for (int i = 0; node != change->view.value->producer && i < node->in_count; i++)
            redirect_use(graph, change, &node->in[i], node);
}

// A mark is not worth a copy: one that cannot follow stays behind, and lapses with the old value.
static void redirect_marks(bz_graph *graph, const substitution *change) {
    int number = change->old->last_mark;
    change->old->last_mark = 0;
    while (number) {
        bz_mark *mark = &graph->marks.items[number - 1];
        const int previous = mark->previous;
        if (mark->view.value == change->old) retarget(change, &mark->view);
        if (mark->view.value) {
            mark->previous = mark->view.value->last_mark;
            mark->view.value->last_mark = number;
        }
        number = previous;
    }
}

void bz_replace_value(bz_graph *graph, bz_value *old, bz_view replacement) {
    if (bz_cannot_use(graph, &replacement, 1) || replacement.value == old) return;
    if (bz_elements(replacement.shape) != old->elements) {
        bz_graph_fail(graph, BRAZEN_BAD_MODEL, "%s cannot replace a value of %lld elements",
                      bz_shape_text(replacement.shape).text, (long long)old->elements);
        return;
    }
    // Uses follow their producer, mostly closely, and the walk ends at the last of them.
    substitution change = {.old = old, .view = replacement};
    redirect_operands(graph, &change, old->producer ? old->producer : graph->first);
    for (int i = 0; i < graph->outputs.count; i++)
        redirect_use(graph, &change, &graph->outputs.items[i].view, NULL);
    for (int i = 0; i < graph->effects.count; i++)
        redirect_use(graph, &change, &graph->effects.items[i], NULL);
    redirect_marks(graph, &change);
    list_as_maybe_dead(graph, old->producer);
}

// ---- Dropping what is dead ----

static bool is_input_port(const bz_graph *graph, const bz_value *value) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].view.value == value) return true;
    return false;
}

void bz_drop_if_unused(bz_graph *graph, bz_value *value) {
    if (value->uses) return;
    list_as_maybe_dead(graph, value->producer);
    if (!value->owns_data || is_input_port(graph, value)) return;
    free((void *)value->data);
    value->data = NULL;
    value->owns_data = false;
}

static void release(bz_graph *graph, bz_value *value) {
    value->uses--;
    bz_drop_if_unused(graph, value);
}

// Drops the terms and the epilogue operands that no output needs.
static void prune_epilogue(bz_graph *graph, bz_node *node) {
    bz_expr *expr = &node->epilogue;
    bool needed[BZ_MAX_TERMS] = {false};
    for (int i = 0; i < node->out_count; i++) needed[expr->outputs[i]] = true;
    for (int i = expr->count - 1; i >= 0; i--)
        for (int k = 0; needed[i] && k < bz_scalars[expr->terms[i].function].arity; k++)
            needed[expr->terms[i].arguments[k]] = true;

    int moved[BZ_MAX_TERMS] = {0}, terms = 0;
    for (int i = 0; i < expr->count; i++) {
        if (!needed[i]) continue;
        bz_term term = expr->terms[i];
        for (int k = 0; k < bz_scalars[term.function].arity; k++)
            term.arguments[k] = moved[term.arguments[k]];
        moved[i] = terms;
        expr->terms[terms++] = term;
    }
    expr->count = terms;
    for (int i = 0; i < node->out_count; i++) expr->outputs[i] = moved[expr->outputs[i]];

    int kept = 0;
    for (int operand = 0; operand < node->in_count - node->main_count; operand++) {
        bool is_read = false;
        for (bz_term *term = expr->terms; term < expr->terms + terms; term++) {
            if (term->function != BZ_OPERAND || term->integer != operand) continue;
            term->integer = kept;
            is_read = true;
        }
        if (is_read) node->in[node->main_count + kept++] = node->in[node->main_count + operand];
        else release(graph, node->in[node->main_count + operand].value);
    }
    node->in_count = node->main_count + kept;
}

static void drop_dead_outputs(bz_graph *graph, bz_node *node) {
    int kept = 0;
    for (int i = 0; i < node->out_count; i++) {
        bz_value *value = node->out[i].value;
        if (value->producer != node) continue;
        if (value->uses == 0) {
            value->producer = NULL;
            continue;
        }
        node->epilogue.outputs[kept] = node->epilogue.outputs[i];
        node->out[kept++] = node->out[i];
    }
    const bool lost_some = kept > 0 && kept < node->out_count;
    node->out_count = kept;
    if (lost_some) prune_epilogue(graph, node);
}

void bz_remove_dead_near(bz_graph *graph, bz_node *node) {
    if (graph->status != BRAZEN_OK) return;
    list_as_maybe_dead(graph, node);
    for (; graph->checked_values < graph->values.count; graph->checked_values++)
        bz_drop_if_unused(graph, graph->values.items[graph->checked_values]);
    while ((node = graph->maybe_dead)) {
        graph->maybe_dead = node->next_maybe_dead;
        drop_dead_outputs(graph, node);
        node->may_be_dead = node->out_count == 0; // so that it is never dropped twice
        if (node->out_count) continue;
        if (graph->cursor == node) graph->cursor = node->next;
        unlink_node(graph, node);
        for (int i = 0; i < node->in_count; i++) release(graph, node->in[i].value);
    }
}

void bz_remove_dead(bz_graph *graph) {
    if (graph->status != BRAZEN_OK) return;
    for (int id = 0; id < graph->values.count; id++) graph->values.items[id]->uses = 0;
    for (int i = 0; i < graph->outputs.count; i++) graph->outputs.items[i].view.value->uses++;
    for (int i = 0; i < graph->effects.count; i++) graph->effects.items[i].value->uses++;
    for (bz_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->in_count; i++) node->in[i].value->uses++;
        list_as_maybe_dead(graph, node);
    }
    graph->checked_values = 0;
    bz_remove_dead_near(graph, NULL);
}
