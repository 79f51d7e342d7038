// Levels that are dequantised in the epilogue that makes them need no zero point: rounding, adding
// it, saturating and taking it off again is a rounding between two bounds.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/term_ranges.h"

#include <math.h>

typedef struct {
    const bz_node *node;
    bool takes_bytes; // a CPU has its own short way through 8-bit levels
    bz_term_range ranges[BZ_MAX_TERMS];
    bz_expr expr;
    int copies[BZ_MAX_TERMS]; // from 1
    bool changed;
} rewriter;

// Levels that are round(`steps`) + zero_point, within the bounds.
typedef struct {
    int steps;
    double zero_point, lowest, highest;
} saturation;

static bool is_whole_literal(const rewriter *r, int term) {
    return r->node->epilogue.terms[term].function == BZ_LITERAL && r->ranges[term].is_whole &&
           bz_is_within(r->ranges[term], 1 << 20);
}

// Takes the zero point and the rounding off `found->steps`.
static bool find_rounding(const rewriter *r, saturation *found) {
    const bz_term *terms = r->node->epilogue.terms, *sum = &terms[found->steps];
    if (sum->function != BZ_ADD || terms[sum->arguments[0]].function != BZ_ROUND ||
        !is_whole_literal(r, sum->arguments[1]))
        return false;
    found->zero_point = terms[sum->arguments[1]].number;
    found->steps = terms[sum->arguments[0]].arguments[0];
    return true;
}

static bool find_saturation(const rewriter *r, int levels, saturation *found) {
    const bz_term *terms = r->node->epilogue.terms, *top = &terms[levels];
    const bz_term *inner = &terms[top->arguments[0]], *bound = &terms[top->arguments[1]];
    if (top->function == BZ_TO_I8 || top->function == BZ_TO_U8) {
        *found =
            (saturation){top->arguments[0], 0, r->ranges[levels].least, r->ranges[levels].most};
        find_rounding(r, found);
        return r->takes_bytes && bound->function == BZ_LITERAL && bound->number == INFINITY;
    }
    const bool has_floor = inner->function == BZ_RELU ||
                           (inner->function == BZ_MAX && is_whole_literal(r, inner->arguments[1]));
    if (top->function != BZ_MIN || !is_whole_literal(r, top->arguments[1]) || !has_floor)
        return false;
    const double lowest = inner->function == BZ_RELU ? 0 : terms[inner->arguments[1]].number;
    *found = (saturation){inner->arguments[0], 0, lowest, bound->number};
    return find_rounding(r, found);
}

static bool is_stored(const bz_node *node, int term) {
    for (int i = 0; i < node->out_count; i++)
        if (node->epilogue.outputs[i] == term) return true;
    return false;
}

static int copy_of(rewriter *r, int term);

// The levels less their zero point.
static int centred_levels(rewriter *r, int levels, const saturation *found) {
    bz_expr *expr = &r->expr;
    const bz_term_range steps = r->ranges[found->steps];
    const double lowest = found->lowest - found->zero_point;
    const double highest = found->highest - found->zero_point;
    const bool watches = bz_is_quantizer(r->node->epilogue.terms[levels].function);
    int term = bz_expr_call(expr, BZ_ROUND, copy_of(r, found->steps), 0, 0);
    if (rint(steps.least) < lowest)
        term = bz_expr_call(expr, BZ_MAX, term, bz_expr_float(expr, lowest), 0);
    if (fmax(rint(steps.most), lowest) > highest)
        term = bz_expr_call(expr, BZ_MIN, term, bz_expr_float(expr, highest), 0);
    if (watches && steps.may_be_nan && !is_stored(r->node, levels))
        term = bz_expr_call(expr, BZ_LIMIT, term, bz_expr_float(expr, INFINITY), 0);
    r->changed = true;
    return term;
}

static int copy_of_argument(rewriter *r, int term) {
    saturation found;
    if (bz_is_quantizer(r->node->epilogue.terms[term].function) &&
        find_saturation(r, term, &found) && found.zero_point == 0)
        return centred_levels(r, term, &found);
    return copy_of(r, term);
}

static int rewrite(rewriter *r, int index) {
    const bz_expr *old = &r->node->epilogue;
    const bz_term *term = &old->terms[index], *second = &old->terms[term->arguments[1]];
    const int arity = bz_scalars[term->function].arity;
    saturation found;
    if (arity == 0) return bz_expr_copy_leaf(&r->expr, term);
    if (term->function == BZ_SUB && second->function == BZ_LITERAL &&
        find_saturation(r, term->arguments[0], &found) && found.zero_point == second->number)
        return centred_levels(r, term->arguments[0], &found);
    int arguments[3] = {0};
    for (int k = 0; k < arity; k++) arguments[k] = copy_of_argument(r, term->arguments[k]);
    return bz_expr_call(&r->expr, term->function, arguments[0], arguments[1], arguments[2]);
}

// -1 when the program is full.
static int copy_of(rewriter *r, int term) {
    if (!r->copies[term]) r->copies[term] = 1 + rewrite(r, term);
    return r->copies[term] - 1;
}

bool bz_clamp_unstored_levels(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    rewriter r = {node, bz_is_gpu(bz_target_of(options))};
    bz_find_term_ranges(node, r.ranges);
    for (int i = 0; i < node->out_count; i++)
        if ((r.expr.outputs[i] = copy_of(&r, node->epilogue.outputs[i])) < 0) return false;
    if (r.changed) bz_replace_epilogue(graph, node, &r.expr);
    return r.changed;
}
