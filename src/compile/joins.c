#include "compile/joins.h"

#include "passes/tools/views.h"

#include <string.h>

typedef struct {
    bz_node *const *steps;
    int count;
    bz_view_test *can_follow;
    const bz_graph *graph;
    bz_arena *arena;
    bz_placements *placements;
    bool out_of_memory;
} joiner;

// Neighbouring operands of a Concat, as one view [A, columns] of one value.
typedef struct {
    bz_view view;
    int64_t first_column;
    int end; // the operand after them
} run;

bool bz_own_operands(bz_node *step, bz_arena *arena) {
    bz_view *own = BZ_NEW(arena, bz_view, step->in_count);
    if (own && step->in_count)
        step->in = memcpy(own, step->in, (size_t)step->in_count * sizeof *own);
    return own;
}

static int64_t columns_of(bz_view part) {
    return bz_elements_between(part.shape, 1, part.shape.rank);
}

static bool slice_columns(const bz_layout *whole, int64_t rows, int64_t first, int64_t count,
                          bz_layout *out) {
    const int64_t columns = bz_layout_elements(whole) / rows;
    const bz_layout slice =
        bz_layout_strided(2, (int64_t[]){rows, count}, (int64_t[]){columns, 1}, first);
    return bz_layout_compose(whole, &slice, out);
}

// Makes the run take in `next`, if that lies right behind each of its rows.
static bool extend(bz_view *view, bz_view next) {
    const int64_t row_count = view->shape.dims[0], columns = columns_of(*view);
    bz_layout rows, within, tail;
    if (next.value != view->value || !bz_layout_split(&view->layout, columns, &rows, &within) ||
        !bz_layout_is_contiguous(&within) || rows.digits == BZ_MAX_DIGITS)
        return false;
    rows.sizes[rows.digits] = columns + columns_of(next);
    rows.strides[rows.digits] = 1;
    const bz_layout longer =
        bz_layout_strided(rows.digits + 1, rows.sizes, rows.strides, rows.offset);
    if (!slice_columns(&longer, row_count, columns, columns_of(next), &tail) ||
        !bz_same_layout(&tail, &next.layout))
        return false;
    *view = (bz_view){view->value, BZ_SHAPE(row_count, columns + columns_of(next)), longer};
    return true;
}

static run run_after(const bz_node *concat, const run *before) {
    run r = {concat->in[before ? before->end : 0]};
    r.first_column = before ? before->first_column + columns_of(before->view) : 0;
    for (r.end = (before ? before->end : 0) + 1; r.end < concat->in_count; r.end++)
        if (!extend(&r.view, concat->in[r.end])) break;
    return r;
}

// Whether every step can follow the value into `to`.
static bool can_move(const joiner *j, const bz_value *value, bz_view to) {
    if (!value->producer || bz_is_output(j->graph, value) || value->dtype != to.value->dtype ||
        value == to.value)
        return false;
    for (int s = 0; s < j->count; s++) {
        const bz_node *node = j->steps[s];
        for (int i = 0; node->op && i < bz_buffer_count(node); i++) {
            const bz_view *old = bz_buffer_view(node, i);
            bz_view moved = {to.value, old->shape};
            if (old->value != value) continue;
            if (!bz_layout_compose(&to.layout, &old->layout, &moved.layout) ||
                !j->can_follow(node, i, moved))
                return false;
            // These are read as they lie.
            if (i > 0 && i < node->main_count && node->op->factors == 1) return false;
        }
    }
    for (int i = 0; i < j->placements->count; i++) {
        bz_layout layout;
        const bz_placement *guest = &j->placements->items[i];
        if (guest->host == value && !bz_layout_compose(&to.layout, &guest->layout, &layout))
            return false;
    }
    return true;
}

static void move(joiner *j, const bz_value *value, bz_view to, int whole_after) {
    for (int s = 0; s < j->count; s++) {
        bz_node *node = j->steps[s];
        for (int i = 0; node->op && i < bz_buffer_count(node); i++) {
            bz_view *view = i < node->in_count ? &node->in[i] : &node->out[i - node->in_count];
            if (view->value != value) continue;
            if (i >= node->in_count) whole_after = (int)bz_max(whole_after, s);
            bz_layout_compose(&to.layout, &view->layout, &view->layout);
            view->value = to.value;
        }
    }
    for (int i = 0; i < j->placements->count; i++) {
        bz_placement *guest = &j->placements->items[i];
        if (guest->host != value) continue;
        whole_after = (int)bz_max(whole_after, guest->step);
        bz_layout_compose(&to.layout, &guest->layout, &guest->layout);
        guest->host = to.value;
    }
    bz_placement *slot = BZ_PUSH(j->arena, j->placements);
    if (slot) *slot = (bz_placement){value, to.value, to.layout, whole_after};
    else j->out_of_memory = true;
}

// Where all of `part`'s value would lie if the view were `place`. False if the view is not all of
// it.
static bool find_home(bz_view part, bz_view place, bz_view *out) {
    *out = (bz_view){place.value, BZ_SHAPE(part.value->elements)};
    return bz_elements(part.shape) == part.value->elements &&
           bz_layout_invert(&part.layout, &out->layout) &&
           bz_layout_compose(&place.layout, &out->layout, &out->layout);
}

static bool find_slot(const bz_node *concat, const run *r, bz_view *out) {
    *out = (bz_view){concat->out[0].value, r->view.shape};
    return slice_columns(&concat->out[0].layout, concat->shape.dims[0], r->first_column,
                         columns_of(r->view), &out->layout);
}

static bool can_place(const joiner *j, const bz_node *concat, const run *r, bz_view *home) {
    bz_view slot;
    return find_slot(concat, r, &slot) && find_home(r->view, slot, home) &&
           can_move(j, r->view.value, *home);
}

static void copy_instead(bz_node *concat, bz_view part, bz_view slot) {
    bz_node copy = {&bz_op_map, concat->params, part.shape,     concat->in,
                    1,          .out = {slot},  .out_count = 1, .modules = concat->modules};
    copy.in[0] = part;
    copy.epilogue.outputs[0] = bz_expr_leaf(&copy.epilogue, BZ_OPERAND, bz_holds_floats(part), 0);
    *concat = copy;
}

// One part that cannot move is still copied. More of them are no better than the Concat.
static void place_parts(joiner *j, bz_node *concat) {
    enum { MOST_RUNS = 32 };
    run runs[MOST_RUNS];
    bz_view homes[MOST_RUNS], slot;
    int count = 0, copied = -1;
    for (; count == 0 || runs[count - 1].end < concat->in_count; count++) {
        if (count == MOST_RUNS) return;
        runs[count] = run_after(concat, count ? &runs[count - 1] : NULL);
        for (int i = 0; i < count; i++)
            if (runs[i].view.value == runs[count].view.value) return;
        if (can_place(j, concat, &runs[count], &homes[count])) continue;
        if (copied >= 0 || !find_slot(concat, &runs[count], &slot)) return;
        copied = count;
    }
    if (count == 1 && copied == 0) return;
    if (copied < 0) concat->op = NULL;
    else copy_instead(concat, runs[copied].view, slot);
    for (int i = 0; i < count; i++)
        if (i != copied) move(j, runs[i].view.value, homes[i], -1);
}

static bool only_stores(const joiner *j, const bz_node *node) {
    for (int i = 0; i < node->in_count; i++)
        if (bz_elements(node->in[i].shape) == 0) return false;
    return node->out_count == 1 && node->in_count == node->main_count &&
           !bz_is_output(j->graph, node->out[0].value) &&
           node->epilogue.terms[node->epilogue.outputs[0]].function == BZ_RESULT;
}

// The last Concats go first. In a dense block, the parts of the earlier ones then lie joined
// already.
static void place_concat(joiner *j, int step) {
    bz_node *concat = j->steps[step];
    if (concat->op != &bz_op_concat || !only_stores(j, concat)) return;
    const run all = run_after(concat, NULL);
    const bz_view result = concat->out[0];
    bz_view home;
    if (all.end == concat->in_count && all.view.value->producer &&
        !bz_is_output(j->graph, all.view.value) && find_home(result, all.view, &home) &&
        can_move(j, result.value, home)) {
        concat->op = NULL;
        move(j, result.value, home, step);
    } else {
        place_parts(j, concat);
    }
}

// For a Pad that fills one axis, alike at both ends or at one: where its operand and its fill lie.
static bool split_padding(const bz_node *pad, bz_layout *inside, bz_layout *border) {
    const int64_t *before = pad->params.pad_before, *after = pad->params.pad_after;
    const int rank = pad->shape.rank;
    int axis = 0, padded_axes = 0;
    for (int i = 0; i < rank; i++)
        if (before[i] || after[i]) axis = i, padded_axes++;
    const int64_t inner = bz_elements_between(pad->shape, axis + 1, rank);
    const int64_t rows = bz_elements_between(pad->shape, 0, axis),
                  row = pad->shape.dims[axis] * inner;
    const int64_t head = before[axis] * inner, tail = after[axis] * inner;
    if (padded_axes != 1 || (head && tail && head != tail)) return false;
    const bz_layout ends =
        bz_layout_strided(3, (int64_t[]){rows, (head > 0) + (tail > 0), bz_max(head, tail)},
                          (int64_t[]){row, row - tail, 1}, head ? 0 : row - tail);
    return slice_columns(&pad->out[0].layout, rows, head, row - head - tail, inside) &&
           bz_layout_compose(&pad->out[0].layout, &ends, border);
}

// The operand is made inside the result, and the Pad becomes a Map that writes the border.
static void place_padded(joiner *j, bz_node *pad) {
    if (pad->op != &bz_op_pad || pad->params.pad_mode != BZ_PAD_CONSTANT || !only_stores(j, pad) ||
        !(bz_holds_floats(pad->in[0]) || bz_holds_levels(pad->in[0])))
        return;
    const bz_view x = pad->in[0];
    bz_view inside = {pad->out[0].value, x.shape}, border = inside, home;
    if (!split_padding(pad, &inside.layout, &border.layout) || !find_home(x, inside, &home) ||
        !can_move(j, x.value, home))
        return;
    border.shape = BZ_SHAPE(bz_layout_elements(&border.layout));
    bz_node fill = {&bz_op_map,     {.in_double = pad->params.in_double},
                    border.shape,   .out = {border},
                    .out_count = 1, .modules = pad->modules};
    fill.epilogue.outputs[0] = bz_expr_float(&fill.epilogue, pad->params.fill);
    *pad = fill;
    move(j, x.value, home, -1);
}

// Placements then count only the steps that are kept.
static brazen_status renumber(const joiner *j, brazen_error *err) {
    int *new_index = BZ_NEW(j->arena, int, j->count); // of the last step that is kept so far
    if (!new_index) return bz_out_of_memory(err);
    for (int s = 0, kept = 0; s < j->count; s++) {
        kept += j->steps[s]->op != NULL;
        new_index[s] = kept - 1;
    }
    for (int i = 0; i < j->placements->count; i++) {
        bz_placement *placement = &j->placements->items[i];
        placement->step = new_index[placement->step];
    }
    return BRAZEN_OK;
}

brazen_status bz_join_in_place(bz_graph *graph, bz_node *const *steps, int count,
                               bz_join_rules rules, bz_placements *out, brazen_error *err) {
    joiner j = {steps, count, rules.can_follow, graph, &graph->arena, out};
    *out = (bz_placements){0};
    for (int s = 0; s < count; s++)
        if (!bz_own_operands(steps[s], j.arena)) return bz_out_of_memory(err);
    for (int s = count - 1; s >= 0; s--) {
        if (rules.places_padded) place_padded(&j, steps[s]);
        place_concat(&j, s);
    }
    return j.out_of_memory ? bz_out_of_memory(err) : renumber(&j, err);
}
