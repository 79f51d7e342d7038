#include "compile/cuda/lookups.h"

#include "passes/tools/term_ranges.h"

#include <math.h>
#include <string.h>

enum { ENTRIES = 256, MOST_TABLES = 4, WORK_OF_A_LOOKUP = 8 };
enum { NOTHING = -1, MORE_THAN_A_LEVEL = -2 }; // that a term may depend on
#define PLACE_BASE 0x1p23

typedef struct {
    const bz_node *node;
    bz_term_range ranges[BZ_MAX_TERMS];
    int sources[BZ_MAX_TERMS]; // the earliest level that decides each term
    bz_expr expr;
    int copies[BZ_MAX_TERMS]; // from 1
    uint8_t tables[MOST_TABLES][ENTRIES];
    int table_count;
} rewriter;

static bool is_level(bz_term_range range) {
    return range.is_whole && range.most - range.least < ENTRIES && bz_is_within(range, 1 << 20);
}

static void find_sources(rewriter *r) {
    const bz_expr *expr = &r->node->epilogue;
    for (int t = 0; t < expr->count; t++) {
        const bz_term *term = &expr->terms[t];
        const int arity = bz_scalars[term->function].arity;
        int source = term->function == BZ_LITERAL || (arity && term->function != BZ_GUARD)
                         ? NOTHING
                         : MORE_THAN_A_LEVEL;
        for (int k = 0; k < arity; k++) {
            const int other = r->sources[term->arguments[k]];
            if (other != NOTHING && other != source)
                source = source == NOTHING ? other : MORE_THAN_A_LEVEL;
        }
        const bool starts = is_level(r->ranges[t]) && !r->ranges[t].may_be_nan;
        r->sources[t] = source == MORE_THAN_A_LEVEL && starts ? t : source;
    }
}

// Marks the terms that lead from its source to `target`, and gives about their instructions.
static int trace(const rewriter *r, int target, bool *is_on_the_way) {
    int work = 0;
    is_on_the_way[target] = true;
    for (int t = target; t > r->sources[target]; t--) {
        const bz_term *term = &r->node->epilogue.terms[t];
        const bz_scalar f = term->function;
        if (!is_on_the_way[t] || f == BZ_LITERAL) continue;
        const bool is_cheap = f <= BZ_MUL || f == BZ_MIN || f == BZ_MAX || f == BZ_RELU ||
                              f == BZ_ROUND || f == BZ_LIMIT || bz_is_quantizer(f);
        work += is_cheap ? 1 : WORK_OF_A_LOOKUP;
        for (int k = 0; k < bz_scalars[f].arity; k++) is_on_the_way[term->arguments[k]] = true;
    }
    return work;
}

// In FP32, one function after the other. NaN if the run would fail at that level.
static double evaluate(const rewriter *r, int target, const bool *is_on_the_way, double level) {
    const bz_expr *expr = &r->node->epilogue;
    bz_scalar_value values[BZ_MAX_TERMS] = {0};
    for (int t = 0; t <= target; t++) {
        const bz_term *term = &expr->terms[t];
        if (!is_on_the_way[t]) continue;
        if (t == r->sources[target]) {
            values[t].number = level;
            continue;
        }
        const bool watches = bz_is_quantizer(term->function) || term->function == BZ_LIMIT;
        if (watches &&
            !(fabs(values[term->arguments[0]].number) <= values[term->arguments[1]].number))
            return NAN;
        values[t] = bz_evaluate_term(expr, t, 0, values);
        if (term->is_float) values[t].number = (float)values[t].number;
    }
    return values[target].number;
}

// Its entries are the target less `base`. False if the target is better computed.
static bool add_table(rewriter *r, int target, double base) {
    const int source = r->sources[target];
    bool is_on_the_way[BZ_MAX_TERMS] = {false};
    if (source < 0 || !is_level(r->ranges[target]) || r->table_count == MOST_TABLES ||
        trace(r, target, is_on_the_way) <= WORK_OF_A_LOOKUP)
        return false;
    const bz_term_range levels = r->ranges[source];
    for (int place = 0; place < ENTRIES; place++) {
        const double level = fmin(levels.least + place, levels.most);
        const double entry = evaluate(r, target, is_on_the_way, level) - base;
        if (isnan(entry)) return false;
        r->tables[r->table_count][place] = (uint8_t)(int)entry;
    }
    r->table_count++;
    return true;
}

static int copy_of(rewriter *r, int term);

static int plus(bz_expr *expr, int term, double number) {
    return bz_expr_call(expr, BZ_ADD, term, bz_expr_float(expr, number), 0);
}

// In the latest table.
static int look_up(rewriter *r, int target, bool as_float) {
    const int operand = r->node->in_count - r->node->main_count + r->table_count - 1;
    const int source = r->sources[target];
    const int place = plus(&r->expr, copy_of(r, source), PLACE_BASE - r->ranges[source].least);
    if (place < 0 || r->expr.count == BZ_MAX_TERMS) return -1;
    r->expr.terms[r->expr.count] = (bz_term){BZ_LOOKUP, as_float, {place}, .integer = operand};
    return r->expr.count++;
}

static int rewrite(rewriter *r, int index) {
    const bz_term *term = &r->node->epilogue.terms[index];
    const int arity = bz_scalars[term->function].arity;
    if (arity == 0) return bz_expr_copy_leaf(&r->expr, term);
    const double least = r->ranges[index].least;
    if (add_table(r, index, least))
        return plus(&r->expr, look_up(r, index, true), least - PLACE_BASE);
    int arguments[3] = {0};
    for (int k = 0; k < arity; k++) arguments[k] = copy_of(r, term->arguments[k]);
    return bz_expr_call(&r->expr, term->function, arguments[0], arguments[1], arguments[2]);
}

// -1 when the program is full.
static int copy_of(rewriter *r, int term) {
    if (!r->copies[term]) r->copies[term] = 1 + rewrite(r, term);
    return r->copies[term] - 1;
}

// A table of levels that are stored holds their very bytes.
static int copy_of_output(rewriter *r, int output) {
    const int term = r->node->epilogue.outputs[output];
    const bool stores_bytes =
        bz_holds_levels(r->node->out[output]) &&
        r->node->epilogue.terms[term].function == bz_quantizer_of(bz_type_of(r->node->out[output]));
    return stores_bytes && add_table(r, term, 0) ? look_up(r, term, false) : copy_of(r, term);
}

brazen_status bz_look_up_levels(bz_kernel_step *step, bz_arena *arena, brazen_error *err) {
    bz_node *node = &step->node;
    rewriter r = {node};
    bz_find_term_ranges(node, r.ranges);
    find_sources(&r);
    for (int i = 0; i < node->out_count; i++)
        if ((r.expr.outputs[i] = copy_of_output(&r, i)) < 0) return BRAZEN_OK;
    if (r.table_count == 0 || node->params.in_double) return BRAZEN_OK;
    for (int i = 0; i < r.table_count; i++) {
        bz_value *table = bz_new_step_constant(arena, BRAZEN_U8, ENTRIES);
        if (!table) return bz_out_of_memory(err);
        memcpy((void *)table->data, r.tables[i], ENTRIES);
        BZ_TRY(bz_add_step_operand(node, table, 0, arena, err));
    }
    node->epilogue = r.expr;
    return BRAZEN_OK;
}
