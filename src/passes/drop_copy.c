#include "passes/rules.h"
#include "passes/tools/draft.h"

// A Map that only copies gives way to a view, if every reader can use one.
bool bz_drop_copy(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    const bz_term *term = &map->epilogue.terms[map->epilogue.outputs[0]];
    if (map->out_count != 1 || term->function != BZ_OPERAND) return false;
    const bz_view source = map->in[term->integer];
    bz_value *copy = map->out[0].value;
    const bool widens = bz_is_float(source.value->dtype) && source.value->dtype != BRAZEN_F64 &&
                        copy->dtype == BRAZEN_F32;
    if (source.value->dtype != copy->dtype && !widens) return false;

    bz_layout to_map;
    bz_view view;
    if (bz_is_constant(source) || !bz_layout_invert(&map->out[0].layout, &to_map) ||
        !bz_reindex(source, &to_map, BZ_SHAPE(copy->elements), &view) ||
        !bz_can_redirect(graph, copy, &view.layout))
        return false;
    bz_replace_value(graph, copy, view);
    return true;
}
