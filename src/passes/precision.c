// Gives every computed float its storage type, and every product the type that it multiplies in.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

#include <string.h>

typedef struct {
    brazen_dtype widened;  // or 0
    brazen_dtype required; // of the products that read it, or 0
    bool is_marked, follows_selection;
} value_facts;

// A type that holds the numbers of both. Either may be 0.
static brazen_dtype wider(brazen_dtype a, brazen_dtype b) {
    if (!a) return b;
    return !b || a == b ? a : BRAZEN_F32;
}

static void add_entry(const bz_pass_options *options, const char *name, value_facts *facts) {
    for (int i = 0; i < options->widened_count; i++) {
        const bz_widening *entry = &options->widened[i];
        if (strcmp(entry->name, name) != 0) continue;
        facts->widened = wider(facts->widened, entry->dtype);
        if (!entry->is_storage_only) facts->required = wider(facts->required, entry->dtype);
        return;
    }
}

bool bz_feeds_selection(const bz_graph *graph, const bz_value *value) {
    for (int at = value->last_mark; at; at = graph->marks.items[at - 1].previous)
        if (graph->marks.items[at - 1].feeds_selection) return true;
    return false;
}

brazen_dtype bz_widened_type(const bz_graph *graph, const bz_value *value,
                             const bz_pass_options *options) {
    value_facts facts = {bz_feeds_selection(graph, value) ? BRAZEN_F32 : 0};
    for (int at = value->last_mark; at; at = graph->marks.items[at - 1].previous)
        add_entry(options, graph->marks.items[at - 1].name, &facts);
    for (int i = 0; value->is_input && i < graph->inputs.count; i++)
        if (graph->inputs.items[i].view.value == value)
            add_entry(options, graph->inputs.items[i].name, &facts);
    return facts.widened;
}

brazen_dtype bz_ruled_type(const bz_node *node, const bz_pass_options *options) {
    brazen_dtype dtype = 0;
    for (int i = 0; i < options->product_rule_count; i++)
        for (int k = 0; k < node->products.count; k++)
            if (strcmp(options->product_rules[i].name, node->products.items[k]) == 0)
                dtype = wider(dtype, options->product_rules[i].operands);
    return dtype;
}

static bool is_simple(const bz_node *node) {
    return node->op == &bz_op_map || node->op == &bz_op_reduce || node->op == &bz_op_scan;
}

static bool is_square(const bz_node *node) {
    const bz_term *term = &node->epilogue.terms[node->epilogue.outputs[0]];
    return term->function == BZ_POW ||
           (term->function == BZ_MUL && term->arguments[0] == term->arguments[1]);
}

// The algebra of linear maps leaves such sums without marks, though they are ordinary activations.
static bool adds_to_product(const bz_node *node) {
    if (node->epilogue.terms[node->epilogue.outputs[0]].function != BZ_ADD) return false;
    for (int i = 0; i < node->in_count; i++) {
        const bz_node *addend = node->in[i].value->producer;
        if (addend && (bz_has_weights(addend) || addend->op == &bz_op_resize)) return true;
    }
    return false;
}

// Values that are FP32 at any precision: the steps inside one source op (such as a sampler's
// coordinates), squares on their way to a sum, what is widened to FP64, boxes, and attention's
// bias, whose masks need the range, unless a product makes it.
static bool needs_fp32(const bz_graph *graph, const bz_value *value, bool is_marked) {
    bool is_inner = !is_marked && is_simple(value->producer) && !adds_to_product(value->producer) &&
                    !bz_is_output(graph, value);
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        if (use.node->params.in_double) return true;
        if (use.node->op == &bz_op_attention && use.operand >= 3 && !value->producer->op->factors)
            return true;
        if (use.node->op == &bz_op_roi_align && use.operand == 1) return true;
        if (use.node->op == &bz_op_sample && use.operand > 0 && !is_marked) return true;
        if (use.node->op == &bz_op_reduce && value->uses == 1 && is_square(value->producer))
            return true;
        is_inner &= is_simple(use.node);
    }
    return is_inner;
}

// The table cannot name a value that has no mark, so that one follows its readers. The results of
// Norm and Softmax are small enough for any type.
static void widen_unmarked_operands(const bz_node *node, value_facts reader, value_facts *facts) {
    for (int i = 0; i < node->in_count; i++) {
        const bz_node *producer = node->in[i].value->producer;
        value_facts *operand = &facts[node->in[i].value->id];
        if (!producer || operand->is_marked || producer->op == &bz_op_norm ||
            producer->op == &bz_op_softmax)
            continue;
        operand->widened = wider(operand->widened, reader.widened);
        operand->required = wider(operand->required, reader.required);
    }
}

// Marks say where a selection begins to matter, but the steps inside a source op have none.
static void widen_after_selections(const bz_graph *graph, value_facts *facts) {
    for (const bz_node *node = graph->first; node; node = node->next) {
        bool follows = node->op == &bz_op_nms || node->op == &bz_op_compact;
        for (int i = 0; i < node->in_count; i++)
            follows |= facts[node->in[i].value->id].follows_selection;
        if (node->op == &bz_op_nms) widen_unmarked_operands(node, (value_facts){BRAZEN_F32}, facts);
        for (int i = 0; i < node->out_count; i++) {
            value_facts *result = &facts[node->out[i].value->id];
            result->follows_selection |= follows;
            if (result->follows_selection) result->widened = result->required = BRAZEN_F32;
        }
    }
}

static brazen_dtype exact_narrow_type(const bz_pass_options *options) {
    return options->precision == BRAZEN_BF16 ? BRAZEN_BF16 : BRAZEN_F16;
}

static void choose_types(bz_graph *graph, const bz_pass_options *options, value_facts *facts) {
    for (int i = 0; i < graph->marks.count; i++) {
        const bz_mark *mark = &graph->marks.items[i];
        if (!mark->view.value) continue;
        value_facts *marked = &facts[mark->view.value->id];
        marked->is_marked = true;
        add_entry(options, mark->name, marked);
        if (mark->feeds_selection) marked->widened = BRAZEN_F32;
        marked->follows_selection |= mark->follows_selection;
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        add_entry(options, port->name, &facts[port->view.value->id]);
    }
    widen_after_selections(graph, facts);
    for (bz_node *node = graph->last; node; node = node->previous) {
        widen_unmarked_operands(node, (value_facts){bz_ruled_type(node, options)}, facts);
        for (int i = 0; i < node->out_count; i++) {
            bz_value *value = node->out[i].value;
            const value_facts known = facts[value->id];
            if (!bz_is_float(value->dtype) || bz_is_level_type(value->dtype) ||
                node->params.in_double)
                continue;
            widen_unmarked_operands(node, known, facts);
            value->dtype = value->fits_fp16                            ? exact_narrow_type(options)
                           : needs_fp32(graph, value, known.is_marked) ? BRAZEN_F32
                           : known.widened                             ? known.widened
                                                                       : options->precision;
        }
    }
}

static brazen_dtype type_to_multiply_in(const bz_node *node, const bz_pass_options *options,
                                        const value_facts *facts) {
    if (node->op == &bz_op_matmul && node->in[0].value->fits_fp16 && node->in[1].value->fits_fp16)
        return exact_narrow_type(options);
    const brazen_dtype ruled = bz_ruled_type(node, options);
    brazen_dtype dtype = ruled;
    for (int i = 0; i < node->op->factors; i++) {
        if (bz_is_constant(node->in[i])) continue;
        const brazen_dtype required = facts[node->in[i].value->id].required;
        dtype = wider(dtype, required ? required : ruled ? ruled : options->precision);
    }
    if (!dtype) dtype = options->precision;
    // A constant that overflows does so when the plan is made, where no run's guard would see it.
    for (int i = 0; i < bz_max(node->op->factors, 2) && bz_has_short_range(dtype); i++)
        if (bz_is_constant(node->in[i]) && !bz_constant_fits(node->in[i].value, dtype))
            dtype = BRAZEN_F32;
    return dtype;
}

// An FP32 product that the policy names, or one of whose factors it widens, keeps all its digits.
static bool may_round_to_tf32(const bz_node *node, const bz_pass_options *options,
                              const value_facts *facts) {
    bool may = options->rounds_to_tf32 && !bz_ruled_type(node, options);
    for (int i = 0; i < node->op->factors; i++)
        may &= bz_is_constant(node->in[i]) || !facts[node->in[i].value->id].required;
    return may;
}

static void give_factors_one_type(bz_graph *graph, bz_node *node, const bz_pass_options *options,
                                  const value_facts *facts) {
    const int count = node->op->factors;
    if (count == 0 || !bz_holds_floats(node->in[0]) || bz_multiplies_levels(node) ||
        node->params.in_double)
        return;
    const brazen_dtype dtype = type_to_multiply_in(node, options, facts);
    enum { LEAST_SPLIT_FLOPS = 1 << 16 }; // a smaller product would only lose its last bits
    const bool is_large = dtype == BRAZEN_F32 && bz_node_flops(node) >= LEAST_SPLIT_FLOPS;
    node->params.rounds_factors = is_large && may_round_to_tf32(node, options, facts);
    node->params.splits_factors =
        is_large && !node->params.rounds_factors && bz_splits_fp32(options);
    graph->cursor = node;
    for (int i = 0; i < count; i++)
        if (node->in[i].value->dtype != dtype)
            bz_set_operand(graph, node, i, bz_materialize(graph, node->in[i], dtype));
    graph->cursor = NULL;
}

void bz_choose_precision(bz_graph *graph, const bz_pass_options *options) {
    value_facts *facts = BZ_NEW(&graph->arena, value_facts, graph->value_count + 1);
    if (!facts) {
        bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        return;
    }
    choose_types(graph, options, facts);
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next)
        give_factors_one_type(graph, node, options, facts);
}
