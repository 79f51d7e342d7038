#include "passes/rules.h"
#include "passes/tools/draft.h"

// Other ops move numbers or average a few, and so leave many exactly halfway between two levels.
static bool computes(const bz_node *node) {
    const bz_op *op = node->op;
    return op == &bz_op_map || op == &bz_op_softmax || op == &bz_op_norm || op->factors;
}

// A file's QuantizeLinear divides by its scale, which takes a GPU as long as all the rest of an
// epilogue. A number that was computed is inexact anyway, so it is multiplied by the reciprocal.
bool bz_multiply_by_steps(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_expr expr = map->epilogue;
    const bz_node *producer = map->in_count == 1 ? map->in[0].value->producer : NULL;
    bz_term *const step = &expr.terms[1], *const quotient = &expr.terms[2];
    if (!producer || !computes(producer) || expr.count < 4 ||
        !bz_is_quantizer(expr.terms[expr.outputs[0]].function) || step->function != BZ_LITERAL ||
        quotient->function != BZ_DIV || quotient->arguments[1] != 1 ||
        bz_term_uses(&expr, map->out_count, 1) != 1 ||
        !(step->number > 1e-20 && step->number < 1e20))
        return false;
    step->number = (float)(1 / step->number);
    quotient->function = BZ_MUL;
    bz_replace_epilogue(graph, map, &expr);
    return true;
}
