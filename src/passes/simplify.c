#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <math.h>

static bool is_literal(const bz_expr *expr, int index, double number) {
    const bz_term *term = &expr->terms[index];
    return term->function == BZ_LITERAL &&
           (term->is_float ? term->number : (double)term->integer) == number;
}

static int simplify_power(bz_expr *expr, int base, int exponent) {
    if (is_literal(expr, exponent, 1)) return base;
    if (is_literal(expr, exponent, 2)) return bz_expr_call(expr, BZ_MUL, base, base, 0);
    if (is_literal(expr, exponent, 3))
        return bz_expr_call(expr, BZ_MUL, bz_expr_call(expr, BZ_MUL, base, base, 0), base, 0);
    return -1;
}

// Only a power of two has an exact reciprocal.
static int simplify_quotient(bz_expr *expr, int a, int b) {
    const bz_term divisor = expr->terms[b];
    int exponent;
    if (is_literal(expr, b, 1)) return a;
    if (divisor.function != BZ_LITERAL || !divisor.is_float ||
        fabs(frexp(divisor.number, &exponent)) != 0.5 || exponent < -100 || exponent > 100)
        return -1;
    return bz_expr_call(expr, BZ_MUL, a, bz_expr_float(expr, 1 / divisor.number), 0);
}

static bool is_never_negative(bz_scalar function) {
    return function == BZ_RELU || function == BZ_SIGMOID || function == BZ_EXP;
}

// A cheaper term with the same value as function(a, b, c), or -1.
static int simplify_call(bz_expr *expr, bz_scalar function, int a, int b, int c) {
    switch (function) {
    case BZ_ADD: return is_literal(expr, b, 0) ? a : is_literal(expr, a, 0) ? b : -1;
    case BZ_SUB: return is_literal(expr, b, 0) ? a : -1;
    case BZ_MUL: return is_literal(expr, b, 1) ? a : is_literal(expr, a, 1) ? b : -1;
    case BZ_DIV: return simplify_quotient(expr, a, b);
    case BZ_POW: return simplify_power(expr, a, b);
    case BZ_RELU: return is_never_negative(expr->terms[a].function) ? a : -1;
    case BZ_MAX: return is_literal(expr, b, 0) ? bz_expr_call(expr, BZ_RELU, a, 0, 0) : -1;
    case BZ_SELECT:
        if (a == b) return a;
        return expr->terms[c].function != BZ_LITERAL ? -1 : expr->terms[c].integer ? a : b;
    default: return -1;
    }
}

// x + 0, x * 1, a choice that is already made, and the like.
bool bz_simplify_epilogue(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    const bz_expr *old = &node->epilogue;
    bz_expr expr = {0};
    int terms[BZ_MAX_TERMS] = {0};
    bool changed = false;
    for (int i = 0; i < old->count; i++) {
        const bz_term *term = &old->terms[i];
        const int a = terms[term->arguments[0]], b = terms[term->arguments[1]];
        const int c = terms[term->arguments[2]];
        if (bz_scalars[term->function].arity == 0) {
            terms[i] = bz_expr_copy_leaf(&expr, term);
        } else {
            terms[i] = simplify_call(&expr, term->function, a, b, c);
            changed |= terms[i] >= 0;
            if (terms[i] < 0) terms[i] = bz_expr_call(&expr, term->function, a, b, c);
        }
        if (terms[i] < 0) return false;
    }
    if (!changed) return false;
    for (int i = 0; i < node->out_count; i++) expr.outputs[i] = terms[old->outputs[i]];
    bz_replace_epilogue(graph, node, &expr);
    return true;
}
