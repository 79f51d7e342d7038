#include "export/translate.h"

#include "graph/ops/table.h"

#include <string.h>

// These are left as views until something computes with them, so that a chain of them costs one
// transpose, and its rank in between does not matter.
#define VIEW_OPS "Cast CastLike Dropout Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze"

// The pointer holds until the next call.
static bz_out_binding *binding_of(bz_out_translation *t, const bz_value *value) {
    while (t->bindings.count <= value->id)
        if (!bz_out_checked(t->m, BZ_PUSH(&t->m->graph->arena, &t->bindings))) return NULL;
    return &t->bindings.items[value->id];
}

static void bind(bz_out_translation *t, const bz_value *value, bz_out_binding binding) {
    bz_out_binding *slot = value ? binding_of(t, value) : NULL;
    if (slot) *slot = binding;
}

static bz_out_op *read_constant(bz_out_translation *t, bz_view view) {
    bz_out_binding *known = binding_of(t, view.value);
    if (!known) return bz_out_constant(t->m, view, NULL);
    if (!known->op || !bz_same_shape(known->op->shape, view.shape) ||
        !bz_same_layout(&known->op->constant.layout, &view.layout))
        known->op = bz_out_constant(t->m, view, known->name);
    return known->op;
}

bz_out_op *bz_out_read(bz_out_translation *t, bz_view view) {
    if (bz_is_constant(view)) return read_constant(t, view);
    const bz_out_binding *known = view.value ? binding_of(t, view.value) : NULL;
    if (!known) return bz_out_constant(t->m, view, NULL);
    bz_out_binding stored = *known;
    if (!stored.op) bind(t, view.value, stored = bz_out_core_op(t, view.value->producer));
    bz_layout layout;
    if (bz_layout_compose(&stored.where, &view.layout, &layout))
        return bz_out_rearrange(t->m, stored.op, &layout, view.shape);
    bz_out_op *flat =
        bz_out_rearrange(t->m, stored.op, &stored.where, BZ_SHAPE(view.value->elements));
    return bz_out_rearrange(t->m, flat, &view.layout, view.shape);
}

bz_out_op *bz_out_read_as(bz_out_translation *t, bz_view view, const int *order) {
    return bz_out_read(t, bz_transpose(t->m->graph, view, order));
}

// A dense view that stands for `op` in the core graph, and tells nothing of how it was made.
static bz_view stand_in(bz_out_translation *t, bz_out_op *op, bz_view like) {
    const int64_t elements = bz_elements(like.shape);
    const brazen_dtype dtype = bz_holds_floats(like) ? BRAZEN_F32 : bz_type_of(like);
    const bz_view view = {bz_new_value(t->m->graph, dtype, elements), like.shape,
                          bz_layout_dense(elements)};
    if (view.value) view.value->is_input = true;
    bind(t, view.value, (bz_out_binding){op, view.layout});
    return view;
}

static bool is_computed(bz_view view) {
    return view.value && !bz_is_constant(view) && bz_elements(view.shape);
}

// A constant goes by the name of the first source value that is made of it.
static void name_constant(bz_out_translation *t, bz_view view, const brazen_value *source) {
    bz_out_binding *known = source && bz_is_constant(view) ? binding_of(t, view.value) : NULL;
    if (known && !known->name) known->name = source->name;
}

static void keep_wide(bz_out_translation *t, bz_view view, const char *name) {
    if (!is_computed(view) || !bz_dict_get(&t->survey->wide_names, name)) return;
    const bz_out_binding *known = binding_of(t, view.value);
    bz_out_op *op = known && known->op ? known->op : bz_out_read(t, view);
    while (bz_out_moves_only(op)) op = op->in[0];
    op->is_wide = true;
}

static bool touches_wide(const bz_out_op *op) {
    bool any = op->is_wide;
    for (int i = 0; i < op->in_count; i++) any |= op->in[i]->is_wide;
    return any;
}

// The steps inside one source op have no names by which the check could widen them. So they are
// FP32 beside a wide value, and always where they are more than a plain activation, as a sampler's
// are.
static void widen_inner_steps(bz_out_model *m, int first) {
    static const bz_scalar delicate[] = {BZ_EXP, BZ_LOG, BZ_POW, BZ_FLOOR, BZ_ROUND, BZ_SQRT};
    int steps = 0;
    bool is_delicate = false;
    for (int i = first; i < m->ops.count; i++) {
        const bz_out_op *op = m->ops.items[i];
        steps += op->kind == BZ_OUT_MAP || op->kind == BZ_OUT_REDUCE || op->kind == BZ_OUT_SOFTMAX;
        is_delicate |= op->kind == BZ_OUT_REDUCE || touches_wide(op);
        for (int k = 0; op->kind == BZ_OUT_MAP && k < BZ_COUNT(delicate); k++)
            is_delicate |= op->function == delicate[k];
    }
    for (int i = first; is_delicate && steps > 1 && i < m->ops.count; i++)
        m->ops.items[i]->runs_wide = true;
}

static bz_view view_named(const bz_graph *graph, const char *name) {
    for (int i = graph->marks.count - 1; i >= 0; i--)
        if (strcmp(graph->marks.items[i].name, name) == 0) return graph->marks.items[i].view;
    for (int i = 0; i < graph->inputs.count; i++)
        if (strcmp(graph->inputs.items[i].name, name) == 0) return graph->inputs.items[i].view;
    return (bz_view){0};
}

// The node that ends a spelled-out norm becomes the whole norm, and those before it go unused.
static bool lower_as_norm(const bz_out_translation *t, bz_lowering *op) {
    const bool is_elementwise = op->wanted[0] && bz_word_index("Div Mul", op->node->op) >= 0;
    const bz_found_norm *norm =
        is_elementwise ? bz_dict_get(&t->survey->norms, op->node->out[0]->name) : NULL;
    if (!norm) return false;
    bz_graph *g = op->graph;
    const bz_view rows =
        bz_restride(g, view_named(g, norm->operand), norm->rows_shape, &norm->rows);
    const bz_view result = bz_emit(g, &bz_op_norm, &norm->params, &rows, 1);
    op->out[0] = bz_restride(g, result, norm->shape, &norm->result);
    return true;
}

static bool widens_small_planes(const bz_lowering *op) {
    return strcmp(op->node->op, "Conv") == 0 && bz_is_constant(op->in[0]) &&
           op->in[1].shape.dims[0] > op->in[1].shape.dims[1];
}

static void prepare_operands(bz_out_translation *t, bz_lowering *op, bool is_view) {
    for (int i = 0; i < op->in_count; i++) {
        name_constant(t, op->in[i], op->node->in[i]);
        if (!is_view && is_computed(op->in[i]) && !bz_is_dense(op->in[i]))
            op->in[i] = stand_in(t, bz_out_read(t, op->in[i]), op->in[i]);
    }
    if (t->m->format->keeps_small_planes && widens_small_planes(op))
        op->in[0] = stand_in(t, bz_out_read(t, op->in[0]), op->in[0]);
}

// Reading a result recurses through what makes it, which for an unrolled layer is too deep.
static void translate_in_order(bz_out_translation *t, const bz_node *before,
                               const bz_lowering *op) {
    for (const bz_node *node = before, *last = op->graph->last; node != last && !bz_failed(op);) {
        node = node ? node->next : op->graph->first;
        bind(t, node->out[0].value, bz_out_core_op(t, node));
    }
}

static void take_guards(bz_out_translation *t) {
    bz_graph *g = t->m->graph;
    for (int i = 0; i < g->requirements.count && !bz_out_failed(t->m); i++) {
        const bz_requirement needed = g->requirements.items[i];
        if (!is_computed(needed.condition)) continue;
        const bz_view flat = bz_along_axis(g, needed.condition, 0, 1);
        const bz_out_guard guard = {bz_out_read(t, flat), needed.fault, t->m->node};
        bz_out_guard *slot = bz_out_checked(t->m, BZ_PUSH(&g->arena, &t->m->guards));
        if (slot) *slot = guard;
    }
    g->requirements.count = 0;
}

static void lower(bz_translator *hooks, bz_lowering *op) {
    bz_out_translation *t = (bz_out_translation *)hooks;
    t->m->node = op->node;
    const bool is_view = bz_word_index(VIEW_OPS, op->node->op) >= 0;
    prepare_operands(t, op, is_view);
    const bz_node *before = op->graph->last;
    if (!lower_as_norm(t, op)) bz_lower_node(op);
    const int first = t->m->ops.count;
    if (bz_word_index("GRU LSTM RNN", op->node->op) >= 0) translate_in_order(t, before, op);
    for (int i = 0; i < op->out_count && !bz_failed(op); i++) {
        if (!op->wanted[i]) continue;
        const brazen_value *source = op->node->out[i];
        name_constant(t, op->out[i], source);
        if (is_computed(op->out[i]) && !(is_view && op->out[i].value == op->in[0].value)) {
            bz_out_op *result = i == 0 ? bz_out_source_op(t, op) : NULL;
            if (!result) result = bz_out_read(t, op->out[i]);
            if (!result->name) result->name = source->name;
            op->out[i] = stand_in(t, result, op->out[i]);
        }
        keep_wide(t, op->out[i], source->name);
    }
    widen_inner_steps(t->m, first);
    take_guards(t);
}

bz_out_op *bz_out_input(bz_out_model *m, const char *name, brazen_dtype dtype, brazen_shape shape) {
    shape = bz_out_port_shape(m, shape);
    bz_out_op *op = bz_out_add(m, (bz_out_op){BZ_OUT_INPUT, shape, dtype, .name = name}, NULL, 0);
    bz_out_op **slot = bz_out_checked(m, BZ_PUSH(&m->graph->arena, &m->inputs));
    if (slot) *slot = op;
    op->is_port = true;
    return op;
}

static void begin(bz_translator *hooks, bz_graph *graph) {
    bz_out_translation *t = (bz_out_translation *)hooks;
    bz_out_model *m = t->m;
    graph->is_for_export = true;
    *m = (bz_out_model){m->format, graph};
    *t = (bz_out_translation){t->hooks, m, t->request, t->survey};
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        if (!is_computed(port->view)) continue;
        bz_out_op *op = m->format->takes_images ? bz_out_images(t, port) : NULL;
        if (!op)
            op = bz_out_input(m, port->name, m->format->port_type(port->dtype), port->view.shape);
        if (!bz_is_float(port->dtype)) op = bz_out_cast(m, op, port->dtype);
        bind(t, port->view.value, (bz_out_binding){op, port->view.layout});
        keep_wide(t, port->view, port->name);
    }
}

static void add_ports_and_aliases(bz_out_translation *t) {
    bz_out_model *m = t->m;
    bz_graph *graph = m->graph;
    m->node = NULL;
    for (int i = 0; i < graph->outputs.count; i++) {
        const bz_port *port = &graph->outputs.items[i];
        const bz_view view = bz_reshape(graph, port->view, bz_out_port_shape(m, port->view.shape));
        const bz_out_port output = {port->name, m->format->port_type(port->dtype),
                                    bz_out_read(t, view)};
        bz_out_port *slot = bz_out_checked(m, BZ_PUSH(&graph->arena, &m->outputs));
        if (slot) *slot = output;
    }
    for (int i = 0; i < graph->marks.count; i++) {
        bz_out_alias alias = {graph->marks.items[i]};
        bz_view *view = &alias.mark.view;
        const bz_out_binding *known = binding_of(t, view->value);
        if (!known || !known->op || !bz_layout_compose(&known->where, &view->layout, &view->layout))
            continue;
        alias.op = known->op;
        bz_out_alias *slot = bz_out_checked(m, BZ_PUSH(&graph->arena, &m->aliases));
        if (slot) *slot = alias;
    }
}

brazen_status bz_out_translate(const bz_export_request *request, bz_out_model *m,
                               brazen_error *err) {
    bz_survey survey;
    bz_export_request narrowed = *request;
    narrowed.shapes.narrows_doubles = true; // an export is in FP32 or FP16
    bz_out_translation t = {{begin, lower}, m, request, &survey};
    brazen_status status = bz_survey_model(&narrowed, &survey, err);
    narrowed.shapes.translator = &t.hooks;
    bz_graph *graph = NULL;
    if (status == BRAZEN_OK) status = bz_specialize(request->source, &narrowed.shapes, &graph, err);
    m->graph = graph;
    if (status == BRAZEN_OK) add_ports_and_aliases(&t);
    if (status == BRAZEN_OK && !bz_out_failed(m)) bz_out_guard_outputs(m);
    bz_arena_free(&survey.arena);
    return status == BRAZEN_OK ? bz_graph_status(graph, err) : status;
}
