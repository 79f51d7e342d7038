// If, Loop and Scan. A plan has one schedule, so loops are unrolled. What may or may not happen,
// by the data, is always computed, with its guards switched off, and a select keeps or drops it.
#include "graph/counted/counted.h"
#include "graph/specializer.h"

#include <string.h>

#define MOST_UNROLLED_NODES 50000
#define MOST_UNCERTAIN_TRIPS 1024 // as BZ_FAULT_PAST_BOUND's cure says

// ---- Subgraphs ----

static const brazen_graph *subgraph(bz_lowering *op, const char *name, int inputs, int outputs) {
    const brazen_attr *attr = bz_find_attr(op->node, name);
    if (attr && attr->kind == BRAZEN_ATTR_GRAPH && attr->graph->inputs.count == inputs &&
        attr->graph->outputs.count == outputs)
        return bz_failed(op) ? NULL : attr->graph;
    bz_invalid(op, "'%s' must be a graph with %d inputs and %d outputs", name, inputs, outputs);
    return NULL;
}

static bz_lowered_value input_of(bz_specializer *s, bz_lowering *op, int input) {
    if (input < op->node->in_count && op->node->in[input])
        return bz_look_up(s, op->node->in[input]);
    bz_invalid(op, "its input number %d is missing", input + 1);
    return (bz_lowered_value){0};
}

static bz_lowered_value output_of(bz_specializer *s, const brazen_graph *body, int output) {
    return bz_look_up(s, body->outputs.items[output].value);
}

static void give_result(bz_specializer *s, bz_lowering *op, int output, bz_lowered_value value) {
    const brazen_value *result = op->node->out[output];
    if (!bz_failed(op) && s->ports.needed[result->id]) bz_define_result(s, result, value);
}

// ---- Conditions. The null view stands for one that is sure to hold. ----

static bz_view both(bz_graph *g, bz_view a, bz_view b) {
    return !a.value ? b : !b.value ? a : bz_binary(g, BZ_AND, a, b);
}

static bz_view one_number(bz_lowering *op, bz_lowered_value value, const char *what) {
    if (!value.sequence && bz_elements(value.view.shape) == 1 && !bz_has_counts(&value.counts))
        return bz_reshape(op->graph, value.view, (brazen_shape){0});
    return bz_invalid(op, "its %s must be one number", what);
}

static void demand_constant(bz_lowering *op, bz_view view, const char *reason) {
    if (bz_failed(op)) return;
    op->needed_constant = view;
    bz_unsupported(op, "%s", reason);
}

// Flags and counts that the caller passes are folded, which gives the faster plan.
static void fold_if_given(bz_lowering *op, bz_view view) {
    if (bz_failed(op) || bz_is_constant(view)) return;
    if (op->graph->is_for_export || bz_provenance_of(op->graph, view) == BZ_FROM_GIVEN_INTEGERS)
        demand_constant(op, view, "control flow that depends on data cannot be exported");
}

static bool is_false(bz_view condition) {
    double holds;
    return bz_is_constant(condition) && bz_is_uniform(condition, &holds) && holds == 0;
}

static void note_reads(bz_specializer *s, const brazen_graph *body) {
    for (int i = 0; i < body->outputs.count; i++)
        s->feeds_selection[body->outputs.items[i].value->id] = true;
}

static void lower_when(bz_specializer *s, const brazen_graph *body, bz_view condition) {
    const bz_view outer = s->graph->enabled;
    s->graph->enabled = both(s->graph, outer, condition);
    bz_lower_nodes(s, body);
    s->graph->enabled = outer;
    if (condition.value) note_reads(s, body);
}

// An axis on which the two differ becomes a counted one.
static bz_lowered_value either(bz_lowering *op, bz_view condition, bz_lowered_value taken,
                               bz_lowered_value otherwise) {
    bz_graph *g = op->graph;
    if (!condition.value || bz_failed(op)) return taken;
    if (taken.sequence || otherwise.sequence || taken.declared != otherwise.declared ||
        taken.view.shape.rank != otherwise.view.shape.rank)
        demand_constant(op, condition,
                        "a condition that depends on data must choose between tensors of one type "
                        "and rank");
    bz_lowered_value result = {.declared = taken.declared, .follows_selection = true};
    bz_view a = taken.view, b = otherwise.view;
    for (int axis = 0; axis < a.shape.rank && !bz_failed(op); axis++) {
        result.counts.of[axis] = taken.counts.of[axis];
        if (a.shape.dims[axis] == b.shape.dims[axis] &&
            taken.counts.of[axis] == otherwise.counts.of[axis])
            continue;
        const bz_view length = bz_select(g, condition, bz_true_length(g, a, &taken.counts, axis),
                                         bz_true_length(g, b, &otherwise.counts, axis));
        const int64_t bound = bz_max(a.shape.dims[axis], b.shape.dims[axis]);
        result.counts.of[axis] = bz_as_count(g, length);
        a = bz_with_bound(g, a, axis, bound);
        b = bz_with_bound(g, b, axis, bound);
    }
    g->in_double = g->keeps_doubles && taken.declared == BRAZEN_F64;
    result.view = bz_select(g, condition, a, b);
    return result;
}

// Where the inputs behind the condition can be folded, only what is taken need be supported.
static void fold_after_failure(bz_specializer *s, bz_lowering *op, bz_view condition) {
    if (bz_failed(op) && !s->start_again && condition.value) op->needed_constant = condition;
}

// ---- If ----

static void lower_if(bz_specializer *s, bz_lowering *op) {
    const brazen_graph *then = subgraph(op, "then_branch", 0, op->out_count);
    const brazen_graph *otherwise = subgraph(op, "else_branch", 0, op->out_count);
    const bz_view number = one_number(op, input_of(s, op, 0), "condition");
    const bz_view condition = bz_cast(op->graph, number, BRAZEN_BOOL);
    fold_if_given(op, condition);
    if (bz_failed(op)) return;
    if (bz_is_constant(condition)) {
        const brazen_graph *taken = is_false(condition) ? otherwise : then;
        bz_lower_nodes(s, taken);
        for (int i = 0; i < op->out_count; i++) give_result(s, op, i, output_of(s, taken, i));
        return;
    }
    s->feeds_selection[op->node->in[0]->id] = true;
    lower_when(s, then, condition);
    lower_when(s, otherwise, bz_with_number(op->graph, BZ_EQUAL, condition, 0));
    for (int i = 0; i < op->out_count; i++)
        give_result(s, op, i,
                    either(op, condition, output_of(s, then, i), output_of(s, otherwise, i)));
    fold_after_failure(s, op, condition);
}

// ---- What Loop and Scan share ----

typedef struct {
    BZ_LIST(bz_view) items;
    bz_lowered_value like; // all of them
} collected_output;

// A carried value to which each trip only adds at the end. Copying all of it in each trip would
// take quadratic time, so the trips are given an empty one, and their parts are joined once.
typedef struct {
    const bz_source_node *concat; // NULL for any other carried value
    int axis;
    BZ_LIST(bz_lowered_value) parts;
} appending;

typedef struct {
    bz_specializer *s;
    bz_lowering *op;
    const brazen_graph *body;
    int first_input, first_output; // the body's that are carried
    int carried_count, collected_count;
    bz_lowered_value *carried;
    appending *appended; // beside `carried`
    collected_output *collected;
    bool is_batched; // each input has a batch first, of which this is the loop over `item`
    int64_t item;
} loop;

static bz_lowered_value loop_input(const loop *l, int input) {
    bz_lowered_value x = input_of(l->s, l->op, input);
    if (!l->is_batched) return x;
    if (x.sequence || bz_has_counts(&x.counts)) bz_refuse_counts(l->op, "a batch");
    x.view = bz_pick(l->op->graph, x.view, 0, l->item);
    x.range = NULL;
    return x;
}

static int count_uses(const brazen_graph *graph, const brazen_value *value) {
    int count = 0;
    for (int i = 0; i < graph->outputs.count; i++) count += graph->outputs.items[i].value == value;
    for (int n = 0; n < graph->nodes.count; n++) {
        const bz_source_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->in_count; i++) count += node->in[i] == value;
        for (int i = 0; i < node->attr_count; i++)
            if (node->attrs[i].kind == BRAZEN_ATTR_GRAPH)
                count += count_uses(node->attrs[i].graph, value);
    }
    return count;
}

static void append(const loop *l, appending *list, bz_lowered_value part, bz_view condition) {
    bz_graph *g = l->op->graph;
    if (condition.value && !bz_failed(l->op)) {
        const bz_view length = bz_true_length(g, part.view, &part.counts, list->axis);
        part.counts.of[list->axis] = bz_as_count(g, bz_keep_where(g, condition, length, 0));
    }
    bz_lowered_value *slot = BZ_PUSH(&g->arena, &list->parts);
    if (slot) *slot = part;
    else bz_graph_fail(g, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

static void find_appending(const loop *l, int index) {
    const brazen_value *before = l->body->inputs.items[l->first_input + index];
    const brazen_value *after = l->body->outputs.items[l->first_output + index].value;
    const bz_source_node *node = after->producer;
    bz_lowered_value *carried = &l->carried[index];
    if (!node || strcmp(node->op, "Concat") != 0 || !node->in_count || node->in[0] != before ||
        count_uses(l->body, before) != 1 || count_uses(l->body, after) != 1 || carried->sequence)
        return;
    bz_lowering concat = {.graph = l->op->graph, .node = node};
    appending *list = &l->appended[index];
    *list = (appending){node, bz_axis_attr(&concat, "axis", 0, carried->view.shape.rank)};
    append(l, list, *carried, (bz_view){0});
    if (bz_failed(l->op)) return;
    carried->view = bz_slice(concat.graph, carried->view, list->axis, 0, 0, 1);
    carried->counts.of[list->axis] = NULL;
    carried->range = NULL;
}

static bz_lowered_value final_value(const loop *l, int index) {
    const appending *list = &l->appended[index];
    bz_lowered_value result = {.declared = l->carried[index].declared};
    if (!list->concat) return l->carried[index];
    bz_lowering concat = {.graph = l->op->graph,
                          .node = list->concat,
                          .in_count = list->parts.count,
                          .out = &result.view,
                          .out_counts = &result.counts};
    concat.in = bz_scratch(&concat, concat.in_count, sizeof *concat.in);
    concat.in_counts = bz_scratch(&concat, concat.in_count, sizeof *concat.in_counts);
    for (int i = 0; i < concat.in_count && !bz_failed(&concat); i++) {
        concat.in[i] = list->parts.items[i].view;
        concat.in_counts[i] = list->parts.items[i].counts;
        result.follows_selection |=
            list->parts.items[i].follows_selection || bz_has_counts(&concat.in_counts[i]);
    }
    concat.graph->in_double = concat.graph->keeps_doubles && result.declared == BRAZEN_F64;
    if (!bz_failed(&concat)) bz_counted_concat(&concat);
    return result;
}

static bool begin_loop(loop *l, int first_initial) {
    l->collected_count = l->op->out_count - l->carried_count;
    if (l->carried_count < 0 || l->collected_count < 0)
        bz_invalid(l->op, "it needs an input and an output for each value that it carries");
    if (bz_failed(l->op) || !l->body) return false;
    l->carried = bz_scratch(l->op, l->carried_count + 1, sizeof *l->carried);
    l->collected = bz_scratch(l->op, l->collected_count + 1, sizeof *l->collected);
    l->appended = bz_scratch(l->op, l->carried_count + 1, sizeof *l->appended);
    for (int i = 0; i < l->carried_count && !bz_failed(l->op); i++) {
        l->carried[i] = loop_input(l, first_initial + i);
        find_appending(l, i);
    }
    return !bz_failed(l->op);
}

static void bind(const loop *l, int input, bz_lowered_value value) {
    l->s->values[l->body->inputs.items[input]->id] = value;
}

static void collect(const loop *l, collected_output *output, bz_lowered_value value) {
    if (value.sequence || (output->items.count &&
                           (!bz_same_shape(value.view.shape, output->like.view.shape) ||
                            memcmp(&value.counts, &output->like.counts, sizeof value.counts) != 0)))
        bz_unsupported(l->op, "what it collects must be tensors of one shape");
    bz_view *slot = BZ_PUSH(&l->op->graph->arena, &output->items);
    if (slot) *slot = value.view;
    else bz_graph_fail(l->op->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    value.follows_selection |= output->like.follows_selection;
    output->like = value;
}

// With a condition that is false, it only finds the shapes of what would be collected.
static void unroll_trip(const loop *l, bz_view condition) {
    bz_specializer *s = l->s;
    s->unrolled_nodes += l->body->nodes.count + 1;
    if (s->unrolled_nodes > MOST_UNROLLED_NODES)
        bz_unsupported(l->op, "loops are unrolled, and here that takes more than %d nodes",
                       MOST_UNROLLED_NODES);
    for (int i = 0; i < l->carried_count; i++) bind(l, l->first_input + i, l->carried[i]);
    s->loop_depth++;
    lower_when(s, l->body, condition);
    s->loop_depth--;
    for (int i = 0; i < l->carried_count && !is_false(condition); i++) {
        const bz_lowered_value next = output_of(s, l->body, l->first_output + i);
        if (l->appended[i].concat) append(l, &l->appended[i], next, condition);
        else l->carried[i] = either(l->op, condition, next, l->carried[i]);
    }
    for (int i = 0; i < l->collected_count && !bz_failed(l->op); i++)
        collect(l, &l->collected[i], output_of(s, l->body, l->first_output + l->carried_count + i));
}

// The items along a new axis, of which `trips` are real.
static bz_lowered_value stacked(const loop *l, const collected_output *output, int axis,
                                bz_view trips) {
    bz_graph *g = l->op->graph;
    bz_lowered_value result = {.declared = output->like.declared};
    if (output->like.view.shape.rank == BRAZEN_MAX_RANK)
        bz_unsupported(l->op, "what it collects has too many axes");
    if (bz_failed(l->op)) return result;
    const brazen_shape each = output->like.view.shape;
    brazen_shape shape = {each.rank + 1};
    shape.dims[axis] = 1;
    for (int i = 0; i < each.rank; i++) {
        shape.dims[i + (i >= axis)] = each.dims[i];
        result.counts.of[i + (i >= axis)] = output->like.counts.of[i];
    }
    bz_view *items = output->items.items;
    for (int i = 0; i < output->items.count; i++) items[i] = bz_reshape(g, items[i], shape);
    g->in_double = g->keeps_doubles && result.declared == BRAZEN_F64;
    result.view =
        output->items.count > 1 ? bz_concat(g, items, output->items.count, axis) : items[0];
    if (is_false(trips)) result.view = bz_slice(g, result.view, axis, 0, 0, 1);
    if (!bz_is_constant(trips)) result.counts.of[axis] = bz_as_count(g, trips);
    result.follows_selection = output->like.follows_selection || !bz_is_constant(trips);
    return result;
}

// ---- Loop ----

static bz_lowered_value fixed_value(bz_view view) {
    return (bz_lowered_value){view, bz_type_of(view)};
}

// The most trips, and in `*limit` their number where that is computed.
static int64_t most_trips(bz_specializer *s, bz_lowering *op, bz_view *limit) {
    if (!op->node->in[0]) return INT64_MAX;
    const bz_view number = one_number(op, input_of(s, op, 0), "trip count");
    if (!op->in_ranges[0]) fold_if_given(op, number);
    if (!op->in_ranges[0] && !bz_failed(op) && !bz_is_constant(number)) bz_allow_any_size(op, 0);
    const bz_size trips = bz_size_input(op, 0, 0);
    if (bz_size_varies(trips)) *limit = trips.value;
    return trips.most;
}

// Whether a trip is made, given that the one before was made if `running` holds.
static bz_view still_running(bz_lowering *op, bz_view running, bz_view condition) {
    if (is_false(condition)) return condition;
    if (bz_is_constant(condition)) return running;
    fold_if_given(op, condition);
    return both(op->graph, running, condition);
}

// How many more trips to unroll of a loop that only its data ends. Every trip runs, so the first
// guess is low. But one that gathers results gets its most at once, as an output's bound cannot
// grow.
static int64_t guess_trips(const loop *l) {
    enum { FIRST_NODES = 1024, FEWEST_TRIPS = 8, MOST_FIRST_TRIPS = 64 };
    const int64_t nodes = l->body->nodes.count + 1;
    const int64_t affordable = bz_max((MOST_UNROLLED_NODES - l->s->unrolled_nodes) / nodes, 1);
    const int growth = l->op->graph->growth;
    bool gathers = l->collected_count > 0;
    for (int i = 0; i < l->carried_count; i++) gathers |= l->appended[i].concat != NULL;
    const int64_t low = bz_min(bz_max(FIRST_NODES / nodes, FEWEST_TRIPS), MOST_FIRST_TRIPS);
    const int64_t guess = (gathers ? MOST_UNCERTAIN_TRIPS : low) << 2 * growth;
    // Once all that can be afforded has been tried, unrolling fails and says so.
    return !growth || guess / 4 < affordable ? bz_min(guess, affordable) : guess;
}

// `value`, through a guard that `has_ended` holds, unless that is the null view.
static bz_lowered_value if_ended(bz_lowering *op, bz_lowered_value value, bz_view has_ended) {
    if (!has_ended.value) return value;
    if (value.sequence) bz_unsupported(op, "a loop that carries a sequence needs a trip count");
    op->graph->in_double = op->graph->keeps_doubles && value.declared == BRAZEN_F64;
    value.view = bz_guarded(op->graph, value.view, has_ended, BZ_FAULT_PAST_BOUND);
    for (int axis = 0; axis < BRAZEN_MAX_RANK; axis++) {
        if (!value.counts.of[axis]) continue;
        const bz_view length = bz_true_length(op->graph, value.view, &value.counts, axis);
        value.counts.of[axis] =
            bz_as_count(op->graph, bz_guard(op->graph, length, has_ended, BZ_FAULT_PAST_BOUND));
    }
    value.range = NULL;
    value.follows_selection = true;
    return value;
}

static void lower_loop(bz_specializer *s, bz_lowering *op) {
    bz_graph *g = op->graph;
    loop l = {s, op, subgraph(op, "body", op->in_count, op->out_count + 1), 2, 1, op->in_count - 2};
    if (!begin_loop(&l, 2)) return;
    bz_view limit = {0}, running = {0}, trips = bz_int_constant(g, 0);
    const int64_t most = most_trips(s, op, &limit);
    const bz_lowered_value truth = fixed_value(bz_filled(g, BRAZEN_BOOL, (brazen_shape){0}, 1));
    const bool has_condition = op->node->in[1];
    bz_lowered_value goes_on = has_condition ? input_of(s, op, 1) : truth;
    bool may_end_by_data = false;
    int64_t guessed = -1;
    bz_view has_ended = {0}; // by that trip
    bind(&l, 1, truth);
    for (int64_t trip = 0; trip < most && !bz_failed(op); trip++) {
        const bz_view number = bz_int_constant(g, trip);
        bz_view condition = bz_cast(g, one_number(op, goes_on, "condition"), BRAZEN_BOOL);
        // The number of trips alone decides each trip by itself, so that none waits for another.
        const bool is_open = bz_is_constant(condition) && !is_false(condition);
        may_end_by_data |= !bz_is_constant(condition);
        if (limit.value && !is_false(condition)) {
            const bz_view is_within = bz_binary(g, BZ_LESS, number, limit);
            condition = is_open ? is_within : both(g, condition, is_within);
        }
        running = still_running(op, may_end_by_data ? running : (bz_view){0}, condition);
        if (is_false(running)) break;
        if (running.value && guessed < 0 && most - trip > MOST_UNCERTAIN_TRIPS)
            guessed = trip + guess_trips(&l);
        if (trip == guessed) {
            has_ended = bz_with_number(g, BZ_EQUAL, running, 0);
            break;
        }
        bind(&l, 0, fixed_value(number));
        unroll_trip(&l, running);
        trips = bz_binary(g, BZ_ADD, trips, running.value ? running : truth.view);
        if (has_condition) goes_on = output_of(s, l.body, 0);
    }
    bind(&l, 0, fixed_value(trips));
    if (is_false(trips) && l.collected_count) unroll_trip(&l, bz_cast(g, trips, BRAZEN_BOOL));
    for (int i = 0; i < op->in_count && !bz_is_constant(trips); i++)
        if (op->node->in[i]) s->feeds_selection[op->node->in[i]->id] = true;
    for (int i = 0; i < l.carried_count; i++)
        give_result(s, op, i, if_ended(op, final_value(&l, i), has_ended));
    for (int i = 0; i < l.collected_count; i++)
        give_result(s, op, l.carried_count + i,
                    if_ended(op, stacked(&l, &l.collected[i], 0, trips), has_ended));
}

// ---- Scan ----

static int64_t listed(bz_lowering *op, const char *name, int index) {
    const bz_ints list = bz_ints_attr(op, name);
    return index < list.count ? list.items[index] : 0;
}

// A scanned input with that axis first, in the order of the trips.
static bz_lowered_value scanned_input(const loop *l, int index) {
    bz_lowering *op = l->op;
    bz_lowered_value x = loop_input(l, l->carried_count + index);
    if (x.sequence || bz_has_counts(&x.counts)) bz_refuse_counts(op, "scanning");
    const int axis = bz_axis(op, listed(op, "scan_input_axes", index), x.view.shape.rank);
    if (bz_failed(op)) return x;
    if (listed(op, "scan_input_directions", index)) x.view = bz_flip(op->graph, x.view, axis);
    x.view = bz_move_axis(op->graph, x.view, axis, 0);
    x.range = NULL;
    return x;
}

// Adds the node's results to `results`.
static void scan_once(loop l, collected_output *results) {
    bz_lowering *op = l.op;
    bz_graph *g = op->graph;
    const int count = op->in_count - l.carried_count;
    bz_lowered_value *scanned = begin_loop(&l, 0) ? bz_scratch(op, count, sizeof *scanned) : NULL;
    if (!scanned) return;
    for (int i = 0; i < count; i++) {
        scanned[i] = scanned_input(&l, i);
        if (scanned[i].view.shape.dims[0] != scanned[0].view.shape.dims[0])
            bz_invalid(op, "the inputs that it scans differ in length");
    }
    const int64_t trips = scanned[0].view.shape.dims[0];
    for (int64_t trip = 0; trip < bz_max(trips, 1) && !bz_failed(op); trip++) {
        for (int i = 0; i < count; i++) {
            bz_lowered_value slice = scanned[i];
            slice.view =
                bz_pick(g, trips ? slice.view : bz_with_bound(g, slice.view, 0, 1), 0, trip);
            bind(&l, l.carried_count + i, slice);
        }
        unroll_trip(&l, trips ? (bz_view){0} : bz_filled(g, BRAZEN_BOOL, (brazen_shape){0}, 0));
    }
    for (int i = 0; i < l.carried_count; i++) collect(&l, &results[i], final_value(&l, i));
    for (int i = 0; i < l.collected_count; i++) {
        const int rank = l.collected[i].like.view.shape.rank + 1;
        const int axis = bz_axis(op, listed(op, "scan_output_axes", i), rank);
        bz_lowered_value y = stacked(&l, &l.collected[i], axis, bz_int_constant(g, trips));
        if (listed(op, "scan_output_directions", i)) y.view = bz_flip(g, y.view, axis);
        collect(&l, &results[l.carried_count + i], y);
    }
}

static void lower_scan(bz_specializer *s, bz_lowering *op) {
    const int count = (int)bz_max(bz_min(bz_int_attr(op, "num_scan_inputs", 0), INT_MAX), 0);
    if (count == 0) bz_invalid(op, "`num_scan_inputs` must be at least 1");
    loop l = {s,
              op,
              subgraph(op, "body", op->in_count, op->out_count),
              0,
              0,
              op->in_count - count,
              .is_batched = bz_flag_attr(op, "batched", false)};
    const int64_t batch = l.is_batched ? input_of(s, op, 0).view.shape.dims[0] : 1;
    for (int i = 0; l.is_batched && i < op->in_count; i++) {
        const brazen_shape shape = input_of(s, op, i).view.shape;
        if (!shape.rank || !batch || shape.dims[0] != batch)
            bz_invalid(op, "its inputs must have one batch, which is not empty");
    }
    collected_output *results = bz_scratch(op, op->out_count + 1, sizeof *results);
    for (; l.item < batch && !bz_failed(op); l.item++) scan_once(l, results);
    const bz_view items = bz_int_constant(op->graph, batch);
    for (int i = 0; i < op->out_count && !bz_failed(op); i++)
        give_result(s, op, i, l.is_batched ? stacked(&l, &results[i], 0, items) : results[i].like);
}

void bz_lower_control_flow(bz_specializer *s, bz_lowering *op) {
    if (strcmp(op->node->op, "If") == 0) lower_if(s, op);
    else if (strcmp(op->node->op, "Loop") == 0) lower_loop(s, op);
    else lower_scan(s, op);
}
