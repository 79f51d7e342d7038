// Detectors repeat one chain of small ops for each class, image or box. Nodes that do the same to
// evenly spaced slices of the same values become one node, whose result then has such slices for
// the next ones. On a GPU that saves thousands of launches.
#include "base/number.h"
#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <math.h>

enum { FEWEST_REPEATS = 3, LONGEST_PERIOD = 4, MOST_OPERANDS = 8, MOST_BATCHED_ELEMENTS = 1 << 27 };

typedef BZ_LIST(const bz_node *) node_list;

// ---- Finding repeats ----

// Whether its first axis is one of independent problems, or it can be given one.
static bool takes_a_batch(const bz_node *node) {
    static const bz_op *const ops[] = {&bz_op_gather, &bz_op_scatter, &bz_op_reduce,
                                       &bz_op_scan,   &bz_op_top,     &bz_op_compact,
                                       &bz_op_concat, &bz_op_nms,     &bz_op_pad};
    if (node->out_count != 1 || node->in_count > MOST_OPERANDS || node->params.in_double)
        return false;
    if (node->op == &bz_op_map) return bz_is_one_step(node);
    for (int i = 0; i < BZ_COUNT(ops); i++)
        if (node->op == ops[i]) return bz_is_plain(node) && node->shape.rank < BRAZEN_MAX_RANK;
    return false;
}

static bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && signbit(a) == signbit(b);
}

// Integer literals may differ, as a loop's number of the trip does.
static bool same_call(const bz_node *a, const bz_node *b) {
    const bz_term *call = bz_stored_term(a), *other = bz_stored_term(b);
    if (call->function != other->function || call->is_float != other->is_float) return false;
    for (int i = 0; i < bz_scalars[call->function].arity; i++) {
        const bz_term *x = bz_argument_of(a, call, i), *y = bz_argument_of(b, other, i);
        const bool may_differ =
            x->function == BZ_LITERAL && !(call->function == BZ_GUARD && i == 2);
        if (x->function != y->function || x->is_float != y->is_float ||
            !same_number(x->number, y->number) || (x->integer != y->integer && !may_differ))
            return false;
    }
    return true;
}

// Whether they differ only in where their operands start, and in literals.
static bool are_alike(const bz_node *a, const bz_node *b) {
    if (a->op != b->op || a->in_count != b->in_count || !takes_a_batch(b) ||
        !bz_same_shape(a->shape, b->shape) || !bz_same_params(&a->params, &b->params) ||
        a->out[0].value->dtype != b->out[0].value->dtype ||
        !bz_same_layout(&a->out[0].layout, &b->out[0].layout) ||
        (a->op == &bz_op_map && !same_call(a, b)))
        return false;
    for (int i = 0; i < a->in_count; i++) {
        bz_view moved = b->in[i];
        const bool is_shared = a->op == &bz_op_nms && i == 2;
        if (!is_shared) moved.layout.offset = a->in[i].layout.offset;
        if (!bz_same_operand(a->in[i], moved)) return false;
    }
    return true;
}

// The node, and the later ones like it.
static node_list list_alike(bz_graph *graph, const bz_node *node, bz_arena *arena) {
    const bz_value *rarest = NULL;
    for (int i = 0; i < node->in_count; i++) {
        const bz_value *value = node->in[i].value;
        if (!value->data && (!rarest || value->uses < rarest->uses)) rarest = value;
    }
    node_list found = {0};
    if (!rarest || rarest->uses < FEWEST_REPEATS) return found;
    for (bz_use use = bz_first_use(graph, rarest); use.node; bz_next_use(&use)) {
        const bool is_next =
            found.count ? use.node != found.items[found.count - 1] : use.node == node;
        if (!is_next || !are_alike(node, use.node)) continue;
        const bz_node **slot = BZ_PUSH(arena, &found);
        if (!slot) return (node_list){0};
        *slot = use.node;
    }
    return found;
}

// Every `period`th of a list, from its first.
typedef struct {
    const bz_node *const *nodes;
    int period, count;
} repeats;

static const bz_node *repeat(repeats run, int number) {
    return run.nodes[(int64_t)number * run.period];
}

static int64_t distance_to(repeats run, int number, int operand) {
    return repeat(run, number)->in[operand].layout.offset - run.nodes[0]->in[operand].layout.offset;
}

static bool is_in_step(repeats run, int number) {
    for (int i = 0; i < run.nodes[0]->in_count; i++)
        if (distance_to(run, number, i) != number * distance_to(run, 1, i)) return false;
    return true;
}

// One chain may have several such nodes, as for x and for y.
static repeats longest_run(node_list alike) {
    repeats best = {0};
    for (int period = 1; period <= LONGEST_PERIOD; period++) {
        repeats run = {alike.items, period};
        while (run.count * period < alike.count && (run.count < 2 || is_in_step(run, run.count)))
            run.count++;
        if (run.count > best.count) best = run;
    }
    return best;
}

// ---- Making them one ----

static bz_view repeated(bz_view view, brazen_shape shape, int64_t count, int64_t stride) {
    int64_t sizes[BZ_MAX_DIGITS] = {count}, strides[BZ_MAX_DIGITS] = {stride};
    for (int digit = 0; digit < view.layout.digits; digit++) {
        sizes[digit + 1] = view.layout.sizes[digit];
        strides[digit + 1] = view.layout.strides[digit];
    }
    return (bz_view){view.value, shape,
                     bz_layout_strided(view.layout.digits + 1, sizes, strides, view.layout.offset)};
}

static brazen_shape with_new_axis(brazen_shape shape, int64_t count) {
    brazen_shape longer = {shape.rank + 1, {count}};
    for (int axis = 0; axis < shape.rank; axis++) longer.dims[axis + 1] = shape.dims[axis];
    return longer;
}

// The literal that each repeat has for one argument, as a table if they differ.
static int draft_literals(bz_graph *graph, bz_draft *draft, repeats run, int argument) {
    const bz_node *first = run.nodes[0];
    const bz_term *literal = bz_argument_of(first, bz_stored_term(first), argument);
    if (literal->is_float) return bz_expr_float(&draft->expr, literal->number);
    void *data;
    const bz_view table = bz_new_constant(graph, BRAZEN_I64, BZ_SHAPE(run.count, 1), &data);
    bool differ = false;
    for (int i = 0; data && i < run.count; i++) {
        const bz_node *node = repeat(run, i);
        const int64_t own = bz_argument_of(node, bz_stored_term(node), argument)->integer;
        ((int64_t *)data)[i] = own;
        differ |= own != literal->integer;
    }
    if (!data || !differ) return bz_expr_integer(&draft->expr, literal->integer);
    return bz_draft_operand(
        draft, bz_broadcast(graph, table, BZ_SHAPE(run.count, bz_elements(first->shape))));
}

static bz_value *batch_maps(bz_graph *graph, repeats run, const bz_view *in) {
    const bz_node *first = run.nodes[0];
    const bz_term *call = bz_stored_term(first);
    bz_draft draft = {0};
    int terms[3] = {0};
    for (int i = 0; i < bz_scalars[call->function].arity; i++) {
        const bz_term *argument = bz_argument_of(first, call, i);
        terms[i] = argument->function == BZ_OPERAND
                       ? bz_draft_operand(&draft, in[argument->integer])
                       : draft_literals(graph, &draft, run, i);
    }
    const int stored = call->function == BZ_OPERAND ? bz_draft_operand(&draft, in[call->integer])
                                                    : bz_expr_call(&draft.expr, call->function,
                                                                   terms[0], terms[1], terms[2]);
    const bz_value *each = first->out[0].value;
    bz_view out = repeated(first->out[0], in[0].shape, run.count, each->elements);
    out.value = bz_new_value(graph, each->dtype, run.count * each->elements);
    if (!out.value) return NULL;
    bz_draft_output(&draft, out, stored);
    const bz_node model = {.op = &bz_op_map, .shape = out.shape};
    return bz_finish_draft(&draft) && bz_commit_draft(graph, &model, &draft) ? out.value : NULL;
}

// Its slices are the repeats' values.
static bz_value *batch(bz_graph *graph, repeats run) {
    const bz_node *first = run.nodes[0];
    const bool gains_axis = first->op == &bz_op_map || first->op == &bz_op_pad;
    if (gains_axis && first->shape.rank == BRAZEN_MAX_RANK) return NULL;
    if (first->out[0].layout.digits == BZ_MAX_DIGITS) return NULL;
    bz_view in[MOST_OPERANDS];
    for (int i = 0; i < first->in_count; i++) {
        if (first->in[i].layout.digits == BZ_MAX_DIGITS) return NULL;
        brazen_shape shape = first->op == &bz_op_map ? first->shape : first->in[i].shape;
        if (gains_axis) shape = with_new_axis(shape, 1);
        shape.dims[0] *= run.count;
        in[i] = repeated(first->in[i], shape, run.count, distance_to(run, 1, i));
    }
    if (first->op == &bz_op_map) return batch_maps(graph, run, in);
    if (first->op == &bz_op_nms) in[2] = first->in[2];
    bz_op_params params = first->params;
    for (int axis = 0; gains_axis && axis <= first->shape.rank; axis++) {
        params.pad_before[axis] = axis ? first->params.pad_before[axis - 1] : 0;
        params.pad_after[axis] = axis ? first->params.pad_after[axis - 1] : 0;
    }
    return bz_emit(graph, first->op, &params, in, first->in_count).value;
}

static bool batch_run(bz_graph *graph, repeats run) {
    if (run.count < FEWEST_REPEATS) return false;
    const int64_t each = run.nodes[0]->out[0].value->elements;
    bz_value *all = each <= MOST_BATCHED_ELEMENTS / run.count ? batch(graph, run) : NULL;
    for (int i = 0; all && i < run.count; i++) {
        const bz_layout slice = bz_layout_strided(1, &each, (int64_t[]){1}, i * each);
        bz_replace_value(graph, repeat(run, i)->out[0].value,
                         (bz_view){all, BZ_SHAPE(each), slice});
    }
    return all;
}

bool bz_batch_repeats(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    if (!graph->has_selection || !bz_target_of(options)->has_costly_steps || !takes_a_batch(node))
        return false;
    bz_arena arena = {0};
    const bool changed = batch_run(graph, longest_run(list_alike(graph, node, &arena)));
    bz_arena_free(&arena);
    return changed;
}
