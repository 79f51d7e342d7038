// Scalar functions. In the core graph a truth is an integer, and here it is a type of its own.
#include "export/model.h"

#include "base/number.h"

static bz_out_op *plain(bz_out_model *m, bz_scalar function, bz_out_op *const *in, int arity) {
    bz_out_op prototype = {BZ_OUT_MAP, in[0]->shape, .function = function};
    for (int i = 1; i < arity; i++)
        bz_broadcast_shapes(prototype.shape, in[i]->shape, &prototype.shape);
    if (bz_scalars[function].yields == BZ_YIELDS_TRUTH) prototype.dtype = BRAZEN_BOOL;
    return bz_out_add(m, prototype, in, arity);
}

static bz_out_op *as_number(bz_out_model *m, bz_out_op *x) {
    return x && !bz_is_float(x->dtype) ? bz_out_cast(m, x, BRAZEN_I64) : x;
}

static bz_out_op *negation(bz_out_model *m, bz_out_op *truth) {
    return bz_out_add(m, (bz_out_op){BZ_OUT_NOT, truth->shape}, &truth, 1);
}

static bool is_number(const bz_out_op *op, double wanted) {
    double number;
    return op && bz_out_is_uniform(op, &number) && number == wanted;
}

static bool is_truth(const bz_out_op *op) {
    return op->dtype == BRAZEN_BOOL || is_number(op, 0) || is_number(op, 1);
}

static bz_out_op *on_integers(bz_out_model *m, bz_scalar function, bz_out_op *a, bz_out_op *b) {
    switch (function) {
    case BZ_FLOOR:
    case BZ_CEIL:
    case BZ_ROUND: return a;
    case BZ_RELU: return bz_out_with_number(m, BZ_MAX, a, 0);
    case BZ_MIN:
    case BZ_MAX: {
        if (m->format->compares_integers) break;
        bz_out_op *is_less = bz_out_map(m, BZ_LESS, a, b, NULL);
        return bz_out_map(m, BZ_SELECT, function == BZ_MIN ? a : b, function == BZ_MIN ? b : a,
                          is_less);
    }
    default: break;
    }
    return plain(m, function, (bz_out_op *[]){a, b}, b ? 2 : 1);
}

static bz_out_op *selection(bz_out_model *m, bz_out_op *a, bz_out_op *b, bz_out_op *condition) {
    brazen_shape choices, all;
    bz_broadcast_shapes(a->shape, b->shape, &choices);
    bz_broadcast_shapes(choices, condition->shape, &all);
    if (!m->format->broadcasts_choices && !bz_same_shape(choices, all))
        a = bz_out_broadcast(m, a, all);
    return plain(m, BZ_SELECT, BZ_OUT_OPERANDS(a, b, condition));
}

// Neither format has log1p or expm1, and the plain formula loses the digits of a small x. Below
// this size four terms of the series are taken, and both ways are right to 3e-6.
#define SERIES_LIMIT 0x1p-5

// `formula`, or for a small x the series x (1 + x (c[0] + x (c[1] + x c[2]))).
static bz_out_op *with_series(bz_out_model *m, bz_out_op *x, bz_out_op *formula, const double *c) {
    bz_out_op *size = bz_out_map(m, BZ_ABS, x, NULL, NULL);
    bz_out_op *is_small = bz_out_with_number(m, BZ_LESS, size, SERIES_LIMIT);
    // The series of a large x could overflow.
    x = selection(m, x, bz_out_filled(m, BRAZEN_F32, (brazen_shape){0}, 0), is_small);
    bz_out_op *series = bz_out_with_number(m, BZ_MUL, x, c[2]);
    for (int i = 1; i >= -1; i--)
        series =
            bz_out_map(m, BZ_MUL, bz_out_with_number(m, BZ_ADD, series, i < 0 ? 1 : c[i]), x, NULL);
    return selection(m, series, formula, is_small);
}

bz_out_op *bz_out_map(bz_out_model *m, bz_scalar function, bz_out_op *a, bz_out_op *b,
                      bz_out_op *c) {
    switch (function) {
    case BZ_TO_FLOAT: return bz_out_cast(m, a, BRAZEN_F32);
    case BZ_TO_INTEGER: return bz_out_cast(m, a, BRAZEN_I64);
    case BZ_EXPM1:
        return with_series(m, a, bz_out_with_number(m, BZ_SUB, plain(m, BZ_EXP, &a, 1), 1),
                           (double[]){1.0 / 2, 1.0 / 6, 1.0 / 24});
    case BZ_LOG1P:
        b = bz_out_with_number(m, BZ_ADD, a, 1);
        return with_series(m, a, plain(m, BZ_LOG, &b, 1), (double[]){-1.0 / 2, 1.0 / 3, -1.0 / 4});
    case BZ_EQUAL:
        if (a->dtype == BRAZEN_BOOL && is_number(b, 0)) return negation(m, a);
        break;
    case BZ_AND:
    case BZ_OR:
    case BZ_XOR:
        if (!is_truth(a) || !is_truth(b)) break;
        a = bz_out_cast(m, a, BRAZEN_BOOL);
        return plain(m, function, BZ_OUT_OPERANDS(a, bz_out_cast(m, b, BRAZEN_BOOL)));
    default: break;
    }
    a = as_number(m, a);
    b = as_number(m, b);
    if (function == BZ_SELECT) return selection(m, a, b, bz_out_cast(m, c, BRAZEN_BOOL));
    if (!bz_is_float(a->dtype)) return on_integers(m, function, a, b);
    return plain(m, function, (bz_out_op *[]){a, b}, b ? 2 : 1);
}

bz_out_op *bz_out_with_number(bz_out_model *m, bz_scalar function, bz_out_op *x, double number) {
    const brazen_dtype dtype = bz_is_float(x->dtype) ? BRAZEN_F32 : BRAZEN_I64;
    return bz_out_map(m, function, x, bz_out_filled(m, dtype, (brazen_shape){0}, number), NULL);
}
