#include "passes/rules.h"
#include "passes/tools/site.h"

// (x + a) + b -> x + (a + b), where the constant a + b is no larger than a or b.
bool bz_join_addends(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_site x = bz_site_of(bz_result_view(map));
    bz_view tables[2];
    if (x.map != map || !bz_is_float(map->out[0].value->dtype)) return false;
    for (int i = 0; i < 2; i++) {
        if (bz_function_of(&x) != BZ_ADD || (i && x.view.value->uses != 1)) return false;
        const bz_site a = bz_argument(&x, 0), b = bz_argument(&x, 1);
        x = bz_is_constant(a.view) ? b : a;
        tables[i] = (bz_is_constant(a.view) ? a : b).view;
        if (!x.view.value || !bz_is_constant(tables[i])) return false;
        tables[i].shape = map->shape;
    }
    const int64_t most =
        bz_max(bz_count_positions(&tables[0].layout), bz_count_positions(&tables[1].layout));
    for (int axis = 0; axis < map->shape.rank; axis++) {
        if (!bz_repeats_along(tables[0], axis) || !bz_repeats_along(tables[1], axis)) continue;
        for (int i = 0; i < 2; i++) tables[i] = bz_slice(graph, tables[i], axis, 0, 1, 1);
    }
    if (bz_elements(tables[0].shape) > most) return false;
    const bz_view sum = bz_binary(graph, BZ_ADD, bz_reshape(graph, x.view, map->shape),
                                  bz_binary(graph, BZ_ADD, tables[0], tables[1]));
    bz_replace_result(graph, map, sum);
    return true;
}
