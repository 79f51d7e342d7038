// A Map before a Linear that is x * scale + shift, however it is spelled, where only x is large:
// ConvNeXt V2's response norm. The scale is worked out at its own small size, and a constant shift
// joins the bias. What is left is a gate, which Hopper's product applies on the way in at little
// cost.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

// With fewer, the scale's own launch costs more than it saves.
enum { LEAST_ELEMENTS = 1 << 22, ZERO = -1 };

// A term is x * scale + shift. Both are terms of a program over the small operands, or ZERO.
typedef struct {
    int scale, shift;
} line;

static int find_large_operand(const bz_node *map) {
    int large = -1;
    for (int i = 0; i < map->in_count; i++) {
        if (!bz_holds_floats(map->in[i]) || !bz_same_shape(map->in[i].shape, map->shape)) return -1;
        if (64 * bz_count_positions(&map->in[i].layout) <= bz_elements(map->shape)) continue;
        if (large >= 0 || bz_is_constant(map->in[i])) return -1;
        large = i;
    }
    return large;
}

static int add(bz_expr *expr, bz_scalar function, int a, int b) {
    if (b == ZERO) return a;
    if (a == ZERO) return function == BZ_ADD ? b : bz_expr_call(expr, BZ_NEG, b, 0, 0);
    return bz_expr_call(expr, function, a, b, 0);
}

static int multiply(bz_expr *expr, bz_scalar function, int a, int b) {
    return a == ZERO ? ZERO : bz_expr_call(expr, function, a, b, 0);
}

// False unless the call is linear in x.
static bool follow_call(bz_expr *expr, const bz_term *call, const line *lines, line *out) {
    const bz_scalar f = call->function;
    line in[3] = {{ZERO}, {ZERO}, {ZERO}};
    for (int k = 0; k < bz_scalars[f].arity; k++) in[k] = lines[call->arguments[k]];
    const bool swaps = f == BZ_MUL && in[0].scale == ZERO;
    const line a = in[swaps], b = in[!swaps];
    if (a.scale == ZERO && b.scale == ZERO && in[2].scale == ZERO)
        *out = (line){ZERO, bz_expr_call(expr, f, in[0].shift, in[1].shift, in[2].shift)};
    else if (f == BZ_ADD || f == BZ_SUB)
        *out = (line){add(expr, f, a.scale, b.scale), add(expr, f, a.shift, b.shift)};
    else if ((f == BZ_MUL || f == BZ_DIV) && b.scale == ZERO)
        *out = (line){multiply(expr, f, a.scale, b.shift), multiply(expr, f, a.shift, b.shift)};
    else return false;
    return expr->count < BZ_MAX_TERMS;
}

static bool find_line(const bz_node *map, int large, bz_expr *expr, line *result) {
    line lines[BZ_MAX_TERMS];
    for (int t = 0; t < map->epilogue.count; t++) {
        const bz_term *term = &map->epilogue.terms[t];
        if (!term->is_float) return false;
        if (term->function == BZ_LITERAL)
            lines[t] = (line){ZERO, bz_expr_float(expr, term->number)};
        else if (term->function == BZ_OPERAND && term->integer == large)
            lines[t] = (line){bz_expr_float(expr, 1), ZERO};
        else if (term->function == BZ_OPERAND)
            lines[t] = (line){ZERO, bz_expr_leaf(expr, BZ_OPERAND, true, term->integer)};
        else if (!follow_call(expr, term, lines, &lines[t])) return false;
    }
    *result = lines[map->epilogue.outputs[0]];
    return result->scale != ZERO && expr->count < BZ_MAX_TERMS;
}

// A draft of that term alone, whose operands keep only the axes along which one of them varies.
static bool draft_small(bz_graph *graph, const bz_node *map, const bz_expr *expr, int term,
                        bz_draft *draft) {
    *draft = (bz_draft){*expr, .operand_count = map->in_count};
    for (int i = 0; i < map->in_count; i++) draft->operands[i] = map->in[i];
    bz_draft_output(draft, map->out[0], term);
    if (!bz_finish_draft(draft) || draft->operand_count == 0) return false;
    for (int axis = 0; axis < map->shape.rank; axis++) {
        bool repeats = true;
        for (int i = 0; i < draft->operand_count; i++)
            repeats &= bz_repeats_along(draft->operands[i], axis);
        for (int i = 0; i < draft->operand_count && repeats; i++)
            draft->operands[i] = bz_slice(graph, draft->operands[i], axis, 0, 1, 1);
    }
    return 64 * bz_elements(draft->operands->shape) <= bz_elements(map->shape);
}

static bz_view emit_small(bz_graph *graph, const bz_draft *draft) {
    return bz_map(graph, &draft->expr, draft->operands, draft->operand_count, BRAZEN_F32);
}

static bool is_constant_row(const bz_draft *draft, int64_t channels) {
    const brazen_shape shape = draft->operands->shape;
    bool holds = bz_elements(shape) == channels && bz_channels(shape) == channels;
    for (int i = 0; i < draft->operand_count; i++) holds &= bz_is_constant(draft->operands[i]);
    return holds;
}

static void add_to_bias(bz_graph *graph, bz_node *linear, bz_view shift) {
    const bz_matrix row = bz_load_matrix(graph, shift), bias = bz_load_matrix(graph, linear->in[2]);
    if (!row.data || !bias.data) return;
    bz_add_row_products(linear->in[1], row.data, bias.data);
    bz_set_operand(graph, linear, 2, bias.view);
}

bool bz_factor_gate(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    const bz_view x = linear->in[0];
    bz_node *map = x.value->producer;
    bz_layout rows;
    if (!bz_target_of(options)->has_warpgroups || !bz_is_narrow_float(bz_type_of(x)) || !map ||
        map->op != &bz_op_map || map->out_count != 1 || map->in_count < 3 || x.value->uses != 1 ||
        x.value->elements < LEAST_ELEMENTS || !bz_is_dense(map->out[0]) || map->params.in_double ||
        linear->params.normalize_input || linear->params.relu_input ||
        !bz_whole_rows(&x.layout, x.shape.dims[1], &rows) ||
        !bz_is_plain_arithmetic(&map->epilogue))
        return false;
    const int large = find_large_operand(map);
    bz_expr expr = {0};
    bz_draft scale, shift = {0};
    line found;
    graph->cursor = map;
    if (large < 0 || !find_line(map, large, &expr, &found) ||
        !draft_small(graph, map, &expr, found.scale, &scale) || scale.operand_count < 2 ||
        (found.shift != ZERO && !(draft_small(graph, map, &expr, found.shift, &shift) &&
                                  is_constant_row(&shift, x.shape.dims[1]))))
        return false;
    if (found.shift != ZERO) add_to_bias(graph, linear, emit_small(graph, &shift));
    const bz_view gate = bz_broadcast(graph, emit_small(graph, &scale), map->shape);
    bz_view gated = map->out[0];
    gated.value = bz_new_value(graph, x.value->dtype, x.value->elements);
    bz_draft draft = {0};
    const int operands[] = {bz_draft_operand(&draft, map->in[large]),
                            bz_draft_operand(&draft, gate)};
    bz_draft_output(&draft, gated, bz_expr_call(&draft.expr, BZ_MUL, operands[0], operands[1], 0));
    if (bz_finish_draft(&draft) && bz_commit_draft(graph, map, &draft))
        bz_set_operand(graph, linear, 0, (bz_view){gated.value, x.shape, x.layout});
    return true;
}
