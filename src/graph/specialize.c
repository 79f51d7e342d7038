#include "graph/specialize.h"

#include "graph/arithmetic_operands.h"
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"
#include "graph/specialize_ports.h"

#include <stdlib.h>
#include <string.h>

// A larger input is data, and a plan for each of its values would be no use.
#define MOST_ELEMENTS_THAT_DECIDE_SHAPES 64

typedef struct {
    bz_view view;
    brazen_dtype declared;
    const bz_sequence *sequence; // or NULL
} lowered_value;

typedef struct {
    const brazen_graph *source;
    const bz_specialization *request;
    bz_chosen_ports ports;
    bz_graph *graph;
    lowered_value *values;        // by id
    const bool *feeds_arithmetic; // by id
    // The operands of the node at hand, with room for `capacity`.
    bz_view *in, *out;
    brazen_dtype *in_types, *out_types;
    bool *wanted;
    int capacity;
    bool start_again; // an input has turned out to decide shapes
} specializer;

brazen_status bz_check_ops(const brazen_graph *source, brazen_error *err) {
    bz_arena arena = {0};
    const bool *needed = bz_needed_by_outputs(source, &arena);
    const brazen_status status =
        needed ? bz_check_needed_ops(source, needed, true, err) : bz_out_of_memory(err);
    bz_arena_free(&arena);
    return status;
}

static bool failed(const specializer *s) { return s->graph->status != BRAZEN_OK; }

static void run_out_of_memory(specializer *s) {
    bz_graph_fail(s->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

// ---- Values ----

// An empty tensor becomes a constant, so that no step ever has nothing to work on.
static void define(specializer *s, const brazen_value *value, bz_view view, brazen_dtype declared) {
    void *data;
    if (view.value && bz_elements(view.shape) == 0)
        view = bz_new_constant(s->graph, view.value->dtype, view.shape, &data);
    s->values[value->id] = (lowered_value){view, declared};
}

static lowered_value look_up(specializer *s, const brazen_value *value) {
    const brazen_tensor *tensor = &value->tensor;
    if (s->values[value->id].view.value || failed(s)) return s->values[value->id];
    if (tensor->dtype && (tensor->data || brazen_tensor_bytes(tensor) == 0)) {
        const void *data = tensor->data ? tensor->data : "";
        define(s, value, bz_borrow_constant(s->graph, tensor->dtype, tensor->shape, data),
               tensor->dtype);
    } else {
        bz_graph_fail(s->graph, BRAZEN_BAD_MODEL, "'%s' is used where it has no value",
                      value->name);
    }
    return s->values[value->id];
}

static brazen_dtype port_type(const specializer *s, brazen_dtype declared) {
    return s->request->io_type && bz_is_float(declared) ? s->request->io_type : declared;
}

static bz_view add_folded_input(specializer *s, const bz_chosen_input *input) {
    const brazen_tensor *tensor = &input->tensor;
    const brazen_dtype dtype = port_type(s, input->declared);
    const int64_t elements = bz_elements(tensor->shape);
    void *data = bz_alloc(&s->graph->arena, (size_t)elements, brazen_dtype_size(dtype));
    bz_port *port = data ? BZ_PUSH(&s->graph->arena, &s->graph->inputs) : NULL;
    if (!port) return bz_graph_fail(s->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    bz_convert(dtype, data, tensor->dtype, tensor->data, elements);
    *port = (bz_port){input->value->name, dtype,
                      bz_borrow_constant(s->graph, dtype, tensor->shape, data), true};
    return port->view;
}

static void add_inputs(specializer *s) {
    for (int i = 0; i < s->ports.inputs.count; i++) {
        const bz_chosen_input *input = &s->ports.inputs.items[i];
        const bz_view view = input->decides_shapes
                                 ? add_folded_input(s, input)
                                 : bz_add_input(s->graph, input->value->name,
                                                port_type(s, input->declared), input->tensor.shape);
        define(s, input->value, view, input->declared);
    }
}

// ---- Inputs whose values decide shapes ----

static void trace_back(const bz_graph *graph, bool *reached) {
    for (const bz_node *node = graph->last; node; node = node->previous)
        for (int i = 0; reached[node->out[0].value->id] && i < node->in_count; i++)
            reached[node->in[i].value->id] = true;
}

// `view` had to be constant, and the graph has failed for it. It will be on the next attempt if the
// inputs that it comes from can be folded. Otherwise this improves the error where it can.
static void fold_inputs_behind(specializer *s, bz_view view) {
    bz_graph *graph = s->graph;
    bool *reached = BZ_NEW(&graph->arena, bool, graph->value_count);
    if (!reached) return;
    reached[view.value->id] = true;
    trace_back(graph, reached);
    const char *without_data = NULL;
    bool any = false;
    for (int i = 0; i < graph->inputs.count; i++) {
        bz_chosen_input *input = &s->ports.inputs.items[i];
        if (input->decides_shapes || !reached[graph->inputs.items[i].view.value->id]) continue;
        if (bz_elements(input->tensor.shape) > MOST_ELEMENTS_THAT_DECIDE_SHAPES) return;
        if (!input->tensor.data || input->tensor.memory != BRAZEN_HOST)
            without_data = input->value->name;
        input->decides_shapes = any = true;
    }
    s->start_again = any && !without_data;
    if (!without_data) return;
    graph->status = bz_fail(&graph->error, BRAZEN_BAD_ARGUMENT,
                            "the value of input '%s' decides shapes, so a plan needs that value, "
                            "in host memory; give it with `inputs=%s`",
                            without_data, without_data);
}

// ---- Nodes ----

static void say_where(specializer *s, const bz_source_node *node) {
    char shapes[512] = "";
    for (int i = 0; i < node->in_count && i < 8; i++) {
        const size_t used = strlen(shapes);
        const bz_view view = node->in[i] ? s->values[node->in[i]->id].view : (bz_view){0};
        snprintf(shapes + used, sizeof shapes - used, "%s%s", i ? ", " : " of ",
                 view.value ? bz_shape_text(view.shape).text : "nothing");
    }
    const bool in_module = node->module && strcmp(node->module, node->name) != 0;
    bz_write_error_prefix(&s->graph->error, "node '%s'%s%s (%s%s)", node->name,
                          in_module ? " in " : "", in_module ? node->module : "", node->op, shapes);
}

static bool make_room(specializer *s, int count) {
    if (count <= s->capacity) return true;
    bz_arena *arena = &s->graph->arena;
    s->in = BZ_NEW(arena, bz_view, count);
    s->out = BZ_NEW(arena, bz_view, count);
    s->in_types = BZ_NEW(arena, brazen_dtype, count);
    s->out_types = BZ_NEW(arena, brazen_dtype, count);
    s->wanted = BZ_NEW(arena, bool, count);
    s->capacity = count;
    return s->in && s->out && s->in_types && s->out_types && s->wanted;
}

// The first float decides, since later ones may be scales or bounds. A computed one comes first.
static bool computes_on_doubles(const specializer *s, int count) {
    for (int i = 0; i < count; i++)
        if (bz_is_float(s->in_types[i]) && !bz_is_constant(s->in[i]))
            return s->in_types[i] == BRAZEN_F64 && s->out_types[0] == BRAZEN_F64;
    return s->out_types[0] == BRAZEN_F64;
}

static bz_lowering begin_lowering(specializer *s, const bz_source_node *node) {
    bz_lowering op = {.graph = s->graph, .node = node, .sizes_may_vary = s->ports.sizes_may_vary};
    const int count = (int)bz_max(BZ_MAX_NAMED_OPERANDS, bz_max(node->in_count, node->out_count));
    if (!make_room(s, count)) {
        run_out_of_memory(s);
        return op;
    }
    brazen_dtype float_type = 0;
    for (int i = 0; i < count; i++) {
        const bool given = i < node->in_count && node->in[i];
        const lowered_value input = given ? look_up(s, node->in[i]) : (lowered_value){0};
        s->in[i] = input.view;
        if (i == 0) op.in_sequence = input.sequence;
        else if (input.sequence) bz_invalid(&op, "its input number %d is a sequence", i + 1);
        s->in_types[i] = input.declared;
        s->out[i] = (bz_view){0};
        s->wanted[i] = i < node->out_count && node->out[i] && s->ports.needed[node->out[i]->id];
        if (!float_type && bz_is_float(input.declared)) float_type = input.declared;
    }
    for (int i = 0; i < count; i++) s->out_types[i] = float_type ? float_type : BRAZEN_F32;
    s->graph->in_double = s->graph->keeps_doubles && computes_on_doubles(s, count);
    op.in = s->in;
    op.out = s->out;
    op.in_count = node->in_count;
    op.out_count = node->out_count;
    op.in_types = s->in_types;
    op.out_types = s->out_types;
    op.wanted = s->wanted;
    op.feeds_arithmetic = s->wanted[0] && s->feeds_arithmetic[node->out[0]->id];
    return op;
}

static void lower_op(specializer *s, bz_lowering *op) {
    bz_translator *translator = s->request->translator;
    if (translator) translator->lower(translator, op);
    else bz_lower_node(op);
    for (int i = 0; i < op->out_count && !failed(s); i++) {
        if (!op->wanted[i]) continue;
        const brazen_value *value = op->node->out[i];
        const bool floats = bz_holds_floats(op->out[i]);
        define(s, value, op->out[i], floats ? op->out_types[i] : bz_type_of(op->out[i]));
        s->values[value->id].sequence = op->out_sequence;
        if (floats && !bz_is_constant(s->values[value->id].view))
            bz_add_mark(s->graph, value->name, op->node->module, op->out[i]);
    }
}

static const brazen_graph *choose_branch(bz_lowering *op, int depth) {
    if (!op->in[0].value) bz_invalid(op, "its condition is missing");
    if (depth == BZ_MAX_BRANCH_DEPTH) bz_unsupported(op, "its branches are nested too deeply");
    const char *name = bz_int_input(op, 0, 0) ? "then_branch" : "else_branch";
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (attr && attr->kind == BRAZEN_ATTR_GRAPH && attr->graph->outputs.count == op->out_count)
        return bz_failed(op) ? NULL : attr->graph;
    bz_invalid(op, "'%s' must be a graph with %d outputs", name, op->out_count);
    return NULL;
}

static void lower_nodes(specializer *s, const brazen_graph *graph, int depth);

static void lower_if(specializer *s, bz_lowering *op, int depth) {
    const brazen_graph *branch = choose_branch(op, depth);
    if (!branch) return;
    lower_nodes(s, branch, depth + 1);
    for (int i = 0; i < op->out_count; i++) {
        const brazen_value *value = op->node->out[i];
        if (value && s->ports.needed[value->id])
            s->values[value->id] = look_up(s, branch->outputs.items[i].value);
    }
}

static void lower_nodes(specializer *s, const brazen_graph *graph, int depth) {
    for (int n = 0; n < graph->nodes.count && !failed(s); n++) {
        const bz_source_node *node = graph->nodes.items[n];
        if (!bz_node_is_needed(node, s->ports.needed)) continue;
        if (depth == 0 && n % 64 == 63)
            s->graph->status = bz_progress(s->request->reporter, "Specialising", n,
                                           graph->nodes.count, &s->graph->error);
        s->graph->module = node->module ? node->module : node->name;
        s->graph->result_name = node->out_count && node->out[0] ? node->out[0]->name : NULL;
        bz_lowering op = begin_lowering(s, node);
        if (!failed(s) && strcmp(node->op, "If") == 0) lower_if(s, &op, depth);
        else if (!failed(s)) lower_op(s, &op);
        if (op.needed_constant.value) fold_inputs_behind(s, op.needed_constant);
        if (failed(s) && !op.has_own_message) say_where(s, node);
    }
}

static void attempt(specializer *s) {
    s->start_again = false;
    s->capacity = 0;
    memset(s->values, 0, (size_t)s->source->values.count * sizeof *s->values);
    add_inputs(s);
    bz_translator *translator = s->request->translator;
    if (translator && !failed(s)) translator->begin(translator, s->graph);
    lower_nodes(s, s->source, 0);
    s->graph->module = s->graph->result_name = NULL;
    s->graph->in_double = false;
    for (int i = 0; i < s->ports.outputs.count && !failed(s); i++) {
        const bz_source_output *output = &s->ports.outputs.items[i];
        const lowered_value value = look_up(s, output->value);
        if (value.sequence)
            bz_graph_fail(s->graph, BRAZEN_UNSUPPORTED,
                          "output '%s' is a sequence; only tensors are supported", output->name);
        bz_add_output(s->graph, output->name, port_type(s, value.declared), value.view);
    }
    if (!failed(s) && !translator) bz_remove_dead(s->graph);
}

static brazen_status specialize(specializer *s, bz_arena *arena, brazen_error *err) {
    BZ_TRY(brazen_graph_status(s->source, err));
    BZ_TRY(bz_choose_ports(s->source, s->request, arena, &s->ports, err));
    BZ_TRY(bz_check_needed_ops(s->source, s->ports.needed, false, err));
    s->values = BZ_NEW(arena, lowered_value, s->source->values.count + 1);
    s->feeds_arithmetic = bz_find_arithmetic_operands(s->source, arena);
    if (!s->values || !s->feeds_arithmetic) return bz_out_of_memory(err);
    do {
        bz_graph_destroy(s->graph);
        s->graph = bz_graph_create();
        if (!s->graph) return bz_out_of_memory(err);
        s->graph->keeps_resized_tables = s->request->keeps_resized_tables;
        s->graph->keeps_doubles = !s->request->narrows_doubles;
        attempt(s);
    } while (s->start_again);
    return bz_graph_status(s->graph, err);
}

brazen_status bz_specialize(const brazen_graph *source, const bz_specialization *request,
                            bz_graph **out, brazen_error *err) {
    bz_arena arena = {0};
    specializer s = {.source = source, .request = request};
    const brazen_status status = specialize(&s, &arena, err);
    bz_arena_free(&arena);
    if (status != BRAZEN_OK) bz_graph_destroy(s.graph);
    *out = status == BRAZEN_OK ? s.graph : NULL;
    return status;
}
