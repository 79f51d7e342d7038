#include "compile/cuda/ranges.h"

#include "compile/cuda/tactic.h"
#include "compile/cuda/tensor_cores.h"
#include "passes/tools/range_rounding.h"
#include "passes/tools/weights.h"

enum { RANGES_IN_A_PITCH = BZ_RANGE_PITCH / BZ_RANGE_SIZE };

typedef struct {
    bz_view x;
    int noter; // among the new steps
} range;

typedef struct {
    bz_graph *graph;
    const bz_target *gpu;
    bz_kernel_steps old, steps;
    bz_value *slots;
    BZ_LIST(range) ranges;
    int *range_of; // by value, from 1: the range whose end that is
} builder;

static int64_t start_of(int index) {
    return (int64_t)index / RANGES_IN_A_PITCH * BZ_RANGE_SLOTS * BZ_RANGE_PITCH +
           (int64_t)index % RANGES_IN_A_PITCH * BZ_RANGE_SIZE;
}

// Sets `*operand` to its number, from 1.
static brazen_status give_range(builder *b, bz_node *node, int index, int *operand,
                                brazen_error *err) {
    *operand = node->in_count + 1;
    return bz_add_step_operand(node, b->slots, start_of(index), &b->graph->arena, err);
}

static brazen_status add_step(builder *b, bz_kernel_step step, brazen_error *err) {
    bz_kernel_step *slot = BZ_PUSH(&b->graph->arena, &b->steps);
    if (!slot) return bz_out_of_memory(err);
    *slot = step;
    return BRAZEN_OK;
}

// ---- Noting ----

static bool is_all_of_its_value(bz_view x) {
    return bz_count_positions(&x.layout) == x.value->elements &&
           bz_layout_invert(&x.layout, &(bz_layout){0});
}

// A product that may redo results would also note the first ones.
static bool can_note(const bz_node *node, int output) {
    const bz_op_params *params = &node->params;
    return !params->ranges.noted && !params->normalize_input && !params->skips_zero_weights &&
           !params->in_double && node->op != &bz_op_custom &&
           node->epilogue.terms[node->epilogue.outputs[output]].is_float;
}

// A Map that reads x only to note its range. Its output stands for the slots, and is not stored.
static bz_kernel_step noting_map(const builder *b, const bz_node *reduce) {
    const int64_t elements = bz_elements(reduce->in[0].shape);
    const bz_view slots = {b->slots, reduce->in[0].shape,
                           bz_layout_strided(1, &elements, (int64_t[]){0}, 0)};
    bz_node map = {&bz_op_map,     .shape = slots.shape, .in = reduce->in,          .in_count = 1,
                   .out = {slots}, .out_count = 1,       .modules = reduce->modules};
    map.epilogue.outputs[0] = bz_expr_leaf(&map.epilogue, BZ_OPERAND, true, 0);
    return (bz_kernel_step){map};
}

static int find_noter(const builder *b, bz_view x, int *output) {
    for (int s = b->steps.count - 1; s >= 0 && is_all_of_its_value(x); s--) {
        const bz_node *node = &b->steps.items[s].node;
        for (*output = 0; *output < node->out_count; ++*output)
            if (node->out[*output].value == x.value) return can_note(node, *output) ? s : -1;
    }
    return -1;
}

static brazen_status begin_range(builder *b, const bz_node *reduce, brazen_error *err) {
    range *fresh = BZ_PUSH(&b->graph->arena, &b->ranges);
    if (!fresh) return bz_out_of_memory(err);
    int output;
    *fresh = (range){reduce->in[0], find_noter(b, reduce->in[0], &output)};
    if (fresh->noter < 0) {
        fresh->noter = b->steps.count;
        output = 0;
        BZ_TRY(add_step(b, noting_map(b, reduce), err));
    }
    bz_node *noter = &b->steps.items[fresh->noter].node;
    noter->params.ranges.output = output;
    return give_range(b, noter, b->ranges.count - 1, &noter->params.ranges.noted, err);
}

// The Reduce as a Map of one element, whose further operands are one end of each slot.
static bool read_slots_instead(const bz_node *reduce, bz_expr *expr) {
    const int count = reduce->in_count - reduce->main_count;
    const bz_scalar extreme = reduce->params.combine == BZ_COMBINE_MAX ? BZ_MAX : BZ_MIN;
    int operands[BZ_MAX_TERMS];
    *expr = (bz_expr){0};
    for (int i = 0; i < count; i++)
        operands[i] =
            bz_expr_leaf(expr, BZ_OPERAND, bz_holds_floats(reduce->in[reduce->main_count + i]), i);
    int result = bz_expr_leaf(expr, BZ_OPERAND, true, count);
    for (int slot = 1; slot < BZ_RANGE_SLOTS; slot++)
        result = bz_expr_call(expr, extreme, result,
                              bz_expr_leaf(expr, BZ_OPERAND, true, count + slot), 0);
    for (int i = 0; i < reduce->out_count; i++) {
        const int term = reduce->epilogue.outputs[i];
        expr->outputs[i] = bz_expr_inline(expr, &reduce->epilogue, term, result, operands);
        if (expr->outputs[i] < 0) return false;
    }
    return true;
}

static brazen_status add_end_of_range(builder *b, bz_kernel_step step, const bz_expr *expr,
                                      brazen_error *err) {
    const bz_node *reduce = step.members[0];
    const bool is_least = reduce->params.combine == BZ_COMBINE_MIN;
    int index = b->ranges.count - 1;
    while (index >= 0 && !bz_same_view(b->ranges.items[index].x, reduce->in[0])) index--;
    if (index < 0) {
        index = b->ranges.count;
        BZ_TRY(begin_range(b, reduce, err));
    }
    b->steps.items[b->ranges.items[index].noter].node.params.ranges.notes_least |= is_least;
    for (int i = 0; i < reduce->out_count; i++) b->range_of[reduce->out[i].value->id] = index + 1;

    step = (bz_kernel_step){*reduce, {reduce}, 1, .overflow_test = step.overflow_test};
    bz_node *map = &step.node;
    map->op = &bz_op_map;
    map->params = (bz_op_params){0};
    map->epilogue = *expr;
    map->in++, map->in_count--, map->main_count = 0;
    bz_arena *arena = &b->graph->arena;
    for (int64_t slot = 0; slot < BZ_RANGE_SLOTS; slot++)
        BZ_TRY(bz_add_step_operand(map, b->slots,
                                   start_of(index) + slot * BZ_RANGE_PITCH + is_least, arena, err));
    // Only so that the schedule keeps it after the step that notes the range.
    BZ_TRY(bz_add_step_operand(map, reduce->in[0].value, 0, arena, err));
    return bz_list_scalars(&step, arena) ? add_step(b, step, err) : bz_out_of_memory(err);
}

// ---- Rounding ----

static bool is_port(const bz_graph *graph, const bz_value *value) {
    return value->is_input || bz_is_output(graph, value);
}

// What a reader of the Map's result would read in its place, if it lies alike.
static bool find_unrounded(const bz_node *map, const bz_node *reader, bz_view *x) {
    bz_layout to_map;
    *x = (bz_view){map->in[0].value, reader->in[0].shape, reader->in[0].layout};
    if (bz_same_layout(&map->in[0].layout, &map->out[0].layout)) return true;
    return reader->op == &bz_op_pad && bz_layout_invert(&map->out[0].layout, &to_map) &&
           bz_layout_compose(&to_map, &x->layout, &to_map) &&
           bz_layout_compose(&map->in[0].layout, &to_map, &x->layout);
}

// Its tactics must know too: see can_round_input in tactics.c.
static bool may_round(const builder *b, const bz_node *node, bz_view x) {
    const bz_op_params *params = &node->params;
    if (node->op == &bz_op_pad) return params->pad_mode != BZ_PAD_CONSTANT || params->fill == 0;
    const bool suits_hopper = bz_is_narrow_float(bz_type_of(x)) && !is_port(b->graph, x.value);
    return bz_has_weights(node) && bz_type_of(x) == bz_type_of(node->in[0]) &&
           !params->relu_input && !params->normalize_input && !params->skips_zero_weights &&
           (suits_hopper || !bz_suits_tensor_cores(node));
}

static bool reads_first(const bz_kernel_step *step, const bz_node *map) {
    return step->node.main_count > 0 && step->node.in[0].value == map->out[0].value;
}

// Makes the step read the Map's operand, and round that. `*can` says whether a kernel will.
static brazen_status take_rounding(builder *b, bz_kernel_step *step, const bz_node *map, int index,
                                   bool *can, brazen_error *err) {
    bz_node *node = &step->node;
    bz_view x;
    *can = find_unrounded(map, node, &x) && may_round(b, node, x);
    if (!*can) return BRAZEN_OK;
    BZ_TRY(give_range(b, node, index, &node->params.ranges.rounding, err));
    node->params.ranges.rounds_signs = map->in_count == 3;
    node->in[0] = x; // in the list that the step now has to itself
    bz_candidates candidates;
    const brazen_status status = bz_cuda_list_candidates(step, b->gpu, &candidates, err);
    bz_free_candidates(&candidates);
    *can = status == BRAZEN_OK;
    return status == BRAZEN_UNSUPPORTED ? BRAZEN_OK : status;
}

// All of them or none.
static brazen_status leave_to_readers(builder *b, const bz_node *map, int first_step, int index,
                                      bool *is_left, brazen_error *err) {
    const int uses = map->out[0].value->uses;
    bz_kernel_step *changed = BZ_NEW(&b->graph->arena, bz_kernel_step, uses);
    if (!changed) return bz_out_of_memory(err);
    int count = 0;
    *is_left = true;
    for (int s = first_step; s < b->old.count && count < uses && *is_left; s++) {
        if (!reads_first(&b->old.items[s], map)) continue;
        changed[count] = b->old.items[s];
        BZ_TRY(take_rounding(b, &changed[count++], map, index, is_left, err));
    }
    *is_left &= count == uses;
    for (int s = first_step, next = 0; *is_left && next < count; s++)
        if (reads_first(&b->old.items[s], map)) b->old.items[s] = changed[next++];
    return BRAZEN_OK;
}

// As a step of its own, it is a Pad that pads nothing.
static brazen_status add_rounding(builder *b, int old_step, int index, brazen_error *err) {
    bz_kernel_step step = b->old.items[old_step];
    bz_node *node = &step.node;
    bool is_left;
    BZ_TRY(leave_to_readers(b, node, old_step + 1, index, &is_left, err));
    if (is_left) return BRAZEN_OK;
    node->op = &bz_op_pad;
    node->params.ranges.rounds_signs = node->in_count == 3;
    node->in_count = node->main_count = 1;
    node->epilogue = (bz_expr){0};
    node->epilogue.outputs[0] = bz_expr_leaf(&node->epilogue, BZ_RESULT, true, 0);
    step.scalars.count = step.first_extra = 0;
    BZ_TRY(give_range(b, node, index, &node->params.ranges.rounding, err));
    node->in[0].shape = node->shape;
    return add_step(b, step, err);
}

// The range that the step rounds to, or -1.
static int range_to_round_to(const builder *b, const bz_node *node) {
    if (!bz_is_range_rounding(node)) return -1;
    const int index = b->range_of[node->in[1].value->id] - 1;
    return b->range_of[node->in[node->in_count - 1].value->id] - 1 == index ? index : -1;
}

// ---- The list ----

static bool is_end_of_range(const bz_kernel_step *step, bz_expr *expr) {
    return step->member_count == 1 && bz_finds_end_of_range(step->members[0]) &&
           read_slots_instead(step->members[0], expr);
}

static brazen_status rewrite_steps(builder *b, brazen_error *err) {
    for (int s = 0; s < b->old.count; s++) {
        const bz_kernel_step *step = &b->old.items[s];
        const int rounding = range_to_round_to(b, &step->node);
        bz_expr expr;
        if (s + 1 < b->old.count && step[1].helper && is_end_of_range(step + 1, &expr)) continue;
        if (is_end_of_range(step, &expr)) BZ_TRY(add_end_of_range(b, *step, &expr, err));
        else if (rounding >= 0) BZ_TRY(add_rounding(b, s, rounding, err));
        else BZ_TRY(add_step(b, *step, err));
    }
    return BRAZEN_OK;
}

// The ends that only roundings wanted are in the slots.
static brazen_status drop_unread_ends(builder *b, brazen_error *err) {
    bool *is_read = BZ_NEW(&b->graph->arena, bool, b->steps.value_count);
    if (!is_read) return bz_out_of_memory(err);
    int first_kept = b->steps.count;
    for (int s = b->steps.count - 1; s >= 0; s--) {
        const bz_node *node = &b->steps.items[s].node;
        bool is_needed = false;
        for (int i = 0; i < node->out_count; i++) {
            const bz_value *value = node->out[i].value;
            is_needed |=
                !b->range_of[value->id] || is_read[value->id] || bz_is_output(b->graph, value);
        }
        if (!is_needed) continue;
        for (int i = 0; i < node->in_count; i++) is_read[node->in[i].value->id] = true;
        b->steps.items[--first_kept] = b->steps.items[s];
    }
    for (int s = first_kept; s < b->steps.count; s++)
        b->steps.items[s - first_kept] = b->steps.items[s];
    b->steps.count -= first_kept;
    return BRAZEN_OK;
}

static brazen_status add_clearing(builder *b, const bz_node *first_end, int most_ranges,
                                  brazen_error *err) {
    bz_node *clear = BZ_NEW(&b->graph->arena, bz_node, 1);
    b->slots = BZ_NEW(&b->graph->arena, bz_value, 1);
    if (!clear || !b->slots) return bz_out_of_memory(err);
    const int64_t elements =
        bz_ceil_div(most_ranges, RANGES_IN_A_PITCH) * BZ_RANGE_SLOTS * BZ_RANGE_PITCH;
    *b->slots = (bz_value){b->steps.value_count++, BRAZEN_F32, elements, clear};
    *clear = (bz_node){&bz_op_map, .shape = BZ_SHAPE(elements),
                       .out = {{b->slots, BZ_SHAPE(elements), bz_layout_dense(elements)}},
                       .out_count = 1, .modules = first_end->modules};
    clear->epilogue.outputs[0] = bz_expr_float(&clear->epilogue, 0);
    return add_step(b, (bz_kernel_step){*clear, {clear}, 1}, err);
}

// A noted range may pass over a NaN, which a float model's own Reduce must not.
static bool quantizes(const bz_kernel_steps *steps) {
    for (const bz_kernel_step *step = steps->items; step < steps->items + steps->count; step++)
        if (bz_is_range_rounding(&step->node) || bz_holds_levels(step->node.out[0])) return true;
    return false;
}

brazen_status bz_note_ranges(bz_graph *graph, const bz_target *gpu, bz_kernel_steps *steps,
                             brazen_error *err) {
    const bz_node *first_end = NULL;
    int ends = 0;
    for (const bz_kernel_step *step = steps->items; step < steps->items + steps->count; step++)
        if (is_end_of_range(step, &(bz_expr){0}) && ends++ == 0) first_end = step->members[0];
    if (ends == 0 || !quantizes(steps)) return BRAZEN_OK;
    builder b = {graph,
                 gpu,
                 *steps,
                 {.value_count = steps->value_count},
                 .range_of = BZ_NEW(&graph->arena, int, steps->value_count + 1)};
    if (!b.range_of) return bz_out_of_memory(err);
    BZ_TRY(add_clearing(&b, first_end, ends, err));
    BZ_TRY(rewrite_steps(&b, err));
    BZ_TRY(drop_unread_ends(&b, err));
    *steps = b.steps;
    return BRAZEN_OK;
}
