// Which rule each op has, and the rules for arithmetic.
#include "graph/counted/counted.h"
#include "graph/ops/table.h"

#include <string.h>

static bool is_op(const bz_lowering *op, const char *names) {
    return bz_has_word(names, op->node->op);
}

// ---- Ops that treat the counted places one by one ----

static void elementwise(bz_lowering *op) {
    bz_graph *g = op->graph;
    op->out_counts[0] = bz_unify_broadcast(op, op->in_count);
    const bz_view divisor = op->in[1];
    if (is_op(op, "Div Mod") && divisor.value && !bz_holds_floats(divisor))
        op->in[1] =
            bz_fill_padding(g, divisor, &op->in_counts[1], ~0U, bz_number_like(g, divisor, 1));
    if (!bz_failed(op)) bz_lower_node(op);
}

static void like_first_input(bz_lowering *op) {
    bz_graph *g = op->graph;
    if (is_op(op, "Assert"))
        op->in[1] =
            bz_fill_padding(g, op->in[1], &op->in_counts[1], ~0U, bz_number_like(g, op->in[1], 1));
    if (is_op(op, "Assert CastLike") || bz_only_counts_before(op, 1)) bz_lower_node(op);
    for (int i = 0; i < op->out_count; i++) op->out_counts[i] = op->in_counts[0];
}

// Refuses counts on the first input's axes from `first` on.
static void on_leading_axes(bz_lowering *op, int first) {
    for (int axis = first; axis < op->in[0].shape.rank; axis++)
        if (op->in_counts[0].of[axis]) bz_refuse_counts(op, "working along an axis");
    if (bz_only_counts_before(op, 1)) bz_lower_node(op);
    for (int i = 0; i < op->out_count; i++) op->out_counts[i] = op->in_counts[0];
}

void bz_counted_batch(bz_lowering *op) {
    const bool mixes_rows =
        bz_flag_attr(op, "transA", false) || bz_flag_attr(op, "training_mode", false);
    on_leading_axes(op, !mixes_rows);
    if (!bz_failed(op) && op->in_counts[0].of[0] &&
        op->out[0].shape.dims[0] != op->in[0].shape.dims[0])
        bz_refuse_counts(op, "changing the batch");
}

static void norm(bz_lowering *op) {
    on_leading_axes(op, bz_axis_attr(op, "axis", -1, op->in[0].shape.rank));
}

// The padding's boxes lie far outside the image, where there is nothing to read.
static void roi_align(bz_lowering *op) {
    if (bz_has_counts(&op->in_counts[0]) || op->in_counts[1].of[1])
        bz_refuse_counts(op, "an image");
    op->out_counts[0].of[0] = bz_unify_axes(op, (bz_input_axis[]){{1, 0}, {2, 0}}, 2, false);
    op->in[1] = bz_fill_padding(op->graph, op->in[1], &op->in_counts[1], ~0U,
                                bz_number_like(op->graph, op->in[1], -1e4));
    op->in[2] = bz_zero_padding(op->graph, op->in[2], &op->in_counts[2]);
    if (!bz_failed(op)) bz_lower_node(op);
}

static void matmul(bz_lowering *op) {
    const int last = op->in[0].shape.rank - 1;
    if (last < 1 || op->in[1].shape.rank != 2) {
        bz_refuse_counts(op, "a second factor that is not one matrix");
        return;
    }
    if (bz_unify_axes(op, (bz_input_axis[]){{0, last}, {1, 0}}, 2, false))
        for (int i = 0; i < 2; i++)
            op->in[i] = bz_zero_padding(op->graph, op->in[i], &op->in_counts[i]);
    bz_lower_node(op);
    op->out_counts[0] = op->in_counts[0];
    op->out_counts[0].of[last] = op->in_counts[1].of[1];
}

// ---- Ops along a counted axis, whose padding must make no difference ----

static void neutralize_padding(bz_lowering *op, unsigned axes, bz_combine combine) {
    bz_graph *g = op->graph;
    const bz_view nothing = bz_filled(g, bz_type_of(op->in[0]), BZ_SHAPE(0), 0);
    const bz_view neutral =
        bz_reshape(g, bz_reduce_any(op, nothing, 1, combine), (brazen_shape){0});
    op->in[0] = bz_fill_padding(g, op->in[0], &op->in_counts[0], axes, neutral);
}

static void softmax(bz_lowering *op) {
    neutralize_padding(op, 1U << bz_axis_attr(op, "axis", -1, op->in[0].shape.rank),
                       BZ_COMBINE_MAX);
    like_first_input(op);
}

static void running(bz_lowering *op) {
    neutralize_padding(op, ~0U, is_op(op, "CumProd") ? BZ_COMBINE_PRODUCT : BZ_COMBINE_SUM);
    like_first_input(op);
}

static void reduce_along(bz_lowering *op, unsigned axes) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const bz_counts *counts = &op->in_counts[0];
    neutralize_padding(op, axes,
                       is_op(op, "ArgMax ReduceLogSumExp ReduceMax") ? BZ_COMBINE_MAX
                       : is_op(op, "ArgMin ReduceMin")               ? BZ_COMBINE_MIN
                       : is_op(op, "ReduceProd")                     ? BZ_COMBINE_PRODUCT
                                                                     : BZ_COMBINE_SUM);
    if (bz_only_counts_before(op, 1)) bz_lower_node(op);
    const bool keeps_axes = bz_flag_attr(op, "keepdims", true);
    for (int axis = 0, next = 0; axis < x.shape.rank; axis++) {
        const bool is_reduced = axes >> axis & 1;
        if (!is_reduced) op->out_counts[0].of[next] = counts->of[axis];
        next += keeps_axes || !is_reduced;
        if (!is_reduced || !counts->of[axis]) continue;
        if (bz_flag_attr(op, "select_last_index", false) ||
            (is_op(op, "ReduceMean") && !bz_holds_floats(x)))
            bz_refuse_counts(op, "the last index, or a mean of integers,");
        if (!is_op(op, "ReduceMean")) continue;
        const bz_view sum = bz_with_number(g, BZ_MUL, op->out[0], (double)x.shape.dims[axis]);
        op->out[0] = bz_binary(g, BZ_DIV, sum, bz_true_length(g, x, counts, axis));
    }
}

static void reduce(bz_lowering *op) {
    const int rank = op->in[0].shape.rank;
    const bz_ints named = bz_ints_input(op, 1);
    const bool takes_all = !named.count && !bz_flag_attr(op, "noop_with_empty_axes", false);
    reduce_along(op, takes_all ? bz_axes_from(0, rank) : bz_axis_set(op, named, rank));
}

static void place_of_best(bz_lowering *op) {
    reduce_along(op, 1U << bz_axis_attr(op, "axis", 0, op->in[0].shape.rank));
}

// Equals keep their order, so the padding comes after any real number that is as bad.
static void top_k(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const int axis = bz_axis_attr(op, "axis", -1, x.shape.rank);
    const bz_size k = bz_size_input(op, 1, 0);
    if (!bz_only_counts_before(op, 1)) return;
    neutralize_padding(op, 1U << axis,
                       bz_flag_attr(op, "largest", true) ? BZ_COMBINE_MAX : BZ_COMBINE_MIN);
    if (bz_size_varies(k))
        op->in[1] = bz_int_constant(g, bz_max(bz_min(k.most, x.shape.dims[axis]), 0));
    bz_lower_node(op);
    const bz_view length = bz_true_length(g, x, &op->in_counts[0], axis);
    const bz_view is_size = bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), k.value);
    const bz_view fits =
        bz_binary(g, BZ_AND, is_size, bz_binary(g, BZ_LESS_EQUAL, k.value, length));
    bz_value *count =
        bz_size_varies(k) ? bz_as_count(g, bz_guard(g, k.value, fits, BZ_FAULT_BAD_INDEX)) : NULL;
    for (int i = 0; i < 2; i++) {
        if (!count) op->out[i] = bz_guarded(g, op->out[i], fits, BZ_FAULT_BAD_INDEX);
        op->out_counts[i] = op->in_counts[0];
        op->out_counts[i].of[axis] = count;
    }
}

// ---- The table ----

typedef struct {
    const char *ops;
    bz_counted_rule *rule;
    unsigned size_inputs; // those that give sizes, and so may have ranges
} rule_row;

static const rule_row rules[] = {
    {"Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
     "BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater "
     "GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max "
     "Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign "
     "Sin "
     "Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor",
     elementwise},
    {"Assert CastLike DequantizeLinear Dropout QuantizeLinear Trilu", like_first_input},
    {"AveragePool BatchNormalization Conv ConvTranspose DepthToSpace Gemm GlobalAveragePool "
     "GlobalMaxPool GroupNormalization InstanceNormalization MaxPool SpaceToDepth",
     bz_counted_batch},
    {"LayerNormalization LpNormalization RMSNormalization", norm},
    {"Resize", bz_counted_resize, 1U << 3},
    {"RoiAlign", roi_align},
    {"MatMul", matmul},
    {"LogSoftmax Softmax", softmax},
    {"CumProd CumSum", running},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare",
     reduce},
    {"ArgMax ArgMin", place_of_best},
    {"TopK", top_k, 1U << 1},
    {"Shape", bz_counted_shape},
    {"Size", bz_counted_size},
    {"Reshape", bz_counted_reshape, 1U << 1},
    {"Flatten", bz_counted_flatten},
    {"Squeeze", bz_counted_squeeze},
    {"Unsqueeze", bz_counted_unsqueeze},
    {"Transpose", bz_counted_transpose},
    {"ConstantOfShape", bz_counted_filling, 1U << 0},
    {"Expand", bz_counted_expand, 1U << 1},
    {"Tile", bz_counted_tile, 1U << 1},
    {"Range", bz_counted_range, 1U << 0 | 1U << 1 | 1U << 2},
    {"Slice", bz_counted_slice, 1U << 1 | 1U << 2},
    {"Split", bz_counted_split, 1U << 1},
    {"Concat", bz_counted_concat},
    {"Pad", bz_counted_pad, 1U << 1},
    {"Gather", bz_counted_gather},
    {"GatherElements", bz_counted_gather_elements},
    {"GatherND", bz_counted_gather_tuples},
    {"ScatterElements", bz_counted_scatter_elements},
    {"ScatterND", bz_counted_scatter_tuples},
    {"Compress NonMaxSuppression NonZero Unique", bz_lower_node}, // which read counts themselves
};

static const rule_row *find_rule(const bz_lowering *op) {
    for (int i = 0; i < BZ_COUNT(rules); i++)
        if (is_op(op, rules[i].ops)) return &rules[i];
    return NULL;
}

static bool is_open_size(bz_lowering *op, int input, bz_provenance least) {
    const bz_view sizes = op->in[input];
    return sizes.value && !bz_is_constant(sizes) && !op->in_ranges[input] &&
           bz_elements(sizes.shape) <= BRAZEN_MAX_RANK &&
           bz_provenance_of(op->graph, sizes) >= least;
}

// A small input is better folded, where a plan for each of its values can be had.
static void allow_sizes_from_data(bz_lowering *op) {
    if (is_op(op, "TopK") && is_open_size(op, 1, BZ_FROM_SMALL_INPUTS)) bz_allow_any_size(op, 1);
    for (int i = 1; i < 3 && is_op(op, "Slice"); i++)
        if (is_open_size(op, i, BZ_FROM_DATA)) bz_allow_any_size(op, i);
    const int sizes = is_op(op, "Resize") ? 3 : 0;
    if (is_op(op, "ConstantOfShape Resize") && is_open_size(op, sizes, BZ_FROM_DATA))
        bz_guess_bounds(op, sizes);
}

// A count that is known after all makes its axis whole.
static void settle_counts(bz_lowering *op, int output) {
    bz_view *y = &op->out[output];
    for (int axis = 0; axis < BRAZEN_MAX_RANK && !bz_failed(op); axis++) {
        bz_value **count = &op->out_counts[output].of[axis];
        if (*count && (axis >= y->shape.rank || y->shape.dims[axis] == 0)) *count = NULL;
        if (!*count || !(*count)->data) continue;
        *y = bz_with_bound(op->graph, *y, axis, bz_load_int(BRAZEN_I64, (*count)->data, 0));
        *count = NULL;
    }
}

void bz_lower_with_counts(bz_lowering *op) {
    allow_sizes_from_data(op);
    bool has_counts = false, has_ranges = false;
    for (int i = 0; i < op->in_count; i++) {
        has_counts |= bz_has_counts(&op->in_counts[i]);
        has_ranges |= op->in_ranges[i] != NULL;
    }
    const rule_row *row = has_counts || has_ranges ? find_rule(op) : NULL;
    for (int i = 0; row && i < op->in_count && i < BZ_MAX_NAMED_OPERANDS; i++)
        has_counts |= op->in_ranges[i] && row->size_inputs >> i & 1;
    if (has_counts && !row) bz_refuse_counts(op, "this op");
    else if (has_counts && bz_check_node(op)) row->rule(op);
    else if (has_ranges && bz_check_node(op)) bz_lower_with_ranges(op);
    else if (!bz_failed(op)) bz_lower_node(op);
    for (int i = 0; i < op->out_count; i++) settle_counts(op, i);
}
