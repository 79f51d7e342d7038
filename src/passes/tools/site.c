#include "passes/tools/site.h"

#include "passes/tools/draft.h"

static bool operand_view(const bz_node *map, int term, const bz_layout *to_map, bz_view *view) {
    const bz_view operand = map->in[map->epilogue.terms[term].integer];
    return bz_reindex(operand, to_map, BZ_SHAPE(bz_layout_elements(to_map)), view);
}

bz_site bz_site_of(bz_view view) {
    for (bz_origin origin; bz_find_origin(view, &origin);) {
        const bz_node *map = origin.node;
        if (map->op != &bz_op_map || !bz_stores_unchanged(map, origin.output)) break;
        const int term = map->epilogue.outputs[origin.output];
        if (map->epilogue.terms[term].function != BZ_OPERAND)
            return (bz_site){view, map, term, origin.at};
        if (!operand_view(map, term, &origin.at, &view)) break;
    }
    return (bz_site){.view = view};
}

bz_site bz_argument(const bz_site *site, int index) {
    if (!site->map) return (bz_site){0};
    const bz_term *terms = site->map->epilogue.terms;
    const int term = terms[site->term].arguments[index];
    if (terms[term].function != BZ_OPERAND)
        return (bz_site){.map = site->map, .term = term, .to_map = site->to_map};
    bz_view view;
    return operand_view(site->map, term, &site->to_map, &view) ? bz_site_of(view) : (bz_site){0};
}

bz_scalar bz_function_of(const bz_site *site) {
    return site->map ? site->map->epilogue.terms[site->term].function : BZ_OPERAND;
}

bool bz_is_literal(const bz_site *site, double *number) {
    if (!site->map) return site->view.value && bz_is_uniform(site->view, number);
    const bz_term *term = &site->map->epilogue.terms[site->term];
    if (term->function != BZ_LITERAL) return false;
    *number = term->is_float ? term->number : (double)term->integer;
    return true;
}

bool bz_equals_literal(const bz_site *site, double number) {
    double actual;
    return bz_is_literal(site, &actual) && actual == number;
}

bool bz_same_site(const bz_site *a, const bz_site *b) {
    if (a->map || b->map)
        return a->map == b->map && a->term == b->term && bz_same_layout(&a->to_map, &b->to_map);
    return a->view.value && bz_same_view(a->view, b->view);
}

bool bz_peel_factor(const bz_site *site, bz_site *rest, double *factor) {
    const bz_scalar function = bz_function_of(site);
    if (function != BZ_MUL && function != BZ_DIV) return false;
    const bz_site a = bz_argument(site, 0), b = bz_argument(site, 1);
    double number;
    if (bz_is_literal(&b, &number)) *rest = a;
    else if (function == BZ_MUL && bz_is_literal(&a, &number)) *rest = b;
    else return false;
    *factor = function == BZ_MUL ? *factor * number : *factor / number;
    return true;
}
