#include "passes/tools/term_ranges.h"

#include "passes/tools/views.h"

#include <float.h>
#include <math.h>

static const bz_term_range unknown = {-INFINITY, INFINITY, .may_be_nan = true};

static bz_term_range range_of_levels(brazen_dtype dtype) {
    if (dtype != BRAZEN_I8 && dtype != BRAZEN_U8) return unknown;
    const double least = dtype == BRAZEN_I8 ? -128 : 0;
    return (bz_term_range){least, least + 255, .is_whole = true};
}

// Only a rounding is worth reading a constant for. Later rules may still narrow it.
static bz_term_range range_of_operand(const bz_node *node, bz_view view) {
    const bz_term_range tame = {-1e20, 1e20};
    const bz_value *value = view.value;
    if (bz_holds_levels(view)) return range_of_levels(value->dtype);
    const bz_expr *expr = &node->epilogue;
    const bool rounds = bz_uses_function(expr, BZ_ROUND) || bz_uses_function(expr, BZ_TO_I8) ||
                        bz_uses_function(expr, BZ_TO_U8);
    if (!value->data || value->elements > 1 << 18 || !rounds) return unknown;
    for (int64_t i = 0; i < value->elements; i++)
        if (!(fabs(bz_load_float(value->dtype, value->data, i)) < 1e19)) return unknown;
    return tame;
}

static bool sums_integers(const bz_node *node) {
    if (bz_multiplies_levels(node)) return bz_type_of(node->in[0]) != BRAZEN_F8;
    return node->op == &bz_op_matmul && node->in[0].value->fits_fp16 &&
           node->in[1].value->fits_fp16;
}

static bool has_finite_scores(const bz_node *softmax) {
    bz_origin origin;
    bz_term_range ranges[BZ_MAX_TERMS];
    if (!bz_find_origin(softmax->in[0], &origin) || origin.node->op != &bz_op_matmul) return false;
    bz_find_term_ranges(origin.node, ranges);
    const bz_term_range scores = ranges[origin.node->epilogue.outputs[origin.output]];
    return !scores.may_be_nan &&
           bz_is_within(scores, bz_type_row(bz_type_of(softmax->in[0]))->largest);
}

static bz_term_range range_of_result(const bz_node *node) {
    if (node->op == &bz_op_softmax)
        return (bz_term_range){0, 1, .may_be_nan = !has_finite_scores(node)};
    return sums_integers(node) ? (bz_term_range){-INFINITY, INFINITY} : unknown;
}

// With room for the roundings of FP32, and for approximate functions.
static bz_term_range loosened(double least, double most, bool may_be_nan) {
    const double slack = 1e-5 * fmax(fabs(least), fabs(most));
    if (!(slack < 1e30)) return (bz_term_range){-INFINITY, INFINITY, .may_be_nan = may_be_nan};
    return (bz_term_range){least == 0 ? 0 : least - slack, most + slack, .may_be_nan = may_be_nan};
}

static bz_term_range sum_of(bz_term_range a, bz_term_range b) {
    if (!bz_is_within(a, FLT_MAX) && !bz_is_within(b, FLT_MAX)) return unknown;
    const bz_term_range exact = {a.least + b.least, a.most + b.most, a.is_whole && b.is_whole,
                                 a.may_be_nan || b.may_be_nan};
    if (exact.is_whole && bz_is_within(exact, 1 << 24)) return exact;
    return loosened(exact.least, exact.most, exact.may_be_nan);
}

static bz_term_range product_of(bz_term_range a, bz_term_range b) {
    if (b.least == b.most && b.least > 0 && !b.may_be_nan)
        return loosened(a.least * b.least, a.most * b.least, a.may_be_nan);
    if (!bz_is_within(a, FLT_MAX) || !bz_is_within(b, FLT_MAX)) return unknown;
    const double size = fmax(-a.least, a.most) * fmax(-b.least, b.most);
    return loosened(-size, size, a.may_be_nan || b.may_be_nan);
}

static bz_term_range extreme_of(double (*pick)(double, double), bz_term_range a, bz_term_range b) {
    return (bz_term_range){pick(a.least, b.least), pick(a.most, b.most), a.is_whole && b.is_whole,
                           a.may_be_nan || b.may_be_nan};
}

static bz_term_range range_of_call(bz_scalar function, bz_term_range a, bz_term_range b) {
    switch (function) {
    case BZ_ADD: return sum_of(a, b);
    case BZ_SUB: return sum_of(a, (bz_term_range){-b.most, -b.least, b.is_whole, b.may_be_nan});
    case BZ_MUL: return product_of(a, b);
    case BZ_MIN: return extreme_of(fmin, a, b);
    case BZ_MAX: return extreme_of(fmax, a, b);
    case BZ_RELU: return extreme_of(fmax, a, (bz_term_range){.is_whole = true});
    case BZ_ROUND: return (bz_term_range){rint(a.least), rint(a.most), true, a.may_be_nan};
    case BZ_LIMIT: return (bz_term_range){a.least, a.most, a.is_whole};
    case BZ_TO_I8: return range_of_levels(BRAZEN_I8);
    case BZ_TO_U8: return range_of_levels(BRAZEN_U8);
    default: return unknown;
    }
}

static bz_term_range range_of_term(const bz_node *node, const bz_term *term,
                                   const bz_term_range *earlier) {
    if (!term->is_float) return unknown;
    if (term->function == BZ_RESULT) return range_of_result(node);
    if (term->function == BZ_OPERAND)
        return range_of_operand(node, node->in[node->main_count + term->integer]);
    if (term->function != BZ_LITERAL)
        return range_of_call(term->function, earlier[term->arguments[0]],
                             earlier[term->arguments[1]]);
    const double number = (float)term->number;
    return isfinite(number) ? (bz_term_range){number, number, number == rint(number)} : unknown;
}

void bz_find_term_ranges(const bz_node *node, bz_term_range ranges[BZ_MAX_TERMS]) {
    for (int t = 0; t < node->epilogue.count; t++)
        ranges[t] = range_of_term(node, &node->epilogue.terms[t], ranges);
}
