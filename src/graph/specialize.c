#include "graph/specialize.h"

#include "graph/arithmetic_operands.h"
#include "graph/counted/counted.h"
#include "graph/ops/table.h"
#include "graph/specializer.h"

#include <stdlib.h>
#include <string.h>

brazen_status bz_check_ops(const brazen_graph *source, brazen_error *err) {
    bz_arena arena = {0};
    const bool *needed = bz_needed_by_outputs(source, &arena);
    const brazen_status status =
        needed ? bz_check_needed_ops(source, needed, true, err) : bz_out_of_memory(err);
    bz_arena_free(&arena);
    return status;
}

static bool failed(const bz_specializer *s) { return s->graph->status != BRAZEN_OK; }

static void run_out_of_memory(bz_specializer *s) {
    bz_graph_fail(s->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

// ---- Values ----

// An empty tensor becomes a constant, so that no step ever has nothing to work on.
static void define(bz_specializer *s, const brazen_value *value, bz_view view,
                   brazen_dtype declared) {
    void *data;
    if (view.value && bz_elements(view.shape) == 0)
        view = bz_new_constant(s->graph, view.value->dtype, view.shape, &data);
    s->values[value->id] = (bz_lowered_value){view, declared};
}

bz_lowered_value bz_look_up(bz_specializer *s, const brazen_value *value) {
    const brazen_tensor *tensor = &value->tensor;
    bz_join_tuples(s->graph, &s->values[value->id]);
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

// The trips of a loop share their names, by which the precision check knows values. So they are
// marked only where they must stay FP32, which that check does not reach.
static void mark(bz_specializer *s, const brazen_value *value) {
    const bz_lowered_value *lowered = &s->values[value->id];
    if (!bz_holds_floats(lowered->view) || (s->loop_depth && !lowered->follows_selection)) return;
    bz_graph *graph = s->graph;
    const char *name = s->loop_depth
                           ? bz_format(&graph->arena, "%s#%d", value->name, graph->marks.count)
                           : value->name;
    if (!name) run_out_of_memory(s);
    bz_add_mark(graph, name, value->producer->module, lowered->view);
    if (!failed(s))
        graph->marks.items[graph->marks.count - 1].follows_selection = lowered->follows_selection;
}

void bz_define_result(bz_specializer *s, const brazen_value *value, bz_lowered_value lowered) {
    define(s, value, lowered.view, lowered.declared);
    lowered.view = s->values[value->id].view;
    const bool is_constant = bz_is_constant(lowered.view);
    lowered.follows_selection &= !is_constant || lowered.sequence || bz_has_counts(&lowered.counts);
    s->values[value->id] = lowered;
    if (!is_constant) mark(s, value);
}

static brazen_dtype port_type(const bz_specializer *s, brazen_dtype declared) {
    if (declared == BRAZEN_F8) declared = BRAZEN_F32; // few callers have such a type
    return s->request->io_type && bz_is_float(declared) ? s->request->io_type : declared;
}

static bool has_host_data(const bz_chosen_input *input) {
    return input->tensor.data && input->tensor.memory == BRAZEN_HOST;
}

static bz_view add_folded_input(bz_specializer *s, const bz_chosen_input *input) {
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

static void add_inputs(bz_specializer *s) {
    for (int i = 0; i < s->ports.inputs.count; i++) {
        const bz_chosen_input *input = &s->ports.inputs.items[i];
        const bz_view view = input->decides_shapes
                                 ? add_folded_input(s, input)
                                 : bz_add_input(s->graph, input->value->name,
                                                port_type(s, input->declared), input->tensor.shape);
        define(s, input->value, view, input->declared);
        if (!failed(s)) s->graph->inputs.items[i].has_data = has_host_data(input);
    }
}

// ---- Inputs whose values decide shapes ----

// `view` had to be constant, and the graph has failed for it. It will be on the next attempt if the
// inputs that it comes from can be folded. Otherwise this improves the error where it can.
static void fold_inputs_behind(bz_specializer *s, bz_view view) {
    bz_graph *graph = s->graph;
    bool *reached = bz_find_ancestors(graph, view);
    if (!reached) return;
    const char *without_data = NULL;
    bool any = false;
    for (int i = 0; i < graph->inputs.count; i++) {
        bz_chosen_input *input = &s->ports.inputs.items[i];
        if (input->decides_shapes || !reached[graph->inputs.items[i].view.value->id]) continue;
        if (bz_elements(input->tensor.shape) > BZ_MOST_ELEMENTS_THAT_DECIDE_SHAPES) return;
        if (!has_host_data(input)) without_data = input->value->name;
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

static void say_where(bz_specializer *s, const bz_source_node *node) {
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

static bool make_room(bz_specializer *s, int count) {
    if (count <= s->capacity) return true;
    bz_arena *arena = &s->graph->arena;
    bz_lowering *room = &s->operands;
    room->in = BZ_NEW(arena, bz_view, count);
    room->out = BZ_NEW(arena, bz_view, count);
    room->in_types = BZ_NEW(arena, brazen_dtype, count);
    room->out_types = BZ_NEW(arena, brazen_dtype, count);
    room->in_counts = BZ_NEW(arena, bz_counts, count);
    room->out_counts = BZ_NEW(arena, bz_counts, count);
    room->in_ranges = BZ_NEW(arena, const bz_range *, count);
    room->wanted = s->wanted = BZ_NEW(arena, bool, count);
    s->capacity = count;
    return room->in && room->out && room->in_types && room->out_types && room->in_counts &&
           room->out_counts && room->in_ranges && room->wanted;
}

// The first float decides, since later ones may be scales or bounds. A computed one comes first.
static bool computes_on_doubles(const bz_lowering *op) {
    for (int i = 0; i < op->in_count; i++)
        if (bz_is_float(op->in_types[i]) && !bz_is_constant(op->in[i]))
            return op->in_types[i] == BRAZEN_F64 && op->out_types[0] == BRAZEN_F64;
    return op->out_types[0] == BRAZEN_F64;
}

static bz_lowering begin_lowering(bz_specializer *s, const bz_source_node *node) {
    const int count = (int)bz_max(BZ_MAX_NAMED_OPERANDS, bz_max(node->in_count, node->out_count));
    if (!make_room(s, count)) run_out_of_memory(s);
    bz_lowering op = s->operands;
    op.graph = s->graph;
    op.node = node;
    op.in_count = node->in_count;
    op.out_count = node->out_count;
    op.sizes_may_vary = s->ports.sizes_may_vary;
    if (failed(s)) return op;
    brazen_dtype float_type = 0;
    for (int i = 0; i < count; i++) {
        const bool given = i < node->in_count && node->in[i];
        bz_lowered_value input = given ? s->values[node->in[i]->id] : (bz_lowered_value){0};
        if (input.tuple_members && bz_takes_tuple_members(s, node, i))
            op.tuple_members = input.tuple_members;
        else if (given) input = bz_look_up(s, node->in[i]);
        op.in[i] = input.view;
        op.in_types[i] = input.declared;
        op.in_counts[i] = input.counts;
        op.in_ranges[i] = input.range;
        op.selects |= input.follows_selection;
        op.out[i] = (bz_view){0};
        op.out_counts[i] = (bz_counts){0};
        s->wanted[i] = i < node->out_count && node->out[i] && s->ports.needed[node->out[i]->id];
        if (!float_type && bz_is_float(input.declared)) float_type = input.declared;
    }
    for (int i = 0; i < count; i++) op.out_types[i] = float_type ? float_type : BRAZEN_F32;
    s->graph->in_double = s->graph->keeps_doubles && computes_on_doubles(&op);
    op.feeds_arithmetic = s->wanted[0] && s->feeds_arithmetic[node->out[0]->id];
    return op;
}

static void take_sequence(bz_specializer *s, bz_lowering *op) {
    for (int i = 0; i < op->in_count; i++) {
        const bz_sequence *sequence =
            op->node->in[i] ? s->values[op->node->in[i]->id].sequence : NULL;
        if (i == 0) op->in_sequence = sequence;
        else if (sequence) bz_invalid(op, "its input number %d is a sequence", i + 1);
    }
}

static void lower_op(bz_specializer *s, bz_lowering *op) {
    take_sequence(s, op);
    if (failed(s) || bz_defer_tuples(s, op)) return;
    bz_translator *translator = s->request->translator;
    if (translator) translator->lower(translator, op);
    else bz_lower_with_counts(op);
    op->selects |= s->graph->enabled.value != NULL;
    for (int i = 0; i < op->out_count; i++) op->selects |= bz_has_counts(&op->out_counts[i]);
    for (int i = 0; op->selects && i < op->in_count; i++)
        if (op->node->in[i]) s->feeds_selection[op->node->in[i]->id] = true;
    for (int i = 0; i < op->out_count && !failed(s); i++) {
        if (!op->wanted[i]) continue;
        const bz_view y = op->out[i];
        bz_define_result(
            s, op->node->out[i],
            (bz_lowered_value){y, bz_holds_floats(y) ? op->out_types[i] : bz_type_of(y),
                               op->out_sequence, op->out_counts[i], op->out_range, op->selects});
    }
}

void bz_lower_nodes(bz_specializer *s, const brazen_graph *graph) {
    for (int n = 0; n < graph->nodes.count && !failed(s); n++) {
        const bz_source_node *node = graph->nodes.items[n];
        if (!bz_node_is_needed(node, s->ports.needed)) continue;
        if (!graph->parent && n % 64 == 63)
            s->graph->status = bz_progress(s->request->reporter, "Specialising", n,
                                           graph->nodes.count, &s->graph->error);
        s->graph->module = node->module ? node->module : node->name;
        s->graph->result_name = node->out_count && node->out[0] ? node->out[0]->name : NULL;
        bz_lowering op = begin_lowering(s, node);
        if (!failed(s) && bz_has_word(BZ_CONTROL_FLOW_OPS, node->op)) bz_lower_control_flow(s, &op);
        else if (!failed(s)) lower_op(s, &op);
        if (op.needed_constant.value) fold_inputs_behind(s, op.needed_constant);
        if (failed(s) && !op.has_own_message) say_where(s, node);
    }
}

static void attempt(bz_specializer *s) {
    s->start_again = false;
    s->capacity = s->unrolled_nodes = 0;
    memset(s->values, 0, (size_t)s->source->values.count * sizeof *s->values);
    memset(s->feeds_selection, 0, (size_t)s->source->values.count * sizeof *s->feeds_selection);
    add_inputs(s);
    bz_translator *translator = s->request->translator;
    if (translator && !failed(s)) translator->begin(translator, s->graph);
    bz_lower_nodes(s, s->source);
    s->graph->module = s->graph->result_name = NULL;
    for (int i = 0; i < s->ports.outputs.count && !failed(s); i++) {
        const bz_source_output *output = &s->ports.outputs.items[i];
        const bz_lowered_value value = bz_look_up(s, output->value);
        if (value.sequence)
            bz_graph_fail(s->graph, BRAZEN_UNSUPPORTED,
                          "output '%s' is a sequence; only tensors are supported", output->name);
        s->graph->in_double = s->graph->keeps_doubles && value.declared == BRAZEN_F64;
        bz_add_output(s->graph, output->name, port_type(s, value.declared),
                      bz_zero_padding(s->graph, value.view, &value.counts));
    }
    s->graph->in_double = false;
    if (!failed(s)) bz_finish_selections(s);
    if (!failed(s) && !translator) bz_remove_dead(s->graph);
}

static brazen_status specialize(bz_specializer *s, bz_arena *arena, brazen_error *err) {
    BZ_TRY(brazen_graph_status(s->source, err));
    BZ_TRY(bz_choose_ports(s->source, s->request, arena, &s->ports, err));
    BZ_TRY(bz_check_needed_ops(s->source, s->ports.needed, false, err));
    s->values = BZ_NEW(arena, bz_lowered_value, s->source->values.count + 1);
    s->feeds_arithmetic = bz_find_arithmetic_operands(s->source, arena);
    s->feeds_selection = BZ_NEW(arena, bool, s->source->values.count + 1);
    if (!s->values || !s->feeds_arithmetic || !s->feeds_selection) return bz_out_of_memory(err);
    do {
        bz_graph_destroy(s->graph);
        s->graph = bz_graph_create();
        if (!s->graph) return bz_out_of_memory(err);
        s->graph->keeps_resized_tables = s->request->keeps_resized_tables;
        s->graph->growth = s->request->growth;
        s->graph->keeps_doubles = !s->request->narrows_doubles;
        attempt(s);
    } while (s->start_again);
    return bz_graph_status(s->graph, err);
}

brazen_status bz_specialize(const brazen_graph *source, const bz_specialization *request,
                            bz_graph **out, brazen_error *err) {
    bz_arena arena = {0};
    bz_specializer s = {.source = source, .request = request};
    const brazen_status status = specialize(&s, &arena, err);
    bz_arena_free(&arena);
    if (status != BRAZEN_OK) bz_graph_destroy(s.graph);
    *out = status == BRAZEN_OK ? s.graph : NULL;
    return status;
}
