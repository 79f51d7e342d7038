#include "passes/rules.h"
#include "passes/tools/views.h"

// Conv(relu(x)) -> one node, when x is stored anyway. Otherwise the ReLU is free in x's epilogue.
bool bz_move_relu_into_conv(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    if (options->instrument) return false; // which wants to see what each product multiplies
    const bz_term *terms = map->epilogue.terms, *relu = &terms[map->epilogue.outputs[0]];
    if (relu->function != BZ_RELU || terms[relu->arguments[0]].function != BZ_OPERAND) return false;
    const bz_view x = map->in[terms[relu->arguments[0]].integer];
    const bz_value *after_relu = map->out[0].value;
    if (x.value->uses < 2 || x.value->dtype != after_relu->dtype || bz_is_output(graph, after_relu))
        return false;
    bz_origin origin;
    bz_view view;
    for (bz_use use = bz_first_use(graph, after_relu); use.node; bz_next_use(&use))
        if (use.node->op != &bz_op_conv || use.operand != 0 ||
            !bz_find_origin(use.node->in[0], &origin) ||
            !bz_reindex(x, &origin.at, use.node->in[0].shape, &view))
            return false;
    for (bz_use use = bz_first_use(graph, after_relu); use.node; bz_next_use(&use)) {
        bz_node *conv = use.node;
        bz_find_origin(conv->in[0], &origin);
        bz_reindex(x, &origin.at, conv->in[0].shape, &view);
        bz_set_operand(graph, conv, 0, view);
        bz_cover_modules(graph, conv, map);
        conv->params.relu_input = true;
    }
    return true;
}
