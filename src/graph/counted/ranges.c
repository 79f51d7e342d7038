// Ranges follow a node by lowering it again on constants: the least and the most of its operands.
#include "graph/counted/counted.h"
#include "graph/ops/table.h"

#include <string.h>

#define MOVING_OPS                                                                                 \
    "Concat Expand Flatten Gather Identity Reshape Slice Squeeze Transpose Unsqueeze Where"
// Each rises or falls with each of its operands, so its extremes lie at theirs.
#define MONOTONIC_OPS                                                                              \
    "Add Cast Ceil Clip Div Floor Greater GreaterOrEqual Less LessOrEqual Max Min Mul Neg Not "    \
    "ReduceMax ReduceMin ReduceProd ReduceSum Relu Sub"
#define MOST_RANGED_OPERANDS 3
#define WIDEST_SIZE (INT64_MAX / 4)

const bz_range *bz_new_range(bz_lowering *op, bz_range range) {
    if (!range.counts.value) range.counts = bz_filled(op->graph, BRAZEN_I64, range.most.shape, 0);
    bz_range *kept = bz_failed(op) ? NULL : bz_scratch(op, 1, sizeof *kept);
    if (kept) *kept = range;
    return kept;
}

static int64_t element_of(bz_view constant, int64_t index) {
    return bz_load_int(constant.value->dtype, constant.value->data,
                       bz_layout_at(&constant.layout, index));
}

bz_size bz_size_input(bz_lowering *op, int input, int index) {
    bz_graph *g = op->graph;
    const bz_view list = op->in[input];
    const bz_range *range = op->in_ranges[input];
    if (!list.value || index >= bz_elements(list.shape) || bz_holds_floats(list))
        bz_invalid(op, "its input number %d lacks an integer that it needs", input + 1);
    if (bz_failed(op) || (!range && !bz_need_constant(op, input))) return (bz_size){0};
    bz_size size = {element_of(range ? range->least : list, index),
                    element_of(range ? range->most : list, index)};
    const int64_t count = range ? element_of(range->counts, index) : 0;
    if (!bz_size_varies(size)) size.value = bz_int_constant(g, size.most);
    else if (count) size.value = (bz_view){g->values.items[count - 1], {0}, bz_layout_dense(1)};
    else size.value = bz_cast(g, bz_pick(g, bz_along_axis(g, list, 0, 1), 0, index), BRAZEN_I64);
    return size;
}

void bz_allow_any_size(bz_lowering *op, int input) {
    bz_graph *g = op->graph;
    const brazen_shape shape = op->in[input].shape;
    op->in_ranges[input] =
        bz_new_range(op, (bz_range){bz_broadcast(g, bz_int_constant(g, -WIDEST_SIZE), shape),
                                    bz_broadcast(g, bz_int_constant(g, WIDEST_SIZE), shape)});
}

// Looks through the Concats that made a list, for an element that is a constant.
static bool find_constant(bz_view list, int64_t index, int64_t *number) {
    const bz_node *joining = list.value->producer;
    if (bz_is_constant(list)) *number = element_of(list, index);
    if (!joining || joining->op != &bz_op_concat || joining->shape.dims[0] != 1)
        return bz_is_constant(list);
    const bz_view *part = joining->in;
    for (index = bz_layout_at(&list.layout, index); index >= bz_elements(part->shape); part++)
        index -= bz_elements(part->shape);
    return find_constant(*part, index, number);
}

// Such sizes are those of boxes in a picture, perhaps with a margin.
void bz_guess_bounds(bz_lowering *op, int input) {
    bz_graph *g = op->graph;
    const bz_view sizes = op->in[input];
    if (sizes.shape.rank != 1 || bz_type_of(sizes) != BRAZEN_I64) return;
    int64_t longest = 0, least[BRAZEN_MAX_RANK], most[BRAZEN_MAX_RANK];
    for (int i = 0; i < g->inputs.count; i++)
        for (int axis = 0; axis < g->inputs.items[i].view.shape.rank; axis++)
            longest = bz_max(longest, g->inputs.items[i].view.shape.dims[axis]);
    const int count = (int)sizes.shape.dims[0];
    for (int i = 0; i < count; i++) {
        least[i] = -1;
        most[i] = (longest + longest / 8 + 8) << g->growth;
        if (find_constant(sizes, i, &most[i])) least[i] = most[i];
    }
    const bz_range range = {bz_int_list(g, least, count), bz_int_list(g, most, count)};
    op->in_ranges[input] = bz_new_range(op, range);
    op->in[input] =
        bz_guard(g, sizes, bz_binary(g, BZ_LESS_EQUAL, sizes, range.most), BZ_FAULT_PAST_BOUND);
}

// ---- Following a node ----

// The node's first result for other operands, which it may reorder.
static bz_view lower_on(const bz_lowering *op, bz_view *in) {
    bz_view out[BZ_MAX_NAMED_OPERANDS] = {0};
    brazen_dtype out_types[BZ_MAX_NAMED_OPERANDS] = {0};
    bz_lowering again = *op;
    again.in = in;
    again.out = out;
    again.out_types = out_types;
    bz_lower_node(&again);
    return out[0];
}

// The operands, with the most of each that has a range and whose bit is set, and else its least.
static bz_view *corner(bz_lowering *op, unsigned mosts) {
    bz_view *in = bz_scratch(op, op->in_count + BZ_MAX_NAMED_OPERANDS, sizeof *in);
    for (int i = 0; in && i < op->in_count; i++) {
        const bz_range *range = op->in_ranges[i];
        in[i] = !range ? op->in[i] : mosts & 1 ? range->most : range->least;
        if (range && mosts != ~0U) mosts >>= 1;
    }
    return in;
}

static bz_view lower_corner(bz_lowering *op, unsigned mosts) {
    bz_view *in = corner(op, mosts);
    return in ? lower_on(op, in) : (bz_view){0};
}

static bool moves_operand(const char *name, int input) {
    return strcmp(name, "Concat") == 0 || (strcmp(name, "Where") == 0 ? input > 0 : input == 0);
}

static bz_range follow_moves(bz_lowering *op) {
    bz_view *counts = corner(op, 0);
    for (int i = 0; counts && i < op->in_count; i++) {
        if (!moves_operand(op->node->op, i) && op->in_ranges[i]) return (bz_range){0};
        if (!moves_operand(op->node->op, i)) continue;
        counts[i] = op->in_ranges[i] ? op->in_ranges[i]->counts
                                     : bz_filled(op->graph, BRAZEN_I64, op->in[i].shape, 0);
    }
    if (!counts) return (bz_range){0};
    const bz_view least = lower_corner(op, 0), most = lower_corner(op, ~0U);
    return (bz_range){least, most, lower_on(op, counts)};
}

static bool may_be_negative(bz_lowering *op, int input) {
    const bz_view least = op->in_ranges[input] ? op->in_ranges[input]->least : op->in[input];
    double is_negative;
    return !bz_is_uniform(bz_with_number(op->graph, BZ_LESS, least, 0), &is_negative) ||
           is_negative;
}

static bz_range follow_corners(bz_lowering *op, int ranged) {
    bz_graph *g = op->graph;
    const char *name = op->node->op;
    if (ranged > MOST_RANGED_OPERANDS ||
        (bz_has_word("Div ReduceMax ReduceMin ReduceProd ReduceSum", name) && op->in_ranges[1]) ||
        (bz_has_word("Cast Not ReduceProd", name) && may_be_negative(op, 0)))
        return (bz_range){0};
    bz_range range = {lower_corner(op, 0)};
    range.most = range.least;
    for (unsigned mosts = 1; mosts < 1U << ranged; mosts++) {
        const bz_view other = lower_corner(op, mosts);
        range.least = bz_binary(g, BZ_MIN, range.least, other);
        range.most = bz_binary(g, BZ_MAX, range.most, other);
    }
    const brazen_dtype dtype = bz_type_of(range.most);
    if (strcmp(name, "Cast") != 0 || bz_is_float(dtype) || dtype == BRAZEN_BOOL) return range;
    range.counts = op->in_ranges[0]->counts;
    return brazen_dtype_size(dtype) < 4 ? (bz_range){0} : range; // it may wrap
}

static bz_range follow_equality(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view *least = corner(op, 0), *most = corner(op, ~0U);
    if (!least || !most) return (bz_range){0};
    const bz_view below = bz_binary(g, BZ_LESS_EQUAL, most[0], least[1]);
    const bz_view always =
        bz_binary(g, BZ_AND, below, bz_binary(g, BZ_LESS_EQUAL, most[1], least[0]));
    const bz_view reaches = bz_binary(g, BZ_LESS_EQUAL, least[0], most[1]);
    return (bz_range){
        always, bz_binary(g, BZ_AND, reaches, bz_binary(g, BZ_LESS_EQUAL, least[1], most[0]))};
}

static bz_range follow(bz_lowering *op) {
    int ranged = 0;
    for (int i = 0; i < op->in_count; i++) {
        if (op->in[i].value && !op->in_ranges[i] && !bz_is_constant(op->in[i]))
            return (bz_range){0};
        ranged += op->in_ranges[i] != NULL;
    }
    const char *name = op->node->op;
    if (op->out_count != 1 || !op->in[0].value) return (bz_range){0};
    if (bz_has_word(MOVING_OPS, name)) return follow_moves(op);
    if (bz_has_word(MONOTONIC_OPS, name)) return follow_corners(op, ranged);
    return strcmp(name, "Equal") == 0 && op->in_count == 2 ? follow_equality(op) : (bz_range){0};
}

void bz_lower_with_ranges(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_range range = follow(op);
    if (!bz_failed(op)) bz_lower_node(op);
    if (bz_failed(op) || !range.most.value ||
        bz_elements(range.most.shape) > BZ_MOST_ELEMENTS_THAT_DECIDE_SHAPES)
        return;
    double is_settled;
    if (bz_is_uniform(bz_binary(g, BZ_EQUAL, range.least, range.most), &is_settled) && is_settled)
        op->out[0] = range.most;
    else op->out_range = bz_new_range(op, range);
}
