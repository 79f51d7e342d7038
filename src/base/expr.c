#include "base/expr.h"

#include <string.h>
#include <tgmath.h>

const bz_scalar_info bz_scalars[BZ_TERM_KIND_COUNT] = {
    [BZ_RESULT] = {.name = "result"},
    [BZ_OPERAND] = {.name = "operand"},
    [BZ_LITERAL] = {.name = "literal"},
    [BZ_INDEX] = {.name = "index"},
    [BZ_LOOKUP] = {.name = "lookup", .arity = 1},
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    [BZ_##id] = {name, arity, BZ_YIELDS_##result, #on_floats, #on_integers},
#include "base/scalars.def"
#undef SCALAR
};

static bool same_term(const bz_term *a, const bz_term *b) {
    return a->function == b->function && a->is_float == b->is_float && a->integer == b->integer &&
           a->number == b->number && !signbit(a->number) == !signbit(b->number) &&
           memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0;
}

static int add_term(bz_expr *expr, bz_term term) {
    for (int i = 0; i < expr->count; i++)
        if (same_term(&expr->terms[i], &term)) return i;
    if (expr->count == BZ_MAX_TERMS) return -1;
    expr->terms[expr->count] = term;
    return expr->count++;
}

int bz_expr_leaf(bz_expr *expr, bz_scalar leaf, bool is_float, int64_t operand) {
    return add_term(expr, (bz_term){.function = leaf, .is_float = is_float, .integer = operand});
}

int bz_expr_float(bz_expr *expr, double number) {
    return add_term(expr, (bz_term){.function = BZ_LITERAL, .is_float = true, .number = number});
}

int bz_expr_integer(bz_expr *expr, int64_t integer) {
    return add_term(expr, (bz_term){.function = BZ_LITERAL, .integer = integer});
}

int bz_expr_copy_leaf(bz_expr *expr, const bz_term *leaf) { return add_term(expr, *leaf); }

int bz_expr_call(bz_expr *expr, bz_scalar function, int a, int b, int c) {
    const bz_scalar_info *info = &bz_scalars[function];
    bz_term term = {.function = function,
                    .arguments = {a, info->arity > 1 ? b : 0, info->arity > 2 ? c : 0}};
    for (int i = 0; i < 3; i++)
        if (term.arguments[i] < 0 || term.arguments[i] >= expr->count) return -1;
    const bool on_floats = expr->terms[a].is_float;
    if (info->arity == 0 || strcmp(on_floats ? info->on_floats : info->on_integers, "NONE") == 0 ||
        (info->arity > 1 && expr->terms[b].is_float != on_floats) ||
        (info->arity > 2 && expr->terms[c].is_float))
        return -1;
    term.is_float = info->yields == BZ_YIELDS_SAME ? on_floats : info->yields == BZ_YIELDS_FLOAT;
    return add_term(expr, term);
}

static int as_kind(bz_expr *expr, int index, bool is_float) {
    if (index < 0 || expr->terms[index].is_float == is_float) return index;
    const bz_term term = expr->terms[index];
    if (term.function == BZ_OPERAND) return bz_expr_leaf(expr, BZ_OPERAND, is_float, term.integer);
    return bz_expr_call(expr, is_float ? BZ_TO_FLOAT : BZ_TO_INTEGER, index, 0, 0);
}

int bz_expr_inline(bz_expr *expr, const bz_expr *from, int term, int result, const int *operands) {
    bool needed[BZ_MAX_TERMS] = {false};
    needed[term] = true;
    for (int i = term; i >= 0; i--)
        for (int k = 0; needed[i] && k < bz_scalars[from->terms[i].function].arity; k++)
            needed[from->terms[i].arguments[k]] = true;

    int copies[BZ_MAX_TERMS] = {0};
    for (int i = 0; i <= term; i++) {
        const bz_term *source = &from->terms[i];
        const int *arguments = source->arguments;
        if (!needed[i]) continue;
        if (source->function == BZ_RESULT) copies[i] = result;
        else if (source->function == BZ_OPERAND)
            copies[i] = as_kind(expr, operands[source->integer], source->is_float);
        else if (bz_scalars[source->function].arity == 0) copies[i] = add_term(expr, *source);
        else
            copies[i] = bz_expr_call(expr, source->function, copies[arguments[0]],
                                     copies[arguments[1]], copies[arguments[2]]);
    }
    return copies[term];
}

typedef double real;
typedef int64_t i64;
typedef uint64_t u64;
#define NONE 0
#define FAULT(kind) 0
#define WATCH(a, b) (void)0

static real call_on_floats(bz_scalar function, real a, real b, i64 c) {
    // NOLINTBEGIN(bugprone-branch-clone): a table
    switch (function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    case BZ_##id:                                                                                  \
        return (real)(on_floats);
#include "base/scalars.def"
#undef SCALAR
    default: return 0;
    }
    // NOLINTEND(bugprone-branch-clone)
}

static i64 call_on_integers(bz_scalar function, i64 a, i64 b, i64 c) {
    if (function == BZ_TO_FLOAT) return a; // the caller converts it
    // NOLINTBEGIN(bugprone-branch-clone): a table
    switch (function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    case BZ_##id:                                                                                  \
        return (i64)(on_integers);
#include "base/scalars.def"
#undef SCALAR
    default: return 0;
    }
    // NOLINTEND(bugprone-branch-clone)
}

static bz_scalar_value call(const bz_expr *expr, const bz_term *term,
                            const bz_scalar_value *terms) {
    const int arity = bz_scalars[term->function].arity;
    const bz_scalar_value a = terms[term->arguments[0]];
    const bz_scalar_value b = arity > 1 ? terms[term->arguments[1]] : a;
    const i64 c = arity > 2 ? terms[term->arguments[2]].integer : 0;
    if (expr->terms[term->arguments[0]].is_float) {
        const real number = call_on_floats(term->function, a.number, b.number, c);
        return term->is_float ? (bz_scalar_value){.number = number}
                              : (bz_scalar_value){.integer = (i64)number};
    }
    const i64 integer = call_on_integers(term->function, a.integer, b.integer, c);
    return term->is_float ? (bz_scalar_value){.number = (real)integer}
                          : (bz_scalar_value){.integer = integer};
}

bz_scalar_value bz_evaluate_term(const bz_expr *expr, int term, int64_t index,
                                 const bz_scalar_value *earlier) {
    const bz_term *own = &expr->terms[term];
    if (own->function == BZ_INDEX) return (bz_scalar_value){.integer = index};
    if (own->function != BZ_LITERAL) return call(expr, own, earlier);
    return own->is_float ? (bz_scalar_value){.number = own->number}
                         : (bz_scalar_value){.integer = own->integer};
}

void bz_expr_evaluate(const bz_expr *expr, bz_scalar_value result, const bz_scalar_value *operands,
                      int64_t index, bz_scalar_value *terms) {
    for (int i = 0; i < expr->count; i++) {
        const bz_term *term = &expr->terms[i];
        if (term->function == BZ_RESULT) terms[i] = result;
        else if (term->function == BZ_OPERAND) terms[i] = operands[term->integer];
        else terms[i] = bz_evaluate_term(expr, i, index, terms);
    }
}

int bz_term_uses(const bz_expr *expr, int out_count, int term) {
    int count = 0;
    for (int t = term + 1; t < expr->count; t++)
        for (int k = 0; k < bz_scalars[expr->terms[t].function].arity; k++)
            count += expr->terms[t].arguments[k] == term;
    for (int i = 0; i < out_count; i++) count += expr->outputs[i] == term;
    return count;
}

bool bz_uses_function(const bz_expr *expr, bz_scalar function) {
    for (int i = 0; i < expr->count; i++)
        if (expr->terms[i].function == function) return true;
    return false;
}
