#include "passes/tools/affine.h"

// Whether the term is affine, given which earlier terms vary with the computed operand.
static bool keeps_affine(const bz_term *term, const bool *varies) {
    const int arity = bz_scalars[term->function].arity;
    const bool a = arity > 0 && varies[term->arguments[0]];
    const bool b = arity > 1 && varies[term->arguments[1]];
    switch (term->function) {
    case BZ_ADD:
    case BZ_SUB:
    case BZ_NEG: return true;
    case BZ_MUL: return !(a && b);
    case BZ_DIV: return !b;
    default: return !a && !b;
    }
}

int bz_affine_operand(const bz_node *map) {
    if (map->op != &bz_op_map || map->out_count != 1 || !bz_is_float(map->out[0].value->dtype))
        return -1;
    int computed = -1;
    for (int i = 0; i < map->in_count; i++) {
        if (bz_is_constant(map->in[i])) continue;
        if (computed >= 0) return -1;
        computed = i;
    }
    bool varies[BZ_MAX_TERMS] = {false};
    for (int i = 0; i < map->epilogue.count; i++) {
        const bz_term *term = &map->epilogue.terms[i];
        if (!term->is_float || !keeps_affine(term, varies)) return -1;
        varies[i] = term->function == BZ_OPERAND && term->integer == computed;
        for (int k = 0; k < bz_scalars[term->function].arity; k++)
            varies[i] |= varies[term->arguments[k]];
    }
    return computed;
}

bool bz_is_per_channel(const bz_node *map, const bz_layout *to_map, int64_t channels) {
    for (int i = 0; i < map->in_count; i++) {
        bz_layout layout, row;
        if (bz_is_constant(map->in[i]) &&
            !(bz_layout_compose(&map->in[i].layout, to_map, &layout) &&
              bz_repeated_row(&layout, channels, &row)))
            return false;
    }
    return true;
}

static double slope_of(const bz_node *map, const bz_term *term, const double *slopes,
                       const bz_scalar_value *at_zero) {
    const int a = term->arguments[0], b = term->arguments[1];
    switch (term->function) {
    case BZ_OPERAND: return !bz_is_constant(map->in[term->integer]);
    case BZ_ADD: return slopes[a] + slopes[b];
    case BZ_SUB: return slopes[a] - slopes[b];
    case BZ_NEG: return -slopes[a];
    case BZ_MUL: return slopes[a] * at_zero[b].number + at_zero[a].number * slopes[b];
    case BZ_DIV: return slopes[a] / at_zero[b].number;
    default: return 0;
    }
}

void bz_channel_affine(const bz_node *map, const bz_layout *to_map, int64_t channel, double *scale,
                       double *shift) {
    const int64_t index = bz_layout_at(to_map, channel);
    bz_scalar_value operands[BZ_MAX_TERMS] = {{0}}, at_zero[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++) {
        const bz_value *value = map->in[i].value;
        if (value->data)
            operands[i].number =
                bz_load_float(value->dtype, value->data, bz_layout_at(&map->in[i].layout, index));
    }
    bz_expr_evaluate(&map->epilogue, (bz_scalar_value){0}, operands, index, at_zero);
    double slopes[BZ_MAX_TERMS] = {0};
    for (int i = 0; i < map->epilogue.count; i++)
        slopes[i] = slope_of(map, &map->epilogue.terms[i], slopes, at_zero);
    *scale = slopes[map->epilogue.outputs[0]];
    *shift = at_zero[map->epilogue.outputs[0]].number;
}
