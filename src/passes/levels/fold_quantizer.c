// Before it is quantised, a product's result is multiplied by a positive factor. A product of
// levels scales its sums anyway, so it can do both at once.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

// RESULT, perhaps plus a multiple of something, perhaps through a ReLU, times the factor.
typedef struct {
    int addend;          // that multiple, or -1
    int scaled, product; // the terms before and after the factor
    int factor;
} path;

// The one call that reads the term, if it is of that function; else -1.
static int sole_reader(const bz_node *node, int term, bz_scalar function) {
    const bz_expr *expr = &node->epilogue;
    if (term < 0 || bz_term_uses(expr, node->out_count, term) != 1) return -1;
    for (int t = term + 1; t < expr->count; t++)
        for (int k = 0; expr->terms[t].function == function && k < bz_scalars[function].arity; k++)
            if (expr->terms[t].arguments[k] == term) return t;
    return -1;
}

static int other_argument(const bz_term *call, int term) {
    return call->arguments[call->arguments[0] == term];
}

static bool find_path(const bz_node *node, path *out) {
    const bz_term *terms = node->epilogue.terms;
    int at = 0;
    while (at < node->epilogue.count && terms[at].function != BZ_RESULT) at++;
    const int sum = sole_reader(node, at, BZ_ADD);
    out->addend = sum < 0 ? -1 : other_argument(&terms[sum], at);
    if (sum >= 0) at = sum;
    const int relu = sole_reader(node, at, BZ_RELU);
    out->scaled = relu < 0 ? at : relu;
    out->product = sole_reader(node, out->scaled, BZ_MUL);
    if (out->product < 0) return false;
    out->factor = other_argument(&terms[out->product], out->scaled);
    if (sum < 0) return true;
    const bz_term *addend = &terms[out->addend];
    return addend->function == BZ_MUL && terms[addend->arguments[1]].function == BZ_LITERAL &&
           bz_term_uses(&node->epilogue, node->out_count, out->addend) == 1 &&
           terms[out->factor].function == BZ_LITERAL;
}

// False unless the term is one positive number for each column.
static bool read_factors(const bz_node *node, const bz_term *term, bz_matrix factors) {
    bz_view table = {0};
    bz_layout rows, within;
    if (term->function == BZ_OPERAND) {
        table = node->in[node->main_count + term->integer];
        if (!bz_is_constant(table) ||
            !bz_layout_split(&table.layout, factors.columns, &rows, &within))
            return false;
        for (int digit = 0; digit < rows.digits; digit++)
            if (rows.strides[digit]) return false;
    } else if (term->function != BZ_LITERAL) {
        return false;
    }
    for (int64_t n = 0; n < factors.columns; n++) {
        const double factor = table.value ? bz_load_float(table.value->dtype, table.value->data,
                                                          bz_layout_at(&table.layout, n))
                                          : term->number;
        if (!(factor > 0x1p-40 && factor < 0x1p40)) return false;
        factors.data[n] = (float)factor;
    }
    return true;
}

static bool drop_factor(const bz_node *node, const path *found, bz_expr *expr) {
    const bz_expr *old = &node->epilogue;
    int terms[BZ_MAX_TERMS] = {0};
    for (int t = 0; t < old->count; t++) {
        const bz_term *term = &old->terms[t];
        const int *arguments = term->arguments;
        int b = terms[arguments[1]];
        if (t == found->addend)
            b = bz_expr_float(expr,
                              old->terms[arguments[1]].number * old->terms[found->factor].number);
        if (t == found->product) terms[t] = terms[found->scaled];
        else if (bz_scalars[term->function].arity == 0) terms[t] = bz_expr_copy_leaf(expr, term);
        else
            terms[t] =
                bz_expr_call(expr, term->function, terms[arguments[0]], b, terms[arguments[2]]);
        if (terms[t] < 0) return false;
    }
    for (int i = 0; i < node->out_count; i++) expr->outputs[i] = terms[old->outputs[i]];
    return true;
}

bool bz_fold_quantizer_scale(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    path found;
    bz_expr expr = {0};
    if (!bz_multiplies_levels(node) || !find_path(node, &found)) return false;
    const bz_matrix factors = bz_new_matrix(graph, node->in[2].shape);
    if (!factors.data || !read_factors(node, &node->epilogue.terms[found.factor], factors) ||
        !drop_factor(node, &found, &expr))
        return false;
    for (int operand = 2; operand < 4; operand++) {
        const bz_matrix scaled = bz_load_matrix(graph, node->in[operand]);
        bz_scale_columns(&scaled, factors.data);
        bz_set_operand(graph, node, operand, scaled.view);
    }
    bz_replace_epilogue(graph, node, &expr);
    return true;
}
