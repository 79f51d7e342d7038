// Sequences of tensors. Their lengths are known while specialising, so none reaches a plan.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#define LONGEST_SEQUENCE 65536

// Makes the node's result a sequence, whose items the caller fills in. NULL on failure.
static bz_view *make_sequence(bz_lowering *op, int64_t count) {
    if (count > LONGEST_SEQUENCE) bz_unsupported(op, "its sequence is too long");
    bz_sequence *sequence = bz_failed(op) ? NULL : bz_scratch(op, 1, sizeof *sequence);
    if (!sequence) return NULL;
    *sequence = (bz_sequence){(int)count, bz_scratch(op, count, sizeof(bz_view))};
    op->out_sequence = sequence;
    return sequence->items;
}

// What stands for a sequence among views: an empty tensor of its type.
static bz_view stand_in(bz_lowering *op, brazen_dtype dtype) {
    return bz_filled(op->graph, dtype, BZ_SHAPE(0), 0);
}

static bz_view empty(bz_lowering *op) {
    make_sequence(op, 0);
    return stand_in(op, op->out_types[0] = bz_type_attr(op, "dtype", BRAZEN_F32));
}

static bz_view construct(bz_lowering *op) {
    bz_view *items = make_sequence(op, op->in_count);
    for (int i = 0; items && i < op->in_count; i++) items[i] = op->in[i];
    return stand_in(op, op->in_types[0]);
}

static bz_view split(bz_lowering *op) {
    const bz_view x = op->in[0];
    const int axis = bz_axis_attr(op, "axis", 0, x.shape.rank);
    const bool is_listed = op->in[1].shape.rank > 0;
    const bool drops_axis = !op->in[1].value && !bz_flag_attr(op, "keepdims", true);
    const bz_ints sizes = is_listed ? bz_ints_input(op, 1) : (bz_ints){0};
    const int64_t total = x.shape.dims[axis], each = is_listed ? 1 : bz_int_input(op, 1, 1);
    BZ_REQUIRE(op, each > 0 && each <= BZ_MAX_ELEMENTS, "the size of its parts is out of range");
    const int64_t count = is_listed ? sizes.count : bz_ceil_div(total, each);
    bz_view *items = make_sequence(op, count);
    int64_t start = 0, done = 0;
    for (; items && done < count; done++) {
        const int64_t size = is_listed ? sizes.items[done] : bz_min(each, total - start);
        if (size < 0 || size > total - start) break;
        items[done] = drops_axis ? bz_pick(op->graph, x, axis, start)
                                 : bz_slice(op->graph, x, axis, size ? start : 0, size, 1);
        start += size;
    }
    BZ_REQUIRE(op, done == count && start == total, "its sizes do not add up to %" PRId64 "%s",
               total, bz_baked_size_advice(op));
    return stand_in(op, op->in_types[0]);
}

// The position that an input gives, below `end`. It defaults to the last one.
static int position_input(bz_lowering *op, int input, int end) {
    const int count = op->in_sequence->count;
    const int64_t given = bz_int_input(op, input, end - 1);
    if (given >= -count && given < end) return (int)(given < 0 ? given + count : given);
    bz_invalid(op, "a sequence of %d has no position %" PRId64, count, given);
    return 0;
}

static bz_view item_at(bz_lowering *op) {
    const int position = position_input(op, 1, op->in_sequence->count);
    return bz_failed(op) ? (bz_view){0} : op->in_sequence->items[position];
}

static bz_view length(bz_lowering *op) {
    return bz_int_constant(op->graph, op->in_sequence->count);
}

static bz_view insert(bz_lowering *op) {
    const bz_sequence *old = op->in_sequence;
    const int position = position_input(op, 2, old->count + 1);
    bz_view *items = make_sequence(op, old->count + 1);
    for (int i = 0; items && i <= old->count; i++)
        items[i] = i == position ? op->in[1] : old->items[i - (i > position)];
    return stand_in(op, op->out_types[0] = op->in_types[1]);
}

static bz_view erase(bz_lowering *op) {
    const bz_sequence *old = op->in_sequence;
    const int position = position_input(op, 1, old->count);
    bz_view *items = make_sequence(op, old->count - 1);
    for (int i = 0; items && i < old->count - 1; i++) items[i] = old->items[i + (i >= position)];
    return op->in[0];
}

static bz_view concat(bz_lowering *op) {
    const bz_sequence *parts = op->in_sequence;
    const bool stacks = bz_flag_attr(op, "new_axis", false);
    BZ_REQUIRE(op, parts->count && bz_has_attr(op, "axis"), "it needs an axis and some tensors");
    const int rank = parts->items[0].shape.rank, axis = bz_axis_attr(op, "axis", 0, rank + stacks);
    bz_view *items = bz_scratch(op, parts->count, sizeof *items);
    for (int i = 0; items && i < parts->count; i++) {
        const bz_view part = items[i] = parts->items[i];
        BZ_REQUIRE(op, part.shape.rank == rank, "its tensors differ in rank");
        if (stacks)
            items[i] = bz_reshape(op->graph, part,
                                  bz_splice_shape(op, part.shape, axis, axis, BZ_SHAPE(1)));
    }
    BZ_STOP_IF_FAILED(op);
    return bz_concat(op->graph, items, parts->count, axis);
}

static const bz_source_op ops[] = {
    {"ConcatFromSequence", 1, 1, BZ_TAKES_SEQUENCE, "axis new_axis", concat},
    {"SequenceAt", 2, 2, BZ_TAKES_SEQUENCE, "", item_at},
    {"SequenceConstruct", 1, BZ_MANY, BZ_TAKES_ANY, "", construct},
    {"SequenceEmpty", 0, 0, BZ_TAKES_ANY, "dtype", empty},
    {"SequenceErase", 1, 2, BZ_TAKES_SEQUENCE, "", erase},
    {"SequenceInsert", 2, 3, BZ_TAKES_SEQUENCE, "", insert},
    {"SequenceLength", 1, 1, BZ_TAKES_SEQUENCE, "", length},
    {"SplitToSequence", 1, 2, BZ_TAKES_ANY, "axis keepdims", split},
};
const bz_op_group bz_sequence_ops = {"Sequences", ops, BZ_COUNT(ops)};
