// Rewrites that bring each exporter's spelling to the one that the other runtimes fuse.
#include "export/model.h"

#include "graph/ops/algebra.h"
#include "passes/recognize.h"

#include <math.h>

static bool is_map(const bz_out_op *op, bz_scalar function) {
    return op->kind == BZ_OUT_MAP && op->function == function;
}

static bool is_constant(const bz_out_op *op) { return op->kind == BZ_OUT_CONSTANT; }

// Whether `op` is `*x` combined with the constant `*other`, which leaves the shape as it is.
static bool with_constant(const bz_out_op *op, bz_scalar function, bz_out_op **x,
                          bz_out_op **other) {
    if (!is_map(op, function) || !bz_is_float(op->dtype)) return false;
    const int side = (function == BZ_ADD || function == BZ_MUL) && is_constant(op->in[0]);
    *x = op->in[side];
    *other = op->in[1 - side];
    return is_constant(*other) && bz_same_shape((*x)->shape, op->shape);
}

static bool with_number(const bz_out_op *op, bz_scalar function, bz_out_op **x, double *number) {
    bz_out_op *other;
    return with_constant(op, function, x, &other) && bz_out_is_uniform(other, number);
}

static bz_out_op *drop_no_op(bz_out_model *m, bz_out_op *op) {
    (void)m;
    bz_out_op *x;
    double number;
    if (with_number(op, BZ_ADD, &x, &number) && number == 0) return x;
    return with_number(op, BZ_MUL, &x, &number) && number == 1 ? x : op;
}

// ---- Scales and biases ----

// A constant with one number for each place on the axes [axis, end_axis) of `x`, in their shape.
static bz_view along_axes(bz_graph *g, const bz_out_op *constant, const bz_out_op *x, int axis,
                          int end_axis) {
    const int added = x->shape.rank - constant->shape.rank;
    for (int i = 0; i < constant->shape.rank; i++)
        if (constant->shape.dims[i] > 1 && (added + i < axis || added + i >= end_axis))
            return (bz_view){0};
    brazen_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (i < axis || i >= end_axis) shape.dims[i] = 1;
    return bz_reshape(g, bz_broadcast(g, constant->constant, shape),
                      bz_sub_shape(shape, axis, end_axis));
}

// The result keeps the name of whichever is a real weight.
static bz_out_op *combined(bz_out_model *m, bz_scalar function, bz_out_op *own, bz_view other,
                           const char *name) {
    double number;
    if (!bz_out_is_uniform(own, &number) || own->name)
        return bz_out_constant(m, bz_binary(m->graph, function, own->constant, other), own->name);
    if (number == 0 && function == BZ_MUL) return own;
    if (number != (function == BZ_MUL)) other = bz_binary(m->graph, function, own->constant, other);
    return bz_out_constant(m, bz_broadcast(m->graph, other, own->shape), name);
}

// A linear layer's weights stay as they are in the checkpoint, so it takes only biases.
static bz_out_op *absorb(bz_out_model *m, bz_out_op *op) {
    bz_out_op *x, *other;
    const bool scales = with_constant(op, BZ_MUL, &x, &other);
    if ((!scales && !with_constant(op, BZ_ADD, &x, &other)) || x->uses != 1) return op;
    const bool is_conv = x->kind == BZ_OUT_CONV || (x->kind == BZ_OUT_DECONV && !scales);
    if (!is_conv && x->kind != BZ_OUT_LAYER_NORM && (x->kind != BZ_OUT_LINEAR || scales)) return op;
    const bz_view numbers =
        along_axes(m->graph, other, x, is_conv ? 1 : x->axis, is_conv ? 2 : x->shape.rank);
    if (!numbers.value) return op;
    bz_out_op *in[] = {x->in[0], x->in[1],
                       combined(m, scales ? BZ_MUL : BZ_ADD, x->in[2], numbers, other->name)};
    if (scales)
        in[1] = combined(m, BZ_MUL, x->in[1],
                         is_conv ? bz_along_axis(m->graph, numbers, 0, 4) : numbers, other->name);
    bz_out_op prototype = *x;
    prototype.name = op->name;
    prototype.uses = 0;
    m->node = x->node;
    return bz_out_add(m, prototype, in, 3);
}

// ---- GELU ----

#define DEEPEST_GELU 8 // ops from its result to its argument, in any spelling

typedef struct {
    bz_expr expr;
    bz_out_op *ops[BZ_MAX_TERMS]; // by term
} map_tree;

// The term for `op`, with the Maps that make it as far as `depth` reaches. -1 if there is no room.
static int add_to_tree(map_tree *tree, bz_out_op *op, int depth) {
    bz_expr *expr = &tree->expr;
    for (int i = 0; i < expr->count; i++)
        if (tree->ops[i] == op) return i;
    double number;
    if (bz_out_is_uniform(op, &number)) return bz_expr_float(expr, number);
    int term = -1;
    if (depth && op->kind == BZ_OUT_MAP && op->in_count <= 2 && bz_is_float(op->dtype)) {
        const int a = add_to_tree(tree, op->in[0], depth - 1);
        const int b = add_to_tree(tree, op->in[op->in_count - 1], depth - 1);
        term = bz_expr_call(expr, op->function, a, b, 0);
    }
    if (term < 0) term = bz_expr_leaf(expr, BZ_OPERAND, true, expr->count);
    if (term >= 0) tree->ops[term] = op;
    return term;
}

static bz_out_op *find_gelu(bz_out_model *m, bz_out_op *op) {
    map_tree tree = {0};
    const int root =
        is_map(op, BZ_MUL) || is_map(op, BZ_DIV) ? add_to_tree(&tree, op, DEEPEST_GELU) : -1;
    if (root < 0 || bz_respell_gelu(&tree.expr) != root) return op;
    const bz_term *gelu = &tree.expr.terms[root];
    bz_out_op *x = tree.ops[gelu->arguments[0]];
    return x && bz_same_shape(x->shape, op->shape) ? bz_out_map(m, gelu->function, x, NULL, NULL)
                                                   : op;
}

// ---- Attention ----

static bool is_batched_product(const bz_out_op *op) {
    return op->kind == BZ_OUT_MATMUL && op->shape.rank > 2 && !is_constant(op->in[0]) &&
           !is_constant(op->in[1]);
}

// TensorRT wants the scale before the product, where it also keeps FP16 scores in range.
static bz_out_op *scale_queries(bz_out_model *m, bz_out_op *op) {
    bz_out_op *x;
    double factor;
    if (with_number(op, BZ_DIV, &x, &factor)) factor = 1 / factor;
    else if (!with_number(op, BZ_MUL, &x, &factor)) return op;
    if (!is_batched_product(x) || x->uses != 1 || !(factor > 0 && factor < 1)) return op;
    bz_out_op *result = bz_out_matmul(m, bz_out_with_number(m, BZ_MUL, x->in[0], factor), x->in[1]);
    result->is_wide = x->is_wide;
    return result;
}

static bool is_finite(bz_graph *g, const bz_out_op *constant) {
    const bz_view is_small =
        bz_with_number(g, BZ_LESS, bz_unary(g, BZ_ABS, constant->constant), INFINITY);
    double least;
    return bz_is_uniform(
               bz_reduce(g, is_small, bz_axes_from(0, is_small.shape.rank), BZ_COMBINE_MIN),
               &least) &&
           least == 1;
}

// where(isnan(p), 0, p) is for rows that a mask hides whole.
static bz_out_op *drop_nan_guard(bz_out_model *m, bz_out_op *op) {
    if (!is_map(op, BZ_SELECT)) return op;
    bz_out_op *p = op->in[1], *test = op->in[2], *scores, *bias;
    if (p->kind != BZ_OUT_SOFTMAX || !is_map(test, BZ_NOT_EQUAL) || test->in[0] != p ||
        test->in[1] != p || !bz_same_shape(p->shape, op->shape))
        return op;
    if (!with_constant(p->in[0], BZ_ADD, &scores, &bias) || !is_finite(m->graph, bias))
        scores = p->in[0];
    return scores->kind == BZ_OUT_MATMUL ? p : op;
}

static bz_out_op *without_scale(bz_out_op *op, double *scale) {
    bz_out_op *x;
    double factor;
    if (!with_number(op, BZ_MUL, &x, &factor)) return op;
    *scale *= factor;
    return x;
}

static bool same_batch(const bz_out_op *a, const bz_out_op *b) {
    return bz_same_shape(bz_sub_shape(a->shape, 0, a->shape.rank - 2),
                         bz_sub_shape(b->shape, 0, b->shape.rank - 2));
}

static bz_out_op *fuse_attention(bz_out_model *m, bz_out_op *op) {
    if (!is_batched_product(op)) return op;
    const bz_out_op *p = op->in[0];
    if (p->kind != BZ_OUT_SOFTMAX || p->uses != 1 || p->axis != p->shape.rank - 1) return op;
    bz_out_op *scores = p->in[0], *bias = NULL;
    if (is_map(scores, BZ_ADD) && scores->uses == 1) {
        bias = scores->in[1];
        scores = scores->in[0];
    }
    if (!is_batched_product(scores) || scores->uses != 1 || !same_batch(scores->in[0], op) ||
        !same_batch(scores->in[1], op) || !same_batch(op->in[1], op) ||
        !bz_same_shape(scores->shape, p->shape) ||
        (bias && (bias->shape.rank < 2 ||
                  !bz_same_shape(bz_sub_shape(bias->shape, bias->shape.rank - 2, bias->shape.rank),
                                 bz_sub_shape(p->shape, p->shape.rank - 2, p->shape.rank)))))
        return op;
    double scale = sqrt((double)scores->in[0]->shape.dims[op->shape.rank - 1]);
    bz_out_op *q = without_scale(scores->in[0], &scale), *k = without_scale(scores->in[1], &scale);
    if (fabs(scale - 1) > 1e-6) q = bz_out_with_number(m, BZ_MUL, q, scale);
    bz_out_op *in[] = {q, bz_out_swap_last_axes(m, k), op->in[1], bias};
    const bz_out_op prototype = {BZ_OUT_ATTENTION, op->shape,
                                 .runs_wide = p->is_wide || p->runs_wide || p->in[0]->is_wide ||
                                              scores->is_wide};
    return bz_out_add(m, prototype, in, bias ? 4 : 3);
}

void bz_out_simplify(bz_out_model *m) {
    static bz_out_rule *const rules[] = {drop_no_op, find_gelu, absorb, scale_queries,
                                         drop_nan_guard};
    for (int i = 0; i < BZ_COUNT(rules); i++) bz_out_rewrite(m, rules[i]);
    bz_out_widen_masks(m);
    if (m->format->has_attention) bz_out_rewrite(m, fuse_attention);
}
