// Map, and the choice of the order in which it takes its elements.
#include "graph/core/ops/common.h"

#include <stdlib.h>

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    *shape = node->shape;
    *dtype = BRAZEN_F32;
    return bz_check_operands(node, "", err);
}

const bz_op bz_op_map = {.name = "Map", .infer = infer};

// The operand whose order in memory the result takes, or NULL. Constants lead only when they are
// all there is, which keeps folding sequential.
static const bz_view *find_leader(const bz_node *map) {
    const bz_view *input = NULL, *constant = NULL;
    bool all_constant = true;
    for (const bz_view *view = map->in; view < map->in + map->in_count; view++) {
        all_constant &= bz_is_constant(*view);
        if (bz_distinct_elements(*view) < bz_elements(map->shape)) continue;
        if (view->value->producer) return view;
        if (view->value->is_input && !input) input = view;
        if (bz_is_constant(*view) && !constant) constant = view;
    }
    return all_constant ? constant : input;
}

// The indices of a layout, listed from its lowest position up: its inverse, where it has one.
static bz_layout storage_order(const bz_layout *layout) {
    int64_t sizes[BZ_MAX_DIGITS], steps[BZ_MAX_DIGITS], step = 1;
    for (int digit = layout->digits - 1; digit >= 0; digit--) {
        int place = 0;
        for (int other = 0; other < layout->digits; other++) {
            const int64_t excess = llabs(layout->strides[other]) - llabs(layout->strides[digit]);
            place += excess > 0 || (excess == 0 && other < digit);
        }
        sizes[place] = layout->sizes[digit];
        steps[place] = step;
        step *= layout->sizes[digit];
    }
    return bz_layout_strided(layout->digits, sizes, steps, 0);
}

// Makes the map take its old index order(i) as its i-th, and gives the layout that undoes that.
static bool reorder(bz_node *map, const bz_layout *order, brazen_shape shape, bz_layout *undo) {
    bz_layout layouts[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++)
        if (!bz_layout_compose(&map->in[i].layout, order, &layouts[i])) return false;
    if (!bz_layout_invert(order, undo)) return false;
    map->shape = shape;
    for (int i = 0; i < map->in_count; i++)
        map->in[i] = (bz_view){map->in[i].value, shape, layouts[i]};
    return true;
}

static void follow_leader(bz_node *map, bz_view leader, bz_layout *undo) {
    const bz_arrangement axes = bz_arrange(leader, 0, true);
    int64_t steps[BRAZEN_MAX_RANK];
    for (int i = 0; i < map->shape.rank; i++)
        steps[i] = bz_elements_between(map->shape, axes.axes[i] + 1, map->shape.rank);
    const bz_layout by_axes = bz_layout_strided(map->shape.rank, axes.shape.dims, steps, 0);
    const bz_layout by_digits = storage_order(&leader.layout);
    if (bz_same_layout(&by_axes, &by_digits) ||
        !reorder(map, &by_digits, BZ_SHAPE(bz_elements(map->shape)), undo))
        reorder(map, &by_axes, axes.shape, undo);
}

// Operands that all repeat along an axis are worked on at one place of it. Computed ones are only
// if they give indices or truths, whose readers take any layout.
static void drop_repeats(bz_node *map, bool only_constants) {
    int64_t strides[BZ_MAX_TERMS][BRAZEN_MAX_RANK];
    for (int i = 0; i < map->in_count; i++)
        if ((only_constants && !bz_is_constant(map->in[i])) ||
            !bz_layout_strides(&map->in[i].layout, map->shape, strides[i]))
            return;
    for (int axis = 0; axis < map->shape.rank; axis++) {
        bool repeats = true;
        for (int i = 0; i < map->in_count; i++) repeats &= strides[i][axis] == 0;
        if (repeats) map->shape.dims[axis] = 1;
    }
    for (int i = 0; i < map->in_count; i++) {
        map->in[i].shape = map->shape;
        map->in[i].layout = bz_layout_strided(map->shape.rank, map->shape.dims, strides[i],
                                              map->in[i].layout.offset);
    }
}

static bool is_whole(const bz_expr *expr, const bz_view *in, int count) {
    for (const bz_term *term = expr->terms; term < expr->terms + expr->count; term++) {
        if (term->function == BZ_RESULT) return false;
        if (term->function == BZ_OPERAND && (term->integer < 0 || term->integer >= count ||
                                             !bz_can_read_as(in[term->integer], term->is_float)))
            return false;
    }
    return count <= BZ_MAX_TERMS && expr->outputs[0] >= 0 && expr->outputs[0] < expr->count;
}

static bz_view map_to_shape(bz_graph *graph, const bz_expr *expr, const bz_view *in, int count,
                            brazen_shape shape, brazen_dtype dtype) {
    if (!is_whole(expr, in, count))
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL,
                             "the operation does not take operands of these types");
    bz_view operands[BZ_MAX_TERMS];
    for (int i = 0; i < count; i++) operands[i] = bz_broadcast(graph, in[i], shape);
    if (!bz_graph_check_shape(graph, shape)) return (bz_view){0};
    if (bz_elements(shape) == 0) return bz_empty_constant(graph, dtype, shape);

    bz_node map = {
        .op = &bz_op_map, .shape = shape, .in = operands, .in_count = count, .epilogue = *expr};
    const bool may_reorder = !bz_uses_function(expr, BZ_INDEX);
    if (may_reorder) drop_repeats(&map, bz_is_float(dtype) || graph->is_for_export);
    bz_view result = bz_dense_view(NULL, map.shape);
    const bz_view *leader = may_reorder ? find_leader(&map) : NULL;
    if (leader) follow_leader(&map, *leader, &result.layout);
    result.value = bz_add_or_fold(graph, &map, dtype).value;
    return bz_broadcast(graph, result, shape);
}

static bool broadcast_together(bz_graph *graph, const bz_view *in, int count, brazen_shape *shape) {
    *shape = (brazen_shape){0};
    if (bz_cannot_use(graph, in, count)) return false;
    for (int i = 0; i < count; i++) {
        if (bz_broadcast_shapes(*shape, in[i].shape, shape)) continue;
        bz_graph_fail(graph, BRAZEN_BAD_MODEL, "the shapes %s and %s do not broadcast together",
                      bz_shape_text(*shape).text, bz_shape_text(in[i].shape).text);
        return false;
    }
    return true;
}

bz_view bz_map(bz_graph *graph, const bz_expr *expr, const bz_view *in, int count,
               brazen_dtype dtype) {
    brazen_shape shape;
    if (!broadcast_together(graph, in, count, &shape)) return (bz_view){0};
    return map_to_shape(graph, expr, in, count, shape, dtype);
}

// The term for one operand of a function, which joins `operands` unless it is a literal.
static int operand_term(bz_expr *expr, bz_view view, bz_view *operands, int *count) {
    const bz_value *value = view.value;
    double number;
    if (bz_is_uniform(view, &number))
        return bz_holds_floats(view) ? bz_expr_float(expr, number)
                                     : bz_expr_integer(expr, bz_load_int(value->dtype, value->data,
                                                                         view.layout.offset));
    int index = 0;
    while (index < *count &&
           !(operands[index].value == value && bz_same_shape(operands[index].shape, view.shape) &&
             bz_same_layout(&operands[index].layout, &view.layout)))
        index++;
    if (index == *count) operands[(*count)++] = view;
    return bz_expr_leaf(expr, BZ_OPERAND, bz_holds_floats(view), index);
}

static bz_view map_function(bz_graph *graph, bz_scalar function, const bz_view *in, int arity) {
    brazen_shape shape;
    if (!broadcast_together(graph, in, arity, &shape)) return (bz_view){0};
    const bool on_floats = bz_holds_floats(in[0]) || (arity > 1 && bz_holds_floats(in[1]));
    bz_expr expr = {0};
    bz_view operands[3];
    int terms[3] = {0}, count = 0;
    for (int i = 0; i < arity; i++) {
        terms[i] = operand_term(&expr, in[i], operands, &count);
        if (i < 2 && on_floats && !bz_holds_floats(in[i]))
            terms[i] = bz_expr_call(&expr, BZ_TO_FLOAT, terms[i], 0, 0);
    }
    const int result = bz_expr_call(&expr, function, terms[0], terms[1], terms[2]);
    if (result < 0 || bz_scalars[function].arity != arity)
        return bz_graph_fail(graph, BRAZEN_BAD_MODEL, "'%s' does not take %s",
                             bz_scalars[function].name, brazen_dtype_name(in[0].value->dtype));
    expr.outputs[0] = result;
    brazen_dtype dtype = in[0].value->dtype;
    if (expr.terms[result].is_float) dtype = bz_folded_dtype(BRAZEN_F32, in, arity);
    else if (bz_scalars[function].yields == BZ_YIELDS_TRUTH) dtype = BRAZEN_BOOL;
    else if (bz_scalars[function].yields == BZ_YIELDS_INTEGER) dtype = BRAZEN_I64;
    return map_to_shape(graph, &expr, operands, count, shape, dtype);
}

bz_view bz_unary(bz_graph *graph, bz_scalar function, bz_view a) {
    return map_function(graph, function, &a, 1);
}

bz_view bz_binary(bz_graph *graph, bz_scalar function, bz_view a, bz_view b) {
    return map_function(graph, function, (bz_view[]){a, b}, 2);
}

bz_view bz_select(bz_graph *graph, bz_view condition, bz_view when_true, bz_view when_false) {
    return map_function(graph, BZ_SELECT, (bz_view[]){when_true, when_false, condition}, 3);
}

bz_view bz_guard(bz_graph *graph, bz_view x, bz_view condition, bz_fault_kind fault) {
    double holds;
    if (bz_is_constant(condition) && bz_is_uniform(condition, &holds) && holds) return x;
    if (graph->is_for_export && !bz_is_constant(condition)) {
        bz_requirement *slot = BZ_PUSH(&graph->arena, &graph->requirements);
        if (slot) *slot = (bz_requirement){condition, fault};
        else bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        return x;
    }
    if (graph->enabled.value)
        condition = bz_select(graph, graph->enabled, condition, bz_int_constant(graph, 1));
    const bz_view in[] = {x, condition, bz_int_constant(graph, fault)};
    return map_function(graph, BZ_GUARD, in, BZ_COUNT(in));
}

bz_view bz_materialize(bz_graph *graph, bz_view view, brazen_dtype dtype) {
    if (bz_cannot_use(graph, &view, 1)) return (bz_view){0};
    bz_node map = {.op = &bz_op_map, .shape = view.shape, .in = &view, .in_count = 1};
    map.epilogue.outputs[0] = bz_expr_leaf(&map.epilogue, BZ_OPERAND, bz_holds_floats(view), 0);
    return bz_add_or_fold(graph, &map, dtype);
}
