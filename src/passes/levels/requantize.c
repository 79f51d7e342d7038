// Quantising what was dequantised with the same scale changes nothing. Nor does a factor between
// the two that the second scale has too.
#include "passes/levels/codings.h"
#include "passes/rules.h"
#include "passes/tools/views.h"

#include <math.h>

static bool is_function_of_one_number(const bz_node *node) {
    return node->op == &bz_op_map && node->in_count == 1 && node->out_count == 1 &&
           !bz_uses_function(&node->epilogue, BZ_INDEX) &&
           !bz_uses_function(&node->epilogue, BZ_GUARD);
}

static bool only_scales_and_shifts(const bz_node *map) {
    const bz_expr *expr = &map->epilogue;
    for (const bz_term *term = expr->terms; term < expr->terms + expr->count; term++) {
        const bz_scalar f = term->function;
        if (f == BZ_OPERAND || f == BZ_LITERAL || f == BZ_TO_FLOAT) continue;
        if ((f != BZ_ADD && f != BZ_SUB && f != BZ_MUL) ||
            expr->terms[term->arguments[1]].function != BZ_LITERAL)
            return false;
    }
    return true;
}

// The Maps that lead from levels to a quantiser, the last first.
typedef struct {
    const bz_node *maps[2];
    int count;
} way;

// Of 16-bit levels, which only a line may lie between, every 257th is enough.
static bool keeps_every_level(const way *before, const bz_node *map) {
    const brazen_dtype dtype = bz_type_of(map->out[0]);
    const bool is_wide = !bz_is_level_type(dtype);
    if (is_wide && bz_wide_levels_term(map) < 0) return false;
    for (int i = 0; i < before->count && is_wide; i++)
        if (!only_scales_and_shifts(before->maps[i])) return false;
    for (int bits = 0; bits < 256; bits++) {
        const double level = is_wide ? bz_type_row(dtype)->largest - 257 * bits
                                     : bz_load_float(dtype, &(uint8_t){(uint8_t)bits}, 0);
        double number = level;
        for (int i = before->count - 1; i >= 0; i--)
            number = bz_map_number(before->maps[i], number);
        if (!isnan(level) && bz_map_number(map, number) != level) return false;
    }
    return true;
}

bool bz_find_same_levels(const bz_graph *graph, const bz_node *map, bz_view *same) {
    if (!is_function_of_one_number(map)) return false;
    const bz_value *value = map->out[0].value;
    bz_view levels = map->in[0];
    way before = {0};
    if (!bz_holds_levels(map->out[0]) && value->dtype != BRAZEN_U16 && value->dtype != BRAZEN_I16)
        return false;
    for (bz_origin origin; bz_holds_floats(levels); before.maps[before.count++] = origin.node)
        if (before.count == BZ_COUNT(before.maps) || !bz_find_origin(levels, &origin) ||
            !is_function_of_one_number(origin.node) ||
            !bz_reindex(origin.node->in[0], &origin.at, map->shape, &levels))
            return false;
    bz_layout to_map;
    return bz_type_of(levels) == value->dtype && !bz_is_constant(levels) &&
           (before.count || bz_holds_levels(levels)) && keeps_every_level(&before, map) &&
           bz_layout_invert(&map->out[0].layout, &to_map) &&
           bz_reindex(levels, &to_map, BZ_SHAPE(value->elements), same) &&
           bz_can_redirect(graph, value, &same->layout);
}

// Where no layout leads through both Maps, the first gets a copy of its levels in its own order.
static bool copy_levels_first(bz_graph *graph, const bz_node *map) {
    bz_node *before = map->in_count ? map->in[0].value->producer : NULL;
    bz_dequantizer unused;
    if (!is_function_of_one_number(map) || !bz_is_dequantizer(before, &unused) ||
        before->in_count != 1 || bz_type_of(before->in[0]) != bz_type_of(map->out[0]) ||
        bz_is_constant(before->in[0]) || bz_is_dense(before->in[0]) ||
        !bz_is_dense(before->out[0]) || !keeps_every_level(&(way){{before}, 1}, map))
        return false;
    const bz_view copy = bz_materialize(graph, before->in[0], bz_type_of(before->in[0]));
    bz_replace_result(graph, before, bz_map_again(graph, before, copy));
    return true;
}

bool bz_drop_requantizing(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_view same;
    if (map->epilogue.count == 1) return false; // such a copy
    if (!bz_find_same_levels(graph, map, &same)) return copy_levels_first(graph, map);
    bz_replace_value(graph, map->out[0].value, same);
    return true;
}
