#include "passes/tools/range_rounding.h"

#include "passes/tools/views.h"

#include <math.h>
#include <string.h>

static int call(bz_expr *expr, bz_scalar function, int a, int b) {
    return bz_expr_call(expr, function, a, b, 0);
}

// The lower end rounds to the lowest level, so only the highest can be passed, at a tie.
static bz_expr rounding_program(bool has_signs) {
    bz_expr e = {0};
    const int x = bz_expr_leaf(&e, BZ_OPERAND, true, 0),
              most = bz_expr_leaf(&e, BZ_OPERAND, true, 1);
    const int least = has_signs ? bz_expr_leaf(&e, BZ_OPERAND, true, 2) : -1;
    const int span = has_signs ? call(&e, BZ_SUB, most, least) : most;
    const int is_wide = call(&e, BZ_NOT_EQUAL, span, bz_expr_float(&e, 0));
    const int safe_span = bz_expr_call(&e, BZ_SELECT, span, bz_expr_float(&e, 1), is_wide);
    int highest = bz_expr_float(&e, 255);
    const int step = call(&e, BZ_DIV, safe_span, highest);
    if (has_signs)
        highest = call(&e, BZ_ADD, highest, call(&e, BZ_ROUND, call(&e, BZ_DIV, least, step), 0));
    const int level = call(&e, BZ_MIN, call(&e, BZ_ROUND, call(&e, BZ_DIV, x, step), 0), highest);
    const int rounded = call(&e, BZ_MUL, level, step);
    e.outputs[0] = call(&e, BZ_LIMIT, rounded, bz_expr_float(&e, INFINITY));
    return e;
}

static bz_view end_of_range(bz_graph *graph, bz_view x, bz_combine combine) {
    const bz_view extreme = bz_reshape(
        graph, bz_reduce(graph, x, (1U << x.shape.rank) - 1, combine), (brazen_shape){0});
    return combine == BZ_COMBINE_MAX
               ? bz_unary(graph, BZ_RELU, extreme)
               : bz_binary(graph, BZ_MIN, extreme, bz_float_constant(graph, 0));
}

bz_view bz_round_to_own_range(bz_graph *graph, bz_view x, bool has_signs) {
    bz_view in[3] = {x, end_of_range(graph, x, BZ_COMBINE_MAX)};
    if (has_signs) in[2] = end_of_range(graph, x, BZ_COMBINE_MIN);
    const bz_expr program = rounding_program(has_signs);
    return bz_map(graph, &program, in, 2 + has_signs, BRAZEN_F32);
}

bool bz_is_range_rounding(const bz_node *node) {
    if (node->op != &bz_op_map || node->in_count < 2 || node->in_count > 3 || node->out_count != 1)
        return false;
    const bz_expr program = rounding_program(node->in_count == 3);
    const bz_expr *own = &node->epilogue;
    bool is_same = own->count == program.count && own->outputs[0] == program.outputs[0];
    for (int t = 0; t < program.count && is_same; t++) {
        const bz_term *a = &own->terms[t], *b = &program.terms[t];
        is_same = a->function == b->function && a->number == b->number &&
                  a->integer == b->integer &&
                  memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0;
    }
    return is_same;
}

bool bz_finds_end_of_range(const bz_node *node) {
    const bz_combine combine = node->params.combine;
    if (node->op != &bz_op_reduce || node->params.in_double || bz_elements(node->shape) != 1 ||
        (combine != BZ_COMBINE_MAX && combine != BZ_COMBINE_MIN) || !bz_holds_floats(node->in[0]) ||
        bz_holds_levels(node->in[0]) || bz_elements(node->in[0].shape) == 0)
        return false;
    const bz_expr *expr = &node->epilogue;
    for (const bz_term *term = expr->terms; term < expr->terms + expr->count; term++) {
        const bz_term *other = &expr->terms[term->arguments[1]];
        const bool takes_zero =
            combine == BZ_COMBINE_MAX
                ? term->function == BZ_RELU
                : term->function == BZ_MIN && other->function == BZ_LITERAL && other->number == 0;
        if (takes_zero && expr->terms[term->arguments[0]].function == BZ_RESULT)
            return bz_term_uses(expr, node->out_count, term->arguments[0]) == 1;
    }
    return false;
}
