#include "passes/levels/codings.h"
#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <float.h>

// Other ops move numbers or average a few, and so leave many exactly halfway between two levels.
static bool computes(const bz_node *node) {
    const bz_op *op = node->op;
    return op == &bz_op_map || op == &bz_op_softmax || op == &bz_op_norm || op->factors;
}

// A scale that is found in each run is inverted once.
static bool invert_operand(bz_graph *graph, bz_node *map) {
    const bz_view step = map->in[1];
    if (!bz_is_broadcast(&step.layout) || bz_is_constant(step) || bz_elements(map->shape) == 1)
        return false;
    const bz_view one = {step.value, .layout = {.offset = step.layout.offset}};
    bz_expr expr = {0};
    const int divisor = bz_expr_leaf(&expr, BZ_OPERAND, true, 0);
    const int inverse = bz_expr_call(&expr, BZ_DIV, bz_expr_float(&expr, 1), divisor, 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_MIN, inverse, bz_expr_float(&expr, FLT_MAX), 0);
    const bz_view inverted =
        bz_broadcast(graph, bz_map(graph, &expr, &one, 1, BRAZEN_F32), step.shape);
    if (inverted.value) bz_set_operand(graph, map, 1, inverted);
    return inverted.value;
}

// A file's QuantizeLinear divides by its scale, which takes a GPU as long as all the rest of an
// epilogue. A number that was computed is inexact anyway, so it is multiplied by the reciprocal.
bool bz_multiply_by_steps(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_expr expr = map->epilogue;
    const bz_node *producer = map->in_count ? map->in[0].value->producer : NULL;
    bz_term *const step = &expr.terms[1], *const quotient = &expr.terms[2];
    const bool quantizes = bz_is_quantizer(expr.terms[expr.outputs[0]].function) ||
                           (map->in_count == 1 && bz_wide_levels_term(map) >= 0);
    if (!producer || !computes(producer) || expr.count < 4 || !quantizes ||
        quotient->function != BZ_DIV || quotient->arguments[1] != 1 ||
        bz_term_uses(&expr, map->out_count, 1) != 1)
        return false;
    if (step->function == BZ_LITERAL && step->number > 1e-20 && step->number < 1e20)
        step->number = (float)(1 / step->number);
    else if (step->function != BZ_OPERAND || step->integer != 1 || !invert_operand(graph, map))
        return false;
    quotient->function = BZ_MUL;
    bz_replace_epilogue(graph, map, &expr);
    return true;
}
