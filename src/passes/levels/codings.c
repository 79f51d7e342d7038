#include "passes/levels/codings.h"

#include "passes/tools/views.h"

#include <math.h>

static const bz_term *argument(const bz_node *map, const bz_term *term, int side) {
    return &map->epilogue.terms[term->arguments[side]];
}

static const bz_term *stored_term(const bz_node *map) {
    return &map->epilogue.terms[map->epilogue.outputs[0]];
}

// Takes `function` off the term, if its second argument is one number for the whole tensor.
static const bz_term *peel(const bz_node *map, const bz_term *term, bz_scalar function,
                           double *literal, bz_view *computed) {
    if (term->function != function || !term->is_float) return term;
    const bz_term *number = argument(map, term, 1);
    if (number->function == BZ_LITERAL) {
        *literal = number->number;
        return argument(map, term, 0);
    }
    if (number->function != BZ_OPERAND || !bz_is_broadcast(&map->in[number->integer].layout))
        return term;
    const bz_view all = map->in[number->integer];
    *computed = (bz_view){all.value, .layout = {.offset = all.layout.offset}};
    return argument(map, term, 0);
}

bool bz_is_dequantizer(const bz_node *map, bz_dequantizer *found) {
    if (!map || map->op != &bz_op_map || map->out_count != 1 || map->params.in_double ||
        map->out[0].value->dtype != BRAZEN_F32)
        return false;
    *found = (bz_dequantizer){.coding = {.scale = 1, .limit = INFINITY}};
    double zero_point = 0;
    const bz_term *term = peel(map, stored_term(map), BZ_MUL, &found->coding.scale, &found->scale);
    term = peel(map, term, BZ_SUB, &zero_point, &found->zero_point);
    if (term->function == BZ_TO_FLOAT) term = argument(map, term, 0);
    if (term->function != BZ_OPERAND) return false;
    found->levels = map->in[term->integer];
    const brazen_dtype dtype = found->coding.dtype = bz_type_of(found->levels);
    const int lowest = dtype == BRAZEN_I8 ? -128 : 0,
              highest = dtype == BRAZEN_F8 ? 0 : lowest + 255;
    found->coding.zero_point = (int)bz_nearest_level(zero_point, lowest, highest);
    return bz_is_level_type(dtype) && found->coding.zero_point == zero_point &&
           isnormal(found->coding.scale) && found->coding.scale > 0 &&
           (!found->zero_point.value ||
            (dtype != BRAZEN_F8 && bz_type_of(found->zero_point) == dtype));
}

void bz_keep_marks(bz_graph *graph, const bz_node *map, const bz_dequantizer *found) {
    const bz_view floats = map->out[0];
    if (map->in_count == 1 && floats.value->uses == 1 &&
        bz_same_layout(&floats.layout, &found->levels.layout))
        bz_move_marks_to_levels(graph, floats.value, found->levels.value, found->coding);
}

bool bz_is_rising_quantizer(const bz_node *map) {
    if (map->op != &bz_op_map || map->in_count != 1 || map->out_count != 1 ||
        !bz_holds_levels(map->out[0]) || !bz_is_quantizer(stored_term(map)->function))
        return false;
    const bz_term *term = stored_term(map);
    for (; term->function != BZ_OPERAND; term = argument(map, term, 0)) {
        if (term->function == BZ_ROUND) continue;
        const bool scales = term->function == BZ_MUL || term->function == BZ_DIV;
        if (!scales && term->function != BZ_ADD && term != stored_term(map)) return false;
        const bz_term *number = argument(map, term, 1);
        if (number->function != BZ_LITERAL || (scales && !(number->number > 0))) return false;
    }
    return true;
}

int bz_wide_levels_term(const bz_node *map) {
    const bz_number_type *type = bz_type_row(map->out[0].value->dtype);
    const bz_term *terms = map->epilogue.terms, *stored = &terms[map->epilogue.outputs[0]];
    const bz_term *upper = &terms[stored->arguments[0]], *lower = &terms[upper->arguments[0]];
    const bz_term *rounded = &terms[lower->arguments[0]];
    if (rounded->function == BZ_ADD && terms[rounded->arguments[1]].function == BZ_LITERAL &&
        fmod(terms[rounded->arguments[1]].number, 1) == 0)
        rounded = &terms[rounded->arguments[0]];
    const bz_term *most = &terms[upper->arguments[1]], *least = &terms[lower->arguments[1]];
    const double lowest = type->kind == BZ_KIND_SIGNED ? -type->largest - 1 : 0;
    const bool has_floor =
        lower->function == BZ_RELU ||
        (lower->function == BZ_MAX && least->function == BZ_LITERAL && least->number == lowest);
    return map->op == &bz_op_map && map->out_count == 1 && stored->function == BZ_TO_INTEGER &&
                   upper->function == BZ_MIN && most->function == BZ_LITERAL &&
                   most->number == type->largest && has_floor && rounded->function == BZ_ROUND
               ? stored->arguments[0]
               : -1;
}

double bz_map_number(const bz_node *map, double number) {
    bz_scalar_value values[BZ_MAX_TERMS] = {0};
    const int last = map->epilogue.outputs[0];
    for (int i = 0; i <= last; i++) {
        const bz_term *term = &map->epilogue.terms[i];
        if (term->function != BZ_OPERAND)
            values[i] = bz_evaluate_term(&map->epilogue, i, 0, values);
        else if (term->is_float) values[i].number = number;
        else values[i].integer = (int64_t)number;
        if (term->is_float) values[i].number = (float)values[i].number;
    }
    return map->epilogue.terms[last].is_float ? values[last].number : (double)values[last].integer;
}

bz_view bz_map_again(bz_graph *graph, const bz_node *map, bz_view operand) {
    return bz_map(graph, &map->epilogue, &operand, 1, map->out[0].value->dtype);
}
