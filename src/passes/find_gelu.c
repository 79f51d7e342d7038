// Exporters spell GELU in many orders, so it is recognised by what it computes: arithmetic on one
// term around a single erf or tanh, which gives GELU's values.
#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <math.h>

// FP16 files round GELU's constants, which moves it by up to 4e-5.
#define TOLERANCE 5e-5

// Copies `term` as a function of the term `x`, which becomes the result leaf. -1 if it is not one.
static int isolate(const bz_expr *expr, int term, int x, bz_expr *function) {
    int copies[BZ_MAX_TERMS] = {0};
    for (int i = 0; i <= term; i++) {
        const bz_term *source = &expr->terms[i];
        switch (i == x ? BZ_SCALAR_COUNT : source->function) {
        case BZ_SCALAR_COUNT: copies[i] = bz_expr_leaf(function, BZ_RESULT, true, 0); break;
        case BZ_LITERAL:
            copies[i] = source->is_float ? bz_expr_float(function, source->number) : -1;
            break;
        case BZ_ADD:
        case BZ_MUL:
        case BZ_DIV:
        case BZ_ERF:
        case BZ_TANH:
            copies[i] = bz_expr_call(function, source->function, copies[source->arguments[0]],
                                     copies[source->arguments[1]], 0);
            break;
        default: copies[i] = -1;
        }
    }
    return copies[term];
}

static bool computes(const bz_expr *expr, int term, int x, bz_scalar gelu) {
    static const double samples[] = {-1e4, -30, -6,  -4,  -2.7, -2,  -1.4, -1, -0.5, -0.1, 0,
                                     0.1,  0.5, 1.0, 1.4, 2,    2.7, 4,    6,  30,   1e4};
    bz_expr function = {0};
    const int actual = isolate(expr, term, x, &function);
    const int expected =
        bz_expr_call(&function, gelu, bz_expr_leaf(&function, BZ_RESULT, true, 0), 0, 0);
    if (actual < 0 || expected < 0) return false;
    for (int i = 0; i < BZ_COUNT(samples); i++) {
        bz_scalar_value terms[BZ_MAX_TERMS];
        bz_expr_evaluate(&function, (bz_scalar_value){.number = samples[i]}, NULL, 0, terms);
        if (!(fabs(terms[actual].number - terms[expected].number) <= TOLERANCE)) return false;
    }
    return true;
}

bool bz_find_gelu(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    bz_expr expr = node->epilogue;
    for (int curve = 0; curve < expr.count; curve++) {
        const bz_scalar function = expr.terms[curve].function;
        if (function != BZ_ERF && function != BZ_TANH) continue;
        const bz_scalar gelu = function == BZ_ERF ? BZ_GELU : BZ_GELU_TANH;
        for (int term = curve + 1; term < expr.count; term++) {
            for (int x = 0; x < curve; x++) {
                if (!expr.terms[x].is_float || !computes(&expr, term, x, gelu)) continue;
                expr.terms[term] = (bz_term){.function = gelu, .is_float = true, .arguments = {x}};
                bz_replace_epilogue(graph, node, &expr);
                return true;
            }
        }
    }
    return false;
}
