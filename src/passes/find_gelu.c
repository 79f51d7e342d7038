// Exporters spell GELU in many orders, so its arithmetic is multiplied out. With c for the one erf
// or tanh, the whole must come to x/2 + xc/2, and the argument of c to a known polynomial in x.
#include "passes/recognize.h"
#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <math.h>

// FP16 files round the constants of the argument.
#define ARGUMENT_TOLERANCE 2.5e-4

enum { X_POWERS = 4, CURVE_POWERS = 2 };

typedef struct {
    bool exists;
    double at[X_POWERS][CURVE_POWERS]; // the coefficient of x^i c^j
} polynomial;

static polynomial constant(double number) { return (polynomial){true, {{number}}}; }

static polynomial sum(polynomial a, polynomial b) {
    for (int i = 0; i < X_POWERS; i++)
        for (int j = 0; j < CURVE_POWERS; j++) a.at[i][j] += b.at[i][j];
    a.exists &= b.exists;
    return a;
}

// Adds `factor` x^i c^j times `b`.
static void add_multiple(polynomial *to, double factor, int i, int j, const polynomial *b) {
    for (int k = 0; k < X_POWERS; k++) {
        for (int l = 0; l < CURVE_POWERS; l++) {
            if (factor == 0 || b->at[k][l] == 0) continue;
            if (i + k < X_POWERS && j + l < CURVE_POWERS)
                to->at[i + k][j + l] += factor * b->at[k][l];
            else to->exists = false;
        }
    }
}

static polynomial product(polynomial a, polynomial b) {
    polynomial result = {a.exists && b.exists};
    for (int i = 0; result.exists && i < X_POWERS; i++)
        for (int j = 0; j < CURVE_POWERS; j++) add_multiple(&result, a.at[i][j], i, j, &b);
    return result;
}

static polynomial expand_term(const bz_expr *expr, const bz_term *term, const polynomial *earlier) {
    if (!term->is_float) return (polynomial){0};
    if (term->function == BZ_LITERAL) return constant(term->number);
    if (bz_scalars[term->function].arity != 2) return (polynomial){0};
    const polynomial a = earlier[term->arguments[0]], b = earlier[term->arguments[1]];
    const bz_term *second = &expr->terms[term->arguments[1]];
    const bool by_literal = second->function == BZ_LITERAL;
    if (term->function == BZ_ADD) return sum(a, b);
    if (term->function == BZ_MUL) return product(a, b);
    if (term->function == BZ_DIV && by_literal) return product(a, constant(1 / second->number));
    if (term->function == BZ_POW && by_literal && second->number == 3)
        return product(a, product(a, a));
    return (polynomial){0};
}

static bool is_close(const polynomial *actual, const polynomial *expected, double tolerance) {
    bool all = actual->exists;
    for (int i = 0; i < X_POWERS; i++)
        for (int j = 0; j < CURVE_POWERS; j++)
            all &= fabs(actual->at[i][j] - expected->at[i][j]) <= tolerance * expected->at[i][j];
    return all;
}

// The first term that is the GELU of `x` by way of `curve`, or -1.
static int find_result(const bz_expr *expr, int x, int curve) {
    static const polynomial whole = {.at[1] = {0.5, 0.5}}, of_erf = {.at[1] = {M_SQRT1_2}};
    static const polynomial of_tanh = {.at[1] = {0.79788456080286536},
                                       .at[3] = {0.035677408136300125}};
    const bz_term *call = &expr->terms[curve];
    polynomial terms[BZ_MAX_TERMS];
    for (int i = 0; i < expr->count; i++) {
        terms[i] = i == x       ? (polynomial){true, .at[1] = {1}}
                   : i == curve ? (polynomial){true, .at[0] = {0, 1}}
                                : expand_term(expr, &expr->terms[i], terms);
        if (i == curve &&
            !is_close(&terms[call->arguments[0]], call->function == BZ_ERF ? &of_erf : &of_tanh,
                      ARGUMENT_TOLERANCE))
            return -1;
        if (is_close(&terms[i], &whole, 1e-6)) return i;
    }
    return -1;
}

int bz_respell_gelu(bz_expr *expr) {
    for (int curve = 0; curve < expr->count; curve++) {
        const bz_scalar function = expr->terms[curve].function;
        for (int x = 0; (function == BZ_ERF || function == BZ_TANH) && x < curve; x++) {
            const int result = expr->terms[x].is_float ? find_result(expr, x, curve) : -1;
            if (result < 0) continue;
            expr->terms[result] = (bz_term){.function = function == BZ_ERF ? BZ_GELU : BZ_GELU_TANH,
                                            .is_float = true,
                                            .arguments = {x}};
            return result;
        }
    }
    return -1;
}

bool bz_find_gelu(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    bz_expr expr = node->epilogue;
    if (bz_respell_gelu(&expr) < 0) return false;
    bz_replace_epilogue(graph, node, &expr);
    return true;
}
