// Turns an epilogue into a chain. On the way to a rounding, neighbouring linear links are merged,
// and a long function of one 8-bit level becomes a table.
#include "runtime/cpu/chain.h"

#include <math.h>
#include <string.h>

#define NOWHERE (-1)
#define TERMS_WORTH_A_TABLE 6

typedef struct {
    double factor, shift;
} affine;

typedef struct {
    int uses;
    int place;       // where its value lies, once it does
    int table_index; // the term of levels that its table is indexed by
    bool is_exact;   // a float output shows it without a rounding to levels between
} term_facts;

typedef struct {
    const bz_cpu_step *step;
    const bz_term *terms;
    bz_arena *arena;
    term_facts facts[BZ_MAX_TERMS];
    bz_cpu_chain chain;
    affine numbers[BZ_MAX_LINKS]; // each link's `a` and `b`, before they are rounded
    int held;                     // the term that x is
    bool may_be_nan, failed, is_out_of_memory;
} compiler;

static bool is_byte(brazen_dtype dtype) { return dtype == BRAZEN_I8 || dtype == BRAZEN_U8; }

// ---- Reading terms ----

static int argument(const compiler *c, int term, int side) {
    return c->terms[term].arguments[side];
}

static bool is_literal(const compiler *c, int term, double *number) {
    *number = (float)c->terms[term].number;
    return c->terms[term].function == BZ_LITERAL && c->terms[term].is_float;
}

// The argument beside a literal, if `term` calls `function` on the two.
static int beside_literal(const compiler *c, int term, bz_scalar function, double *number) {
    if (c->terms[term].function != function) return NOWHERE;
    if (is_literal(c, argument(c, term, 1), number)) return argument(c, term, 0);
    const bool commutes = function != BZ_SUB && function != BZ_DIV && function != BZ_LESS;
    return commutes && is_literal(c, argument(c, term, 0), number) ? argument(c, term, 1) : NOWHERE;
}

// The term that `term` is a linear function of, with literal coefficients.
static int inside_affine(const compiler *c, int term, affine *line) {
    double number;
    int x = argument(c, term, 0);
    if (c->terms[term].function == BZ_NEG) *line = (affine){-1, -0.0};
    else if ((x = beside_literal(c, term, BZ_MUL, &number)) >= 0) *line = (affine){number, -0.0};
    else if ((x = beside_literal(c, term, BZ_ADD, &number)) >= 0) *line = (affine){1, number};
    else if ((x = beside_literal(c, term, BZ_SUB, &number)) >= 0) *line = (affine){1, -number};
    return x;
}

// `slope` gets a term.
static int inside_leaky_relu(const compiler *c, int term, int *slope) {
    double bound = 0;
    if (c->terms[term].function != BZ_SELECT) return NOWHERE;
    const int x = argument(c, term, 1), product = argument(c, term, 0);
    if (beside_literal(c, argument(c, term, 2), BZ_LESS, &bound) != x || bound != 0 ||
        c->terms[product].function != BZ_MUL)
        return NOWHERE;
    const int side = argument(c, product, 1) == x;
    *slope = argument(c, product, 1 - side);
    return argument(c, product, side) == x ? x : NOWHERE;
}

// Whether the term is x / 6 + 0.5, kept between 0 and 1.
static bool is_hard_sigmoid_of(const compiler *c, int term, int x) {
    double ceiling = 0, shift = 0, slope = 0;
    const int ramp = beside_literal(c, term, BZ_MIN, &ceiling);
    if (ramp < 0 || c->terms[ramp].function != BZ_RELU) return false;
    const int scaled = beside_literal(c, argument(c, ramp, 0), BZ_ADD, &shift);
    return scaled >= 0 && beside_literal(c, scaled, BZ_MUL, &slope) == x && ceiling == 1 &&
           shift == 0.5 && slope == 1.0F / 6;
}

// For x times a gate of x that one link computes, which goes to `kind`: x.
static int inside_gated(const compiler *c, int term, bz_cpu_link_kind *kind) {
    for (int side = 0; c->terms[term].function == BZ_MUL && side < 2; side++) {
        const int x = argument(c, term, side), gate = argument(c, term, 1 - side);
        const bool is_silu = c->terms[gate].function == BZ_SIGMOID && argument(c, gate, 0) == x;
        *kind = is_silu ? BZ_LINK_SILU : BZ_LINK_HARD_SWISH;
        if (is_silu || is_hard_sigmoid_of(c, gate, x)) return x;
    }
    return NOWHERE;
}

static const bz_cpu_view *operand_of(const compiler *c, int term) {
    const bz_term *leaf = &c->terms[term];
    return leaf->function == BZ_OPERAND ? &c->step->in[c->step->main_count + leaf->integer] : NULL;
}

// I8 or U8, if the term's values are all of that type.
static brazen_dtype level_type(const compiler *c, int term) {
    const bz_cpu_view *view = operand_of(c, term);
    const bz_scalar function = c->terms[term].function;
    if (view) return is_byte(view->dtype) ? view->dtype : 0;
    return function == BZ_TO_I8 ? BRAZEN_I8 : function == BZ_TO_U8 ? BRAZEN_U8 : 0;
}

static int lowest_level(brazen_dtype dtype) { return dtype == BRAZEN_I8 ? -128 : 0; }

static bool has_no_limit(const compiler *c, int quantizer) {
    double limit;
    return is_literal(c, argument(c, quantizer, 1), &limit) && limit == INFINITY;
}

// What a quantiser rounds, before it adds `zero_point`.
static int inside_quantizer(const compiler *c, int term, double *zero_point) {
    const int rounded = beside_literal(c, argument(c, term, 0), BZ_ADD, zero_point);
    if (rounded >= 0 && c->terms[rounded].function == BZ_ROUND && level_type(c, term) &&
        has_no_limit(c, term) && fabs(*zero_point) < 256 && *zero_point == rint(*zero_point))
        return argument(c, rounded, 0);
    *zero_point = 0;
    return argument(c, term, 0);
}

// ---- Tables ----

// What computing `term` from `index` takes, in terms, or -1 if it needs more than `index`.
static int work_between(const compiler *c, int index, int term) {
    bool needed[BZ_MAX_TERMS] = {false};
    int work = 0;
    needed[term] = true;
    for (int t = term; t >= 0; t--) {
        const bz_scalar function = c->terms[t].function;
        if (!needed[t] || t == index || function == BZ_LITERAL) continue;
        if (bz_scalars[function].arity == 0 || function == BZ_GUARD ||
            (bz_is_quantizer(function) && !has_no_limit(c, t)))
            return -1;
        const bool is_simple = function == BZ_ADD || function == BZ_SUB || function == BZ_MUL ||
                               function == BZ_DIV || function == BZ_ROUND || function == BZ_RELU ||
                               function == BZ_MIN || function == BZ_MAX;
        work += bz_is_quantizer(function) ? 3 : is_simple ? 0 : TERMS_WORTH_A_TABLE;
        work += function == BZ_MUL;
        for (int i = 0; i < bz_scalars[function].arity; i++) needed[argument(c, t, i)] = true;
    }
    return needed[index] ? work : -1;
}

// False if a quantiser would meet a NaN, which must fail the run.
static bool fill_table(const compiler *c, int index, int term, uint8_t *table) {
    for (int entry = 0; entry < 256; entry++) {
        const int level = entry + lowest_level(level_type(c, index));
        bz_scalar_value values[BZ_MAX_TERMS] = {0};
        for (int t = 0; t <= term; t++) {
            const bz_term *call = &c->terms[t];
            if (t == index && call->is_float) values[t].number = level;
            else if (t == index) values[t].integer = level;
            else if (call->function != BZ_RESULT && call->function != BZ_OPERAND)
                values[t] = bz_evaluate_term(&c->step->epilogue, t, 0, values);
            if (call->is_float) values[t].number = (float)values[t].number;
            if (t > index && bz_is_quantizer(call->function) &&
                isnan(values[call->arguments[0]].number))
                return false;
        }
        table[entry] = (uint8_t)(int)values[term].number;
    }
    return true;
}

static int find_table_index(const compiler *c, int term) {
    uint8_t table[256];
    for (int index = 0; index < term && level_type(c, term); index++)
        if (level_type(c, index) && work_between(c, index, term) >= TERMS_WORTH_A_TABLE &&
            fill_table(c, index, term, table))
            return index;
    return NOWHERE;
}

// Also walks the terms that the links for this one read.
static void count_use(compiler *c, int term, bool is_exact) {
    term_facts *facts = &c->facts[term];
    const bz_scalar function = c->terms[term].function;
    double number;
    int slope;
    bz_cpu_link_kind kind;
    facts->is_exact |= is_exact;
    if (facts->uses++) return;
    facts->table_index = find_table_index(c, term);
    if (facts->table_index >= 0) count_use(c, facts->table_index, false);
    else if (bz_is_quantizer(function)) count_use(c, inside_quantizer(c, term, &number), false);
    else if (inside_gated(c, term, &kind) >= 0)
        count_use(c, inside_gated(c, term, &kind), is_exact);
    else if (inside_leaky_relu(c, term, &slope) >= 0)
        count_use(c, argument(c, term, 1), is_exact), count_use(c, slope, is_exact);
    else
        for (int i = 0; i < bz_scalars[function].arity; i++)
            count_use(c, argument(c, term, i), is_exact && function != BZ_ROUND);
}

// ---- Writing links ----

static int add_site(compiler *c, bz_cpu_site site) {
    c->failed |= c->chain.site_count == BZ_MAX_PLACES;
    if (c->failed) return 0;
    c->chain.sites[c->chain.site_count] = site;
    return c->chain.site_count++;
}

static int add_view(compiler *c, const bz_cpu_view *view, bool is_output) {
    const brazen_dtype dtype =
        is_byte(view->dtype) || view->dtype == BRAZEN_BF16 ? view->dtype : BRAZEN_F32;
    c->failed |= dtype == BRAZEN_F32 && !bz_is_float(view->dtype);
    return add_site(c, (bz_cpu_site){BZ_AT_VIEW, view, dtype, is_output});
}

static bz_cpu_link *add_link(compiler *c, bz_cpu_link_kind kind, int place, double a, double b) {
    c->failed |= c->chain.link_count == BZ_MAX_LINKS;
    if (c->failed) c->chain.link_count = 0;
    c->numbers[c->chain.link_count] = (affine){a, b};
    c->chain.links[c->chain.link_count] = (bz_cpu_link){kind, place};
    return &c->chain.links[c->chain.link_count++];
}

// The numbers of the link that is `back` from the end, if it is of that kind.
static affine *recent(compiler *c, int back, bz_cpu_link_kind kind) {
    const int index = c->chain.link_count - back;
    return index >= 0 && c->chain.links[index].kind == kind ? &c->numbers[index] : NULL;
}

static affine composed(affine inner, affine outer) {
    return (affine){inner.factor * outer.factor, inner.shift * outer.factor + outer.shift};
}

static bool is_tame(affine line) {
    return fabs(line.factor) > 1e-12 && fabs(line.factor) < 1e12 && fabs(line.shift) < 1e12;
}

// Whether it is infinite, or so small a whole number that sums of a few such are exact.
static bool is_whole(double number) {
    return isinf(number) || (number == rint(number) && fabs(number) < 0x1p20);
}

// `kind` is a clamp, or a level, which then rounds too.
static void add_clamp(compiler *c, bz_cpu_link_kind kind, double low, double high) {
    const affine *last = recent(c, 1, BZ_LINK_CLAMP), *line = recent(c, 1, BZ_LINK_AFFINE);
    const bool has_whole_bounds = is_whole(low) && is_whole(high);
    c->failed |= isnan(low) || isnan(high);
    // A rounded number that is shifted and then clamped, as 16-bit levels are, is one level.
    if (has_whole_bounds && line && recent(c, 2, BZ_LINK_LEVEL) && line->factor == 1 &&
        isfinite(line->shift) && is_whole(line->shift)) {
        const double shift = line->shift;
        c->chain.link_count--;
        add_clamp(c, kind, low - shift, high - shift);
        add_link(c, BZ_LINK_AFFINE, 0, 1, shift);
        return;
    }
    const affine *level = has_whole_bounds ? recent(c, 1, BZ_LINK_LEVEL) : NULL;
    if (level) last = level;
    if (last && last->factor <= high && last->shift >= low) {
        low = fmax(low, last->factor), high = fmin(high, last->shift);
        if (level) kind = BZ_LINK_LEVEL;
        c->chain.link_count--;
    }
    add_link(c, kind, 0, low, high);
}

// Whether x is a level of a small range, plus a whole number.
static bool is_shifted_level(compiler *c) {
    const affine *line = recent(c, 1, BZ_LINK_AFFINE), *level = recent(c, 2, BZ_LINK_LEVEL);
    return line && level && line->factor == 1 && is_whole(line->shift) &&
           level->shift - level->factor < 0x1p20;
}

static void add_affine(compiler *c, affine line, bool is_exact) {
    affine *last = recent(c, 1, BZ_LINK_AFFINE), *addend = recent(c, 1, BZ_LINK_ADD);
    const affine *clamp = recent(c, 1, BZ_LINK_CLAMP);
    const bool may_move = !is_exact && is_tame(line);
    if (line.factor == 1 && line.shift == 0 && (!is_exact || signbit(line.shift))) return;
    const bool cancels = is_shifted_level(c) && line.factor == 1 && line.shift == -last->shift;
    if (cancels || (last && may_move && is_tame(*last))) {
        c->chain.link_count--;
        add_affine(c, composed(*last, line), false);
    } else if (last && last->shift == 0 && line.factor == 1) {
        last->shift = line.shift;
    } else if (clamp && may_move && line.factor > 0) {
        const affine bounds = *clamp;
        c->chain.link_count--;
        add_affine(c, line, false);
        add_clamp(c, BZ_LINK_CLAMP, bounds.factor * line.factor + line.shift,
                  bounds.shift * line.factor + line.shift);
    } else if (addend && may_move &&
               (recent(c, 2, BZ_LINK_AFFINE) || recent(c, 2, BZ_LINK_LOAD_SUMS))) {
        const double factor = addend->factor * line.factor;
        const int place = c->chain.links[--c->chain.link_count].place;
        add_affine(c, line, false);
        add_link(c, BZ_LINK_ADD, place, factor, 0);
    } else {
        add_link(c, BZ_LINK_AFFINE, 0, line.factor, line.shift);
    }
}

static void hold(compiler *c, int term);

// Gives a leaf its place when it is first asked for.
static int place_of(compiler *c, int term) {
    int *place = &c->facts[term].place;
    const bz_term *leaf = &c->terms[term];
    double number;
    if (*place != NOWHERE) return *place;
    if (leaf->function == BZ_OPERAND) {
        *place = add_view(c, operand_of(c, term), false);
        c->failed |= !leaf->is_float && !level_type(c, term);
        c->may_be_nan |= !level_type(c, term);
    } else if (leaf->function == BZ_RESULT && !c->step->gives_sums) {
        *place = add_site(c, (bz_cpu_site){BZ_AT_RESULT, .dtype = BRAZEN_F32});
        c->may_be_nan |= leaf->is_float && !(c->step->has_scales && is_byte(c->step->in[0].dtype));
    } else if (is_literal(c, term, &number)) {
        *place = add_site(c, (bz_cpu_site){BZ_AT_NUMBER, NULL, BRAZEN_F32, false, (float)number});
    }
    return *place;
}

static int keep(compiler *c, int term) {
    const int slot = add_site(c, (bz_cpu_site){BZ_AT_SLOT, .dtype = BRAZEN_F32});
    add_link(c, BZ_LINK_STORE, slot, 0, 0);
    return c->facts[term].place = slot;
}

static int put_in_place(compiler *c, int term) {
    if (place_of(c, term) == NOWHERE) hold(c, term);
    return place_of(c, term) == NOWHERE ? keep(c, term) : place_of(c, term);
}

// Goes down through the linear terms that an addition can take in.
static int below_affines(compiler *c, int term, affine *line) {
    *line = (affine){1, 0};
    for (affine step; c->facts[term].uses == 1;) {
        const int x = inside_affine(c, term, &step);
        const bool only_scales = x >= 0 && line->factor == 1 && step.shift == 0;
        if (x < 0 || (c->facts[term].is_exact && !only_scales) || !is_tame(step)) break;
        *line = composed(step, *line);
        term = x;
    }
    return term;
}

static void compute_sum(compiler *c, int term) {
    const bool subtracts = c->terms[term].function == BZ_SUB;
    affine line;
    const int side = subtracts || place_of(c, below_affines(c, argument(c, term, 1), &line)) >= 0;
    const int place = put_in_place(c, below_affines(c, argument(c, term, side), &line));
    if (subtracts) line = composed(line, (affine){-1, 0});
    hold(c, argument(c, term, 1 - side));
    if (line.shift != 0) add_affine(c, (affine){1, line.shift}, false);
    add_link(c, BZ_LINK_ADD, place, line.factor, 0);
}

static void compute_product(compiler *c, int term) {
    const bool divides = c->terms[term].function == BZ_DIV;
    const int side = divides || place_of(c, argument(c, term, 1)) >= 0 ||
                     c->facts[argument(c, term, 1)].uses > 1;
    double divisor;
    const bool by_literal = divides && is_literal(c, argument(c, term, 1), &divisor);
    const int place = by_literal ? 0 : put_in_place(c, argument(c, term, side));
    hold(c, argument(c, term, 1 - side));
    // A stored float may lie exactly halfway between two levels, which only dividing shows.
    const bool is_stored = recent(c, 1, BZ_LINK_LOAD);
    if (by_literal && !is_stored && !c->facts[term].is_exact && is_tame((affine){divisor})) {
        add_affine(c, (affine){1 / divisor, 0}, false);
        return;
    }
    c->may_be_nan |= divides;
    add_link(c, divides ? BZ_LINK_DIVIDE : BZ_LINK_MULTIPLY,
             by_literal ? place_of(c, argument(c, term, 1)) : place, 0, 0);
}

// Holds what the quantiser rounds, and returns its zero point.
static double hold_unrounded(compiler *c, int term) {
    double zero_point, limit;
    hold(c, inside_quantizer(c, term, &zero_point));
    c->failed |= !is_literal(c, argument(c, term, 1), &limit) || !(limit >= 0);
    if (c->may_be_nan || limit < INFINITY) add_link(c, BZ_LINK_WATCH, 0, limit, 0);
    return zero_point;
}

static void store_levels(compiler *c, int term, int place) {
    const int index = c->facts[term].table_index;
    const bool looks_up = index >= 0 && place_of(c, term) == NOWHERE;
    const int levels = looks_up ? index : term;
    double zero_point = 0;
    if (bz_is_quantizer(c->terms[levels].function) && c->facts[levels].uses == 1 &&
        c->facts[levels].table_index < 0)
        zero_point = hold_unrounded(c, levels);
    else hold(c, levels);
    const brazen_dtype dtype = looks_up ? level_type(c, index) : c->chain.sites[place].dtype;
    bz_cpu_link *link = add_link(c, BZ_LINK_STORE_LEVELS, place, 0, 0);
    link->zero = (int)zero_point - lowest_level(dtype);
    if (!looks_up) return;
    uint8_t *table = bz_alloc(c->arena, 256, 1);
    c->is_out_of_memory |= !table;
    if (table) fill_table(c, index, term, table);
    link->table = table;
}

static void compute_levels(compiler *c, int term) {
    const brazen_dtype dtype = level_type(c, term);
    if (c->facts[term].table_index >= 0) {
        const int slot = add_site(c, (bz_cpu_site){BZ_AT_SLOT, .dtype = dtype});
        store_levels(c, term, slot);
        add_link(c, BZ_LINK_LOAD, c->facts[term].place = slot, 0, 0);
        return;
    }
    const double zero_point = hold_unrounded(c, term), low = lowest_level(dtype) - zero_point;
    if (dtype) add_clamp(c, BZ_LINK_LEVEL, low, low + 255);
    else add_link(c, BZ_LINK_FUNCTION, 0, 0, 0)->function = BZ_TO_F8;
    add_affine(c, (affine){1, zero_point}, false);
}

static void compute_unary(compiler *c, int term) {
    const bz_scalar function = c->terms[term].function;
    hold(c, argument(c, term, 0));
    switch (function) {
    case BZ_TO_FLOAT: break;
    case BZ_ROUND: add_clamp(c, BZ_LINK_LEVEL, -INFINITY, INFINITY); break;
    case BZ_RELU: add_clamp(c, BZ_LINK_CLAMP, 0, INFINITY); break;
#define CASE(id) case BZ_##id:
        BZ_LINK_FUNCTIONS(CASE)
#undef CASE
        add_link(c, BZ_LINK_FUNCTION, 0, 0, 0)->function = function;
        c->may_be_nan = true;
        break;
    default: c->failed = true;
    }
}

static void compute(compiler *c, int term) {
    const bz_scalar function = c->terms[term].function;
    affine line;
    double number;
    int x, slope;
    bz_cpu_link_kind kind;
    c->failed |= !c->terms[term].is_float;
    if (c->failed) return;
    if (function == BZ_RESULT) {
        add_link(c, BZ_LINK_LOAD_SUMS, add_site(c, (bz_cpu_site){BZ_AT_RESULT, NULL, BRAZEN_I32}),
                 0, 0);
        add_site(c, (bz_cpu_site){BZ_AT_SCALES, .dtype = BRAZEN_F32});
        add_site(c, (bz_cpu_site){BZ_AT_BIAS, .dtype = BRAZEN_F32});
    } else if (bz_is_quantizer(function)) {
        compute_levels(c, term);
    } else if ((x = inside_affine(c, term, &line)) >= 0) {
        hold(c, x);
        c->may_be_nan |= !is_tame(line);
        add_affine(c, line, c->facts[term].is_exact);
    } else if ((x = beside_literal(c, term, BZ_MAX, &number)) >= 0) {
        hold(c, x);
        add_clamp(c, BZ_LINK_CLAMP, number, INFINITY);
    } else if ((x = beside_literal(c, term, BZ_MIN, &number)) >= 0) {
        hold(c, x);
        add_clamp(c, BZ_LINK_CLAMP, -INFINITY, number);
    } else if ((x = inside_leaky_relu(c, term, &slope)) >= 0) {
        const int place = is_literal(c, slope, &number) ? NOWHERE : put_in_place(c, slope);
        hold(c, x);
        if (place == NOWHERE) add_link(c, BZ_LINK_LEAK, 0, number, 0);
        else add_link(c, BZ_LINK_LEAK_BY, place, 0, 0);
    } else if ((x = inside_gated(c, term, &kind)) >= 0) {
        hold(c, x);
        c->may_be_nan = true;
        add_link(c, kind, 0, 0, 0);
    } else if (function == BZ_ADD || function == BZ_SUB) {
        compute_sum(c, term);
    } else if (function == BZ_MUL || function == BZ_DIV) {
        compute_product(c, term);
    } else if (bz_scalars[function].arity == 1) {
        compute_unary(c, term);
    } else {
        c->failed = true;
    }
}

// Adds the links after which x is the term.
static void hold(compiler *c, int term) {
    if (c->held == term || c->failed) return;
    if (place_of(c, term) != NOWHERE) add_link(c, BZ_LINK_LOAD, place_of(c, term), 0, 0);
    else compute(c, term);
    if (c->facts[term].uses > 1 && place_of(c, term) == NOWHERE) keep(c, term);
    c->held = term;
}

static void store_output(compiler *c, int output) {
    const int term = c->step->epilogue.outputs[output];
    const bz_cpu_view *view = &c->step->out[output];
    const int place = add_view(c, view, true);
    if (!is_byte(view->dtype)) {
        hold(c, term);
        add_link(c, BZ_LINK_STORE, place, 0, 0);
    } else if (level_type(c, term) != view->dtype) {
        c->failed = true;
    } else {
        if (c->facts[term].uses > 1) hold(c, term);
        store_levels(c, term, place);
    }
}

// Rounds the links' numbers, and takes the kinds that do no more than is needed.
static void end_links(compiler *c) {
    bz_cpu_link *link = c->chain.links;
    for (int i = 0; i < c->chain.link_count; i++, link++) {
        link->a = (float)c->numbers[i].factor;
        link->b = (float)c->numbers[i].shift;
        if (link->kind == BZ_LINK_CLAMP && link->b == INFINITY) link->kind = BZ_LINK_FLOOR;
        if (link->kind == BZ_LINK_LEVEL && link->a == -INFINITY && link->b == INFINITY)
            link->kind = BZ_LINK_ROUND;
    }
    if (link[-1].kind == BZ_LINK_STORE_LEVELS) link[-1].kind = BZ_LINK_END_WITH_LEVELS;
    link->kind = BZ_LINK_END;
}

bool bz_cpu_compile_chain(bz_cpu_step *step, bz_arena *arena) {
    if (step->params.in_double) return true;
    compiler c = {step, step->epilogue.terms, arena, .held = NOWHERE};
    for (int i = 0; i < step->epilogue.count; i++) c.facts[i].place = NOWHERE;
    for (int i = 0; i < step->out_count; i++) count_use(&c, step->epilogue.outputs[i], true);
    for (int i = 0; i < step->out_count && !c.failed; i++) store_output(&c, i);
    if (c.failed || c.is_out_of_memory) return !c.is_out_of_memory;
    end_links(&c);
    bz_cpu_chain *chain = BZ_NEW(arena, bz_cpu_chain, 1);
    if (!chain) return false;
    *chain = c.chain;
    bz_cpu_find_column_links(step, chain);
    step->chain = chain;
    return true;
}
