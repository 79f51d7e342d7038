#include "compile/cuda/overflow.h"

#include <math.h>

static bool holds_infinity(const bz_value *value, const bool *may_be_infinite) {
    if (!bz_is_float(value->dtype)) return false;
    if (!value->data) return value->is_input || may_be_infinite[value->id];
    for (int64_t i = 0; i < value->elements; i++)
        if (isinf(bz_load_float(value->dtype, value->data, i))) return true;
    return false;
}

// A product of an infinity counts as an overflow, and so is run again in FP32.
static bool result_may_be_infinite(const bz_node *node, const bool *may_be_infinite) {
    if (node->op->factors || node->op == &bz_op_norm || node->op == &bz_op_softmax) return false;
    bool found = node->op == &bz_op_custom || isinf(node->params.fill);
    for (int i = 0; i < node->main_count && !found; i++)
        found = holds_infinity(node->in[i].value, may_be_infinite);
    return found;
}

// `earlier` has the answer for the terms before it.
static bool call_may_be_infinite(const bz_expr *expr, const bz_term *call, const bool *earlier) {
    const bz_term *second = &expr->terms[call->arguments[1]];
    switch (call->function) {
    case BZ_SIGMOID:
    case BZ_TANH:
    case BZ_ERF: return false;
    case BZ_POW:
    case BZ_EXP:
    case BZ_EXPM1:
    case BZ_LOG:
    case BZ_LOG1P:
    case BZ_SINH:
    case BZ_COSH:
    case BZ_ATANH:
    case BZ_ROUND_F16:
    case BZ_ROUND_BF16: return true;
    case BZ_DIV:
        return earlier[call->arguments[0]] || second->function != BZ_LITERAL || second->number == 0;
    default:
        for (int k = 0; k < bz_scalars[call->function].arity; k++)
            if (earlier[call->arguments[k]]) return true;
        return false;
    }
}

static void follow_infinities(const bz_node *node, bool *may_be_infinite) {
    const bz_expr *expr = &node->epilogue;
    bool terms[BZ_MAX_TERMS] = {false};
    for (int t = 0; t < expr->count; t++) {
        const bz_term *term = &expr->terms[t];
        if (!term->is_float) continue;
        if (term->function == BZ_RESULT) terms[t] = result_may_be_infinite(node, may_be_infinite);
        else if (term->function == BZ_LITERAL) terms[t] = isinf((float)term->number);
        else if (term->function != BZ_OPERAND) terms[t] = call_may_be_infinite(expr, term, terms);
        else
            terms[t] =
                holds_infinity(node->in[node->main_count + term->integer].value, may_be_infinite);
    }
    for (int i = 0; i < node->out_count; i++)
        may_be_infinite[node->out[i].value->id] = terms[expr->outputs[i]];
}

// Whether it stores only numbers that it has read, none of them from a type with more range.
static bool only_moves(const bz_node *node, double largest) {
    const bz_op *op = node->op;
    bool moves = op == &bz_op_map || op == &bz_op_concat || op == &bz_op_gather ||
                 op == &bz_op_pool || (op == &bz_op_pad && fabs(node->params.fill) <= largest);
    for (int i = 0; i < node->in_count; i++)
        moves &= (op == &bz_op_gather && i == 1) ||
                 bz_type_row(node->in[i].value->dtype)->largest <= largest;
    for (int t = 0; t < node->epilogue.count; t++) {
        const bz_scalar f = node->epilogue.terms[t].function;
        moves &= f == BZ_RESULT || f == BZ_OPERAND || f == BZ_RELU;
    }
    return moves;
}

bz_overflow_test *bz_choose_overflow_tests(const bz_graph *graph, bz_arena *arena) {
    bool *may_be_infinite = BZ_NEW(arena, bool, graph->value_count);
    bz_overflow_test *tests = BZ_NEW(arena, bz_overflow_test, graph->value_count);
    if (!may_be_infinite || !tests) return NULL;
    for (const bz_node *node = graph->first; node; node = node->next) {
        follow_infinities(node, may_be_infinite);
        for (int i = 0; i < node->out_count; i++) {
            const bz_value *value = node->out[i].value;
            if (!bz_has_short_range(value->dtype) ||
                only_moves(node, bz_type_row(value->dtype)->largest))
                continue;
            tests[value->id] =
                may_be_infinite[value->id] ? BZ_EXACT_OVERFLOW_TEST : BZ_ANY_INFINITY_TEST;
        }
    }
    return tests;
}
