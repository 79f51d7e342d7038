#include "passes/rules.h"
#include "passes/tools/draft.h"

// Map(crop(x)) -> crop(Map(x)), so that an activation can join the maker of x. The convolutions
// that follow read a crop where it lies.
bool bz_map_before_crop(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    if (map->in_count != 1 || map->out_count != 1 || !bz_is_dense(map->out[0]) ||
        !bz_is_plain_arithmetic(&map->epilogue))
        return false;
    const bz_view crop = map->in[0];
    bz_value *old = map->out[0].value;
    const int64_t elements = crop.value->elements;
    if (!crop.value->producer || crop.value->uses != 1 || bz_is_output(graph, old) ||
        old->elements >= elements || 4 * old->elements < 3 * elements)
        return false;
    for (bz_use use = bz_first_use(graph, old); use.node; bz_next_use(&use)) {
        const bz_view x = use.node->in[use.operand];
        bz_layout layout;
        int64_t strides[BRAZEN_MAX_RANK];
        if (use.node->op != &bz_op_conv || use.operand != 0 ||
            !bz_layout_compose(&crop.layout, &x.layout, &layout) ||
            !bz_layout_strides(&layout, x.shape, strides) || strides[3] != 1)
            return false;
    }
    const bz_node model = {.op = &bz_op_map, .shape = BZ_SHAPE(elements)};
    const bz_layout dense = bz_layout_dense(elements);
    bz_value *whole = bz_new_value(graph, old->dtype, elements);
    const bz_draft draft = {.expr = map->epilogue,
                            .operands = {{crop.value, model.shape, dense}},
                            .operand_count = 1,
                            .out = {{whole, model.shape, dense}},
                            .out_count = 1};
    if (!whole || !bz_commit_draft(graph, &model, &draft)) return false;
    bz_replace_value(graph, old, (bz_view){whole, crop.shape, crop.layout});
    return true;
}
