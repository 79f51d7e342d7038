#include "compile/cuda/codegen.h"

#include "base/embedded.h"
#include "base/number.h"
#include "passes/tools/term_ranges.h"
#include "passes/tools/views.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *bz_cuda_source(const char *name) {
    const bz_embedded_file *file = bz_embedded_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    assert(file->name);
    return file->text;
}

uint32_t bz_float_bits(double number) {
    const float nearest = (float)number;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    return bits;
}

uint64_t bz_real_bits(double number, bool in_double) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return in_double ? bits : bz_float_bits(number);
}

// Floats are written as their bits, which covers infinities and no locale can change.
void bz_cuda_write_float(FILE *source, const char *name, double number) {
    fprintf(source, "#define %s __uint_as_float(%#" PRIx32 "u)\n", name, bz_float_bits(number));
}

// ---- Types ----

static const char *type_name(brazen_dtype dtype) { return bz_type_row(dtype)->in_cuda; }

static const char *number_name(bool is_float) { return is_float ? "real" : "i64"; }

// Leaves room for the indices of a last, partial tile.
static bool is_huge(int64_t elements) { return elements > INT32_MAX - (1 << 24); }

bool bz_cuda_needs_wide_index(const bz_node *node) {
    bool wide = is_huge(bz_elements(node->shape));
    for (int i = 0; i < node->in_count; i++)
        wide |= is_huge(node->in[i].value->elements) || is_huge(bz_elements(node->in[i].shape));
    for (int i = 0; i < node->out_count; i++) wide |= is_huge(node->out[i].value->elements);
    return wide;
}

void bz_cuda_write_buffers(FILE *source, const bz_node *node, int scalar_count) {
    fputs(bz_cuda_needs_wide_index(node) ? "typedef i64 index;\ntypedef u64 uindex;\n"
                                         : "typedef int index;\ntypedef u32 uindex;\n",
          source);
    for (int i = 0; i < node->in_count; i++)
        fprintf(source, "typedef %s In%d;\n", type_name(node->in[i].value->dtype), i);
    for (int i = 0; i < node->out_count; i++)
        fprintf(source, "typedef %s Out%d;\n", type_name(node->out[i].value->dtype), i);
    fputs("struct Buffers {\n", source);
    for (int i = 0; i < node->in_count; i++) fprintf(source, "    const In%d *in%d;\n", i, i);
    for (int i = 0; i < node->out_count; i++) fprintf(source, "    Out%d *out%d;\n", i, i);
    fputs("    u8 *faults;\n", source);
    if (scalar_count) fprintf(source, "    u64 scalars[%d];\n", scalar_count);
    fputs("};\n", source);
    const int range = node->params.ranges.rounding;
    if (range)
        fprintf(source,
                "INLINE const float *range_to_round_to(const Buffers &all) { return all.in%d; }\n"
                "constexpr bool ROUNDS_SIGNS = %d;\n",
                range - 1, node->params.ranges.rounds_signs);
    fputs(bz_cuda_source(range ? "rounding.cuh" : "no_rounding.cuh"), source);
}

// ---- Positions ----

// Digits come from unsigned arithmetic, in which division by a constant is cheapest.
static void write_digits(FILE *source, const bz_layout *layout, const char *variable) {
    int64_t below = 1;
    if (bz_layout_elements(layout) == 0) return;
    for (int digit = layout->digits - 1; digit >= 0; below *= layout->sizes[digit--]) {
        if (layout->strides[digit] == 0) continue;
        fprintf(source, " + (index)((uindex)%s", variable);
        if (below > 1) fprintf(source, " / %" PRId64 "u", below);
        if (digit > 0) fprintf(source, " %% %" PRId64 "u", layout->sizes[digit]);
        fprintf(source, ") * %" PRId64, layout->strides[digit]);
    }
}

void bz_cuda_write_position(FILE *source, const char *name, const bz_layout *layout,
                            int64_t columns) {
    bz_layout rows, within;
    fprintf(source, "INLINE index %s(index row, index column) {\n", name);
    if (bz_layout_split(layout, columns, &rows, &within)) {
        fprintf(source, "    return %" PRId64, layout->offset);
        write_digits(source, &rows, "row");
        write_digits(source, &within, "column");
    } else {
        fprintf(source, "    const index flat = row * %" PRId64 " + column;\n    return %" PRId64,
                columns, layout->offset);
        write_digits(source, layout, "flat");
    }
    fputs(";\n}\n", source);
}

int bz_cuda_run_length(const bz_view *view, int width) {
    const bz_layout *layout = &view->layout;
    const int last = layout->digits - 1;
    if (last < 0 || layout->strides[last] != 1) return 1;
    int64_t all = layout->offset | layout->sizes[last] | width |
                  (int64_t)(16 / brazen_dtype_size(view->value->dtype));
    for (int digit = 0; digit < last; digit++) all |= layout->strides[digit];
    return (int)(all & -all);
}

static int64_t start_of(const bz_node *node, int operand) {
    if (operand < node->main_count || operand >= node->in_count) return 0;
    const bz_view *view = &node->in[operand];
    const int64_t offset = view->layout.offset;
    return offset > 0 && offset < view->value->elements ? offset : 0;
}

int64_t bz_cuda_buffer_start(const bz_node *node, int buffer) {
    const int64_t start = start_of(node, buffer);
    return start ? start * (int64_t)brazen_dtype_size(node->in[buffer].value->dtype) : 0;
}

// How `width` neighbours of one operand or output are reached.
typedef struct {
    char buffer[16];   // its member of Buffers
    char position[32]; // its function
    int run, runs;
    bool evenly_spaced; // then one position and `stride` give them all
    int64_t stride;
    bool swaps_pairs; // element i of a run lies at i ^ 1
} access;

// The view with its pairs put back in order, if they are swapped, as by rotary positions, and that
// gives wider accesses.
static bool unswap_pairs(bz_view *view, int width) {
    bz_layout layout = view->layout;
    const int last = layout.digits - 1;
    if (last < 0 || layout.sizes[last] != 2 || layout.strides[last] != -1) return false;
    layout.strides[last] = 1;
    const bz_view ordered = {
        view->value, view->shape,
        bz_layout_strided(last + 1, layout.sizes, layout.strides, layout.offset - 1)};
    if (bz_cuda_run_length(&ordered, width) < 2) return false;
    *view = ordered;
    return true;
}

// `buffer` counts the operands, then the outputs.
static access write_access(FILE *source, const char *purpose, const bz_node *node, int buffer,
                           int64_t columns, int width) {
    const bool is_operand = buffer < node->in_count;
    const int number = is_operand ? buffer : buffer - node->in_count;
    bz_view own = is_operand ? node->in[number] : node->out[number];
    const bool swaps_pairs = is_operand && buffer >= node->main_count && unswap_pairs(&own, width);
    const bz_view *view = &own;
    const int last = view->layout.digits - 1;
    access a = {.run = bz_cuda_run_length(view, width),
                .evenly_spaced = last < 0 || view->layout.sizes[last] % width == 0,
                .stride = last < 0 ? 0 : view->layout.strides[last],
                .swaps_pairs = swaps_pairs};
    a.runs = width / a.run;
    snprintf(a.buffer, sizeof a.buffer, "%s%d", is_operand ? "in" : "out", number);
    snprintf(a.position, sizeof a.position, "%s_at%d", purpose, number);
    bz_layout layout = view->layout;
    layout.offset -= start_of(node, buffer);
    bz_cuda_write_position(source, a.position, &layout, columns);
    return a;
}

// The address of run `r`.
static void write_address(FILE *source, const access *a) {
    fprintf(source, "buffers.%s + %s", a->buffer, a->position);
    if (a->evenly_spaced) fprintf(source, "(row, column) + r * %" PRId64, a->run * a->stride);
    else fprintf(source, "(row, column + r * %d)", a->run);
}

static void write_loads(FILE *source, const access *a, const char *owner) {
    fprintf(source, "    UNROLL for (int r = 0; r < %d; r++) load_run(%s%s[r], ", a->runs, owner,
            a->buffer);
    write_address(source, a);
    fputs(");\n", source);
}

#define PLACE "const Buffers &buffers, index row, index column"

void bz_cuda_write_reader(FILE *source, const bz_node *node, int operand, int64_t columns,
                          int width) {
    const access a = write_access(source, "read", node, operand, columns, width);
    fprintf(source,
            "template <class T> INLINE void read%d(" PLACE ", T (&to)[%d]) {\n"
            "    Run<In%d, %d> %s[%d];\n",
            operand, width, operand, a.run, a.buffer, a.runs);
    write_loads(source, &a, "");
    fprintf(source,
            "    UNROLL for (int i = 0; i < %d; i++) {\n"
            "        const auto &run = %s[i / %d];\n"
            "        const int at = i %% %d ^ %d;\n"
            "        to[i] = is_float<T> ? (T)float_in(run, at) : (T)element_of(run, at);\n"
            "    }\n}\n",
            width, a.buffer, a.run, a.run, a.swaps_pairs);
}

// ---- The epilogue ----

// Whether the output stores what a quantiser gives, whose rounding the store can then do itself.
static bool stores_levels(const bz_node *node, int output) {
    const brazen_dtype dtype = node->out[output].value->dtype;
    const bz_term *stored = &node->epilogue.terms[node->epilogue.outputs[output]];
    return bz_is_level_type(dtype) && stored->function == bz_quantizer_of(dtype) &&
           !node->params.in_double;
}

bool bz_cuda_outputs_are_narrow(const bz_node *node) {
    for (int i = 0; i < node->out_count; i++) {
        const bool is_looked_up =
            node->epilogue.terms[node->epilogue.outputs[i]].function == BZ_LOOKUP;
        if (!bz_is_narrow_float(node->out[i].value->dtype) && !stores_levels(node, i) &&
            !is_looked_up)
            return false;
    }
    return !node->params.in_double;
}

static const char *const one_instruction[BZ_SCALAR_COUNT] = {
    [BZ_RELU] = "larger(a, (real)0)", [BZ_MAX] = "larger(a, b)", [BZ_MIN] = "smaller(a, b)"};

static const char *const approximations[BZ_SCALAR_COUNT] = {
    [BZ_DIV] = "__fdividef(a, b)",
    [BZ_EXP] = "fast_exp(a)",
    [BZ_SIGMOID] = "fast_reciprocal(1.f + fast_exp(-a))",
    [BZ_GELU] = "fast_gelu(a)",
    [BZ_GELU_TANH] = "gate_by_tanh(a, a * (0.79788456f + a * a * 0.035677408f))"};

// Through these, the smallest error in an argument can become a large one.
static bool jumps(const bz_term *term) {
    const bz_scalar f = term->function;
    return !term->is_float || f == BZ_FLOOR || f == BZ_CEIL || f == BZ_ROUND || f == BZ_REM;
}

typedef struct {
    bool needed[BZ_MAX_TERMS], exact[BZ_MAX_TERMS];
    bool rounds_quickly[BZ_MAX_TERMS];
    access operands[BZ_MAX_TERMS]; // by term
    bool borrows[BZ_MAX_TERMS];    // it reads what is fetched for another term
} epilogue_facts;

// quick_round is right for numbers up to 2^22, and leaves larger ones large. So it serves where
// they are small, or are saturated before anything else sees them.
static void find_quick_roundings(const bz_node *node, bool *rounds_quickly) {
    enum { SMALL = 1 << 21 };
    const bz_expr *expr = &node->epilogue;
    bz_term_range ranges[BZ_MAX_TERMS];
    bool is_seen[BZ_MAX_TERMS] = {false}; // even if it is large
    bz_find_term_ranges(node, ranges);
    for (int i = 0; i < node->out_count; i++) is_seen[expr->outputs[i]] = true;
    for (int t = expr->count - 1; t >= 0; t--) {
        const bz_term *term = &expr->terms[t];
        const bz_scalar f = term->function;
        const bool passes_on = f == BZ_RELU || ((f == BZ_MIN || f == BZ_MAX || f == BZ_ADD) &&
                                                bz_is_within(ranges[term->arguments[1]], SMALL));
        is_seen[t] &= !bz_is_within(ranges[t], SMALL);
        rounds_quickly[t] =
            f == BZ_ROUND && term->is_float && !is_seen[t] && !node->params.in_double;
        for (int k = 0; k < bz_scalars[f].arity && !bz_is_quantizer(f); k++)
            is_seen[term->arguments[k]] |= is_seen[t] || !passes_on;
    }
}

static void study_terms(const bz_node *node, epilogue_facts *facts) {
    find_quick_roundings(node, facts->rounds_quickly);
    const bool narrow = bz_cuda_outputs_are_narrow(node);
    for (int i = 0; i < node->out_count; i++) facts->needed[node->epilogue.outputs[i]] = true;
    for (int t = node->epilogue.count - 1; t >= 0; t--) {
        const bz_term *term = &node->epilogue.terms[t];
        facts->exact[t] |= !narrow;
        for (int k = 0; facts->needed[t] && k < bz_scalars[term->function].arity; k++) {
            facts->needed[term->arguments[k]] = true;
            facts->exact[term->arguments[k]] |= facts->exact[t] || jumps(term);
        }
    }
}

// The operand that a term reads, or -1.
static int operand_of(const bz_node *node, const epilogue_facts *facts, int t) {
    const bz_term *term = &node->epilogue.terms[t];
    if (!facts->needed[t] || term->function != BZ_OPERAND) return -1;
    return node->main_count + (int)term->integer;
}

static void write_fetch(FILE *source, const bz_node *node, const epilogue_facts *facts) {
    fputs("struct Fetched {\n", source);
    for (int t = 0; t < node->epilogue.count; t++) {
        const access *a = &facts->operands[t];
        const int operand = operand_of(node, facts, t);
        if (operand >= 0 && !facts->borrows[t])
            fprintf(source, "    Run<In%d, %d> %s[%d];\n", operand, a->run, a->buffer, a->runs);
    }
    fputs("};\n", source);
    for (int constant = 0; constant < 2; constant++) {
        fprintf(source, "INLINE void fetch_%s(" PLACE ", Fetched &fetched) {\n",
                constant ? "constants" : "computed");
        for (int t = 0; t < node->epilogue.count; t++) {
            const int operand = operand_of(node, facts, t);
            if (operand >= 0 && !facts->borrows[t] && bz_is_constant(node->in[operand]) == constant)
                write_loads(source, &facts->operands[t], "fetched.");
        }
        fputs("}\n", source);
    }
    fputs("INLINE void fetch(" PLACE ", Fetched &fetched) {\n"
          "    fetch_constants(buffers, row, column, fetched);\n"
          "    fetch_computed(buffers, row, column, fetched);\n}\n",
          source);
}

static void write_call(FILE *source, const bz_expr *expr, int t, bool exact, bool rounds_quickly) {
    const bz_term *term = &expr->terms[t];
    const bz_scalar_info *info = &bz_scalars[term->function];
    const char *text = info->on_integers;
    if (expr->terms[term->arguments[0]].is_float) {
        text = exact ? NULL : approximations[term->function];
        if (!text) text = one_instruction[term->function];
        if (!text) text = rounds_quickly ? "quick_round(a)" : info->on_floats;
    }
    fputs("; {", source);
    for (int k = 0; k < info->arity; k++)
        fprintf(source, " const auto %c = t%d;", 'a' + k, term->arguments[k]);
    fprintf(source, " t%d = %s; }\n", t, text);
}

// Whether the function's code depends on that argument's value.
static bool shapes_code(const bz_term *call, int argument) {
    const bz_scalar f = call->function;
    if (f == BZ_GUARD) return argument == 2;
    if (argument != 1) return false;
    if (call->is_float) return f == BZ_POW;
    return f == BZ_DIV || f == BZ_REM || f == BZ_SHIFT_LEFT || f == BZ_SHIFT_RIGHT;
}

bool bz_cuda_is_scalar(const bz_expr *expr, int term) {
    const bz_term *own = &expr->terms[term];
    if (own->function != BZ_LITERAL) return false;
    if (own->is_float ? own->number == 0 || !isfinite(own->number) : own->integer == 0)
        return false;
    for (const bz_term *call = own + 1; call < expr->terms + expr->count; call++)
        for (int k = 0; k < bz_scalars[call->function].arity; k++)
            if (call->arguments[k] == term && shapes_code(call, k)) return false;
    return true;
}

uint64_t bz_cuda_literal_bits(const bz_term *term, bool in_double) {
    return term->is_float ? bz_real_bits(term->number, in_double) : (uint64_t)term->integer;
}

static int scalars_before(const bz_expr *expr, int term) {
    int count = 0;
    for (int t = 0; t < term; t++) count += bz_cuda_is_scalar(expr, t);
    return count;
}

static void write_literal(FILE *source, const bz_expr *expr, int t, int first_scalar,
                          bool in_double) {
    fprintf(source, " = %s(", expr->terms[t].is_float ? "real_of" : "(i64)");
    if (bz_cuda_is_scalar(expr, t))
        fprintf(source, "buffers.scalars[%d]);\n", first_scalar + scalars_before(expr, t));
    else fprintf(source, "%#" PRIx64 "ull);\n", bz_cuda_literal_bits(&expr->terms[t], in_double));
}

static int write_function(FILE *source, const char *name, const bz_expr *expr, int first_scalar,
                          const bool *rounds_quickly) {
    fprintf(source,
            "INLINE float %s(const Buffers &buffers, float result, const float *operands = 0) {\n"
            "    const bool exists = true;\n    bool is_out_of_range = false;\n",
            name);
    for (int t = 0; t <= expr->outputs[0]; t++) {
        const bz_term *term = &expr->terms[t];
        fprintf(source, "    %s t%d", number_name(term->is_float), t);
        if (term->function == BZ_RESULT) fputs(" = result;\n", source);
        else if (term->function == BZ_OPERAND)
            fprintf(source, " = operands[%d];\n", (int)term->integer);
        else if (term->function == BZ_LITERAL) write_literal(source, expr, t, first_scalar, false);
        else write_call(source, expr, t, true, rounds_quickly[t]);
    }
    fprintf(source, "    if (is_out_of_range) FAULT(%d);\n    return t%d;\n}\n", BZ_FAULT_OVERFLOW,
            expr->outputs[0]);
    return first_scalar + scalars_before(expr, expr->count);
}

int bz_cuda_write_function(FILE *source, const char *name, const bz_expr *expr, int first_scalar) {
    return write_function(source, name, expr, first_scalar, (bool[BZ_MAX_TERMS]){false});
}

int bz_cuda_write_function_of(FILE *source, const char *name, const bz_node *node,
                              int first_scalar) {
    bool rounds_quickly[BZ_MAX_TERMS];
    find_quick_roundings(node, rounds_quickly);
    return write_function(source, name, &node->epilogue, first_scalar, rounds_quickly);
}

void bz_cuda_write_mapped(FILE *source, const bz_node *map, int first_scalar, int width,
                          const int *buffers) {
    bz_cuda_write_function(source, "mapped", &map->epilogue, first_scalar);
    fprintf(source,
            "INLINE void read_mapped(const Buffers &buffers, index row, index column, "
            "float (&x)[%d]) {\n",
            width);
    for (int i = 0; i < map->in_count; i++)
        if (buffers && buffers[i] < 0) fprintf(source, "    const float *x%d = x;\n", i);
        else
            fprintf(source, "    float x%d[%d];\n    read%d(buffers, row, column, x%d);\n", i,
                    width, i, i);
    fprintf(source, "    UNROLL for (int i = 0; i < %d; i++) {\n        const float operands[] = {",
            width);
    for (int i = 0; i < map->in_count; i++) fprintf(source, "x%d[i], ", i);
    fputs("};\n        x[i] = mapped(buffers, 0, operands);\n    }\n}\n", source);
}

static void write_term(FILE *source, const bz_node *node, const epilogue_facts *facts, int t,
                       int64_t columns) {
    const bz_term *term = &node->epilogue.terms[t];
    const access *a = &facts->operands[t];
    fprintf(source, "        %s t%d", number_name(term->is_float), t);
    switch (term->function) {
    case BZ_RESULT: fprintf(source, " = result[i%s];\n", term->integer ? " ^ 1" : ""); break;
    case BZ_INDEX:
        fprintf(source, " = (uindex)(row * %" PRId64 " + column + i);\n", columns);
        break;
    case BZ_OPERAND:
        fprintf(source, " = %s(fetched.%s[i / %d], i %% %d%s);\n",
                term->is_float ? "float_in" : "element_of", a->buffer, a->run, a->run,
                a->swaps_pairs ? " ^ 1" : "");
        break;
    case BZ_LITERAL: write_literal(source, &node->epilogue, t, 0, node->params.in_double); break;
    case BZ_LOOKUP:
        fprintf(source, " = look_up<%s>(buffers.in%d, t%d);\n", number_name(term->is_float),
                node->main_count + (int)term->integer, term->arguments[0]);
        break;
    default: write_call(source, &node->epilogue, t, facts->exact[t], facts->rounds_quickly[t]);
    }
}

// The term whose rounding and saturating gives the quantiser's levels. U8 needs no ReLU first, and
// must not have one: CUDA 13.0's assembler merges the two into an instruction that does not exist.
static int before_rounding(const bz_expr *expr, const bz_term *quantizer) {
    int term = quantizer->arguments[0];
    while (quantizer->function == BZ_TO_U8 && expr->terms[term].function == BZ_RELU)
        term = expr->terms[term].arguments[0];
    return term;
}

static void write_evaluation(FILE *source, const bz_node *node, const epilogue_facts *facts,
                             int64_t columns, int width) {
    const bz_expr *expr = &node->epilogue;
    fputs("struct Finished {\n", source);
    for (int i = 0; i < node->out_count; i++)
        fprintf(source, "    %s out%d[%d];\n", number_name(expr->terms[expr->outputs[i]].is_float),
                i, width);
    fprintf(source,
            "};\ntemplate <class Number>\n"
            "INLINE Finished evaluate(bool exists, " PLACE ", const Number (&result)[%d],\n"
            "    const Fetched &fetched, Overflow<OVERFLOW_TEST> &overflow) {\n"
            "    Finished finished;\n    bool is_out_of_range = false;\n"
            "    UNROLL for (int i = 0; i < %d; i++) {\n",
            width, width);
    for (int t = 0; t < expr->count; t++)
        if (facts->needed[t]) write_term(source, node, facts, t, columns);
    for (int i = 0; i < node->out_count; i++) {
        const int term = expr->outputs[i];
        fprintf(source, "        finished.out%d[i] = t%d;\n", i,
                stores_levels(node, i) ? before_rounding(expr, &expr->terms[term]) : term);
    }
    fputs("    }\n    overflow.is_out_of_range |= exists & is_out_of_range;\n", source);
    for (int i = 0; i < node->out_count; i++)
        if (bz_has_short_range(node->out[i].value->dtype))
            fprintf(source, "    overflow.watch(exists, finished.out%d);\n", i);
    const bz_range_operands *ranges = &node->params.ranges;
    if (ranges->noted)
        fprintf(source, "    overflow.range.add<%d>(exists, buffers.in%d, finished.out%d);\n",
                ranges->notes_least, ranges->noted - 1, ranges->output);
    fputs("    return finished;\n}\n", source);
}

static void write_stores(FILE *source, const bz_node *node, int64_t columns, int width) {
    access outputs[BZ_MAX_OUTPUTS];
    for (int i = 0; i < node->out_count; i++)
        outputs[i] = write_access(source, "store", node, node->in_count + i, columns, width);
    fputs("INLINE void store_outputs(bool exists, " PLACE ", const Finished &finished,\n"
          "    int skipped = -1) {\n",
          source);
    for (int i = 0; i < node->out_count; i++) {
        const access *a = &outputs[i];
        const int noted = node->params.ranges.noted;
        if (noted && node->out[i].value == node->in[noted - 1].value) continue;
        fprintf(source,
                "    UNROLL for (int r = 0; r < %d && skipped != %d; r++) store_run<%d>(exists, ",
                a->runs, i, a->run);
        write_address(source, a);
        fprintf(source, ", finished.out%d + r * %d);\n", i, a->run);
    }
    fputs("}\n", source);
}

static void write_finish(FILE *source, int width) {
    fprintf(source,
            "template <class Number>\n"
            "INLINE void finish_if(bool exists, " PLACE ", const Number (&result)[%d],\n"
            "    const Fetched &fetched, Overflow<OVERFLOW_TEST> &overflow) {\n"
            "    store_outputs(exists, buffers, row, column,\n"
            "        evaluate(exists, buffers, row, column, result, fetched, overflow));\n"
            "}\ntemplate <class Number>\n"
            "INLINE void finish(" PLACE ", const Number (&result)[%d], const Fetched &fetched) {\n"
            "    Overflow<OVERFLOW_TEST> overflow;\n"
            "    finish_if(true, buffers, row, column, result, fetched, overflow);\n"
            "    overflow.report(buffers.faults);\n}\n",
            width, width);
}

// An operand that is another one with its pairs swapped needs no loads of its own.
static void share_swapped_operands(const bz_node *node, epilogue_facts *facts, int width) {
    for (int t = 0; t < node->epilogue.count; t++) {
        if (!facts->operands[t].swaps_pairs) continue;
        bz_view ordered = node->in[operand_of(node, facts, t)];
        unswap_pairs(&ordered, width);
        for (int other = 0; other < node->epilogue.count; other++) {
            const int operand = operand_of(node, facts, other);
            if (operand < 0 || !bz_same_view(node->in[operand], ordered)) continue;
            facts->operands[t] = facts->operands[other];
            facts->operands[t].swaps_pairs = facts->borrows[t] = true;
        }
    }
}

void bz_cuda_write_epilogue(FILE *source, const bz_node *node, int64_t columns, int width) {
    epilogue_facts facts = {0};
    study_terms(node, &facts);
    for (int t = 0; t < node->epilogue.count; t++) {
        const int operand = operand_of(node, &facts, t);
        if (operand >= 0)
            facts.operands[t] = write_access(source, "fetch", node, operand, columns, width);
    }
    share_swapped_operands(node, &facts, width);
    write_fetch(source, node, &facts);
    write_evaluation(source, node, &facts, columns, width);
    write_stores(source, node, columns, width);
    write_finish(source, width);
}
